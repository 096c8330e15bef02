# A MultiAssayExperiment. Its primaries are cells, unless an experiment maps several columns to one: they are then
# patients or samples, and the column names identify the cells.

# The sample map, with each column's `cell`.
read_sample_map <- function(object) {
  map <- as.data.frame(MultiAssayExperiment::sampleMap(object))
  has_cell_primaries <- !any(vapply(split(map$primary, map$assay), anyDuplicated, 0L) > 0)
  map$cell <- if (has_cell_primaries) map$primary else map$colname
  structure(map, has_cell_primaries = has_cell_primaries)
}

# The primary of each cell, named by cell.
get_primaries <- function(object) {
  map <- read_sample_map(object)
  if (attr(map, "has_cell_primaries")) return(stats::setNames(nm = rownames(MultiAssayExperiment::colData(object))))
  stats::setNames(map$primary, map$cell)[!duplicated(map$cell)]
}

get_experiment <- function(object, name) MultiAssayExperiment::experiments(object)[[name]]

#' @export
list_stored_contents.MultiAssayExperiment <- function(object, requested = character()) {
  list(assays = names(object), reductions = character(), default = names(object))
}

#' @export
read_stored_assay.MultiAssayExperiment <- function(object, name) {
  experiment <- get_experiment(object, name)
  map <- read_sample_map(object)
  map <- map[map$assay == name, ]
  cells <- map$cell[match(colnames(experiment), map$colname)]
  if (is(experiment, "SummarizedExperiment")) return(read_experiment(experiment, name, cells))
  read_matrix(`colnames<-`(experiment, cells))
}

#' @export
get_feature_types.MultiAssayExperiment <- function(object, name) {
  get_experiment_feature_types(get_experiment(object, name))
}

#' @export
get_cell_names.MultiAssayExperiment <- function(object) names(get_primaries(object))

#' @export
get_cell_metadata.MultiAssayExperiment <- function(object) {
  metadata <- MultiAssayExperiment::colData(object)
  as.list(metadata[match(get_primaries(object), rownames(metadata)), , drop = FALSE])
}

#' @export
store_embedding.MultiAssayExperiment <- function(object, result, name) new_fit(result)

#' @export
store_prediction.MultiAssayExperiment <- function(object, result, name) {
  experiments <- MultiAssayExperiment::experiments(object)
  experiments[[name]] <- build_predicted_experiment(result)
  map <- MultiAssayExperiment::mapToList(MultiAssayExperiment::sampleMap(object))
  cells <- colnames(result$values)
  map[[name]] <- S4Vectors::DataFrame(primary = unname(get_primaries(object)[cells]), colname = cells)
  object@ExperimentList <- experiments
  object@sampleMap <- MultiAssayExperiment::listToMap(map)
  object
}

#' @export
get_prediction_metadata.MultiAssayExperiment <- function(object, name) {
  get_experiment_metadata(get_experiment(object, name))
}

#' @export
has_prediction_metadata.MultiAssayExperiment <- function(object, name) {
  is_predicted_experiment(get_experiment(object, name))
}
