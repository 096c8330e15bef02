# Reductions as modalities.

# An LSI component whose correlation with log depth is stronger than this is left out.
MAX_DEPTH_CORRELATION <- 0.75

# `expected` is the model's metadata, if the object is a query. A reduction that `is_declared` is in the model's space.
read_reduction_modality <- function(object, name, dims, execution_options, expected = NULL, is_declared = FALSE) {
  values <- read_reduction(object, name)
  dims <- if (is.null(dims)) {
    setdiff(seq_len(ncol(values)), find_depth_dimensions(object, name, values, execution_options))
  } else {
    sort(unique(check_numbers(dims, "dims", 1, ncol(values), whole = TRUE)))
  }
  if (!length(dims) || length(dims) > LIMITS$rank) {
    abort_with_class("size", format_names(name), " must give from 1 to ", format_count(LIMITS$rank),
                     " dimensions, not ", format_count(length(dims)), ". Choose them with `dims`.")
  }
  values <- values[, dims, drop = FALSE]
  transposed <- `rownames<-`(t(values), sprintf("dimension %04d", dims))
  modality <- new_modality(name, list(new_layer(transposed, name, execution_options)), "reduction")
  basis <- describe_basis(values, read_loadings(object, name), dims)
  if (is.null(expected)) {
    basis$signatures <- fit_signatures(object, values)
  } else if (!is_declared) {
    check_same_basis(basis, object, name, values, expected)
  }
  c(modality, list(source = "reduction", dims = dims, basis = basis))
}

# The dimensions of an LSI reduction that follow the depth of the object's ATAC counts.
find_depth_dimensions <- function(object, name, values, execution_options) {
  if (!grepl("lsi|svd", name, ignore.case = TRUE)) return(integer())
  for (assay_name in list_assays_and_reductions(object)$assays) {
    assay <- read_assay(object, assay_name)
    if (is.null(assay$layers[["counts"]]) || !identical(infer_assay_kind(assay, assay_name), "atac")) next
    layers <- lapply(assay$layers[["counts"]], new_layer, assay_name, execution_options)
    depth <- collect_layer_field(layers, "totals")
    if (!is.null(rownames(values))) depth <- depth[match(rownames(values), collect_layer_field(layers, "cells"))]
    correlation <- suppressWarnings(stats::cor(values, log1p(depth), use = "pairwise.complete.obs"))
    dimensions <- which(abs(correlation) > MAX_DEPTH_CORRELATION)
    if (length(dimensions)) {
      log_message(execution_options, format_names(name), ": leaving out dimension ", toString(dimensions),
                  ", which correlates with sequencing depth.")
    }
    return(dimensions)
  }
  integer()
}
