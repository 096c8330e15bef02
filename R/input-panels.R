# Finds the antibodies that a sample was not stained for. Arguments and results are those of input-padding.R.

# An antibody's background must reach this fraction of the cells, for its absence to mean that it was not in the panel.
MIN_BACKGROUND_RATE <- 0.25
# The number of cells in which a group must be expected to detect an antibody, for all zeros to be implausible.
MIN_EXPECTED_STAINED_COUNT <- 20

# Raw antibody counts have a background, so a zero is the tail of a distribution with many ones and twos. Denoising
# sets the background to exactly zero. `measured_counts` is the number of probe cells that measured each antibody.
has_background <- function(modality, probe, measured_counts) {
  feature_count <- length(modality$features)
  zero_counts <- measured_counts - probe$detection_counts
  entries <- probe$read()
  low_counts <- tabulate(entries$feature[entries$value <= if (modality$source == "counts") 2 else 1], feature_count)
  is_zero_inflated <- zero_counts >= 0.1 * measured_counts & low_counts < 0.25 * zero_counts
  !isTRUE(mean(is_zero_inflated[measured_counts > zero_counts]) >= 0.3)
}

# Antibodies that are zero throughout a group, though background alone would have given it many counts.
find_unstained_antibodies <- function(modality, cells, groupings, probe, execution_options, expected) {
  probe_positions <- match(probe$cells, cells)
  find_gaps <- function(groups, counts) {
    sizes <- tabulate(groups)
    rates <- get_expected_rates(modality, expected$detection_rates) %||% compute_measured_rates(counts, sizes)
    expected_counts <- outer(rates, sizes * vapply(seq_along(sizes), function(group) {
      estimate_relative_depth(counts[, group], rates * sizes[group])
    }, 0))
    is_missing <- counts == 0 & expected_counts >= MIN_EXPECTED_STAINED_COUNT
    if (!any(is_missing)) return(list())
    probe_groups <- groups[probe_positions]
    is_raw <- !isFALSE(expected$has_background) &&
      has_background(modality, probe, drop((counts > 0) %*% tabulate(probe_groups, length(sizes))))
    lapply(which(colSums(is_missing) > 0), function(group) {
      gap <- list(features = which(is_missing[, group]), cells = cells[groups == group])
      has_background_rate <- expected_counts[gap$features, group] >= MIN_BACKGROUND_RATE * sizes[group]
      if (all(counts[, group] == 0)) {
        gap$features <- if (any(has_background_rate)) seq_len(nrow(counts))
      } else if (is_raw) {
        gap$features <- gap$features[has_background_rate]
      } else {
        has_measured <- colSums(counts[gap$features, , drop = FALSE]) > 0
        gap$features <- confirm_by_similar_cells(modality, gap, which(counts[, group] > 0), probe,
                                                 has_measured[probe_groups], execution_options)
      }
      gap
    })
  }
  unlist(Map(find_gaps, groupings, count_detections(modality, cells, groupings, execution_options)), recursive = FALSE)
}

# Without background, a sorted sample or a cell type is truly negative for many antibodies. An antibody is then
# unmeasured only if the group and the other samples have the same kinds of cells, by the `shared` antibodies, and the
# group's counterparts are positive for it.
confirm_by_similar_cells <- function(modality, gap, shared, probe, is_reference, execution_options) {
  cell_count <- min(sum(is_reference), length(gap$cells), 200)
  if (cell_count < 20) return(integer())
  values <- lapply(list(group = gap$cells, reference = probe$cells[is_reference]), function(cells) {
    convert_entries_to_matrix(read_entries(modality, select_evenly(cells, cell_count), execution_options),
                              length(modality$features))
  })
  points <- do.call(cbind, values)[shared, , drop = FALSE]
  # The noise of a large panel would make all cells equally distant.
  components <- stats::prcomp(t(if (modality$source == "counts") log1p(points) else points), rank. = 6)$x
  distances <- as.matrix(stats::dist(components))^2
  diag(distances) <- Inf
  group <- seq_len(cell_count)
  compute_nearest <- function(from, to) mean(apply(distances[from, to], 1, min))
  if (max(compute_nearest(group, -group), compute_nearest(-group, group)) > 2 * compute_nearest(-group, -group)) {
    return(integer())
  }
  rates <- rowMeans(values$reference[gap$features, apply(distances[group, -group], 1, which.min), drop = FALSE] > 0)
  gap$features[rates * length(gap$cells) >= MIN_EXPECTED_STAINED_COUNT]
}

# Samples that no column names. Several antibodies that are zero in the same cells, and detected in the rest, suggest
# another panel. Each such set gives a grouping, which is then tested like a column.
infer_panel_groupings <- function(modality, probe, execution_options) {
  feature_count <- length(modality$features)
  zero_counts <- length(probe$cells) - probe$detection_counts
  features <- which(pmin(zero_counts, length(probe$cells) - zero_counts) >= MIN_EXPECTED_STAINED_COUNT)
  if (length(features) < 2 || feature_count < 4) return(list())
  is_zero <- convert_entries_to_matrix(probe$read(), feature_count)[features, , drop = FALSE] == 0
  is_linked <- stats::cor(t(is_zero)) > 0.9
  sets <- unique(apply(is_linked, 2, which, simplify = FALSE))
  sets <- Filter(function(set) length(set) > 1, sets)
  # In denoised data, the markers of one cell type have the same pattern.
  linked <- features[unique(unlist(sets))]
  measured_counts <- length(probe$cells) - replace(integer(feature_count), linked, zero_counts[linked])
  if (!has_background(modality, probe, measured_counts)) return(list())
  cells <- find_informative_cells(modality)
  lapply(utils::head(sets, 20), function(set) {
    detected <- read_entries(modality, cells, execution_options, select_evenly(features[set], 8))$cell
    replace(logical(length(modality$layer_of_cell)), cells[detected], TRUE)
  })
}
