# The interface that exported functions need from a container. Each container-*.R file implements these generics.

# The names of what the object stores: list(assays, reductions, default). `requested` are the assays asked for.
list_stored_contents <- function(object, requested = character()) UseMethod("list_stored_contents")

# A stored assay, as a list of
#   layers            for each layer, a list of features x cells matrices, one for each sample
#   secondary_layers  the layers that are read only when the user names them
#   variable          the names of the variable features
#   corrected         whether `data` is a correction that replaces `counts`
#   peaks             whether the assay's class says that it holds peaks
#   aliases           other identifiers of the features, each named by feature
read_stored_assay <- function(object, name) UseMethod("read_stored_assay")

# The type of each feature of a stored assay, named by feature, if the assay mixes types. Otherwise NULL.
get_feature_types <- function(object, name) UseMethod("get_feature_types")

# A cells x dimensions matrix.
read_reduction <- function(object, name) UseMethod("read_reduction")

# The features x dimensions loadings of a reduction, or NULL.
read_loadings <- function(object, name) UseMethod("read_loadings")

# The object's cell names in its own order, or NULL if it has none.
get_cell_names <- function(object) UseMethod("get_cell_names")

# A named list of columns, in the order of `get_cell_names()`.
get_cell_metadata <- function(object) UseMethod("get_cell_metadata")

# Adds `result`, a list of embedding, model and columns, and returns what the user gets.
store_embedding <- function(object, result, name) UseMethod("store_embedding")

# Sets metadata columns, in the order of `get_cell_names()`. One value stands for all cells, and NULL removes a column.
set_cell_columns <- function(object, columns) UseMethod("set_cell_columns")

# Removes the reductions and graphs whose names `is_removed()` selects.
remove_elements <- function(object, is_removed) UseMethod("remove_elements")

# Adds `result`, a list of values (features x cells), features (their metadata) and call_metadata.
store_prediction <- function(object, result, name) UseMethod("store_prediction")

# Whether an assay still has the mark that `store_prediction()` gave it.
has_prediction_metadata <- function(object, name) UseMethod("has_prediction_metadata")

# What `store_prediction()` wrote beside the values: list(features, call_metadata).
get_prediction_metadata <- function(object, name) UseMethod("get_prediction_metadata")

# The model that a reduction carries, or NULL.
read_model <- function(object, name) UseMethod("read_model")

# What versions 0.1 and 0.2 recorded of their outputs, or NULL.
get_legacy_registry <- function(object) UseMethod("get_legacy_registry")

# Records a finished call, in containers that keep a log.
log_call <- function(object, function_name, call, assay, arguments) UseMethod("log_call")

#' @export
list_stored_contents.default <- function(object, requested = character()) {
  abort_invalid_argument(
    "object", "a Seurat object, a SingleCellExperiment, a MultiAssayExperiment or a named list of matrices", object
  )
}

#' @export
get_feature_types.default <- function(object, name) NULL

#' @export
read_loadings.default <- function(object, name) NULL

#' @export
get_legacy_registry.default <- function(object) NULL

#' @export
log_call.default <- function(object, function_name, call, assay, arguments) object

# Which of `names` are those of reductions, and of no assay.
are_reductions <- function(object, names, requested = character()) {
  available <- list_assays_and_reductions(object, requested)
  names %in% setdiff(available$reductions, available$assays)
}

# Why `object` has no model under `reduction`, and what to do about it.
describe_missing_model <- function(object, reduction) {
  reductions <- list_assays_and_reductions(object)$reductions
  with_model <- Filter(function(name) !is.null(read_model(object, name)), reductions)
  converted <- reductions[tolower(reductions) == tolower(reduction)]
  columns <- grep(reduction, names(get_cell_metadata(object)), fixed = TRUE, value = TRUE)
  advice <- "Take it from the original object with NeuroMDAVISModel(), or call RunNeuroMDAVIS() again."
  cause <- if (length(with_model)) {
    paste0("These do: ", format_names(with_model), ".")
  } else if (length(converted)) {
    paste0("The coordinates ", format_names(converted), " remain, but merge(), cbind() and conversions between ",
           "containers copy only those, so the model is gone. ", advice)
  } else if (any(grepl("\\.(weight|error)$", columns))) {
    paste("Its columns remain, but merge() drops reductions, so the model is gone.", advice)
  } else {
    paste0("The reductions are: ", format_names(reductions), ". Call RunNeuroMDAVIS() first.")
  }
  paste0("No reduction ", format_names(reduction), " carries a model. ", cause)
}
