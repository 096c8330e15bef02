# A SingleCellExperiment. Its parts are paired by column, so barcodes may repeat: they are made unique on reading, and
# restored on writing.

# altExpNames(), altExp() and reducedDimNames() first update and validate the whole object, which takes 20 ms at every
# call. Only an object saved before 2019, which has no such table, needs that.
get_internal_table <- function(object, table) {
  get_table <- function(object) SingleCellExperiment::int_colData(object)[[table]]
  get_table(object) %||% get_table(BiocGenerics::updateObject(object))
}

# Sets or removes the named `values` of such a table. The class's own setters validate the whole object for each.
set_internal_values <- function(object, table, values) {
  if (is.null(SingleCellExperiment::int_colData(object)[[table]])) object <- BiocGenerics::updateObject(object)
  tables <- SingleCellExperiment::int_colData(object)
  entries <- tables[[table]]
  for (name in names(values)) entries[[name]] <- values[[name]]
  tables[[table]] <- entries
  SingleCellExperiment::`int_colData<-`(object, tables)
}

get_reduced_dim <- function(object, name) get_internal_table(object, "reducedDims")[[name]]

# Any name that is not an altExp's selects the main experiment.
get_sce_experiment <- function(object, name) {
  alternatives <- get_internal_table(object, "altExps")
  if (name %in% colnames(alternatives)) alternatives[[name]]@se else object
}

#' @export
list_stored_contents.SingleCellExperiment <- function(object, requested = character()) {
  alternatives <- colnames(get_internal_table(object, "altExps"))
  main <- SingleCellExperiment::mainExpName(object) %||% setdiff(requested, alternatives)
  if (length(main) > 1) {
    abort_with_class("input", "Only one of ", format_names(main), " can be the main experiment. The altExps are: ",
                     format_names(alternatives), ".")
  }
  if (!length(main)) main <- if ("RNA" %in% alternatives) "main" else "RNA"
  list(assays = c(main, alternatives), reductions = colnames(get_internal_table(object, "reducedDims")), default = main)
}

#' @export
read_stored_assay.SingleCellExperiment <- function(object, name) {
  read_experiment(get_sce_experiment(object, name), name, get_cell_names(object))
}

#' @export
get_feature_types.SingleCellExperiment <- function(object, name) {
  get_experiment_feature_types(get_sce_experiment(object, name))
}

#' @export
read_reduction.SingleCellExperiment <- function(object, name) {
  reduction <- as.matrix(get_reduced_dim(object, name))
  array(reduction, dim(reduction), list(get_cell_names(object), colnames(reduction)))
}

#' @export
read_loadings.SingleCellExperiment <- function(object, name) {
  attr(get_reduced_dim(object, name), "rotation")
}

#' @export
get_cell_names.SingleCellExperiment <- function(object) {
  cells <- colnames(object)
  if (anyDuplicated(cells)) make.unique(cells) else cells
}

#' @export
get_cell_metadata.SingleCellExperiment <- function(object) as.list(SummarizedExperiment::colData(object))

#' @export
store_embedding.SingleCellExperiment <- function(object, result, name) {
  rownames(result$embedding) <- colnames(object)
  # Only this class keeps its attributes when the object is subset.
  embedding <- SingleCellExperiment::reduced.dim.matrix(result$embedding, model = result$model)
  object <- set_internal_values(object, "reducedDims", stats::setNames(list(embedding), name))
  update <- register_columns(S4Vectors::metadata(object)$neuromdavis, name, names(result$columns))
  metadata <- SummarizedExperiment::colData(object)
  metadata <- metadata[, !names(metadata) %in% update$stale, drop = FALSE]
  metadata[names(result$columns)] <- result$columns
  object@colData <- metadata
  S4Vectors::metadata(object)$neuromdavis <- update$registry
  object
}

#' @export
read_model.SingleCellExperiment <- function(object, name) {
  attr(get_reduced_dim(object, name), "model")
}

#' @export
get_owned_columns.SingleCellExperiment <- function(object) S4Vectors::metadata(object)$neuromdavis$columns

#' @export
store_prediction.SingleCellExperiment <- function(object, result, name) {
  if (!identical(colnames(result$values), colnames(object))) colnames(result$values) <- colnames(object)
  # as.Seurat() and applySCE() expect counts in every altExp. These are the predictions on a linear scale, bounded so
  # that every size factor is positive and finite.
  bound <- if (is.matrix(result$values)) c(pmin, pmax) else c(DelayedArray::pmin2, DelayedArray::pmax2)
  counts <- expm1(bound[[1]](bound[[2]](result$values, 1e-6), MAX_LOG_VALUE))
  experiment <- build_predicted_experiment(result, list(logcounts = result$values, counts = counts))
  SingleCellExperiment::altExp(object, name) <- as(experiment, "SingleCellExperiment")
  object
}

#' @export
is_prediction.SingleCellExperiment <- function(object, name) is_predicted_experiment(get_sce_experiment(object, name))

#' @export
get_prediction_metadata.SingleCellExperiment <- function(object, name) {
  get_experiment_metadata(get_sce_experiment(object, name))
}
