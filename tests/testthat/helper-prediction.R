ALL_METHODS <- c("esn", "elm", "rf", "dnn", "ridge", "knn", "ensemble")

make_small_control <- function(...) {
  settings <- list(units = 96, trees = 30, width = 32, epochs = 15, batch.size = 32, folds = 3)
  do.call(PredictionControl, utils::modifyList(settings, list(...)))
}

simulate_paired_cells <- function(cells = 300, as = "list", modalities = c("RNA", "ADT"), ...) {
  SimulateMultimodal(cells, modalities, as = as, features = c(RNA = 300, ADT = 12, ATAC = 600), ...)
}

predict_adt <- function(object, ..., control = make_small_control()) {
  PredictModality(object, from = "RNA", to = "ADT", control = control, verbose = FALSE, ...)
}

train_adt <- function(object, ..., control = make_small_control()) {
  TrainModalityModel(object, from = "RNA", to = "ADT", control = control, verbose = FALSE, ...)
}

ignore_skill_warning <- function(code) suppressWarnings(code, classes = "neuromdavis_skill_warning")

# A predicted matrix without its metadata.
strip_metadata <- function(x) array(x, dim(x), dimnames(x))

get_held_out_correlation <- function(x) attr(x, "features")$held.out.correlation

compute_clr <- function(counts) {
  counts <- as.matrix(counts)
  log1p(sweep(counts, 2, exp(colMeans(log1p(counts))), "/"))
}

compute_row_correlations <- function(x, y) vapply(seq_len(nrow(x)), function(i) stats::cor(x[i, ], y[i, ]), 0)

compute_r_squared <- function(predicted, measured) {
  mean(1 - rowMeans((predicted - measured)^2) / apply(measured, 1, stats::var))
}

# Binomial thinning of sparse counts.
thin_sparse_counts <- function(counts, fraction) {
  counts@x <- withr::with_seed(1, as.double(stats::rbinom(length(counts@x), counts@x, fraction)))
  Matrix::drop0(counts)
}
