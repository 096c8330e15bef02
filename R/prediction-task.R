# A prediction task: the input modalities, the target and its features, read once for any number of methods.

# Returns the result of read_modalities(), with `target` apart from the other modalities, and with `groups`,
# `design`, `control` and `features` (the indices of the target's features, in the order of the result).
read_task <- function(object, from, to, features, group.by, batch, control, layer, kinds, unmeasured,
                      execution_options, condition = NULL) {
  from <- check_names(from, "from")
  if (!length(from)) abort_invalid_argument("from", "the name of at least one assay or reduction")
  if (check_string(to, "to") %in% from) {
    abort_with_class("argument", format_names(to), " cannot be in both `from` and `to`.")
  }
  is_reduction <- are_reductions(object, from, to)
  assays <- resolve_requested_modalities(object, c(from[!is_reduction], to), NULL)$assays
  batch_columns <- list_design_columns(object, batch, "batch")
  task <- read_modalities(object, execution_options, assays, from[is_reduction], layer = layer, kinds = kinds,
                          unmeasured = unmeasured, target = to,
                          samples = c(list_design_columns(object, group.by, "group.by"), batch_columns))
  for (name in from) check_paired(task$modalities[c(name, to)])
  task$target <- task$modalities[[to]]
  task$control <- as_core_control(control, task$target$kind)
  resolved <- resolve_prediction_control(control, task$target$kind)
  task$modalities <- lapply(task$modalities[from], configure_input_modality, resolved, execution_options)
  task$paired <- has_modality(task$target) & has_any_modality(task$modalities)
  task$design <- read_design(object, task, batch_columns, condition)
  task$groups <- read_groups(object, group.by, task, "group.by")
  if (length(unique(task$groups[task$paired])) == 1) {
    abort_with_class("input", "`group.by` has one value among the cells with ", format_names(to),
                     ". Folds need at least two.")
  }
  if (!is.null(features)) features <- name_features(features, list_row_names(read_assay(object, to)))
  task$features <- select_target_features(task$target, features, resolved$max_target_count, execution_options)
  task$target$chosen <- sort(task$features)
  task
}

configure_input_modality <- function(modality, resolved, execution_options) {
  modality$preprocessing$rank <- resolved$input_rank
  if (modality$kind == "rna") modality$preprocessing$max_feature_count <- resolved$max_gene_count
  modality
}

select_target_features <- function(target, features, max_count, execution_options) {
  if (!is.null(features)) return(find_features(features, target$features, target$name))
  all <- match(target$own_order, target$features)
  if (length(all) <= max_count) {
    log_message(execution_options, "Predicting all ", format_count(length(all), "feature"), " of ",
                format_names(target$name), ".")
    return(all)
  }
  target$preprocessing$max_feature_count <- max_count
  variable <- target$chosen %||%
    call_core("select_variable_features", execution_options, modality = as_core_modality(target))
  if (!length(variable)) {
    abort_with_class("input", "No feature of ", format_names(target$name), " varies. Name the `features`.")
  }
  log_message(execution_options, "Predicting ", format_count(length(variable), "variable feature"), " of the ",
              format_count(length(all)), " in ", format_names(target$name), ". Ask for others with `features`.")
  intersect(all, variable)
}

find_features <- function(features, known, name) {
  features <- name_features(features, known)
  if (!length(features)) abort_invalid_argument("features", "NULL, or at least one name", features)
  indices <- match(make_feature_key(features), make_feature_key(known))
  check_known(features[is.na(indices)], known, paste("feature of", format_names(name), "named"))
  unique(indices)
}

as_core_task <- function(task, method, is_out_of_fold, calibrates, keeps_model) {
  list(
    modalities = lapply(task$modalities, as_core_modality), target = as_core_modality(task$target), method = method,
    control = task$control, groups = if (!is.null(task$groups)) as.integer(task$groups),
    design = as_core_design(task$design), is_out_of_fold = is_out_of_fold, calibrates = calibrates,
    keeps_model = keeps_model
  )
}

# Runs the core. Out of fold it scores every fold, and with a `layout` also predicts and keeps a model.
run_task <- function(task, method, execution_options, is_out_of_fold, calibrates = FALSE, layout = NULL) {
  core_task <- as_core_task(task, method, is_out_of_fold, calibrates, keeps_model = !is.null(layout))
  byte_count <- call_core("estimate_predictor_memory", task = core_task, thread_count = execution_options$threads)
  check_memory(byte_count, "This model", "Use a smaller `input.rank`, `units` or `folds` in `control`")
  calibration <- if (!is.null(layout$coverage)) as_core_calibration(task$target$kind, length(task$features))
  result <- call_core("train_predictor", execution_options, task = core_task, layout = layout,
                      calibration = calibration)
  result$batches <- build_batch_report(task$design, result$batches)
  warn_about_batches(result$batches)
  for (name in c("correlation", "within_correlation")) {
    result$scores[[name]] <- replace_nan_with_na(result$scores[[name]])[get_training_order(task)]
  }
  unscored <- task$target$features[task$target$chosen[result$scores$unscored_features]]
  if (length(unscored)) {
    log_message(execution_options, "The held-out scores of ", format_names(unscored), " are NA: the groups of ",
                "`group.by` that measured them are all in one fold.")
  }
  result
}

# The core takes features in name order. This is the index of each of the result's features in that order.
get_training_order <- function(task) match(task$features, task$target$chosen)

replace_nan_with_na <- function(x) replace(x, is.nan(x), NA)
