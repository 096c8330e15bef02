# The resolution step: every container becomes a list of modalities whose cells and features are in sorted order. Each
# decision is made here, once, and `build_modality_metadata()` records it in the model.
#
# A modality holds
#   name, kind        "rna", "adt", "atac", "other" or "reduction"
#   source, layer     "counts", "data" (already normalized) or "reduction", and the layer that was read
#   features, chosen  feature names, and the indices of those to use (NULL leaves the choice to the core)
#   preprocessing     how the core normalizes and reduces it
#   layers            lists of matrix, feature_of_row and unmeasured
#   layer_of_cell, column_of_cell   where each cell is stored, or NA if it lacks the modality
#   profile           statistics that a query is compared with

# Below this many antibodies, a cell's own geometric mean would erase the biological variation.
MIN_CLR_FEATURE_COUNT <- 8

# Returns list(modalities, cells, names, rows, all_cell_names, count). `cells` indexes the object's cells in training
# order, `rows` puts results back in the object's order, and `names` are the cell names in that order. `target` names an
# assay to predict, which is read from its normalized layer where that is complete. `samples` are the columns that the
# call names as batches or groups, from list_design_columns().
read_modalities <- function(object, execution_options, assays = NULL, reductions = NULL, dims = NULL, features = NULL,
                            layer = NULL, kinds = NULL, unmeasured = NULL, feature.map = NULL, target = NULL,
                            samples = list()) {
  requested <- resolve_requested_modalities(object, assays, reductions)
  if (!length(c(assays, reductions))) report_unused_assays(object, requested$assays, execution_options)
  assays <- requested$assays
  masks <- expand_per_modality(unmeasured, assays, "unmeasured")
  features <- resolve_requested_features(object, features, assays)
  dims <- expand_dims(dims, assays, requested$reductions)
  check_feature_map(feature.map)
  stored <- Map(read_typed_assay, name = assays, kind = expand_per_modality(kinds, assays, "kinds"), list(object))
  panels <- Filter(function(assay) assay$kind %in% "adt", stored)
  read_one_assay <- function(assay, layer, mask) {
    copied <- if (assay$kind %in% c("rna", NA)) unlist(lapply(panels, find_copied_rows, assay = assay, assay$name))
    kept_features <- if (is.list(features)) features[[assay$name]] else features
    read_assay_modality(assay, execution_options, layer, mask, kept_features, feature.map,
                        is_target = assay$name %in% target, copied = copied)
  }
  modalities <- c(
    Map(read_one_assay, stored, expand_per_modality(layer, assays, "layer"), masks),
    Map(function(name, dims) read_reduction_modality(object, name, dims, execution_options), requested$reductions,
        dims[requested$reductions])
  )
  check_orientation(modalities)
  input <- align_cells(modalities, get_cell_names(object))
  for (name in assays) {
    modality <- input$modalities[[name]]
    probe <- read_probe(modality, execution_options)
    identifier <- find_equivalent_features(modality, probe)
    if (anyDuplicated(identifier)) {
      modality <- join_features(modality, identifier, execution_options)
      probe <- read_probe(modality, execution_options)
    }
    modality <- mark_unmeasured(modality, masks[[name]], probe, object, samples, input, execution_options)
    if (!name %in% target) modality$profile <- build_profile(modality, probe)
    modality$rank <- convert_dims_to_rank(dims[[name]], modality)
    input$modalities[[name]] <- modality
  }
  input$modalities <- lapply(choose_features(input$modalities, features), choose_shared_peaks)
  finish_input(input, execution_options)
}

# `dims` with an entry for each modality. One vector is for the reductions, or for the assays if there is none.
expand_dims <- function(dims, assays, reductions) {
  modalities <- c(assays, reductions)
  is_for_all <- !length(reductions) || is.list(dims) && (!is.null(names(dims)) || length(dims) == length(modalities))
  expand_per_modality(dims, if (is_for_all) modalities else reductions, "dims")
}

# An assay's components are the leading ones. Signac's 2:30 leaves out the one that tracks depth, as the core does.
convert_dims_to_rank <- function(dims, modality) {
  if (!length(dims)) return(NULL)
  dims <- check_numbers(dims, "dims", 1, LIMITS$rank, whole = TRUE)
  if (!all(setdiff(seq_len(max(dims)), if (modality$kind == "atac") 1) %in% dims)) {
    abort_invalid_argument("dims", paste("the leading components for the assay", format_names(modality$name)), dims)
  }
  max(dims)
}

finish_input <- function(input, execution_options) {
  input$modalities <- lapply(drop_unmeasured_cells(input$modalities), function(modality) {
    modality$preprocessing <- get_default_preprocessing(modality)
    modality$preprocessing$rank <- modality[["rank"]] %||% modality$preprocessing$rank
    modality$mean_nonzero_count <- compute_mean_nonzero_count(modality)
    log_message(execution_options, describe_modality(modality))
    modality[c("keys", "peaks")] <- NULL
    modality
  })
  input
}

resolve_requested_modalities <- function(object, assays, reductions) {
  assays <- check_names(assays, "assays")
  reductions <- check_names(reductions, "reductions")
  available <- list_assays_and_reductions(object, assays)
  if (!length(c(assays, reductions))) assays <- get_default_assays(object)
  check_known(assays, available$assays, "assay")
  check_known(reductions, available$reductions, "reduction")
  names <- c(assays, reductions)
  if (!length(names)) abort_with_class("input", "The object holds no assay.")
  if (anyDuplicated(names)) {
    abort_with_class("argument", "Modalities are named twice: ", format_names(names[duplicated(names)]), ".")
  }
  list(assays = assays, reductions = reductions)
}

# The container's default assays, without predictions, hashtags and guides.
get_default_assays <- function(object) {
  available <- list_assays_and_reductions(object)
  is_measured <- function(name) is_measured_assay(object, name) && !is_control_assay(object, name)
  # A single default assay is the user's own choice, unless it is a prediction.
  if (length(available$default) == 1 && is_measured_assay(object, available$default)) return(available$default)
  for (assays in list(available$default, available$assays)) {
    measured <- Filter(is_measured, assays)
    if (length(measured)) return(utils::head(measured, length(available$default)))
  }
  available$default
}

# Assays that other tools derive from another one are not separate modalities.
DERIVED_ASSAY_PATTERN <- "^(sct|integrated|sketch|activity|chromvar|prediction\\.score.*)$"

report_unused_assays <- function(object, used, execution_options) {
  if (!execution_options$verbose) return(invisible())
  unused <- setdiff(list_assays_and_reductions(object)$assays, used)
  unused <- Filter(function(name) is_measured_assay(object, name), unused)
  is_control <- vapply(unused, is_control_assay, NA, object = object)
  is_derived <- grepl(DERIVED_ASSAY_PATTERN, unused, ignore.case = TRUE) |
    standardize_type(unused) %in% stats::na.omit(standardize_type(used))
  others <- unused[!is_control & !is_derived]
  if (any(is_control)) {
    log_message(execution_options, "Not using ", format_names(unused[is_control]), ", which holds controls.")
  }
  if (length(others)) {
    log_message(execution_options, "Using the default assay only, not ", format_names(others),
                ". For a joint result, pass `assays = c(", format_names(c(used, others), Inf), ")`.")
  }
}

infer_assay_kind <- function(assay, name) {
  if (isTRUE(assay$peaks)) "atac" else infer_kind(name, list_assay_features(assay))
}

# The result of read_assay() with its `name` and its `kind`, which is NA if only the values can tell.
read_typed_assay <- function(object, name, kind = NULL) {
  assay <- read_assay(object, name)
  if (!is.null(kind)) kind <- check_choice(if (is.character(kind)) tolower(kind) else kind, KINDS, "kinds")
  c(assay, list(name = name, kind = kind %||% infer_assay_kind(assay, name), is_kind_inferred = is.null(kind)))
}

# `expected` is the model's metadata for this modality, if the assay is a query's.
read_assay_modality <- function(assay, execution_options, layer = NULL, mask = NULL, kept_features = NULL,
                                feature.map = NULL, is_target = FALSE, expected = NULL, copied = NULL) {
  name <- assay$name
  kind <- assay$kind
  dropped <- NULL
  read_layers <- function(matrices) {
    kept <- drop_control_rows(unname(matrices), kind, kept_features, is_target, copied)
    dropped <<- union(dropped, kept$dropped)
    lapply(kept$matrices, function(matrix) new_layer(clear_masked_values(matrix, mask, name), name, execution_options))
  }
  preference <- if (is_target || identical(expected$source, "data")) "data" else "counts"
  selected <- select_layer(assay, name, layer, kind, preference, read_layers, expected)
  if (is.na(kind)) kind <- infer_kind_from_values(selected)
  if (length(dropped)) {
    log_message(execution_options, format_names(name), ": leaving out the controls or antibodies ",
                format_names(dropped), ". Name them in `features` to use them.")
  }
  modality <- new_modality(name, selected$layers, kind, feature.map, assay$aliases)
  modality$source <- selected$source
  modality$layer <- if (isTRUE(assay$is_plain_matrix)) "values" else selected$name
  modality$variable <- assay$variable
  modality$controls <- dropped
  modality$is_depth_corrected <- if (isTRUE(assay$corrected)) TRUE
  modality$is_kind_inferred <- assay$is_kind_inferred
  if (selected$source == "data" && kind != "other") {
    check_extreme_cells(modality$layers, name)
    scale <- infer_value_scale(modality$layers, name)
    if (!is.na(scale$base %||% NA)) modality$scale <- scale
  }
  modality
}

get_default_preprocessing <- function(modality) {
  feature_count <- length(modality$features)
  shared_count <- feature_count - length(list_unmeasured_features(modality))
  call_core("get_default_preprocessing", kind = modality$kind, has_counts = modality$source == "counts",
            feature_count = feature_count, shared_count = shared_count)
}

describe_modality <- function(modality) {
  method <- switch(
    modality$preprocessing$normalization,
    log_normalize = , tf_idf = "depth-free profiles", clr = "CLR within each cell", log = "log counts",
    paste0("taken as it is", if (!is.null(modality$scale)) paste0(": ", describe_value_scale(modality$scale)))
  )
  content <- if (modality$source == "reduction") {
    format_count(length(modality$features), "dimension")
  } else {
    paste0(if (length(modality$chosen)) paste(format_count(length(modality$chosen)), "of "),
           format_count(length(modality$features), "feature"), " of kind ", modality$kind,
           if (modality$layer != "values") paste(", from", modality$layer))
  }
  missing_count <- sum(!has_modality(modality))
  paste0(format_names(modality$name), ": ", content, ", ", method, ".",
         if (missing_count) paste0(" Missing in ", format_count(missing_count, "cell"), "."))
}
