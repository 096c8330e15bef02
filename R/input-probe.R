# The probe is a fixed sample of a modality's cells, on which the resolution step makes its decisions. It keeps that
# step's cost independent of the number of cells.

PROBE_CELL_COUNT <- 2000

# At most `count` evenly spaced elements. Cells are in name order, so this depends on no seed and no storage order.
select_evenly <- function(x, count) if (length(x) <= count) x else x[round(seq(1, length(x), length.out = count))]

# A layer's per-cell statistic for each cell in training order, or NA.
gather_cell_statistic <- function(modality, field) {
  offsets <- cumsum(c(0, lengths(lapply(modality$layers, `[[`, field), use.names = FALSE)))
  collect_layer_field(modality$layers, field)[offsets[modality$layer_of_cell] + modality$column_of_cell]
}

compute_mean_nonzero_count <- function(modality) {
  counts <- gather_cell_statistic(modality, "nonzero_counts")
  max(ceiling(mean(counts, na.rm = TRUE)), 1, na.rm = TRUE)
}

# The cells whose zeros say something about their sample. All zeros is a plausible reading of a small panel only.
find_informative_cells <- function(modality) {
  is_small <- length(modality$features) < MIN_CLR_FEATURE_COUNT
  which(has_modality(modality) & (is_small | gather_cell_statistic(modality, "totals") > 0))
}

# Returns list(cells, detection_counts, read, count) for a sample of `cells`. `read(features)` gives the entries of
# those features, as read_entries(). `count(indices, groups)` gives features x groups detections in some probe cells.
read_probe <- function(modality, execution_options, cells = find_informative_cells(modality)) {
  cells <- select_evenly(cells, PROBE_CELL_COUNT)
  loaded <- load_cells(modality, cells)
  count <- function(indices, groups) count_detections(loaded, indices, list(groups), execution_options)[[1]]
  counts <- numeric(length(modality$features))
  if (length(cells)) counts[] <- count(seq_along(cells), rep(1L, length(cells)))
  list(cells = cells, detection_counts = counts, count = count, read = function(features = seq_along(counts)) {
    read_entries(loaded, seq_along(cells), execution_options, features)
  })
}

# The modality of `cells` alone, with any values that were on disk in memory.
load_cells <- function(modality, cells) {
  modality$layer_of_cell <- modality$layer_of_cell[cells]
  modality$column_of_cell <- modality$column_of_cell[cells]
  modality$mean_nonzero_count <- compute_mean_nonzero_count(modality)
  for (index in unique(modality$layer_of_cell)) {
    layer <- modality$layers[[index]]
    if (is.null(layer$read)) next
    is_in_layer <- modality$layer_of_cell == index
    columns <- sort(unique(modality$column_of_cell[is_in_layer]))
    modality$layers[[index]][c("matrix", "read")] <- list(read_layer_block(layer, columns, modality$name), NULL)
    modality$column_of_cell[is_in_layer] <- match(modality$column_of_cell[is_in_layer], columns)
  }
  modality
}

# The nonzero entries of `cells` as list(cells, cell, feature, value), where `cell` indexes `cells`.
read_entries <- function(modality, cells, execution_options, features = seq_along(modality$features)) {
  execution_options$verbose <- FALSE
  entries <- call_core("gather_entries", execution_options, modality = as_core_modality(modality), cells = cells,
                       features = features)
  c(list(cells = cells), entries)
}

# A dense features x cells matrix of such entries.
convert_entries_to_matrix <- function(entries, feature_count) {
  values <- matrix(0, feature_count, length(entries$cells))
  values[cbind(entries$feature, entries$cell)] <- entries$value
  values
}

# The number of cells of each group in which each feature is detected: a features x groups matrix for each of
# `groupings`, which give each of `cells` a group number. All come from one pass.
count_detections <- function(modality, cells, groupings, execution_options) {
  group_counts <- vapply(groupings, max, 0L)
  offsets <- cumsum(c(0L, group_counts))
  execution_options$verbose <- FALSE
  counts <- call_core("count_detections", execution_options, modality = as_core_modality(modality), cells = cells,
                      groups = unlist(Map(`+`, groupings, utils::head(offsets, -1)), use.names = FALSE))
  counts <- matrix(counts, length(modality$features))
  lapply(seq_along(groupings), function(i) counts[, offsets[i] + seq_len(group_counts[i]), drop = FALSE])
}

# What a model keeps of its training data, to tell a query's zeros and scale from its own.
build_profile <- function(modality, probe) {
  feature_count <- length(modality$features)
  measured_counts <- rep(length(probe$cells), feature_count)
  layer_sizes <- tabulate(modality$layer_of_cell[probe$cells], length(modality$layers))
  for (i in which(layer_sizes > 0)) {
    unmeasured <- modality$layers[[i]]$unmeasured
    measured_counts[unmeasured] <- measured_counts[unmeasured] - layer_sizes[i]
  }
  profile <- list(
    detection_rates = pmin(probe$detection_counts / pmax(measured_counts, 1), 1),
    baseline_rates = if (modality$kind %in% c("rna", "atac")) as.vector(compute_baseline_rates(probe)),
    has_background = if (modality$kind == "adt") has_background(modality, probe, measured_counts),
    scale = modality$scale, is_depth_corrected = modality$is_depth_corrected,
    linear_means = if (!is.null(modality$scale)) compute_linear_means(modality, probe),
    typical_maximum = if (modality$source == "data") compute_typical_maximum(modality),
    aliases = if (length(modality$aliases)) modality$aliases
  )
  Filter(Negate(is.null), profile)
}
