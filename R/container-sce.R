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

# The reducedDims of the main experiment and of the altExps. A name that several have gets its altExp's as a prefix.
list_reduced_dims <- function(object) {
  reductions <- as.list(get_internal_table(object, "reducedDims"))
  experiments <- lapply(stats::setNames(nm = colnames(get_internal_table(object, "altExps"))), get_sce_experiment,
                        object = object)
  nested <- lapply(Filter(function(x) is(x, "SingleCellExperiment"), experiments), function(experiment) {
    as.list(get_internal_table(experiment, "reducedDims"))
  })
  names <- c(names(reductions), unlist(lapply(nested, names), use.names = FALSE))
  is_prefixed <- names %in% names[duplicated(names)] & seq_along(names) > length(reductions)
  reductions <- c(reductions, unlist(nested, recursive = FALSE))
  stats::setNames(reductions, ifelse(is_prefixed, names(reductions), names))
}

get_reduced_dim <- function(object, name) list_reduced_dims(object)[[name]]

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
  list(assays = c(main, alternatives), reductions = as.character(names(list_reduced_dims(object))), default = main)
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
  record_outputs(set_cell_columns(object, result$columns), name, names(result$columns), name)
}

#' @export
set_cell_columns.SingleCellExperiment <- function(object, columns) {
  metadata <- SummarizedExperiment::colData(object)
  for (name in names(columns)) metadata[[name]] <- columns[[name]]
  object@colData <- metadata
  object
}

#' @export
remove_elements.SingleCellExperiment <- function(object, is_removed) {
  for (table in c("reducedDims", "colPairs")) {
    names <- as.character(colnames(get_internal_table(object, table)))
    object <- set_internal_values(object, table, sapply(names[is_removed(names)], function(name) NULL))
  }
  object
}

#' @export
read_model.SingleCellExperiment <- function(object, name) {
  attr(get_reduced_dim(object, name), "model")
}

#' @export
get_legacy_registry.SingleCellExperiment <- function(object) S4Vectors::metadata(object)$neuromdavis

#' @export
store_prediction.SingleCellExperiment <- function(object, result, name) {
  if (!identical(colnames(result$values), colnames(object))) colnames(result$values) <- colnames(object)
  # as.Seurat() and applySCE() expect counts in every altExp. With size factors of 1, logNormCounts() turns these back
  # into the predictions.
  bound <- if (is.matrix(result$values)) pmin else DelayedArray::pmin2
  counts <- 2^bound(result$values, 1000) - 1
  experiment <- build_predicted_experiment(result, list(logcounts = result$values, counts = counts))
  experiment$sizeFactor <- rep(1, ncol(experiment))
  SingleCellExperiment::altExp(object, name) <- as(experiment, "SingleCellExperiment")
  object
}

#' @export
has_prediction_metadata.SingleCellExperiment <- function(object, name) {
  is_predicted_experiment(get_sce_experiment(object, name))
}

#' @export
get_prediction_metadata.SingleCellExperiment <- function(object, name) {
  get_experiment_metadata(get_sce_experiment(object, name))
}
