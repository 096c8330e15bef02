REFERENCE_CLASS <- "neuromdavis_reference"

#' Build a reference for mapping
#'
#' Collects an embedding's model, its cells' labels and predictors of other assays in one value for `saveRDS()`. One
#' call of [ProjectNeuroMDAVIS()] then gives a query its coordinates, every label column and the predicted assays,
#' without the original object.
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
#' @param x A reference.
#' @inheritParams RunNeuroMDAVIS
#'
#' @return A reference, which is plain R data: `$model`, `$labels` (a data frame of the model's cells) and
#'   `$predictors`. `summary()` gives a data frame with a row for each modality, label column and predictor.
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
                                   condition = NULL, ...) {
  check_no_dots(...)
  new_execution_options(device, threads, seed.use, verbose)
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
  predictors <- lapply(stats::setNames(nm = predict), function(assay) {
    TrainModalityModel(object, from = from, to = assay, method = method, control = control, device = device,
                       threads = threads, seed.use = seed.use, verbose = verbose, batch = batch, condition = condition)
  })
  structure(list(model = model, cell_count = length(rows), labels = list2DF(lapply(labels, `[`, rows), length(rows)),
                 predictors = predictors), class = REFERENCE_CLASS)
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
  reference
}

# Any value of the argument `reference` as list(model, labels, predictors).
resolve_reference <- function(reference, labels, reduction_name) {
  check_string(reduction_name, "reference.reduction")
  if (!inherits(reference, REFERENCE_CLASS)) {
    model <- NeuroMDAVISModel(reference, reduction_name)
    return(list(model = model, labels = read_reference_labels(reference, labels, model, reduction_name)))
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
  rbind(
    describe_components("modality", object$model$modalities, function(modality) length(modality$used), "features"),
    describe_components("labels", object$labels, function(values) length(list_classes(values)), "classes"),
    describe_components("predictor", object$predictors, function(predictor) length(predictor$features), "features")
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
