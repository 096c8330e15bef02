#' Compare prediction methods on held-out cells
#'
#' Runs each method of [PredictModality()] on the same folds, beside the baseline `"mean"`, which predicts
#' each feature's training mean.
#'
#' Judge by the correlation per feature. The correlation per cell, which the paper reports, is inflated: features
#' differ so much in their means that the baseline often scores above 0.8.
#'
#' @inheritParams PredictModality
#' @param object For `ComparePredictors`, a Seurat object, a SingleCellExperiment, a MultiAssayExperiment, or
#'   a named list of features x cells matrices. For `summary`, a comparison.
#' @param from The assays (or altExps, or reductions) to predict from.
#' @param methods The methods to compare. `"ensemble"` can be among them.
#' @param folds The number of folds, in place of that in `control`. There are at most as many as groups.
#' @param x A comparison.
#'
#' @return A data frame with a row for each `method`, `fold` and `feature`: the feature's `correlation` (`NA`
#'   if it is constant in the fold) and `mse`, the fold's mean `cell.correlation` across features, and the
#'   `seconds` that the method took for all folds. `summary` gives the means of each method, as in Table I of
#'   the paper, and `plot` a ggplot of each fold's means.
#' @examples
#' data <- SimulateMultimodal(300, as = "list")
#' comparison <- ComparePredictors(data, "RNA", "ADT", methods = c("esn", "rf", "ridge"), folds = 3)
#' summary(comparison)
#' plot(comparison)
#' @export
ComparePredictors <- function(object, ...) UseMethod("ComparePredictors")

#' @rdname ComparePredictors
#' @export
ComparePredictors.default <- function(object, from = NULL, to = NULL,
                                      methods = c("esn", "elm", "rf", "dnn", "ridge", "knn"), folds = NULL,
                                      group.by = NULL, features = NULL, control = PredictionControl(),
                                      layer = NULL, kinds = NULL, unmeasured = NULL,
                                      device = c("auto", "cpu", "cuda"), threads = NULL, seed.use = 42,
                                      BPPARAM = NULL, verbose = TRUE, batch = NULL, condition = NULL, ...) {
  check_no_dots(...)
  execution_options <- new_execution_options(device, threads, seed.use, verbose, BPPARAM)
  methods <- union(check_names(methods, "methods"), "mean")
  check_known(methods, c(list_prediction_methods(), "mean"), "method")
  control <- as_control(control, "PredictionControl")
  control$folds <- PredictionControl(folds = folds)$folds %||% control$folds
  task <- read_task(object, from, to, features, group.by, batch, control, layer, kinds, unmeasured, execution_options,
                    condition)
  scores <- do.call(rbind, map_on_workers(methods, score_method, execution_options, task = task))
  structure(scores, class = c("neuromdavis_comparison", "data.frame"))
}

score_method <- function(method, execution_options, task) {
  log_message(execution_options, "Running ", method, ".")
  start <- proc.time()[["elapsed"]]
  scores <- run_task(task, method, execution_options, is_out_of_fold = TRUE)$scores
  feature_count <- length(task$features)
  fold <- rep(seq_along(scores$fold_cell_correlation), each = feature_count)
  index <- (fold - 1) * feature_count + get_training_order(task)
  data.frame(
    method, fold, feature = task$target$features[task$features],
    correlation = replace_nan_with_na(scores$fold_correlation[index]),
    mse = replace_nan_with_na(scores$fold_mse[index]),
    cell.correlation = replace_nan_with_na(scores$fold_cell_correlation[fold]),
    seconds = proc.time()[["elapsed"]] - start
  )
}

SCORE_LABELS <- c(correlation = "Correlation per feature", cell.correlation = "Correlation per cell",
                  mse = "Mean squared error", seconds = "Seconds")

average_scores <- function(comparison, by) {
  comparison <- as.data.frame(comparison)
  comparison$method <- factor_in_order(comparison$method)
  stats::aggregate(comparison[names(SCORE_LABELS)], comparison[by],
                   function(x) replace_nan_with_na(mean(x, na.rm = TRUE)))
}

#' @rdname ComparePredictors
#' @export
summary.neuromdavis_comparison <- function(object, ...) {
  table <- average_scores(object, "method")
  table$method <- as.character(table$method)
  table
}

#' @rdname ComparePredictors
#' @export
plot.neuromdavis_comparison <- function(x, ...) {
  folds <- average_scores(x, c("method", "fold"))
  points <- data.frame(method = folds$method, value = unlist(folds[names(SCORE_LABELS)], use.names = FALSE),
                       score = factor(rep(SCORE_LABELS, each = nrow(folds)), SCORE_LABELS))
  plot_scores(points, "method", "each fold")
}
