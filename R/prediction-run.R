#' Predict one modality from others
#'
#' Adds an assay of predicted values: protein from RNA, RNA from chromatin, or any other pair. It learns from
#' the object's own cells, or from a `reference`, and tunes its hyperparameters by cross-validation.
#'
#' @section What is predicted:
#' Values are on the scale of the target's normalized layer (`data`, or `logcounts`). A target that has only
#' counts is normalized as in [RunNeuroMDAVIS()], without the scaling. An antibody that some samples did not
#' measure is learned from the others, and predicted for all. A cell that lacks some of several inputs is
#' predicted by a model of those that it has. A cell with no input gets the training mean.
#'
#' Without `reference`, cells that have the target are split into folds, and each fold is predicted by a model
#' that was neither fitted nor tuned on its target values. Copies of a cell stay on one side of every split.
#' With `group.by`, feature selection and PCA leave out the held-out group too.
#'
#' @section How far to trust it:
#' The new assay's feature metadata has two scores from held-out training cells. Both are `NA` for a constant
#' feature, and with `group.by` for a feature that only one fold measured.
#'
#' * `held.out.correlation` is the feature's correlation with its measured values, within batches if `batch` is
#'   given. Differences between cell types dominate it.
#' * `within.cluster.correlation` is its mean correlation within ten clusters of the predictions. Use it to judge
#'   whether differences between cells of one type mean anything.
#'
#' Both describe cells like the training cells. Each cell's `<new.assay>.distance` says whether it is one: it is
#' the distance from the nearest cluster of training cells, over the median for held-out training cells. Values
#' above about 3 mean another cell type, platform or depth.
#'
#' If no feature's correlation exceeds chance, the values stay near the training mean, and every call that returns them
#' gives a warning of class `neuromdavis_skill_warning`.
#'
#' @section Intervals:
#' `interval = 0.9` adds intervals for the measured value, noise included. Their coverage holds on average over cells
#' and features, not for one cell or cell type. The query, or each of its batches, gets one of three kinds:
#'
#' | The cells | Their intervals |
#' |---|---|
#' | Are like the training cells | Split-conformal, from held-out training cells, or held-out groups of `group.by` |
#' | Are from another experiment | Two to three times as wide, to allow for its unknown gain and background |
#' | Are from another experiment, and 30 or more have the assay `to` | Calibrated on those, and so narrower again |
#'
#' Another experiment is recognized by its inputs, whatever its cell types and depth, or by measured values that the
#' first kind misses. That takes 20 to 100 cells, and inputs with many more features than components. Give
#' `batch = TRUE` for fewer cells, a small panel or a reduction: the test is then more sensitive, and a batch that it
#' cannot judge counts as another experiment.
#' Unlike its predicted values, a cell's intervals thus depend on the other cells.
#'
#' Measured cells should be a random sample of their batch. None is calibrated on its own values. The allowance
#' was fitted on antibodies, and is an estimate: above `interval = 0.95` it is an error to need it.
#'
#' @section Methods:
#' Gene and peak counts become profiles that do not depend on depth, and are reduced by correspondence analysis.
#' RNA keeps its variable features, or else 4,000. Other inputs are reduced by PCA. Components are weighted by how
#' much of the target they explain, and a few single features that explain the residuals (markers) are added.
#' The target is reduced too, and its weak components are shrunk or dropped.
#'
#' * `"esn"`: an echo state network. The paper carries the state from one cell to the next, but cells have no
#'   order, so here each cell drives its own state from zero. A ridge readout takes the state and the inputs.
#' * `"elm"`: an extreme learning machine of random ReLU units, with the same readout. The paper's
#'   pseudo-inverse is `penalty = 0`.
#' * `"rf"`: a multi-output random forest on binned inputs. Each tree's bootstrap sample leaves out one whole fold.
#' * `"dnn"`: four dense layers with dropout, two more after the attention, and batch normalization on the
#'   last three. The outputs of the first two layers are each cut into four tokens, which attend to each other
#'   in eight heads, within one cell. A third attention block merges the two. As in the paper the blocks have
#'   no weights, but gradients pass through them. Each fold trains a network with early stopping, and new cells
#'   get their mean.
#' * `"ridge"` and `"knn"`: a linear model and nearest neighbors, as baselines.
#' * `"ensemble"`: a stack of all six. It is the slowest, and usually the most accurate.
#'
#' Every method but the baselines is blended with a kernel smoother over clusters of the training cells, which
#' transfers better between experiments. Its weight is tuned, and grows with a cell's distance.
#'
#' @inheritParams RunNeuroMDAVIS
#' @param from The assays (or altExps, or reductions) to predict from. With a model as `reference`, they are
#'   the query's names for the model's inputs, and default to those that the query has.
#' @param to The assay to predict.
#' @param method The regression method: see Methods.
#' @param reference An object with both modalities to learn from, or a model from [TrainModalityModel()].
#' @param features The target's features to predict. `NULL` predicts all of up to 2,000, or else the variable
#'   ones.
#' @param group.by A metadata column of the training cells, or one value for each, such as the donor. Folds
#'   keep its groups whole, so held-out scores are those of an unseen donor.
#' @param control Advanced settings and the paper's preset, from [PredictionControl()].
#' @param new.assay The name of the new assay. An earlier prediction of that name is replaced; measured data
#'   never is.
#'   Seurat 5.2's `as.Seurat()` rejects an altExp whose name has an underscore or a dot, so choose a name such as
#'   `"predictedADT"` for a SingleCellExperiment that you will convert.
#' @param layer The layer to read of the training assays: one name, or several named by assay. With a trained model it
#'   is the query's layer, as in [ProjectNeuroMDAVIS()].
#' @param BPPARAM A BiocParallel back end, such as `SnowParam()` or `BatchtoolsParam()`. Its workers share the cells
#'   of a query without `batch` or `interval`, or the methods of a comparison.
#'   Each uses `threads` threads.
#' @param feature.map For a query whose features have other names: the model's names, named by the query's.
#' @param batch Metadata columns, or one value for each cell. Among training cells, batch effects are removed from
#'   the target, so that predictions are on the scale of the average batch. In a query, each batch is aligned with
#'   the training cells, and `TRUE` makes the whole query one batch. With an object as `reference`, a column is
#'   used wherever it exists, and a query that lacks it is one batch. Without `batch`, a query cell gets the same
#'   result alone as among others.
#' @param condition Metadata columns of the training cells, or one value for each. Its effect on the target is kept when
#'   `batch` is removed, as in [RunNeuroMDAVIS()]. A query needs no condition.
#' @param interval The coverage of prediction intervals, such as 0.9, or `NULL` for none.
#' @param annotation For genes that are predicted from peaks: the genes' coordinates, as a GRanges, or a data frame with
#'   `seqnames`, `start`, `end`, `gene_name` and optionally `strand`. The default is a Signac assay's annotation, or the
#'   genes' `rowRanges`. Each gene's nearby peaks are then tested for [ExplainPrediction()]. Predictions do not change.
#'
#' @return The object with a new assay, altExp or experiment, whose values are in its `data` (or `logcounts`) layer.
#'   With `interval`, also `<new.assay>_lower` and `<new.assay>_upper`. A Seurat object or SingleCellExperiment
#'   gains the metadata column `<new.assay>.distance`, and a MultiAssayExperiment has it in the new experiment. A
#'   list gains a matrix, with the attributes `features` and `distance`. In a SingleCellExperiment or
#'   MultiAssayExperiment, a result of more than 1 GB (`options(neuromdavis.dense.bytes)`) without intervals is a
#'   low-rank DelayedArray from BiocSingular, whose values are computed when they are read.
#'
#'   The assay carries a model for [ExplainPrediction()], unless that would disclose the cells of a `reference`: see
#'   Sharing a model in [TrainModalityModel()].
#' @references Mehta, Deliwala and Chandane (2023), arXiv:2311.12711.
#' @seealso [TrainModalityModel()] to keep a model, [ExplainPrediction()] for its drivers, and
#'   [ComparePredictors()] to choose a method.
#' @examples
#' data <- SimulateMultimodal(400, as = "list")
#' data <- PredictModality(data, from = "RNA", to = "ADT")
#' head(attr(data$predicted_ADT, "features"))
#'
#' query <- SimulateMultimodal(50, "RNA", as = "list")
#' query <- PredictModality(query, from = "RNA", to = "ADT", reference = data, interval = 0.9)
#' query$predicted_ADT_lower[1:3, 1:3]
#' @export
PredictModality <- function(object, ...) UseMethod("PredictModality")

#' @rdname PredictModality
#' @export
PredictModality.default <- function(object, from = NULL, to = NULL,
                                    method = c("esn", "elm", "rf", "dnn", "ridge", "knn", "ensemble"),
                                    reference = NULL, features = NULL, group.by = NULL,
                                    control = PredictionControl(), new.assay = paste0("predicted_", to),
                                    layer = NULL, kinds = NULL, unmeasured = NULL, feature.map = NULL,
                                    device = c("auto", "cpu", "cuda"), threads = NULL, seed.use = 42,
                                    BPPARAM = NULL, verbose = TRUE, batch = NULL, interval = NULL, condition = NULL,
                                    annotation = NULL, ...) {
  check_no_dots(...)
  execution_options <- new_execution_options(device, threads, seed.use, verbose, BPPARAM)
  execution_options$low_rank <- supports_low_rank(object)
  interval <- check_interval(interval)
  is_trained <- inherits(reference, MODALITY_MODEL_CLASS)
  if (is_trained) {
    model <- check_model(reference, MODALITY_MODEL_CLASS)
    arguments <- list(to = to, method = method, control = control, group.by = group.by, kinds = kinds,
                      condition = condition, annotation = annotation)
    arguments[c("method", "control")[c(missing(method), missing(control))]] <- NULL
    check_model_arguments(model, arguments)
    to <- model$to
  }
  method <- if (is_trained) model$method else check_prediction_method(method)
  check_string(to, "to")
  input_names <- c(from, if (is_trained) names(model$modalities), if (is.null(reference)) to)
  check_new_assays(object, check_string(new.assay, "new.assay"), interval, input_names)
  if (!is_trained) {
    batches <- assign_batch_columns(batch, object, reference)
    masks <- assign_masks(unmeasured, object, reference)
    task <- read_task(reference %||% object, from, to, features, group.by, batches$training,
                      as_control(control, "PredictionControl"), layer, kinds, masks$training, execution_options,
                      condition)
    task$links <- find_links(task, annotation, list(reference, object), execution_options)
  }
  prediction <- if (is.null(reference)) {
    predict_out_of_fold(task, method, interval, execution_options)
  } else if (is_trained) {
    predict_query(model, new_query(object, execution_options, feature.map, unmeasured, batch, layer), from, features,
                  interval)
  } else {
    check_result_size(length(task$features), length(get_cell_names(object)), interval, execution_options)
    model <- train_model(task, method, execution_options, calibrates = !is.null(interval))
    predict_query(model, new_query(object, execution_options, feature.map, masks$query, batches$query),
                  interval = interval)
  }
  # A query must not disclose the cells of a reference.
  if (!is.null(reference) && !holds_training_cells(model)) prediction$model <- model
  arguments <- list(from = prediction$from, to = to, method = method, new.assay = new.assay, seed.use = seed.use)
  arguments$interval <- interval
  object <- store_prediction_assays(object, prediction, arguments, execution_options)
  log_call(object, "PredictModality", match.call(), new.assay, arguments)
}

# Divides `unmeasured` between the training cells and the query. FALSE is for both, and a mask for the cells it names.
assign_masks <- function(unmeasured, object, reference) {
  if (is.null(reference) || !is.list(unmeasured)) {
    return(list(training = unmeasured, query = if (isFALSE(unmeasured)) FALSE))
  }
  names_cells <- function(mask, x) all(colnames(mask) %in% get_cell_names(x))
  is_for_query <- vapply(unmeasured, names_cells, NA, object)
  is_for_training <- vapply(unmeasured, names_cells, NA, reference) | !is_for_query
  is_for_query <- is_for_query & names(unmeasured) %in% list_assays_and_reductions(object)$assays
  list(training = if (any(is_for_training)) unmeasured[is_for_training],
       query = if (any(is_for_query)) unmeasured[is_for_query])
}

# Divides `batch` between the training cells and the query: list(training, query).
assign_batch_columns <- function(batch, object, reference) {
  if (is.null(batch) || isTRUE(batch) || isFALSE(batch)) return(list(query = batch))
  if (is.null(reference)) return(list(training = batch))
  columns <- lapply(list(training = reference, query = object), function(x) names(get_cell_metadata(x)))
  if (is.character(batch) && (length(batch) == 1 || any(batch %in% unlist(columns)))) {
    check_known(batch, unique(unlist(columns)), "column")
    batches <- lapply(columns, function(names) if (any(batch %in% names)) intersect(batch, names))
    return(list(training = batches$training, query = batches$query %||% TRUE))
  }
  assign_batch_values(batch, object, reference)
}

# Values belong to the cells that they are named by, or else to the cells whose number they match.
assign_batch_values <- function(batch, object, reference) {
  first <- unlist(utils::head(unname(list_design_columns(object, batch, "batch")), 1))
  matches <- vapply(list(object, reference), function(x) {
    cells <- get_cell_names(x)
    if (is.null(names(first))) length(first) == length(cells) else length(cells) && all(cells %in% names(first))
  }, NA)
  if (all(matches) && is.null(names(first))) {
    abort_with_class("argument", "`batch` has ", format_count(length(first), "value"), ", which fits both the query ",
                     "and `reference`. Name the values by cell, or give a metadata column.")
  }
  list(training = if (matches[2]) batch, query = if (matches[1] || !matches[2]) batch else TRUE)
}

# A model is already trained, so an argument that would train it differently is an error.
check_model_arguments <- function(model, arguments) {
  to <- arguments[["to"]]
  method <- arguments[["method"]]
  if (!is.null(to) && !identical(to, model$to)) {
    abort_with_class("argument", "The model predicts ", format_names(model$to), ", not ", format_names(to), ".")
  }
  if (!is.null(method) && !identical(method, model$method)) {
    abort_with_class("argument", "The model's method is ", format_names(model$method), ", not ", format_names(method),
                     ".")
  }
  given <- setdiff(names(Filter(Negate(is.null), arguments)), c("to", "method"))
  if (length(given)) {
    abort_with_class("argument", "The model is already trained. Give ", format_names(given),
                     " to TrainModalityModel() instead.")
  }
}

check_new_assays <- function(object, name, interval, input_names) {
  for (suffix in c("", if (!is.null(interval)) c("_lower", "_upper"))) {
    check_new_assay(object, paste0(name, suffix), input_names)
  }
}

# Only a prediction from this package may be replaced.
check_new_assay <- function(object, name, input_names) {
  assays <- list_assays_and_reductions(object)$assays
  is_taken <- if (name %in% assays) {
    !is_prediction(object, name)
  } else {
    inherits(object, "Seurat") && name %in% c(names(object), names(get_cell_metadata(object)))
  }
  if (is_taken || name %in% input_names) {
    abort_with_class("argument", "The object already has ", format_names(name),
                     ", which would be lost. Choose another `new.assay`.")
  }
}

predict_out_of_fold <- function(task, method, interval, execution_options) {
  features <- task$target$features[task$features]
  layout <- build_result_layout(task, get_training_order(task), features, interval, execution_options)
  result <- run_task(task, method, execution_options, is_out_of_fold = TRUE, calibrates = !is.null(interval), layout)
  model <- build_modality_model(task, method, result, execution_options)
  warn_without_skill(model)
  scores <- build_feature_scores(features, model$correlation, model$within.correlation)
  c(assemble_prediction(result$prediction, layout, execution_options),
    list(features = scores, from = names(task$modalities), model = model))
}
