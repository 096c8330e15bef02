# Marks the features that a sample did not measure, so that they are never read as zero. A gap is a list of `features`
# and of the `cells` that lack them, both as indices.

# The ways in which cells may divide into samples: `batch`, `samples` and every categorical metadata column that this
# package did not write. Each is a vector of group numbers in training order.
list_sample_groupings <- function(object, input, samples = list()) {
  columns <- get_cell_metadata(object)
  is_candidate <- !names(columns) %in% get_owned_columns(object) & !grepl("^n(Count|Feature)_", names(columns))
  columns <- lapply(columns[is_candidate], function(column) {
    if (is(column, "Rle")) column <- as.vector(column)
    if (!is.atomic(column) || !is.null(dim(column)) || length(column) != input$count) return(NULL)
    sample <- select_evenly(column, PROBE_CELL_COUNT)
    is_measurement <- is.numeric(column) && length(unique(sample)) > min(200, length(sample) / 20 + 1)
    if (!is_measurement && length(unique(sample)) <= length(sample) / 2) column
  })
  samples <- lapply(Filter(Negate(is.null), samples), read_column, object = object, count = input$count,
                    name = "group.by")
  groupings <- lapply(c(Filter(Negate(is.null), unname(columns)), samples), function(x) unclass(x)[input$cells])
  lapply(c(groupings, if (!is.null(input$batch)) list(as.integer(input$batch))), number_groups)
}

# Numbers the distinct values in order of their first occurrence.
number_groups <- function(values) match(values, unique(values))

# `expected` is the model's metadata, if the modality is a query's and already has the model's features.
find_unmeasured_features <- function(modality, mask, probe, groupings, input, execution_options, expected = NULL) {
  if (!is.null(mask)) return(find_masked_features(modality, mask, input))
  cells <- find_informative_cells(modality)
  gaps <- find_absent_features(modality, probe)
  if (modality$kind == "other" || !length(cells)) return(gaps)
  select_cells <- function(groups) number_groups(groups[cells])
  if (length(cells) < length(modality$layer_of_cell)) groupings <- lapply(groupings, select_cells)
  own_groupings <- c(if (length(modality$layers) > 1) list(modality$layer_of_cell),
                     if (modality$kind == "adt") infer_panel_groupings(modality, probe, execution_options))
  groupings <- c(groupings, lapply(own_groupings, select_cells))
  groupings <- Filter(function(groups) max(groups) > 1 && max(groups) <= LIMITS$batches, unique(groupings))
  if (!is.null(expected$detection_rates)) groupings <- c(list(rep(1L, length(cells))), groupings)
  find_gaps <- if (modality$kind == "adt") find_unstained_antibodies else find_padded_features
  c(gaps, find_gaps(modality, cells, groupings, probe, execution_options, expected))
}

# Features that a layer has no rows for. Seurat's `min.cells` filter removes only rows that are zero in nearly every
# cell, so the zeros of a layer that lacks no common gene or peak are real.
find_absent_features <- function(modality, probe) {
  if (length(modality$layers) < 2) return(list())
  feature_count <- length(modality$features)
  is_present <- vapply(modality$layers, function(layer) {
    replace(logical(feature_count), c(stats::na.omit(layer$feature_of_row), layer$unmeasured), TRUE)
  }, logical(feature_count))
  is_present <- matrix(is_present, feature_count)
  probe_sizes <- tabulate(modality$layer_of_cell[probe$cells], ncol(is_present))
  rates <- probe$detection_counts / pmax(drop(is_present %*% probe_sizes), 1)
  lapply(which(colSums(is_present) < feature_count), function(layer) {
    cells <- which(modality$layer_of_cell == layer)
    is_absent <- !is_present[, layer]
    is_common <- rates * length(cells) >= MIN_EXPECTED_DETECTIONS
    is_filtered <- modality$kind %in% c("rna", "atac") && isTRUE(mean(is_absent[is_common]) < MIN_PADDED_FRACTION)
    list(features = which(is_absent & (is_common | !is_filtered)), cells = cells)
  })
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
mark_unmeasured <- function(modality, gaps, execution_options) {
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
