REFERENCE_CLASS <- "neuromdavis_reference"

#' Build a reference for mapping
#'
#' Collects an embedding's model, its cells' labels and predictors of other assays in one value for `saveRDS()`. One
#' call of [ProjectNeuroMDAVIS()] then gives a query its coordinates, every label column and the predicted assays,
#' without the original object.
#'
#' @section Other modalities:
#' With `annotation`, a reference of genes also maps peaks, and one of peaks maps genes. With `bridge`, it maps the
#' bridge's other modalities, whichever they are. With both, each is weighted by the number of directions in the
#' reference that it determines. One that does no better than chance is left out, which is an error if it was the only
#' one. See [ProjectNeuroMDAVIS()].
#'
#' @section What the file holds:
#' Check this against the consent for your data before you share a reference. For each reference cell (at most the
#' `sketch` of [NeuroMDAVISControl()], 100,000 by default), the file holds:
#'
#' * its coordinates, cluster, modality weights and reconstruction errors;
#' * its principal components, batch offsets and mapping scores along 20 or so axes in each modality. With the
#'   loadings, which the file also holds, these give an approximate expression profile of the cell;
#' * its sequencing depth, its rate of counts in rare features, and which modalities it has;
#' * its value in each column of `labels`.
#'
#' A predictor of `method = "knn"` or `"ensemble"` can also hold its training cells' input components and target
#' values. The file holds feature names and the names of the batches. It holds no counts, no cell names and no other
#' metadata column. A projected query holds only its own results, and no copy of the reference.
#'
#' Of a bridge, the file holds feature names, means and loadings, and no cells. It also holds the annotation's genes.
#'
#' To leave cells out of a reference, remove them before [RunNeuroMDAVIS()]. A subset made afterwards is an error.
#'
#' @param object For `BuildReference()`, a Seurat object or SingleCellExperiment after [RunNeuroMDAVIS()], or a list or
#'   MultiAssayExperiment. A fit also serves, but holds no assays for `predict`. For `summary()`, a reference.
#' @param labels The labels to store: metadata columns, one label for each cell, or a data frame or named list of those.
#' @param predict The assays to train a predictor for, such as `"ADT"`.
#' @param from The predictors' input modalities. The default is the embedding's first that is not in `predict`.
#' @param reduction The reduction that carries the model.
#' @param fit For a list or MultiAssayExperiment, the result of [RunNeuroMDAVIS()] on it. The default is to run that
#'   with its default settings.
#' @param method,control,batch,condition The predictors' method, settings, training batches and the condition to keep:
#'   see [TrainModalityModel()].
#' @param group.by Samples that the predictors' scores hold out together, such as donors: see [TrainModalityModel()].
#' @param annotation Gene coordinates in the peaks' genome build: a GRanges, or a data frame with `seqnames`, `start`,
#'   `end`, `gene_name` and optionally `strand`. Exons or transcripts are joined by gene. The default is a Signac
#'   assay's annotation or the genes' `rowRanges`, in `object` or `bridge`.
#' @param bridge At least 50 paired cells in any container, with one of the model's modalities and at least one other.
#'   They need no labels.
#' @param x A reference.
#' @inheritParams RunNeuroMDAVIS
#'
#' @return A reference, which is plain R data: `$model`, `$labels` (a data frame of the model's cells),
#'   `$predictors`, `$annotation` and `$bridges`. `summary()` gives a data frame with a row for each of their entries.
#' @seealso [ProjectNeuroMDAVIS()], [PlotProjection()]
#' @examples
#' data <- SimulateMultimodal(500, as = "list")
#' reference <- BuildReference(data, labels = c("lineage", "celltype"), predict = "ADT")
#' reference
#' query <- ProjectNeuroMDAVIS(list(RNA = data$RNA[, 1:50]), reference)
#' head(query$cells[c("predicted.lineage", "predicted.celltype", "mapping.score")])
#' query$predicted_ADT[1:3, 1:3]
#' @export
BuildReference <- function(object, ...) UseMethod("BuildReference")

#' @rdname BuildReference
#' @export
BuildReference.default <- function(object, labels = NULL, predict = NULL, from = NULL, reduction = "neuromdavis",
                                   fit = NULL, method = "esn", control = PredictionControl(), batch = NULL,
                                   device = c("auto", "cpu", "cuda"), threads = NULL, seed.use = 42, verbose = TRUE,
                                   condition = NULL, annotation = NULL, bridge = NULL, group.by = NULL, ...) {
  check_no_dots(...)
  execution_options <- new_execution_options(device, threads, seed.use, verbose)
  predict <- unique(check_names(predict, "predict"))
  if (length(predict) && inherits(object, c("neuromdavis_fit", "neuromdavis_model"))) {
    abort_with_class("argument", "`predict` needs the assays, which a fit does not hold. Pass the list or ",
                     "MultiAssayExperiment as `object`, and the result of RunNeuroMDAVIS() as `fit`.")
  }
  if (!is.null(fit) && !inherits(fit, "neuromdavis_fit")) {
    abort_invalid_argument("fit", "NULL, or the result of RunNeuroMDAVIS() on a list or MultiAssayExperiment", fit)
  }
  if (is.null(fit) && inherits(object, c("list", "MultiAssayExperiment"))) {
    fit <- RunNeuroMDAVIS(object, device = device, threads = threads, seed.use = seed.use, verbose = verbose)
  }
  model <- NeuroMDAVISModel(fit %||% object, reduction)
  labels <- read_reference_labels(object, labels, model, reduction, fit %||% object)
  labels <- lapply(labels, function(values) if (is.factor(values)) droplevels(values) else values)
  rows <- seq_len(nrow(get_reference_coordinates(model)))
  check_no_removed_cells(object, model, length(rows), reduction, fit %||% object)
  from <- from %||% utils::head(setdiff(names(model$modalities), predict), 1)
  if (length(predict) && !length(from)) {
    abort_invalid_argument("from", paste("given, because `predict` names every modality:", format_names(predict)))
  }
  genes <- read_reference_annotation(annotation, list(object, bridge), model)
  bridges <- build_bridges(bridge, model, !is.null(genes), execution_options)
  predictors <- lapply(stats::setNames(nm = predict), function(assay) {
    kinds <- vapply(c(assay, from[!are_reductions(object, from)]), function(x) read_typed_assay(object, x)$kind, "")
    has_links <- kinds[1] %in% "rna" && "atac" %in% kinds
    TrainModalityModel(object, from = from, to = assay, method = method, control = control, device = device,
                       threads = threads, seed.use = seed.use, verbose = verbose, batch = batch, condition = condition,
                       group.by = group.by, annotation = if (has_links) annotation)
  })
  structure(list(model = model, cell_count = length(rows), labels = list2DF(lapply(labels, `[`, rows), length(rows)),
                 predictors = predictors, annotation = genes, bridges = bridges), class = REFERENCE_CLASS)
}

# A model keeps its cells' components and its batches' names, so a subset's reference would disclose the removed cells.
check_no_removed_cells <- function(object, model, row_count, reduction_name, embedded) {
  if (inherits(object, c("neuromdavis_model", REFERENCE_CLASS))) return(invisible())
  rows <- find_cell_rows(object, model, reduction_name, embedded)
  removed_count <- max(sum(!seq_len(row_count) %in% rows), model$cells - length(rows))
  if (removed_count > 0) {
    abort_with_class("input", "`object` is a subset: ", format_count(removed_count), " of the model's ",
                     format_count(model$cells, "cell"), " were removed, and a reference would still hold them. Call ",
                     "RunNeuroMDAVIS() on the subset first.")
  }
}

check_reference <- function(reference) {
  is_intact <- is.list(reference) && is.list(reference$predictors) && is.data.frame(reference$labels) &&
    identical(nrow(reference$labels), reference$cell_count) && all(vapply(reference$labels, is.atomic, NA))
  if (!is_intact) abort_with_class("model", "The reference cannot be read: it was truncated or edited.")
  check_model(reference$model, "neuromdavis_model")
  lapply(reference$predictors, check_model, "neuromdavis_modality_model")
  lapply(reference$bridges, check_model, BRIDGE_CLASS)
  reference
}

# Any value of the argument `reference` as a list with the fields of a built one. An object also gives `cell_of_row`.
resolve_reference <- function(reference, labels, reduction_name) {
  check_string(reduction_name, "reference.reduction")
  if (!inherits(reference, REFERENCE_CLASS)) {
    model <- NeuroMDAVISModel(reference, reduction_name)
    rows <- if (!inherits(reference, "neuromdavis_model")) find_model_rows(reference, model, reduction_name)
    return(list(model = model, labels = read_reference_labels(reference, labels, model, reduction_name),
                cell_of_row = if (!is.null(rows)) match(seq_len(model$cells), rows)))
  }
  reference <- unclass(check_reference(reference))
  labels <- unique(check_names(labels %||% names(reference$labels), "labels"))
  check_known(labels, names(reference$labels), "label column in the reference named")
  replace(reference, "labels", list(as.list(reference$labels)[labels]))
}

#' @rdname BuildReference
#' @export
summary.neuromdavis_reference <- function(object, ...) {
  check_reference(object)
  describe_components <- function(role, components, get_size, unit) {
    data.frame(role = rep(role, length(components)), name = as.character(names(components)),
               size = vapply(components, get_size, 0L, USE.NAMES = FALSE), unit = rep(unit, length(components)))
  }
  is_continuous <- vapply(object$labels, is_continuous_label, NA)
  rbind(
    describe_components("modality", object$model$modalities, function(modality) length(modality$used), "features"),
    describe_components("labels", object$labels[!is_continuous], function(x) length(list_classes(x)), "classes"),
    describe_components("labels", object$labels[is_continuous], function(x) sum(!is.na(x)), "values"),
    describe_components("predictor", object$predictors, function(predictor) length(predictor$features), "features"),
    describe_components("bridge", object$bridges, function(bridge) length(bridge$metadata$used), "features"),
    describe_components("annotation", Filter(length, list(annotation = object$annotation)), nrow, "genes")
  )
}

#' @rdname BuildReference
#' @export
print.neuromdavis_reference <- function(x, ...) {
  components <- summary(x)
  cat("A NeuroMDAVIS reference of ", format_count(x$cell_count, "cell"), " in ",
      format_count(x$model$dimensions, "dimension"), ".\n", sep = "")
  print(components, row.names = FALSE)
  invisible(x)
}
