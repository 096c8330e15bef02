# Writes a prediction's assays, and its cells' distances, to a container.

store_prediction_assays <- function(object, prediction, arguments, execution_options) {
  name <- arguments$new.assay
  assays <- list_prediction_assays(prediction, name)
  # The bounds of an earlier prediction would not belong to the new values.
  for (stale in setdiff(paste0(name, c("_lower", "_upper")), names(assays))) {
    if (is_interval_bound(object, stale)) object <- remove_assay(object, stale)
  }
  for (assay in names(assays)) {
    result <- list(values = assays[[assay]], features = prediction$features, call_metadata = arguments)
    # An attribute, which converters to other file formats ignore.
    if (assay == name) attr(result$call_metadata, "model") <- prediction$model
    object <- store_prediction(object, result, assay)
  }
  store_distances(object, prediction$distances, name, names(assays), execution_options)
}

is_interval_bound <- function(object, name) {
  grepl("_(lower|upper)$", name) && name %in% list_assays_and_reductions(object)$assays &&
    is_prediction(object, name) && !identical(get_prediction_metadata(object, name)$call_metadata$new.assay, name)
}

remove_assay <- function(object, name) {
  if (inherits(object, "Seurat")) {
    if (object@active.assay == name) object@active.assay <- names(object@assays)[1]
    object@assays[[name]] <- NULL
  } else if (is(object, "SingleCellExperiment")) {
    SingleCellExperiment::altExp(object, name) <- NULL
  } else if (is(object, "MultiAssayExperiment")) {
    object <- suppressMessages(suppressWarnings(object[, , setdiff(names(object), name)]))
  } else {
    object[[name]] <- NULL
  }
  object
}

store_distances <- function(object, distances, name, assays, execution_options) {
  column <- stats::setNames(list(distances), paste0(name, ".distance"))
  if (is(object, "MultiAssayExperiment")) {
    SummarizedExperiment::colData(object@ExperimentList[[name]])[names(column)] <- column
    return(object)
  }
  if (!isS4(object)) {
    attr(object[[name]], "distance") <- distances
    return(object)
  }
  if (inherits(object, "Seurat")) {
    column[[1]] <- distances[match(get_cell_names(object), colnames(object@assays[[name]]))]
  }
  column <- make_unique_column_names(object, column, execution_options)
  record_outputs(set_cell_columns(object, column), name, names(column), assays)
}
