# Conversions between the Python packages anndata and mudata and the lists that neuromdavis takes, through reticulate.
# vignette("python", "neuromdavis") shows their use. `data` is an AnnData or a MuData that reticulate has not converted.

import_module <- function(name) reticulate::import(name, convert = FALSE)

get_index_names <- function(index) unlist(reticulate::py_to_r(index$tolist()))

# Returns X, or the layer named `layer`, as a sparse features x cells matrix.
get_anndata_counts <- function(data, layer = NULL) {
  values <- if (is.null(layer)) data$X else data$layers[layer]
  values <- import_module("scipy.sparse")$csr_matrix(values, dtype = "float64")$sorted_indices()
  `dimnames<-`(reticulate::py_to_r(values$T), list(get_index_names(data$var_names), get_index_names(data$obs_names)))
}

# Returns one matrix for each modality. The attribute `cells` holds `obs`, for `batch` and `labels`.
get_mudata_counts <- function(data, layer = NULL) {
  modality_names <- unlist(reticulate::py_to_r(import_module("builtins")$list(data$mod)))
  counts <- sapply(modality_names, function(name) get_anndata_counts(data$mod[name], layer), simplify = FALSE)
  structure(counts, cells = get_obs_table(data))
}

get_obs_table <- function(data) {
  # reticulate converts object columns, but not pandas' Arrow-backed strings.
  columns <- lapply(reticulate::py_to_r(data$obs$astype("object")$where(data$obs$notna(), NULL)$to_dict("list")),
                    function(values) unlist(replace(values, lengths(values) == 0, NA)))
  table <- data.frame(row.names = get_index_names(data$obs_names))
  table[names(columns)] <- columns
  table
}

# Builds a MuData from a named list of features x cells matrices.
create_mudata <- function(counts) {
  create_frame <- function(names) import_module("pandas")$DataFrame(index = as.list(names))
  modalities <- lapply(counts, function(values) {
    import_module("anndata")$AnnData(reticulate::r_to_py(methods::as(values, "CsparseMatrix"))$T,
                                     obs = create_frame(colnames(values)), var = create_frame(rownames(values)))
  })
  import_module("mudata")$MuData(modalities)
}

# Adds a fit's embedding, latent components, SNN graph and per-cell columns to `data`, in place.
store_fit <- function(data, fit, name = "neuromdavis") {
  cell_names <- get_index_names(data$obs_names)
  set_item <- function(slot, key, value) reticulate::py_set_item(reticulate::py_get_attr(data, slot), key, value)
  set_item("obsm", paste0("X_", name), fit$embedding[cell_names, , drop = FALSE])
  if (!is.null(fit$graph)) {
    set_item("obsm", paste0("X_", name, "_latent"), fit$latent[cell_names, , drop = FALSE])
    set_item("obsp", paste0(name, "_snn"), reticulate::r_to_py(fit$graph[cell_names, cell_names])$tocsr())
  }
  # HDF5 reads a slash as a path separator, and the probability of a label such as "L2/3" has one in its name.
  column_names <- stats::setNames(make.unique(chartr("/", "_", names(fit$cells))), names(fit$cells))
  for (column in names(fit$cells)) {
    values <- fit$cells[cell_names, column]
    if (!is.numeric(values)) {
      values <- factor(values)
      codes <- as.list(replace(as.integer(values) - 1L, is.na(values), -1L))
      values <- import_module("pandas")$Categorical$from_codes(codes, as.list(levels(values)))
    }
    set_item("obs", column_names[[column]], values)
  }
  invisible(data)
}
