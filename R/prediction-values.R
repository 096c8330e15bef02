# Matrices of predictions: dense, or in their low-rank form where they are large and the container allows it.

supports_low_rank <- function(object) is(object, "SingleCellExperiment") || is(object, "MultiAssayExperiment")

# Returns whether the result stays low-rank. A dense one that is too large is refused.
check_result_size <- function(feature_count, cell_count, interval, execution_options) {
  byte_count <- 8 * feature_count * cell_count
  is_large <- byte_count > getOption("neuromdavis.dense.bytes", 1024^3)
  if (isTRUE(execution_options$low_rank) && is.null(interval) && is_large) return(TRUE)
  description <- paste("A result of", format_count(feature_count, "feature"), "x", format_count(cell_count, "cell"))
  check_memory(byte_count * if (is.null(interval)) 1 else 3, description, "Ask for fewer with `features =`")
  FALSE
}

# How the core arranges a matrix of predictions.
build_result_layout <- function(input, features, names, interval, execution_options) {
  is_low_rank <- check_result_size(length(features), length(input$cells), interval, execution_options)
  missing_count <- sum(!has_any_modality(input$modalities))
  if (missing_count) {
    log_message(execution_options, "Giving the training mean to ", format_count(missing_count, "cell"),
                " with no input.")
  }
  list(features = features, index_of_cell = order(input$rows), names = list(names, input$names),
       is_low_rank = is_low_rank, coverage = interval)
}

# Returns list(values, distances), with `lower` and `upper` if the layout has a coverage.
assemble_prediction <- function(reply, layout, execution_options) {
  report_adjustments(reply$adjustments, execution_options)
  prediction <- reply$result
  prediction$distances <- replace_nan_with_na(prediction$distances)
  if (!layout$is_low_rank) return(prediction)
  # Each part covers some features and cells, and is zero for the rest.
  build_factor <- function(indices, field, names, count) {
    blocks <- lapply(prediction$values, function(part) {
      rank <- nrow(part[[field]])
      Matrix::sparseMatrix(rep(part[[indices]], each = rank), rep.int(seq_len(rank), length(part[[indices]])),
                           x = c(part[[field]]), dims = c(count, rank))
    })
    `rownames<-`(bind_columns(blocks), names)
  }
  prediction$values <- BiocSingular::LowRankMatrix(
    as.matrix(build_factor("features", "loadings", layout$names[[1]], length(layout$features))),
    build_factor("cells", "scores", layout$names[[2]], length(layout$index_of_cell))
  )
  prediction
}

# A model's prediction. Each worker takes a contiguous range of the object's cells. `calibration` is for intervals.
apply_model <- function(model, input, layout, execution_options, calibration = NULL) {
  if (!is.null(input$batch) || !is.null(calibration)) {
    # A batch's offset and its intervals need all its cells, in an order that does not depend on the object's.
    chunk <- list(modalities = input$modalities, layout = layout, calibration = calibration,
                  batches = if (!is.null(input$batch)) as.integer(input$batch))
    return(predict_chunk(chunk, execution_options, model$state))
  }
  chunks <- lapply(split_cells(input$rows, execution_options), function(cells) {
    layout$names[2] <- list(layout$names[[2]][layout$index_of_cell[cells]])
    layout$index_of_cell <- seq_along(cells)
    list(modalities = subset_cells(input$modalities, cells, execution_options), layout = layout)
  })
  results <- map_on_workers(chunks, predict_chunk, execution_options, state = model$state)
  if (length(results) == 1) return(results[[1]])
  bind <- function(...) if (is.null(dim(..1))) c(...) else if (isS4(..1)) BiocGenerics::cbind(...) else cbind(...)
  do.call(Map, c(bind, results))
}

predict_chunk <- function(chunk, execution_options, state) {
  prediction <- call_core("predict_modality", execution_options, state = state, batches = chunk$batches,
                          modalities = lapply(chunk$modalities, as_core_modality), layout = chunk$layout,
                          calibration = chunk$calibration)
  assemble_prediction(prediction, chunk$layout, execution_options)
}

# The matrices of a prediction, named as their assays.
list_prediction_assays <- function(prediction, name) {
  suffixes <- c(values = "", lower = "_lower", upper = "_upper")
  suffixes <- suffixes[names(suffixes) %in% names(prediction)]
  stats::setNames(prediction[names(suffixes)], paste0(name, suffixes))
}
