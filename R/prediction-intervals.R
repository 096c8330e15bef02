# What the core needs to adjust a query's intervals to its experiment.

# A batch whose shift exceeds this is another experiment. inst/benchmarks/intervals.R prints the shifts of real data.
MAX_EXPERIMENT_SHIFT <- 0.05
# The standard deviation between experiments, over that of the training values. inst/benchmarks/intervals.R refits it.
EXPERIMENT_VARIATION <- 0.85
# Each batch is calibrated on at most this many measured cells, or on fewer if there are many features.
MEASURED_CELL_COUNT_RANGE <- c(200, 2000)
MAX_MEASURED_VALUE_COUNT <- 4e6

check_interval <- function(interval) {
  if (is.null(interval)) return(NULL)
  if (!is.numeric(interval) || length(interval) != 1 || !isTRUE(interval > 0 && interval < 1)) {
    abort_invalid_argument("interval", "NULL, or a coverage between 0 and 1, such as 0.9", interval)
  }
  as.vector(interval)
}

# The FFI layer's `QueryCalibration`. `kind` is the target's, and `measured` is from read_calibration_cells().
as_core_calibration <- function(kind, feature_count, measured = NULL) {
  list(measured_cells = measured$cells %||% integer(),
       measured_values = measured$values %||% matrix(0, 0, feature_count),
       max_shift = MAX_EXPERIMENT_SHIFT, experiment_variation = EXPERIMENT_VARIATION,
       pools_features = identical(kind, "adt"))
}

# Returns list(cells, values) for a sample of the cells of `input` in which the query measured the model's target, or
# NULL. `values` is cells x the model's features in the core's order, with NaN where a feature was not measured.
read_calibration_cells <- function(model, query, input) {
  measured <- read_measured_target(model, query)
  if (is.null(measured)) return(NULL)
  target <- measured$modalities[[1]]
  features <- match_features(model$features, target$features, target$kind, reference_aliases = target$aliases)
  rows <- match(input$cells, measured$cells)
  cells <- which(has_modality(target)[rows] & has_any_modality(input$modalities))
  if (!length(cells) || all(is.na(features))) return(NULL)
  by_batch <- split(cells, input$batch[cells] %||% 1, drop = TRUE)
  count <- MAX_MEASURED_VALUE_COUNT %/% length(features) %/% length(by_batch)
  count <- min(max(count, MEASURED_CELL_COUNT_RANGE[1]), MEASURED_CELL_COUNT_RANGE[2])
  cells <- sort(unlist(lapply(by_batch, select_evenly, count), use.names = FALSE))
  is_read <- !is.na(features) & !duplicated(features)
  values <- matrix(NaN, length(cells), length(features))
  values[, model$order[is_read]] <- call_core("read_measured_values", query$execution_options, cells = rows[cells],
                                              modality = as_core_modality(target), features = features[is_read])
  list(cells = cells, values = values)
}

# The query's own assay of the target, from read_modalities(), or NULL. A prediction does not need that assay, so one
# that cannot be read is left out.
read_measured_target <- function(model, query) {
  to <- model$to
  if (!to %in% list_assays_and_reductions(query$object, to)$assays || !is_measured_assay(query$object, to)) return(NULL)
  select_own <- function(argument) if (to %in% names(argument)) argument[to] else if (isFALSE(argument)) FALSE
  kind <- model[["target.kind"]]
  tryCatch(
    read_modalities(query$object, replace(query$execution_options, "verbose", FALSE), to, target = to, kinds = kind,
                    layer = select_own(query$layer), unmeasured = select_own(query$unmeasured),
                    feature.map = query$feature.map, samples = as.list(query$batch)),
    neuromdavis_input_error = function(error) {
      log_message(query$execution_options, "The query's ", format_names(to), " does not calibrate the intervals. ",
                  conditionMessage(error))
      NULL
    }
  )
}

report_adjustments <- function(adjustments, execution_options) {
  if (isTRUE(adjustments$recalibrated_count > 0)) {
    log_message(execution_options, "The intervals of ", format_count(adjustments$recalibrated_count, "cell"),
                " are calibrated on the measured values of other query cells.")
  }
  if (isTRUE(adjustments$allowance_count > 0)) {
    log_message(execution_options, "The intervals of ", format_count(adjustments$allowance_count, "cell"),
                " allow for the variation between experiments. Measured values in some of them give narrower ones.")
  }
}
