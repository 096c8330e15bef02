# Tells the zeros that merge() and JoinLayers() insert for unmeasured features from true negatives. Every function
# takes `groupings` of `cells`, and returns gaps as in input-unmeasured.R.

# A feature is common if a group is expected to detect it in this many cells, which makes all zeros implausible.
MIN_EXPECTED_DETECTIONS <- 10
# Fewer all-zero features than this fraction of the common ones are taken to be biological, like the sex-linked genes.
MIN_PADDED_FRACTION <- 0.01
# Common features that are never detected must outnumber those detected in one to three cells by this factor. For the
# cell types of real data sets, the ratio stays under 1.5.
MIN_EXCESS_ZERO_RATIO <- 3
# An antibody's background must reach this fraction of the cells, for its absence to mean that it was not in the panel.
MIN_BACKGROUND_RATE <- 0.25

# Features x groups: the number of cells in which each feature would be detected, at the given `rates` and at the
# group's own sequencing depth. The default rate is that of all other cells.
compute_expected_detections <- function(counts, sizes, rates = NULL) {
  group_sizes <- rep(sizes, each = nrow(counts))
  rates <- rates %||% ((rowSums(counts) - counts) / pmax(sum(sizes) - group_sizes, 1))
  expected <- matrix(rates * group_sizes, nrow(counts))
  depths <- pmin(colSums(counts) / colSums(expected * (counts > 0)), 1)
  expected * rep(replace(depths, is.na(depths), 1), each = nrow(counts))
}

# Genes and peaks. Biological differences are gradual: a sorted sample that never detects some common genes detects
# as many others in just one to three cells. Padding leaves an excess of exact zeros.
has_excess_zeros <- function(counts, is_common, min_count = 10, min_ratio = MIN_EXCESS_ZERO_RATIO) {
  zero_counts <- colSums(is_common & counts == 0)
  zero_counts >= pmax(min_count, MIN_PADDED_FRACTION * colSums(is_common)) &
    zero_counts >= min_ratio * colSums(is_common & counts > 0 & counts <= 3)
}

# The model's detection rates for a query's features, or NULL.
get_expected_rates <- function(modality, expected) {
  if (!is.null(expected$detection_rates)) replace(expected$detection_rates, modality$absent, 0)
}

# A sample of the features that are common in `cell_count` cells.
select_screened_features <- function(rates, cell_count) {
  select_evenly(which(rates * min(cell_count, PROBE_CELL_COUNT) >= MIN_EXPECTED_DETECTIONS), 500)
}

find_padded_features <- function(modality, cells, groupings, probe, execution_options, expected) {
  rates <- get_expected_rates(modality, expected)
  groupings <- screen_groupings(modality, cells, groupings, probe, rates)
  candidates <- list()
  for (groups in groupings) {
    counts <- count_detections(modality, cells, list(groups), execution_options)[[1]]
    expected_counts <- compute_expected_detections(counts, tabulate(groups), rates)
    for (group in which(has_excess_zeros(counts, expected_counts >= MIN_EXPECTED_DETECTIONS))) {
      candidate <- list(cells = cells[groups == group], counts = counts[, group], expected = expected_counts[, group])
      candidates <- c(candidates, list(candidate))
    }
  }
  # From the largest group down, so that a cluster inside a padded sample is not credited with that sample's zeros.
  gaps <- list()
  for (candidate in candidates[order(-lengths(lapply(candidates, `[[`, "cells")))]) {
    is_marked <- logical(length(candidate$counts))
    overlapping <- Filter(function(gap) any(candidate$cells %in% gap$cells), gaps)
    if (all(candidate$cells %in% collect_layer_field(overlapping, "cells"))) {
      is_marked[collect_layer_field(overlapping, "features")] <- TRUE
    }
    is_common <- candidate$expected >= MIN_EXPECTED_DETECTIONS & !is_marked
    if (!has_excess_zeros(cbind(candidate$counts), cbind(is_common))) next
    # A rarer feature is unmeasured where padding explains its zeros better than chance does.
    prior <- mean(candidate$counts[is_common] == 0)
    is_padded <- candidate$counts == 0 & candidate$expected > max(log((1 - prior) / prior), 0)
    gaps <- c(gaps, list(list(features = which(is_padded), cells = candidate$cells)))
  }
  gaps
}

# Keeps the groupings that pass a lenient form of the test on the probe, so that clean data needs no further pass.
screen_groupings <- function(modality, cells, groupings, probe, rates) {
  if (!length(groupings)) return(list())
  feature_count <- length(modality$features)
  cell_count <- length(probe$cells)
  features <- select_screened_features(rates %||% (probe$detection_counts / cell_count), cell_count)
  if (length(features) < 3) return(list())
  entries <- probe$read(features)
  row <- replace(integer(feature_count), features, seq_along(features))[entries$feature]
  cell <- entries$cell
  probe_positions <- match(probe$cells, cells)
  Filter(function(groups) {
    groups <- groups[probe_positions]
    sizes <- tabulate(groups)
    counts <- matrix(tabulate(row + ((groups - 1L) * length(features))[cell], length(features) * length(sizes)),
                     length(features))
    expected <- compute_expected_detections(counts, sizes, rates[features])
    any(has_excess_zeros(counts, expected >= MIN_EXPECTED_DETECTIONS, 3, MIN_EXCESS_ZERO_RATIO / 2) |
          has_excess_zeros(counts, expected >= MIN_EXPECTED_DETECTIONS / 2, 3))
  }, groupings)
}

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
  if (!length(groupings)) return(list())
  rates <- get_expected_rates(modality, expected)
  probe_positions <- match(probe$cells, cells)
  find_gaps <- function(groups, counts) {
    sizes <- tabulate(groups)
    measured_rates <- rowSums(counts) / pmax(drop((counts > 0) %*% sizes), 1)
    expected_counts <- compute_expected_detections(counts, sizes, rates %||% measured_rates)
    is_missing <- counts == 0 & expected_counts >= 2 * MIN_EXPECTED_DETECTIONS &
      expected_counts >= MIN_BACKGROUND_RATE * rep(sizes, each = nrow(counts))
    if (!any(is_missing)) return(list())
    probe_groups <- groups[probe_positions]
    is_raw <- !isFALSE(expected$has_background) &&
      has_background(modality, probe, drop((counts > 0) %*% tabulate(probe_groups, length(sizes))))
    lapply(which(colSums(is_missing) > 0), function(group) {
      gap <- list(features = which(is_missing[, group]), cells = cells[groups == group])
      if (all(counts[, group] == 0)) {
        gap$features <- seq_len(nrow(counts))
      } else if (!is_raw) {
        has_measured <- colSums(counts[gap$features, , drop = FALSE]) > 0
        gap$features <- confirm_by_similar_cells(modality, gap, which(counts[, group] > 0), probe,
                                                 has_measured[probe_groups], execution_options)
      }
      gap
    })
  }
  unlist(Map(find_gaps, groupings, count_detections(modality, cells, groupings, execution_options)), recursive = FALSE)
}

# Without background, a sorted sample is truly negative for many antibodies. An antibody is then unmeasured only if
# other samples have cells that match the group on the `shared` antibodies, and those cells are positive for it.
confirm_by_similar_cells <- function(modality, gap, shared, probe, is_reference, execution_options) {
  if (sum(is_reference) < 20) return(integer())
  feature_count <- length(modality$features)
  reference <- convert_entries_to_matrix(probe$read(), feature_count)[, is_reference, drop = FALSE]
  group <- convert_entries_to_matrix(read_entries(modality, select_evenly(gap$cells, 40), execution_options),
                                     feature_count)
  transform <- function(x) (if (modality$source == "counts") log1p(x) else x)[shared, , drop = FALSE]
  points <- transform(reference)
  compute_squared_distances <- function(x) outer(colSums(points^2), colSums(x^2), `+`) - 2 * crossprod(points, x)
  distances <- compute_squared_distances(transform(group))
  baseline <- compute_squared_distances(points[, select_evenly(seq_len(ncol(points)), 40), drop = FALSE])
  # Each reference cell's nearest cell is itself.
  typical <- stats::median(apply(baseline, 2, function(x) sort(x, partial = 2)[2]))
  if (stats::median(apply(distances, 2, min)) > 2 * typical + 1e-6) return(integer())
  rates <- rowMeans(reference[gap$features, apply(distances, 2, which.min), drop = FALSE] > 0)
  gap$features[rates >= MIN_BACKGROUND_RATE & rates * length(gap$cells) >= 2 * MIN_EXPECTED_DETECTIONS]
}

# Samples that no column names. Several antibodies that are zero in the same cells, and detected in the rest, suggest
# another panel. Each such set gives a grouping, which is then tested like a column.
infer_panel_groupings <- function(modality, probe, execution_options) {
  feature_count <- length(modality$features)
  zero_counts <- length(probe$cells) - probe$detection_counts
  features <- which(pmin(zero_counts, length(probe$cells) - zero_counts) >= 2 * MIN_EXPECTED_DETECTIONS)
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
