# Tells whether a query's reduction is in the space of its model's.

# What identifies the basis of a reduction:
#   loadings        the loadings, if the object keeps them, from the largest row down
#   is_orthogonal   whether the columns are exactly uncorrelated or orthogonal, as in an SVD of these very cells
#   moments         the second and third moments of the columns, which tell two such decompositions apart
describe_basis <- function(values, loadings, dims) {
  has_loadings <- !is.null(rownames(loadings)) && ncol(loadings) >= max(dims)
  if (has_loadings) {
    loadings <- unclass(loadings)[, dims, drop = FALSE]
    rows <- order(-rowSums(loadings^2), rownames(loadings), method = "radix")
    loadings <- loadings[rows, , drop = FALSE]
    dimnames(loadings) <- list(make_feature_key(rownames(loadings)), NULL)
  }
  leading <- values[, seq_len(min(ncol(values), 10)), drop = FALSE]
  is_diagonal <- function(x) isTRUE(max(abs(suppressWarnings(stats::cov2cor(x))[upper.tri(x)])) < 1e-3)
  # Signac standardizes its LSI components, which leaves all but the first nearly uncorrelated only.
  is_standardized <- function() isTRUE(all(abs(colMeans(leading)) < 1e-6 & abs(diag(stats::cov(leading)) - 1) < 1e-6))
  list(loadings = if (has_loadings) loadings,
       is_orthogonal = ncol(leading) > 2 && nrow(leading) > 2 &&
         (is_diagonal(crossprod(leading)) || is_diagonal(stats::cov(leading)) || is_standardized()),
       moments = unname(c(sqrt(colMeans(leading^2)), colMeans(leading^3))))
}

# Returns list(values, scores) for a sample of cells: the cells x features logarithms of the default assay, and the
# leading columns of the reduction `scores`.
sample_expression <- function(object, scores) {
  name <- list_assays_and_reductions(object)$default[1]
  layers <- read_assay(object, name)$layers
  cells <- select_evenly(rownames(scores)[order_names(as.character(rownames(scores)))], 1000)
  counts <- read_cell_sample(layers[["counts"]], cells, name)
  if (ncol(counts) < 50 || is.null(rownames(counts)) || !isTRUE(all(counts@x >= 0))) return(NULL)
  counts <- counts[, order_names(colnames(counts)), drop = FALSE]
  counts@x <- log1p(1e4 * counts@x / rep(pmax(Matrix::colSums(counts), 1), diff(counts@p)))
  list(values = Matrix::t(`rownames<-`(counts, make_feature_key(rownames(counts)))),
       scores = scores[colnames(counts), seq_len(min(ncol(scores), 10)), drop = FALSE])
}

compute_signature_correlation <- function(sample, signature, cells = TRUE) {
  columns <- match(signature$features, colnames(sample$values))
  if (mean(is.na(columns)) > 0.5) return(NA_real_)
  predicted <- sample$values[cells, columns[!is.na(columns)], drop = FALSE] %*% signature$weights[!is.na(columns)]
  suppressWarnings(stats::cor(as.vector(predicted), sample$scores[cells, signature$dimension]))
}

# For each leading dimension, the weights of the features that follow it. They are fitted on half of the sampled cells,
# and kept if they predict the dimension in the other half.
fit_signatures <- function(object, scores) {
  sample <- sample_expression(object, scores)
  if (is.null(sample)) return(NULL)
  is_fitted <- seq_len(nrow(sample$values)) %% 2 == 0
  values <- sample$values[is_fitted, , drop = FALSE]
  deviations <- sqrt(pmax(Matrix::colMeans(values^2) - Matrix::colMeans(values)^2, 0)) + 0.1
  covariances <- as.matrix(Matrix::crossprod(values, scale(sample$scores[is_fitted, , drop = FALSE], scale = FALSE)))
  signatures <- lapply(seq_len(ncol(covariances)), function(dimension) {
    weights <- covariances[, dimension] / deviations
    features <- utils::head(order(-abs(weights), colnames(values), method = "radix"), 50)
    list(dimension = dimension, features = colnames(values)[features], spread = stats::sd(sample$scores[, dimension]),
         weights = unname(signif(weights / deviations, 4)[features]))
  })
  Filter(function(signature) isTRUE(compute_signature_correlation(sample, signature, !is_fitted) > 0.7), signatures)
}

# Whether a dimension along which the query's cells spread fails to follow the features that it followed in the model.
contradicts_signatures <- function(object, scores, signatures) {
  sample <- if (length(signatures)) sample_expression(object, scores)
  !is.null(sample) && any(vapply(signatures, function(signature) {
    stats::sd(sample$scores[, signature$dimension]) > signature$spread / 2 &&
      isTRUE(compute_signature_correlation(sample, signature) < 0.2)
  }, NA))
}

# A query's own PCA has the reference's name and size, but other axes. `actual` describes the query's basis.
check_same_basis <- function(actual, object, name, scores, metadata) {
  expected <- metadata$basis
  if (is.null(expected)) return(invisible())
  is_same <- if (!is.null(expected$loadings) && !is.null(actual$loadings)) {
    shared <- intersect(rownames(expected$loadings), rownames(actual$loadings))
    length(shared) > 0 && isTRUE(all.equal(expected$loadings[shared, ], actual$loadings[shared, ], tolerance = 1e-3))
  } else if (expected$is_orthogonal && actual$is_orthogonal) {
    isTRUE(all.equal(expected$moments, actual$moments, tolerance = 1e-3))
  } else {
    !contradicts_signatures(object, scores, expected$signatures)
  }
  if (!is_same) {
    abort_with_class("input", "The query's reduction ", format_names(name), " was computed on its own, so its axes ",
                     "are not those of the reference's ", format_names(metadata$name), ". Project the query onto the ",
                     "reference's loadings, or fit the model on `assays` instead of `reductions`. If both are in one ",
                     "space, pass `layer = \"data\"`.")
  }
}
