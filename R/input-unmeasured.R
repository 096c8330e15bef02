# Marks the features that a sample did not measure, so that they are never read as zero. A gap is a list of `features`
# and of the `cells` that lack them, both as indices.

# Marks what `mask` declares, or else what the search finds. `samples` are the columns that the call names, and
# `expected` is the model's metadata, if the modality is a query's and already has the model's features.
mark_unmeasured <- function(modality, mask, probe, object, samples, input, execution_options, expected = NULL) {
  if (!is.null(mask)) return(apply_gaps(modality, find_masked_features(modality, mask, input), execution_options))
  cells <- find_informative_cells(modality)
  # Without counts to judge by, a row that a layer lacks is unmeasured. A peak that was not called is not a zero either.
  gaps <- if (modality$kind != "rna") list_absent_features(modality)
  if (modality$kind == "other" || !length(cells)) return(apply_gaps(modality, gaps, execution_options))
  groupings <- c(lapply(samples, function(x) read_group_labels(object, list(x), input$count, "batch")[input$cells]),
                 list(modality$layer_of_cell))
  if (modality$kind == "adt") {
    groupings <- c(groupings, lapply(list_categorical_columns(object, input$count), `[`, input$cells),
                   infer_panel_groupings(modality, probe, execution_options))
  }
  groupings <- unique(lapply(unname(groupings), function(groups) match(groups[cells], unique(groups[cells]))))
  groupings <- Filter(function(groups) max(groups) > 1 && max(groups) <= LIMITS$batches, groupings)
  if (!is.null(expected$detection_rates)) groupings <- c(list(rep(1L, length(cells))), groupings)
  find_gaps <- if (modality$kind == "adt") find_unstained_antibodies else find_padded_features
  if (length(groupings)) gaps <- c(gaps, find_gaps(modality, cells, groupings, probe, execution_options, expected))
  apply_gaps(modality, gaps, execution_options)
}

# The metadata columns that may identify samples with different antibody panels.
list_categorical_columns <- function(object, cell_count) {
  columns <- get_cell_metadata(object)
  is_derived <- names(columns) %in% get_owned_columns(object) | grepl("^n(Count|Feature)_", names(columns))
  Filter(Negate(is.null), lapply(columns[!is_derived], function(column) {
    if (is(column, "Rle")) column <- as.vector(column)
    if (!is.atomic(column) || !is.null(dim(column)) || length(column) != cell_count) return(NULL)
    sample <- select_evenly(column, PROBE_CELL_COUNT)
    max_count <- if (is.numeric(column)) min(200, length(sample) / 20 + 1) else length(sample) / 2
    if (length(unique(sample)) <= max_count) unclass(column)
  }))
}

# A gap for each layer, of the features that it has no rows for.
list_absent_features <- function(modality) {
  if (length(modality$layers) < 2) return(list())
  Map(function(layer, index) {
    list(features = setdiff(seq_along(modality$features), c(layer$feature_of_row, layer$unmeasured)),
         cells = which(modality$layer_of_cell == index))
  }, modality$layers, seq_along(modality$layers))
}

check_mask <- function(mask) {
  if (!is.matrix(mask) || !is.logical(mask) || anyNA(mask) || is.null(rownames(mask)) || is.null(colnames(mask))) {
    abort_invalid_argument("unmeasured", "FALSE, or a list of logical features x cells matrices with names and no NA",
                           mask)
  }
}

find_masked_features <- function(modality, mask, input) {
  if (isFALSE(mask)) return(list())
  check_mask(mask)
  features <- find_modality_features(modality, rownames(mask))
  keys <- make_feature_key(rownames(mask))
  is_known <- !is.na(features) | keys %in% c(names(modality$feature_of_name), make_feature_key(modality$controls))
  check_known(rownames(mask)[!is_known], modality$features, "feature")
  columns <- match(input$all_cell_names[input$cells], check_known(colnames(mask), input$all_cell_names, "cell"))
  patterns <- apply(mask, 2, function(x) paste(which(x), collapse = " "))
  first <- which(!duplicated(patterns))
  if (length(first) > LIMITS$batches) {
    abort_with_class("size", "`unmeasured` describes ", format_count(length(first), "panel"), ", and the limit is ",
                     format_count(LIMITS$batches), ".")
  }
  cells <- split(seq_along(columns), factor(patterns[columns], patterns[first]))
  # A feature with a row for each spelling is unmeasured only where all of its rows are masked.
  Map(function(column, cells) {
    list(features = setdiff(features[mask[, column]], c(NA, features[!mask[, column]])), cells = cells)
  }, first, cells)
}

# Splits a modality's layers by the set of features that their cells lack.
apply_gaps <- function(modality, gaps, execution_options) {
  gaps <- Filter(function(gap) length(gap$features) && length(gap$cells), gaps)
  if (!length(gaps)) return(modality)
  features <- sort(unique(collect_layer_field(gaps, "features")))
  log_message(execution_options, format_names(modality$name), ": ", format_names(modality$features[features]),
              " not measured in some cells. Pass `unmeasured = FALSE` if their zeros are real.")
  for (gap in gaps) {
    for (cells in split(gap$cells, modality$layer_of_cell[gap$cells])) {
      index <- modality$layer_of_cell[cells[1]]
      layer <- modality$layers[[index]]
      if (all(gap$features %in% layer$unmeasured)) next
      layer$unmeasured <- union(layer$unmeasured, gap$features)
      layer$feature_of_row[layer$feature_of_row %in% gap$features] <- NA
      if (length(cells) < sum(modality$layer_of_cell == index, na.rm = TRUE)) index <- length(modality$layers) + 1L
      modality$layers[[index]] <- layer
      modality$layer_of_cell[cells] <- index
    }
  }
  modality
}

# The features that some cell with the modality lacks.
list_unmeasured_features <- function(modality) {
  unique(collect_layer_field(modality$layers[tabulate(modality$layer_of_cell, length(modality$layers)) > 0],
                             "unmeasured"))
}

# A cell with no measured feature lacks the modality, unless it has no other.
drop_unmeasured_cells <- function(modalities) {
  drop_cells(modalities, lapply(modalities, function(modality) {
    is_empty <- lengths(lapply(modality$layers, `[[`, "unmeasured")) == length(modality$features)
    if (any(is_empty)) is_empty[modality$layer_of_cell] %in% TRUE else FALSE
  }))
}

# Unmeasured features are imputed as dense values, which suits genes and antibodies. Peaks are too many, so only those
# that every sample called are used.
choose_shared_peaks <- function(modality) {
  unmeasured <- if (modality$kind == "atac") list_unmeasured_features(modality)
  if (!length(unmeasured)) return(modality)
  modality$chosen <- setdiff(modality$chosen %||% seq_along(modality$features), unmeasured)
  if (length(modality$chosen) < 2) {
    abort_with_class("input", "The samples of ", format_names(modality$name), " share no peaks. Count the fragments ",
                     "of every sample in one set of peaks, for example with Signac's FeatureMatrix().")
  }
  modality
}
