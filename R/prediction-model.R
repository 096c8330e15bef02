MODALITY_MODEL_CLASS <- "neuromdavis_modality_model"

#' Train a model that predicts one modality from others
#'
#' Learns from the cells that have both modalities, as [PredictModality()] does, and keeps the result. The
#' model is plain R data: it can be saved with [saveRDS()], and needs nothing of the object that it came from.
#'
#' @section Sharing a model:
#' A `"knn"` or `"ensemble"` model holds each training cell's input components and target values, without the
#' cell's name. Share one only where you may share those data. The other methods hold weights, and means of
#' clusters or of a forest's leaves. A leaf can be a single cell, above all with a small `leaf.size`.
#'
#' @inheritParams PredictModality
#' @param object For `TrainModalityModel`, a Seurat object, a SingleCellExperiment, a MultiAssayExperiment, or
#'   a named list of features x cells matrices. For `summary` and `predict`, a model.
#' @param from The assays (or altExps, or reductions) to predict from. For `predict`, the names that they have
#'   in `newdata`.
#' @param method The regression method: see [PredictModality()].
#' @param x A model.
#' @param newdata The cells to predict, in any container.
#'
#' @return `TrainModalityModel` gives a model, for `predict` or the `reference` of [PredictModality()].
#'   `summary` gives a data frame of each feature's correlations in held-out cells, with the batch report of
#'   [NeuroMDAVISModel()]. `predict` gives a features x cells matrix,
#'   or with `interval` a list of three: `predicted_<to>`, `predicted_<to>_lower` and
#'   `predicted_<to>_upper`.
#' @references Mehta, Deliwala and Chandane (2023), arXiv:2311.12711.
#' @examples
#' data <- SimulateMultimodal(400, as = "list")
#' model <- TrainModalityModel(data, from = "RNA", to = "ADT")
#' model
#' head(summary(model))
#' predict(model, list(RNA = data$RNA[, 1:3]), features = rownames(data$ADT)[1:2])
#' @export
TrainModalityModel <- function(object, ...) UseMethod("TrainModalityModel")

#' @rdname TrainModalityModel
#' @export
TrainModalityModel.default <- function(object, from = NULL, to = NULL,
                                       method = c("esn", "elm", "rf", "dnn", "ridge", "knn", "ensemble"),
                                       features = NULL, group.by = NULL, control = PredictionControl(),
                                       layer = NULL, kinds = NULL, unmeasured = NULL,
                                       device = c("auto", "cpu", "cuda"), threads = NULL, seed.use = 42,
                                       verbose = TRUE, batch = NULL, condition = NULL, annotation = NULL, ...) {
  check_no_dots(...)
  execution_options <- new_execution_options(device, threads, seed.use, verbose)
  method <- check_prediction_method(method)
  control <- as_control(control, "PredictionControl")
  task <- read_task(object, from, to, features, group.by, batch, control, layer, kinds, unmeasured, execution_options,
                    condition)
  task$links <- find_links(task, annotation, list(object), execution_options)
  model <- train_model(task, method, execution_options)
  warn_without_skill(model)
  model
}

train_model <- function(task, method, execution_options, calibrates = TRUE) {
  result <- run_task(task, method, execution_options, is_out_of_fold = FALSE, calibrates = calibrates)
  build_modality_model(task, method, result, execution_options)
}

# `result` is from run_task().
build_modality_model <- function(task, method, result, execution_options) {
  report_scores(result$scores, execution_options)
  fitted <- result$model
  new_model(list(
    method = method, to = task$target$name, normalization = task$target$preprocessing$normalization,
    target.kind = task$target$kind, links = task$links,
    modalities = Map(build_modality_metadata, task$modalities, fitted$modalities),
    features = task$target$features[task$features], order = get_training_order(task),
    correlation = result$scores$correlation, within.correlation = result$scores$within_correlation,
    cells = sum(task$paired), held.out = result$scores$held_out_count,
    design = describe_design(task$design, result$batches),
    choices = fitted$choices, smoother.weight = fitted$smoother_weight, sizes = fitted$sizes,
    device = execution_options$device_log$get_device(), state = fitted$state
  ), MODALITY_MODEL_CLASS)
}

# Reads the model's inputs from a query. An input that the query lacks is a modality that no cell has.
read_model_inputs <- function(model, query, from) {
  model_names <- names(model$modalities)
  from <- check_names(from, "from")
  # Version 0.1.1 trained no models of subsets of the inputs.
  allows_subset <- length(model_names) > 1 && !is.null(model$within.correlation)
  if (length(from) == length(model_names) && !setequal(from, model_names)) {
    metadata <- stats::setNames(model$modalities, from)
  } else if (allows_subset) {
    metadata <- match_query_modalities(query$object, model$modalities, from, query$feature.map)
  } else if (!length(from) || setequal(from, model_names)) {
    metadata <- model$modalities
  } else {
    abort_invalid_argument("from", paste("one name for each of the model's inputs:", format_names(model_names)), from)
  }
  input <- read_query(query, metadata)
  input$from <- names(metadata)
  names(input$modalities) <- vapply(metadata, `[[`, "", "name")
  input$absent <- setdiff(model_names, names(input$modalities))
  for (name in input$absent) {
    no_cells <- rep(NA_integer_, length(input$cells))
    input$modalities[[name]] <- c(
      list(features = model$modalities[[name]]$features, layers = list(), layer_of_cell = no_cells,
           column_of_cell = no_cells),
      input$modalities[[1]][c("preprocessing", "mean_nonzero_count")]
    )
  }
  if (length(input$absent)) {
    log_message(query$execution_options, "Predicting from ", format_names(input$from), " without ",
                format_names(input$absent), ". The model's held-out scores need all its inputs, so they are NA.")
  }
  input$modalities <- input$modalities[model_names]
  input
}

# Returns the result of assemble_prediction(), with the `features` metadata and the `from` that was read.
predict_query <- function(model, query, from = NULL, features = NULL, interval = NULL) {
  execution_options <- query$execution_options
  requested <- find_features(features %||% model$features, model$features, model$to)
  input <- read_model_inputs(model, query, from)
  layout <- build_result_layout(input, model$order[requested], model$features[requested], interval, execution_options)
  scores <- build_feature_scores(model$features, model$correlation, model$within.correlation)[requested, ]
  if (length(input$absent)) scores[] <- NA_real_
  calibration <- if (!is.null(interval)) {
    as_core_calibration(model[["target.kind"]] %||% infer_kind(model$to, model$features), length(model$features),
                        read_calibration_cells(model, query, input))
  }
  prediction <- apply_model(model, input, layout, execution_options, calibration)
  warn_without_skill(model, requested)
  c(prediction, list(features = scores, from = input$from))
}

holds_training_cells <- function(model) "knn" %in% names(model$choices)

# A bare matrix stands for a model's only input.
wrap_bare_matrix <- function(object, model, from) {
  from <- from %||% names(model$modalities)
  is_bare <- length(from) == 1 && (is.matrix(object) || is(object, "Matrix"))
  if (is_bare) stats::setNames(list(object), from) else object
}

#' @rdname TrainModalityModel
#' @export
predict.neuromdavis_modality_model <- function(object, newdata, from = NULL, features = NULL,
                                               feature.map = NULL, unmeasured = NULL,
                                               device = c("auto", "cpu", "cuda"), threads = NULL,
                                               BPPARAM = NULL, verbose = FALSE, batch = NULL, interval = NULL,
                                               layer = NULL, ...) {
  check_no_dots(...)
  model <- check_model(object, MODALITY_MODEL_CLASS)
  execution_options <- new_execution_options(device, threads, verbose = verbose, BPPARAM = BPPARAM)
  query <- new_query(wrap_bare_matrix(newdata, model, from), execution_options, feature.map, unmeasured, batch, layer)
  prediction <- predict_query(model, query, from, features, check_interval(interval))
  if (is.null(interval)) prediction$values else list_prediction_assays(prediction, paste0("predicted_", model$to))
}

#' @rdname TrainModalityModel
#' @export
summary.neuromdavis_modality_model <- function(object, ...) {
  model <- check_model(object, MODALITY_MODEL_CLASS)
  scores <- build_feature_scores(NULL, model$correlation, model$within.correlation)
  add_batch_report(data.frame(feature = model$features, scores), model)
}

#' @rdname TrainModalityModel
#' @export
print.neuromdavis_modality_model <- function(x, ...) {
  check_model(x, MODALITY_MODEL_CLASS)
  weights <- c(vapply(x$choices, `[[`, 0, "weight"), smoother = x$smoother.weight[x$smoother.weight > 0])
  hyperparameter <- switch(x$method, esn = , elm = , ridge = "Penalty", knn = "Neighbors")
  writeLines(c(
    paste0("A model (", x$method, ") of ", format_count(length(x$features), "feature"), " of ", format_names(x$to),
           " from ", format_names(names(x$modalities)), ", trained on ", format_count(x$cells, "cell"), "."),
    paste0("It maps ", format_count(x$sizes$components, "component"), " and ", format_count(x$sizes$markers, "marker"),
           " to ", format_count(x$sizes$targets, "target component"), "."),
    if (length(weights) > 1) paste0("Blend: ", toString(paste(names(weights), round(weights, 2))), "."),
    if (!is.null(hyperparameter)) {
      paste0(hyperparameter, ", from strong target components to weak: ",
             toString(signif(x$choices[[1]]$smoothing, 3)), ".")
    },
    describe_scores(x$held.out, x$correlation, x$within.correlation),
    if (lacks_skill(x$correlation, x$held.out)) "It has no held-out skill.",
    if (!is.null(x$links)) paste0("It has tested ", format_count(length(x$links$pairs$peak), "peak-gene pair"), "."),
    if (holds_training_cells(x)) {
      "It holds each training cell's input components and target values, so sharing it shares that cell-level data."
    }
  ))
  invisible(x)
}
