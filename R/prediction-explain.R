#' Find the input features that drive a prediction
#'
#' Attributes each predicted feature to the genes, peaks or other inputs of a model, for any method: over the
#' training cells, or in each group of an object's cells.
#'
#' The attribution is an expected gradient. The model's gradient is averaged along lines from the explained cells to
#' random clusters of the training cells, which gives one slope for each input feature. It describes the model, and
#' not causation: correlated genes share their attribution, and the markers of other cell types get negative slopes.
#' A feature that a broad program predicts has many small attributions, and `group.by` then shows its drivers best.
#'
#' @section Peaks near genes:
#' If the model has an `annotation`, the result lists the peaks within 500 kb of each gene. Each has its correlation
#' with the gene in the training cells, given the depths of both assays. The `p.value` is the fraction of up to 1,000
#' other peaks, of similar accessibility, that correlate with the gene as strongly. It is two-sided, at least 0.001, and
#' not adjusted for multiple tests. Peaks are ranked by `p.value * (1 + distance / 5000)`, which favors the near ones.
#' Groups of an `object` share these values and differ in their attributions.
#'
#' @inheritParams PredictModality
#' @param model A result of [PredictModality()], [TrainModalityModel()] or [BuildReference()]. Nothing is trained again.
#'   Values that were predicted out of fold are explained by a model of all the training cells.
#' @param assay The predicted assay, if `model` has several.
#' @param nearby Whether a model with an `annotation` lists each gene's nearby peaks. `FALSE` ranks all its inputs.
#' @param features The predicted features to explain. `NULL` explains all.
#' @param object Cells to explain, in any container. `NULL` explains the training cells as a whole or, with `group.by`,
#'   the cells of a result of [PredictModality()].
#' @param group.by A metadata column of `object`, or one value for each cell. Each group is explained separately.
#' @param from The names that the model's inputs have in `object`.
#' @param top The number of inputs to keep for each target and group. For `ExplainPrediction`, `NULL` keeps all
#'   that the model reads.
#' @param x A result of `ExplainPrediction`.
#' @param ... Unused.
#'
#' @return A data frame, sorted by decreasing attribution within each group and target, with the columns
#'   * `target`, `input` and `modality`: the predicted feature, the input feature, and the input's assay;
#'   * `attribution`: the root mean square, over cells, of the input's contribution to the prediction. A contribution
#'     is the slope times the input's difference from its training mean, in the units of the prediction;
#'   * `direction`: 1 if the prediction rises with the input, and -1 if it falls;
#'   * `contribution`, with `object`: the mean contribution, which says how far the input moves the cells' predictions
#'     from those of the average training cell;
#'   * `distance`, `correlation` and `p.value`, for nearby peaks, which are sorted as above. `distance` is in bases
#'     from the gene, and 0 inside it. A peak that the model does not read has an attribution of 0;
#'   * `group`, with `group.by`.
#'
#'   `plot` gives a ggplot of the top inputs of up to 12 targets: bars, or with groups a heat map of contributions,
#'   relative to each target's largest. Nearby peaks without groups are drawn along the genome.
#' @examples
#' data <- SimulateMultimodal(400, as = "list")
#' model <- TrainModalityModel(data, from = "RNA", to = "ADT")
#' drivers <- ExplainPrediction(model, features = c("CD4", "CD8"))
#' head(drivers)
#' plot(drivers)
#' plot(ExplainPrediction(model, "CD4", data, group.by = "lineage"))
#'
#' multiome <- SimulateMultimodal(400, c("RNA", "ATAC"), as = "list")
#' genes <- data.frame(seqnames = "chr1", start = c(1e5, 2e5), end = c(1.5e5, 2.2e5),
#'                     gene_name = c("Gene1", "Gene2"))
#' multiome <- PredictModality(multiome, from = "ATAC", to = "RNA", annotation = genes)
#' plot(ExplainPrediction(multiome, c("Gene1", "Gene2")))
#' @export
ExplainPrediction <- function(model, features = NULL, object = NULL, group.by = NULL, top = NULL, from = NULL,
                              feature.map = NULL, unmeasured = NULL, device = c("auto", "cpu", "cuda"),
                              threads = NULL, seed.use = 42, verbose = TRUE, layer = NULL,
                              assay = NULL, nearby = TRUE) {
  execution_options <- new_execution_options(device, threads, seed.use, verbose)
  is_container <- !inherits(model, c(MODALITY_MODEL_CLASS, REFERENCE_CLASS))
  if (is_container && !is.null(group.by)) object <- object %||% model
  model <- check_model(if (is_container) read_assay_predictor(model, assay) else select_predictor(model, assay),
                       MODALITY_MODEL_CLASS)
  requested <- find_features(features %||% model$features, model$features, model$to)
  top <- if (is.null(top)) Inf else check_count(top, "top", 1, LIMITS$features)
  if (is.null(object) && !is.null(group.by)) {
    abort_with_class("argument", "`group.by` needs the cells that it groups. Give them as `object`.")
  }
  links <- if (check_flag(nearby, "nearby") && !is.null(model$links)) rank_links(model, requested, top)
  warn_without_skill(model, requested)
  input <- groups <- NULL
  if (!is.null(object)) {
    object <- wrap_bare_matrix(object, model, from)
    query <- new_query(object, execution_options, feature.map, unmeasured, layer = layer)
    input <- read_model_inputs(model, query, from)
    if (!length(input$cells)) abort_with_class("input", "`object` has no cells to explain.")
    groups <- split(seq_along(input$cells), read_groups(object, group.by, input, "group.by") %||% "all")
  }
  input_names <- lapply(model$modalities, function(metadata) metadata$features[metadata$used])
  input_count <- sum(lengths(input_names))
  row_count <- min(top, nrow(links) / length(requested), input_count)
  check_memory((12 * input_count + 150 * row_count) * length(requested) * max(length(groups), 1),
               "This attribution", "Ask for fewer `features`, or set `top`")
  results <- call_core("explain_predictor", execution_options, state = model$state, features = model$order[requested],
                       modalities = lapply(input$modalities, as_core_modality), groups = unname(as.list(groups)))
  tables <- lapply(results, build_attribution_table, model$features[requested], input_names, top, links)
  table <- do.call(rbind, tables)
  if (is.null(object)) table$contribution <- NULL
  if (!is.null(group.by)) table$group <- rep(names(groups), vapply(tables, nrow, 0L))
  genes <- if (!is.null(links)) data.frame(gene = model$features, model$links$genes)[requested, ]
  structure(table, class = c("neuromdavis_attribution", "data.frame"), genes = genes)
}

# The model itself, or one of a reference's.
select_predictor <- function(model, assay) {
  if (!inherits(model, REFERENCE_CLASS)) return(model)
  predictors <- check_reference(model)$predictors
  if (!length(predictors)) {
    abort_with_class("input", "The reference `model` predicts no assay. Give `predict` to BuildReference().")
  }
  if (is.null(assay) && length(predictors) > 1) {
    abort_invalid_argument("assay", paste("one of", format_names(names(predictors))))
  }
  assay <- sub("^predicted_", "", check_string(assay %||% names(predictors), "assay"))
  predictors[[check_known(assay, names(predictors), "predicted assay")]]
}

read_assay_predictor <- function(object, assay) {
  if (!isS4(object) && !identical(class(object), "list")) {
    abort_with_class("model", "`model` must be a result of PredictModality(), TrainModalityModel() or ",
                     "BuildReference(), not ", format_value(object), ".")
  }
  assay <- select_predicted_assay(object, assay)
  attr(get_prediction_metadata(object, assay)$call_metadata, "model") %||%
    abort_with_class("input", format_names(assay), " carries no model: it was merged or converted, or predicted by ",
                     "version 0.2.0, by ProjectNeuroMDAVIS() or by a model that holds its training cells. Pass the ",
                     "model or the reference as `model`, or call PredictModality() again.")
}

# `result` has one group's slopes and moments for each modality. `links` is from rank_links(), or NULL.
build_attribution_table <- function(result, targets, input_names, top, links) {
  slopes <- do.call(rbind, lapply(result, `[[`, "slopes"))
  concatenate <- function(field) unlist(lapply(result, `[[`, field))
  deviations <- concatenate("deviations")
  count <- min(top, nrow(slopes))
  rank_inputs <- function(slopes) order(-abs(slopes) * deviations)[seq_len(count)]
  rows <- links[["row"]] %||% c(apply(slopes, 2, rank_inputs))
  columns <- links[["column"]] %||% rep(seq_along(targets), each = count)
  selected <- slopes[cbind(rows, columns)]
  effects <- cbind(attribution = abs(selected) * deviations[rows], direction = sign(selected),
                   contribution = selected * concatenate("mean_differences")[rows])
  effects[is.na(rows), ] <- 0
  table <- data.frame(
    target = targets[columns], input = links[["input"]] %||% unlist(input_names, use.names = FALSE)[rows], effects,
    modality = names(input_names)[links[["modality"]] %||% rep(seq_along(input_names), lengths(input_names))[rows]]
  )
  if (is.null(links)) table else data.frame(table, links[c("distance", "correlation", "p.value")], row.names = NULL)
}

MAX_PLOTTED_TARGET_COUNT <- 12L

#' @rdname ExplainPrediction
#' @export
plot.neuromdavis_attribution <- function(x, top = 10, ...) {
  check_no_dots(...)
  top <- check_count(top, "top", 1, 1000)
  table <- as.data.frame(x)
  table <- table[table$target %in% utils::head(unique(table$target), MAX_PLOTTED_TARGET_COUNT), ]
  table$target <- factor_in_order(table$target)
  has_groups <- !is.null(table$group)
  if (!is.null(attr(x, "genes")) && !has_groups) return(plot_links(table, attr(x, "genes"), top))
  # One axis level for each pair of a target and an input, so that each panel has its own order.
  table$key <- paste(as.integer(table$target), table$modality, table$input)
  ranked <- table[order(-if (has_groups) abs(table$contribution) else table$attribution), ]
  ranked <- ranked[!duplicated(ranked$key), ]
  keys <- unlist(lapply(split(ranked$key, ranked$target), utils::head, top))
  table <- table[table$key %in% keys, ]
  table$key <- factor(table$key, rev(keys))
  layers <- if (has_groups) {
    table$relative <- table$contribution / pmax(stats::ave(abs(table$contribution), table$target, FUN = max), 1e-30)
    list(ggplot2::geom_tile(ggplot2::aes(x = .data$group, fill = .data$relative)),
         ggplot2::scale_fill_gradient2("Relative\ncontribution", low = NEGATIVE_COLOR, high = ACCENT_COLOR),
         ggplot2::scale_x_discrete(NULL, guide = ggplot2::guide_axis(angle = 45)))
  } else {
    table$effect <- factor(table$direction > 0, c(TRUE, FALSE), c("Raises", "Lowers"))
    list(ggplot2::geom_col(ggplot2::aes(x = .data$attribution, fill = .data$effect)),
         ggplot2::scale_fill_manual(NULL, values = c(Raises = ACCENT_COLOR, Lowers = NEGATIVE_COLOR)),
         ggplot2::scale_x_continuous("Attribution", n.breaks = 4))
  }
  ggplot2::ggplot(table, ggplot2::aes(y = .data$key)) +
    layers +
    ggplot2::scale_y_discrete(NULL, labels = function(key) table$input[match(key, table$key)]) +
    ggplot2::facet_wrap("target", scales = if (has_groups) "free_y" else "free") +
    ggplot2::theme_bw()
}
