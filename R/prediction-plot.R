#' Plot how far a prediction can be trusted
#'
#' `PlotPrediction()` draws predicted against measured values, on the scale that [PredictModality()] predicts.
#' `PlotAccuracy()` draws each feature's correlation in held-out training cells, overall and within clusters,
#' and needs no measured values.
#'
#' @inheritParams RunNeuroMDAVIS
#' @param object A result of [PredictModality()]. `PlotAccuracy()` also takes a model from
#'   [TrainModalityModel()].
#' @param assay The predicted assay. The default is the object's only one.
#' @param features The features to draw. By default `PlotPrediction()` takes six, evenly spaced from the most
#'   accurate to the least, and `PlotAccuracy()` takes all, with names if they are at most 50.
#' @param measured The assay with the measured values. The default is the one that was predicted.
#' @param group.by A metadata column, or one value for each cell, to color the cells by.
#' @param layer,kinds,unmeasured How to read `measured`, as in [PredictModality()].
#' @param means Whether to draw the means of clusters of about 50 cells, instead of cells. The default does so if most
#'   measured values are zero. Clusters come from the predictions alone, within each value of `group.by`.
#' @param max.cells The maximum number of cells to draw. More are sampled at random.
#'
#' @return A ggplot. The correlations in `PlotPrediction()` are those of the cells that it draws, and of their
#'   clusters' means.
#' @examples
#' data <- PredictModality(SimulateMultimodal(300, as = "list"), from = "RNA", to = "ADT")
#' PlotPrediction(data, group.by = "lineage")
#' PlotAccuracy(data)
#' @export
PlotPrediction <- function(object, assay = NULL, features = NULL, measured = NULL, group.by = NULL,
                           layer = NULL, kinds = NULL, unmeasured = NULL, max.cells = 5000, seed.use = 42,
                           means = NULL) {
  max.cells <- check_count(max.cells, "max.cells", 2, LIMITS$cells)
  execution_options <- new_execution_options("cpu", seed.use = seed.use)
  assay <- select_predicted_assay(object, assay)
  measured <- check_string(measured %||% get_prediction_metadata(object, assay)$call_metadata$to, "measured")
  predicted <- read_assay(object, assay)$layers[[1]][[1]]
  input <- read_modalities(object, execution_options, measured,
                           layer = layer, kinds = kinds,
                           unmeasured = unmeasured, target = measured)
  target <- input$modalities[[1]]
  if (is.null(features)) {
    ranked <- rank_features(object, assay)$feature
    ranked <- ranked[make_feature_key(ranked) %in% make_feature_key(target$features)]
    features <- ranked[round(seq(1, length(ranked), length.out = min(6, length(ranked))))]
  }
  rows <- find_features(features, rownames(predicted), assay)
  features <- rownames(predicted)[rows]
  columns <- input$cells
  if (!is.null(input$all_cell_names)) columns <- match(input$all_cell_names[columns], colnames(predicted))
  cells <- sample_cells(which(has_modality(target) & !is.na(columns)), max.cells, execution_options)
  points <- data.frame(
    feature = rep(factor_in_order(features), each = length(cells)),
    measured = c(call_core("read_measured_values", execution_options, modality = as_core_modality(target),
                           cells = cells,
                           features = find_features(features, target$features, measured))),
    predicted = c(t(as.matrix(predicted[rows, columns[cells], drop = FALSE])))
  )
  if (!is.null(group.by)) {
    points$group <- factor(read_column(object, group.by, input$count, "group.by")[input$cells[cells]])
  }
  is_measured <- !is.na(points$measured)
  if (!check_flag(means %||% isTRUE(mean(points$measured[is_measured] == 0) > 0.5), "means")) {
    return(plot_feature_scatter(points[is_measured, ]))
  }
  clustered_rows <- union(rows, select_evenly(seq_len(nrow(predicted)), CLUSTERED_FEATURE_COUNT))
  points$cluster <- cluster_predictions(t(as.matrix(predicted[clustered_rows, columns[cells], drop = FALSE])),
                                        points$group[seq_along(cells)], execution_options)
  plot_feature_scatter(points[is_measured, ], average_clusters(points[is_measured, ]))
}

PLOTTED_CLUSTER_SIZE <- 50
CLUSTERED_FEATURE_COUNT <- 100

# Each row's k-means cluster within its group. Measured values take no part, so their means are unbiased.
cluster_predictions <- function(values, groups, execution_options) {
  set_local_seed(execution_options$seed)
  clusters <- integer(nrow(values))
  for (rows in split(seq_along(clusters), addNA(groups %||% 1), drop = TRUE)) {
    x <- values[rows, , drop = FALSE]
    count <- min(length(rows) %/% PLOTTED_CLUSTER_SIZE, sum(!duplicated(rowSums(x))))
    # Any partition serves, so k-means need not converge.
    clusters[rows] <- max(clusters) + if (count > 1) suppressWarnings(stats::kmeans(x, count))$cluster else 1L
  }
  clusters
}

average_clusters <- function(points) {
  key <- factor_in_order(paste(as.integer(points$feature), points$cluster))
  means <- points[!duplicated(key), ]
  means$cells <- tabulate(key)
  means[c("measured", "predicted")] <- rowsum(points[c("measured", "predicted")], key) / means$cells
  means
}

plot_feature_scatter <- function(points, means = NULL) {
  correlate <- function(table) {
    vapply(split(table, table$feature), function(x) suppressWarnings(stats::cor(x$measured, x$predicted)), 0)
  }
  titles <- sprintf("%s (r = %.2f)", levels(points$feature), correlate(points))
  dots <- if (is.null(points$group)) list(colour = ACCENT_COLOR) else list(ggplot2::aes(colour = .data$group))
  plot <- if (is.null(means)) {
    ggplot2::ggplot(points, ggplot2::aes(.data$measured, .data$predicted)) +
      do.call(ggplot2::geom_point, c(dots, size = 0.5, alpha = 0.5)) +
      ggplot2::labs(x = "Measured", y = "Predicted")
  } else {
    titles <- sprintf("%s\nr = %.2f (cells %.2f)", levels(points$feature), correlate(means), correlate(points))
    ggplot2::ggplot(means, ggplot2::aes(.data$measured, .data$predicted, size = .data$cells)) +
      do.call(ggplot2::geom_point, c(dots, alpha = 0.7, stroke = 0)) +
      ggplot2::scale_size_area("Cells", max_size = 3.5) +
      ggplot2::labs(x = "Measured, cluster mean", y = "Predicted, cluster mean")
  }
  names(titles) <- levels(points$feature)
  plot +
    ggplot2::geom_abline(colour = "grey40", linetype = "dashed") +
    ggplot2::facet_wrap("feature", scales = "free", labeller = ggplot2::as_labeller(titles)) +
    ggplot2::guides(colour = ggplot2::guide_legend(NULL, override.aes = list(size = 2, alpha = 1))) +
    ggplot2::theme_bw()
}

#' @rdname PlotPrediction
#' @export
PlotAccuracy <- function(object, assay = NULL, features = NULL) {
  ranked <- rank_features(object, assay)
  if (!is.null(features)) ranked <- ranked[sort(find_features(features, ranked$feature, "the prediction")), ]
  ranked <- ranked[!is.na(ranked$held.out.correlation), ]
  ranked$rank <- seq_len(nrow(ranked))
  named <- nrow(ranked) <= 50
  axis <- if (named) list(NULL, breaks = ranked$rank, labels = ranked$feature) else list("Rank")
  ggplot2::ggplot(ranked, ggplot2::aes(.data$held.out.correlation, .data$rank)) +
    ggplot2::geom_vline(xintercept = 0, colour = "grey40") +
    ggplot2::geom_point(colour = ACCENT_COLOR, size = if (named) 2 else 0.6) +
    ggplot2::geom_point(ggplot2::aes(.data$within.cluster.correlation), colour = "grey55", shape = 1,
                        size = if (named) 2 else 0.6, na.rm = TRUE) +
    ggplot2::expand_limits(x = c(0, 1)) +
    do.call(ggplot2::scale_y_reverse, axis) +
    ggplot2::labs(x = "Correlation in held-out cells", caption = "Blue: over all cells. Grey: within clusters.") +
    ggplot2::theme_bw()
}

select_predicted_assay <- function(object, assay) {
  predicted <- Filter(function(name) is_prediction(object, name) && !is_interval_bound(object, name),
                 list_assays_and_reductions(object)$assays)
  if (!length(predicted)) abort_with_class("input", "The object holds no prediction. Call PredictModality() first.")
  if (is.null(assay) && length(predicted) > 1) abort_invalid_argument("assay", paste("one of", format_names(predicted)))
  check_known(check_string(assay %||% predicted, "assay"), predicted, "predicted assay")
}

# `feature` and `held.out.correlation`, from the most accurate down.
rank_features <- function(object, assay) {
  table <- if (inherits(object, MODALITY_MODEL_CLASS)) {
    summary(object)
  } else {
    assay <- select_predicted_assay(object, assay)
    features <- get_prediction_metadata(object, assay)$features
    if (is.null(features$held.out.correlation)) {
      abort_with_class("input", format_names(assay), " has lost its held-out scores, as it does in merge(). Use the ",
                       "object that PredictModality() returned, or call it again.")
    }
    data.frame(feature = rownames(features), held.out.correlation = features$held.out.correlation,
               within.cluster.correlation = features$within.cluster.correlation %||% NA_real_)
  }
  table[order(-table$held.out.correlation), ]
}
