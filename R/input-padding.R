# Tells the zeros that merge() and JoinLayers() insert for unmeasured genes and peaks from true negatives.
#
# Biology switches off genes that some cells have and others lack: markers, viral genes, another species. Padding also
# hits those that every kind of cell has. Only zeros in many of the latter are evidence of padding.

# A feature is ubiquitous for a group if even its baseline rate predicts this many detections, or a quarter of the cells
# of a small group.
UBIQUITOUS_DETECTION_RANGE <- c(10, 30)
# The ubiquitous features that must be zero, as a count and as a fraction. The sex-linked genes are fewer.
MIN_PADDED_COUNT <- 10
MIN_PADDED_FRACTION <- 0.02
# They must outnumber the nearly undetected ones by this factor, because differences between cell types are gradual.
MIN_EXCESS_ZERO_RATIO <- 3

# Each feature's detection rate in the groups that detect it. `counts` is features x groups.
compute_measured_rates <- function(counts, sizes) rowSums(counts) / pmax(drop((counts > 0) %*% sizes), 1)

# The ratio of actual to expected detections over the features that a group detects, up to 1.
estimate_relative_depth <- function(counts, expected_counts) {
  min(sum(counts[expected_counts > 0]) / sum(expected_counts[counts > 0]), 1, na.rm = TRUE)
}

# A model's `rates` for the features that a query has, or NULL.
get_expected_rates <- function(modality, rates) if (!is.null(rates)) replace(rates, modality$absent, 0)

# Approximately the leading principal axes of the sparse `values`, which have these column `means`, by subspace
# iteration. A full decomposition would take longer than the embedding of a few thousand cells.
find_leading_axes <- function(values, means, rank) {
  multiply <- function(axes) {
    as.matrix(Matrix::crossprod(values, values %*% axes)) / nrow(values) - means %*% crossprod(means, axes)
  }
  axes <- cos(outer(seq_along(means)^2, seq_len(rank)))
  for (iteration in 1:4) axes <- qr.Q(qr(multiply(axes)))
  svd(multiply(axes), nv = 0)$u
}

# Each feature's lowest detection rate in any kind of cell. The kinds are the extreme 5% of the probe's cells at each
# end of the leading principal components of detection.
compute_baseline_rates <- function(probe) {
  rates <- probe$detection_counts / max(length(probe$cells), 1)
  features <- select_evenly(which(rates >= 0.03 & rates < 1), 300)
  tail_size <- max(length(probe$cells) %/% 20, 20)
  if (length(probe$cells) < 2 * tail_size || length(features) < 2) return(rates)
  entries <- probe$read(features)
  cell_count <- length(probe$cells)
  rates <- rates[features]
  deviations <- sqrt(rates * (1 - rates))
  columns <- match(entries$feature, features)
  scaled <- Matrix::sparseMatrix(entries$cell, columns, x = 1 / deviations[columns],
                                 dims = c(cell_count, length(rates)))
  axes <- find_leading_axes(scaled, rates / deviations, min(length(rates), 10))
  tails <- apply(as.matrix(scaled %*% axes), 2, function(scores) {
    order(round(scores, 6))[c(seq_len(tail_size), length(scores) + 1 - seq_len(tail_size))]
  })
  counts <- probe$count(c(tails), rep(seq_len(2 * ncol(tails)), each = tail_size))
  Reduce(pmin, asplit(counts, 2)) / tail_size
}

# `groupings` give each of `cells` a sample number. Returns gaps, as in input-unmeasured.R.
find_padded_features <- function(modality, cells, groupings, probe, execution_options, expected) {
  absent <- list_absent_features(modality)
  find_gaps <- function(groups, counts) {
    sizes <- tabulate(groups)
    rates <- get_expected_rates(modality, expected$detection_rates) %||% compute_measured_rates(counts, sizes)
    lapply(seq_along(sizes), function(group) {
      members <- cells[groups == group]
      layer <- unique(modality$layer_of_cell[members])
      # The other samples that measured `features` show which kinds of cells have them.
      get_baseline_rates <- function(features) {
        if (!is.null(expected)) return(get_expected_rates(modality, expected$baseline_rates) %||% rates)
        detected_fractions <- colMeans(counts[features, , drop = FALSE] > 0)
        others <- cells[detected_fractions[groups] >= max(detected_fractions) / 2]
        compute_baseline_rates(read_probe(modality, execution_options, others))
      }
      absent_features <- if (length(layer) == 1 && length(absent)) absent[[layer]]$features
      list(features = select_padded_features(counts[, group], sizes[group], rates, absent_features, get_baseline_rates),
           cells = members)
    })
  }
  unlist(Map(find_gaps, groupings, count_detections(modality, cells, groupings, execution_options)), recursive = FALSE)
}

# The unmeasured features of a sample of `size` cells, which has these detection `counts` and no rows for `absent`.
select_padded_features <- function(counts, size, rates, absent, get_baseline_rates) {
  threshold <- stats::median(c(UBIQUITOUS_DETECTION_RANGE, size / 4))
  # A `min.cells` filter of 3 turns ones and twos into zeros, which triples the detection limit.
  if (2 * sum(counts %in% 1:2) + 5 < sum(counts %in% 3:4)) threshold <- 3 * threshold
  effective_size <- size * estimate_relative_depth(counts, rates * size)
  is_common <- rates * effective_size >= threshold
  # A `min.cells` filter removes mostly rare genes. Rows that are absent for another reason need less evidence.
  is_unfiltered <- length(absent) > 0 && mean(rates[absent] * effective_size >= 10) > 0.75
  candidates <- which(is_common & counts == 0)
  if (length(candidates) < if (is_unfiltered) 1 else MIN_PADDED_COUNT) return(integer())
  baseline_counts <- get_baseline_rates(candidates) * effective_size
  is_ubiquitous <- baseline_counts >= threshold
  zero_count <- sum(is_ubiquitous & counts == 0)
  min_count <- if (is_unfiltered) 1 else max(MIN_PADDED_COUNT, MIN_PADDED_FRACTION * sum(is_ubiquitous))
  faint_count <- sum(is_ubiquitous & counts > 0 & counts <= pmax(baseline_counts / 5, 3))
  if (zero_count < max(min_count, MIN_EXCESS_ZERO_RATIO * faint_count)) return(integer())
  # Any other feature is then unmeasured where padding explains its zeros better than chance does.
  prior <- zero_count / sum(is_ubiquitous)
  union(absent, which(counts == 0 & rates * effective_size > max(log((1 - prior) / prior), 0)))
}
