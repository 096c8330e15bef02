# A named list of matrices or SummarizedExperiments, with cell metadata in its attribute `cells`.

#' @export
list_stored_contents.list <- function(object, requested = character()) {
  names <- names(object)
  if (is.null(names) || anyNA(names) || !all(nzchar(names)) || anyDuplicated(names)) {
    abort_with_class("argument", "Each matrix in the list needs a unique name, such as \"RNA\". The names are: ",
                     format_names(names), ".")
  }
  list(assays = names, reductions = character(), default = names)
}

#' @export
read_stored_assay.list <- function(object, name) {
  values <- object[[name]]
  if (is(values, "SummarizedExperiment")) read_experiment(values, name, colnames(values)) else read_matrix(values)
}

#' @export
get_feature_types.list <- function(object, name) get_experiment_feature_types(object[[name]])

# A plain matrix serves as whichever layer is asked for.
read_matrix <- function(matrix) list(layers = list(counts = list(matrix)), is_plain_matrix = TRUE)

#' @export
get_cell_names.list <- function(object) {
  names <- lapply(unname(object), colnames)
  is_shared <- length(names) && all(vapply(names, identical, NA, names[[1]]))
  if (is_shared) unname(names[[1]]) else unique(unlist(names, use.names = FALSE))
}

# Rows are matched by name. A table that names none of the cells is in their order.
#' @export
get_cell_metadata.list <- function(object) {
  experiments <- Filter(function(x) is(x, "SummarizedExperiment"), object)
  metadata <- attr(object, "cells") %||% if (length(experiments)) SummarizedExperiment::colData(experiments[[1]])
  has_row_names <- !is.null(rownames(metadata)) &&
    (!is.data.frame(metadata) || is.character(attr(metadata, "row.names")))
  rows <- if (has_row_names) match_names(get_cell_names(object), rownames(metadata))
  if (!all(is.na(rows)) && !identical(rows, seq_len(nrow(metadata)))) metadata <- metadata[rows, , drop = FALSE]
  as.list(metadata)
}

#' @export
store_embedding.list <- function(object, result, name) new_fit(result)

#' @export
store_prediction.list <- function(object, result, name) {
  object[[name]] <- structure(result$values, features = result$features, neuromdavis = result$call_metadata)
  object
}

#' @export
get_prediction_metadata.list <- function(object, name) {
  list(features = attr(object[[name]], "features"), call_metadata = attr(object[[name]], "neuromdavis"))
}

# Subsetting or binding a matrix drops its attributes, which leaves only the default name.
#' @export
has_prediction_metadata.list <- function(object, name) {
  !is.null(attr(object[[name]], "neuromdavis")) || startsWith(name, "predicted_") && is.matrix(object[[name]])
}
