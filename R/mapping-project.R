#' Map a query onto a reference
#'
#' Finds each query cell's neighbors among the reference cells, transfers their labels, embeds the cell among them,
#' and scores how well it fits. The query may have any of the reference's modalities, at another depth and from
#' another platform.
#'
#' Cells are compared by direction on the axes that separate the reference's clusters. Each cell weights its
#' modalities by how clearly they match a cluster. Features are matched by name, and peaks by overlap. A modality
#' that has only some of the reference's features, such as a small antibody panel, is compared on those. At least
#' one modality must cover half of the model's explained variance, or 150 of its genes, or with peaks a
#' tenth of that variance.
#'
#' Without `batch`, a cell gets the same result alone as among others. With `batch`, each batch's offset from the
#' reference is estimated from its cells. That assumes nothing about the composition of the batch: a sorted
#' population is left almost unchanged, and a type that the reference lacks keeps its low score.
#'
#' With a model of the `"paper"` preset, the decoder alone sets the final coordinates, so shallow cells drift towards
#' the center of the embedding. Their labels and scores do not.
#'
#' @section Mapping score:
#' **Keep the cells with `mapping.score >= 0.5`.** The score is the product of two probabilities: that the cell is like
#' some cells of the reference, and that it is more than ambient counts. It is calibrated on the reference's own cells,
#' and allows for a query's depth and platform. With `labels`, an uncertain label lowers it.
#'
#' It is near 0 for most empty droplets, and for a type that resembles none of the reference's, such as B cells or
#' monocytes. A missing type with a close relative in the reference scores lower than the others, above all with
#' `batch`, but mostly stays above 0.5. The score does not replace a doublet detector. Without `batch`, good cells of a
#' distant platform can fall below the threshold, above all from antibodies.
#'
#' @section Labels:
#' A label belongs to a reference cell through the column `neuromdavis.cell.id`, so the reference may be subset,
#' renamed or plotted differently after [RunNeuroMDAVIS()]. Class probabilities are the votes of the neighbors and of
#' the class centroids. They assume that the cell's type is in the reference, which `mapping.score` tests.
#'
#' Unlabeled and removed reference cells vote for `NA`, as far as they are more frequent than around labeled cells. So
#' an unlabeled type is predicted as `NA`, while labels that are missing at random are filled in.
#'
#' A numeric label with fractional values, such as pseudotime, is continuous: `predicted.x` is the weighted mean of the
#' neighbors' values, with no other column. Whole numbers are classes.
#'
#' In a fit of samples with different modalities, cells whose combination of modalities has no label at all first take
#' their labeled neighbors' labels. An unlabeled multiome thus passes an RNA atlas's labels on to an ATAC query.
#'
#' @section Another modality:
#' A query that has none of the model's modalities is mapped through the `annotation` or `bridge` of [BuildReference()],
#' or through its own Signac annotation. If it also has one of them, such as gene activity named `"RNA"`, choose with
#' `assays`. It gets the usual results, without weights and errors. `predicted_<assay>` holds the reference's genes or
#' antibodies, decoded at each cell's coordinates.
#'
#' Pass `batch` for a sample from another experiment: each cell's estimate is then pooled with its neighbors' in the
#' query. Without `batch`, only the bridge is used, one cell at a time. Without a bridge, `batch = TRUE` is implied, and
#' the query needs at least 50 cells and several of the reference's types. Gene coordinates show only how cells differ
#' from each other, so a sorted population needs a bridge.
#'
#' Across modalities, a type that the reference lacks has a lower `mapping.score` than others, but often above 0.5, so
#' compare the scores of the query's clusters. Class probabilities are too high for very shallow cells.
#'
#' @param object The query, in any container that [RunNeuroMDAVIS()] takes.
#' @param reference A result of [BuildReference()] or [RunNeuroMDAVIS()], or a [NeuroMDAVISModel()].
#' @param assays The modalities to use. The default is all that the model and the query share. Where their names
#'   differ, name the query's by the model's, as in `c(ADT = "protein")`.
#' @param batch Metadata columns of the query, or one value for each cell, or `TRUE` if the whole query is one new
#'   batch. Each batch, or combination of several columns, is aligned with the reference.
#' @param layer The query's layer to read: one name, or several named by assay. It declares that normalized values, or
#'   a reduction, are on the reference's scale, so they are neither converted nor checked.
#' @param labels The labels to transfer: metadata columns of the reference, one label for each of its cells, or a
#'   data frame or named list of those. For a result of [BuildReference()], any of its columns; the default is all.
#' @param reference.reduction The reference's reduction that carries the model.
#' @param feature.map The model's names for the query's features, as in `c(ENSG00000010610 = "CD4")`.
#' @param BPPARAM A BiocParallel back end, such as `SnowParam()` or `BatchtoolsParam()`, to spread the work over.
#'   Each worker uses `threads` threads. A query given `batch` stays in one process.
#' @param probabilities Whether to add a column for the probability of each class.
#' @param predict Whether to add the predicted assays.
#' @inheritParams RunNeuroMDAVIS
#'
#' @return The query with a new reduction, the weights and errors of [RunNeuroMDAVIS()], and these columns:
#'
#' | Column | Content |
#' |---|---|
#' | `mapping.score` | From 0 to 1: see above |
#' | `predicted.x` | For each column `x` of `labels`, the most probable class, or `NA`. One vector is named `label` |
#' | `predicted.x.score` | The probability of that prediction |
#' | `predicted.x.prob.<class>` | The probability of each class. What they lack of 1 is the probability of `NA` |
#'
#' The query also gets its components in the reference's latent space, and its 20 nearest reference cells:
#'
#' | Container | Latent components | Nearest reference cells |
#' |---|---|---|
#' | Seurat | The reduction `<reduction.name>.latent` | The Neighbor object `<reduction.name>.neighbors` |
#' | SingleCellExperiment | The same name in `reducedDims` | `<reduction.name>.neighbors` and `.distances` there |
#' | Fit | `$latent` | `$neighbors$indices` and `$neighbors$distances` |
#'
#' An index counts the cells of the reference object, and is `NA` for a cell that was removed from it. For a result of
#' [BuildReference()] it is a row of `$labels`, and for a model it counts the cells that the model keeps.
#'
#' A result of [BuildReference()] also adds the assay `predicted_<assay>` for each of its predictors. A list or
#' MultiAssayExperiment gives a fit, with the columns in `$cells` and each prediction as in `$predicted_ADT`. A
#' predictor that cannot read the query is skipped with a warning.
#' @references Maitra, Seal, Das and De (2026), \doi{10.1177/15578666261423965}, for the projection against the
#'   frozen decoder.
#' @seealso [BuildReference()], [PlotProjection()]
#' @examples
#' data <- SimulateMultimodal(600, as = "list")
#' cells <- attr(data, "cells")
#' reference <- RunNeuroMDAVIS(lapply(data, function(x) x[, 1:400]))
#' query <- ProjectNeuroMDAVIS(list(RNA = data$RNA[, 401:600]), reference,
#'                             labels = cells[1:400, c("lineage", "celltype")])
#' table(query$cells$predicted.celltype, cells$celltype[401:600])
#' mean(query$cells$mapping.score >= 0.5)
#' @export
ProjectNeuroMDAVIS <- function(object, ...) UseMethod("ProjectNeuroMDAVIS")

#' @rdname ProjectNeuroMDAVIS
#' @export
ProjectNeuroMDAVIS.default <- function(object, reference, assays = NULL, batch = NULL, labels = NULL,
                                       reduction.name = "ref.neuromdavis", reference.reduction = "neuromdavis",
                                       feature.map = NULL, unmeasured = NULL, device = c("auto", "cpu", "cuda"),
                                       threads = NULL, BPPARAM = NULL, verbose = TRUE, probabilities = TRUE,
                                       layer = NULL, predict = TRUE, ...) {
  check_no_dots(...)
  execution_options <- new_execution_options(device, threads, verbose = verbose, BPPARAM = BPPARAM)
  check_flag(probabilities, "probabilities")
  check_flag(predict, "predict")
  if (missing(reference)) abort_invalid_argument("reference", "a result of BuildReference() or RunNeuroMDAVIS()")
  is_built <- inherits(reference, REFERENCE_CLASS)
  reference <- resolve_reference(reference, labels, reference.reduction)
  model <- reference$model
  query <- new_query(object, execution_options, feature.map, unmeasured, batch, layer)
  translation <- select_translation(object, reference, assays, feature.map)
  if (is.null(translation)) {
    metadata_by_modality <- match_query_modalities(object, model$modalities, assays, feature.map)
    check_reduction_name(object, reduction.name, names(metadata_by_modality))
    input <- read_query(query, metadata_by_modality, require_all = FALSE)
    query_names <- vapply(metadata_by_modality[names(input$modalities)], `[[`, "", "name")
    query_names <- stats::setNames(names(query_names), query_names)
  } else {
    check_reduction_name(object, reduction.name, translation$assay)
    input <- read_translated_query(query, translation, model, batch)
    query_names <- character()
  }

  result <- map_cells(input, input$modalities[query_names[names(model$modalities)]], reference, probabilities,
                      execution_options)
  predicted <- NULL
  if (predict && !is.null(translation)) {
    predicted <- list_decoded_modalities(model)
    object <- add_decoded_assays(object, model, result$cells$coordinates, input, execution_options)
  }
  for (predictor in if (predict) reference$predictors[setdiff(names(reference$predictors), predicted)]) {
    predicted <- c(predicted, predictor$to)
    object <- add_predicted_assay(object, predictor, query, query_names)
  }
  stored_model <- if (is_built) new_projection_marker(model) else model
  projected <- store_cell_embedding(object, result$cells, input, stored_model, reduction.name, execution_options,
                                    result$columns)
  projected <- store_reference_neighbors(projected, result, input, reference$cell_of_row, reduction.name,
                                         execution_options)
  if (inherits(projected, "neuromdavis_fit")) projected <- attach_predictions(projected, object, predicted, is_built)
  log_call(projected, "ProjectNeuroMDAVIS", match.call(), names(input$modalities),
           list(modalities = names(input$modalities), reduction.name = reduction.name))
}

# Returns list(cells, latent, neighbors, columns), in training order. `modalities` has the query's modality, or NULL,
# for each of the model's.
map_cells <- function(input, modalities, reference, probabilities, execution_options) {
  is_continuous <- vapply(reference$labels, is_continuous_label, NA)
  classes <- lapply(reference$labels[!is_continuous], list_classes)
  # The core averages in single precision, so it gets each value less the mean.
  means <- lapply(reference$labels[is_continuous], mean, na.rm = TRUE)
  if (probabilities) {
    check_memory(28 * as.double(length(input$cells)) * sum(lengths(classes)), "The table of class probabilities",
                 "Pass `probabilities = FALSE`")
  }
  label_columns <- Map(function(values, classes) list(labels = match(values, classes), class_count = length(classes)),
                       reference$labels[!is_continuous], classes)
  if (!is.null(input$batch) || !is.null(input$translation)) execution_options$workers <- NULL
  chunks <- lapply(split_cells(seq_along(input$cells), execution_options), subset_cells,
                   modalities = unname(modalities), execution_options = execution_options)
  result <- bind_chunks(map_on_workers(
    chunks, map_chunk, execution_options, state = reference$model$state, label_columns = unname(label_columns),
    label_values = unname(Map(`-`, reference$labels[is_continuous], means)), translation = input$translation,
    batch = if (!is.null(input$batch)) as.integer(input$batch), returns_probabilities = probabilities
  ))
  if (!is.null(input$translation)) {
    weights <- format_percent(result$source_weights)
    log_message(execution_options, "Weights: annotation ", weights[1], ", bridge ", weights[2], ".")
  }
  log_message(execution_options, format_count(sum(result$mapping_scores < MAPPING_SCORE_THRESHOLD)), " of ",
              format_count(length(input$cells), "cell"), " have a mapping.score below ", MAPPING_SCORE_THRESHOLD, ".")
  columns <- vector("list", length(is_continuous))
  columns[!is_continuous] <- Map(make_label_columns, names(classes), classes, result$predictions)
  columns[is_continuous] <- Map(function(name, index) make_value_column(name, result$values[, index] + means[[index]]),
                                names(means), seq_along(means))
  c(result[c("cells", "latent", "neighbors")],
    list(columns = do.call(c, c(list(list(mapping.score = result$mapping_scores)), columns))))
}

MAPPING_SCORE_THRESHOLD <- 0.5

map_chunk <- function(modalities, execution_options, ...) {
  request <- Filter(Negate(is.null), list(modalities = lapply(modalities, as_core_modality), ...))
  do.call(call_core, c(list("map_query", execution_options), request))
}

# Concatenates nested lists of one shape, whose vectors and matrix rows are cells.
bind_chunks <- function(chunks) {
  if (length(chunks) == 1) return(chunks[[1]])
  if (is.list(chunks[[1]])) return(do.call(Map, c(function(...) bind_chunks(list(...)), chunks)))
  do.call(if (is.matrix(chunks[[1]])) rbind else c, chunks)
}

# Applies a predictor if the query has its inputs. `query_names` are the query's modalities, named by the model's.
add_predicted_assay <- function(object, predictor, query, query_names) {
  from <- names(predictor$modalities)
  is_renamed <- from %in% names(query_names)
  from[is_renamed] <- query_names[from[is_renamed]]
  absent <- setdiff(from, c(query_names, unlist(list_assays_and_reductions(object, from))))
  if (length(absent)) {
    log_message(query$execution_options, format_names(predictor$to), " is not predicted: the query lacks ",
                format_names(absent), ".")
    return(object)
  }
  arguments <- list(from = from, to = predictor$to, method = predictor$method,
                    new.assay = paste0("predicted_", predictor$to), seed.use = as.double(query$execution_options$seed))
  query$execution_options$low_rank <- supports_low_rank(object)
  try_prediction(object, predictor$to, {
    check_new_assay(object, arguments$new.assay, from)
    prediction <- predict_query(check_model(predictor, MODALITY_MODEL_CLASS), query, from)
    store_prediction_assays(object, prediction, arguments, query$execution_options)
  })
}

# A prediction of `assay` that fails must not cost the finished mapping, so `object` is then returned with a warning.
try_prediction <- function(object, assay, code) {
  tryCatch(code, neuromdavis_error = function(error) {
    warning(warningCondition(paste0(format_names(assay), " is not predicted. ", conditionMessage(error)),
                             class = "neuromdavis_input_warning"))
    object
  })
}

# What a query's reduction carries instead of a built reference's model. It marks the reduction as replaceable.
new_projection_marker <- function(model) {
  structure(list(modalities = lapply(model$modalities, `[`, "name")), class = "neuromdavis_projection")
}

# A fit holds no assays, so it takes the predicted matrices from `object`, a list or a MultiAssayExperiment.
attach_predictions <- function(fit, object, assays, is_built) {
  if (is_built) fit$model <- NULL
  for (name in intersect(sprintf("predicted_%s", assays), names(object))) {
    values <- object[[name]]
    fit[[name]] <- if (is(values, "SummarizedExperiment")) SummarizedExperiment::assay(values) else values
  }
  fit
}
