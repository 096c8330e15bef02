# Recognizes how values were normalized, and puts a query on the scale of its model.

# The query and the reference may differ this much in the typical total of their back-transformed values, where their
# scale factors cannot be read exactly.
MAX_TOTAL_RATIO <- 2.5
# Back-transformed totals within this relative difference are equal. It allows for values that were rounded.
TOTAL_TOLERANCE <- 0.005

# Tests whether values are log(1 + count * factor) / log(base), or counts times a factor. Returns NULL if neither, or:
#   base        the base of the logarithm, or NA for none
#   total       the sum of each cell's back-transformed values, or NA if cells differ in it
#   is_scaled   FALSE if the factor is 1 in every cell
infer_value_scale <- function(layers, name) {
  cells <- read_fractional_cells(layers, name, 40)
  if (!length(cells) || any(collect_layer_field(layers, "negative"))) return(NULL)
  scales <- lapply(c(exp(1), 2, 10, NA), function(base) {
    linear <- lapply(cells, function(x) if (is.na(base)) x else expm1(x * log(base)))
    totals <- vapply(linear, sum, 0)
    total <- stats::median(totals)
    expected_total <- if (length(totals) > 2) total else 10^max(round(log10(total)), 3)
    is_constant <- !is.na(base) && isTRUE(mean(abs(totals / expected_total - 1) < TOTAL_TOLERANCE) >= 0.9)
    fits <- vapply(linear, fit_count_lattice, c(unit = 0, error = 0))
    error <- if (mean(is.na(fits["error", ])) > 0.7) Inf else stats::median(fits["error", ], na.rm = TRUE)
    list(base = base, total = if (is_constant) total else NA_real_,
         is_scaled = !isTRUE(mean(abs(fits["unit", ] - 1) < 1e-3, na.rm = TRUE) > 0.8),
         error = if (is_constant) 0 else max(error, 1e-6))
  })
  best <- scales[[which.min(vapply(scales, `[[`, 0, "error"))]]
  if (best$error < 0.01) best[c("base", "total", "is_scaled")]
}

# Scaled counts are multiples of the smallest gap between them. Returns that unit, and the largest deviation from it.
fit_count_lattice <- function(values) {
  values <- sort(unique(values))
  unit <- min(diff(c(0, values)))
  multiples <- values[which(values <= 30 * unit)] / unit
  c(unit = unit, error = if (length(multiples) < 2) NA else max(abs(multiples - round(multiples))))
}

# The nonzero values of at most `max_count` cells that hold fractions, chosen independently of how they are stored.
read_fractional_cells <- function(layers, name, max_count) {
  widths <- vapply(layers, function(layer) ncol(layer$matrix), 0L)
  cell_names <- collect_layer_field(layers, "cells")
  cells <- if (is.null(cell_names)) seq_len(sum(widths)) else order_names(cell_names)
  cells <- select_evenly(cells[collect_layer_field(layers, "is_fractional")[cells]], max_count)
  columns <- split(sequence(widths)[cells], rep(seq_along(widths), widths)[cells])
  unlist(Map(function(layer, columns) {
    block <- read_layer_block(layer, sort(columns), name)
    lapply(unname(split(block@x, rep(seq_along(columns), diff(block@p)))), function(x) sort(x[x != 0]))
  }, layers[as.integer(names(columns))], columns), recursive = FALSE)
}

# The mean back-transformed value of each feature in the probe cells.
compute_linear_means <- function(modality, probe) {
  sums <- numeric(length(modality$features))
  entries <- probe$read()
  sums[sort(unique(entries$feature))] <- rowsum(expm1(entries$value * log(modality$scale$base)), entries$feature)
  sums / max(length(probe$cells), 1)
}

# Converts a query's layers to the values that the model read, or raises an error that says how they differ.
convert_to_model_scale <- function(modality, metadata, execution_options) {
  if (modality$source != metadata$source) return(normalize_like_model(modality, metadata, execution_options))
  expected <- metadata$scale
  actual <- modality$scale
  if (is.null(expected) || is.null(actual)) return(modality)
  factor <- expected$total / actual$total
  if (!isTRUE(abs(factor - 1) >= TOTAL_TOLERANCE)) factor <- 1
  is_same <- factor == 1 && actual$base == expected$base
  if (expected$is_scaled != actual$is_scaled || !is_same && !is_in_memory(modality)) {
    abort_different_scale(modality, describe_value_scale(actual), describe_value_scale(expected))
  }
  if (is_same) return(modality)
  log_message(execution_options, format_names(modality$name), ": converting from ", describe_value_scale(actual),
              " to the reference's ", describe_value_scale(expected), ".")
  transform_values(modality, replace(expected, "total", actual$total * factor), execution_options,
                   function(matrix, layer) expm1(matrix@x * log(actual$base)) * factor)
}

is_in_memory <- function(modality) !any(vapply(modality$layers, function(layer) is_disk_backed(layer$matrix), NA))

normalize_like_model <- function(modality, metadata, execution_options) {
  scale <- metadata$scale
  is_reproducible <- has_constant_total(scale) || !is.null(scale) && metadata$kind == "rna"
  if (modality$source != "counts" || !is_in_memory(modality) || !is_reproducible) {
    description <- c(counts = "raw counts", data = "normalized values")
    abort_with_class("input", "The model read ", description[[metadata$source]], " for ", format_names(metadata$name),
                     ", but the query holds ", description[[modality$source]],
                     ". Give the query the same kind of values, or say what it holds with `layer`.")
  }
  log_message(execution_options, format_names(modality$name), ": normalizing the counts like the reference, as ",
              describe_value_scale(scale), ".")
  transform_values(modality, scale, execution_options, function(matrix, layer) {
    factors <- if (has_constant_total(scale)) {
      scale$total / layer$totals
    } else if (scale$is_scaled || isTRUE(metadata$is_depth_corrected) || metadata$name == "SCT") {
      # Size factors and SCT's corrected counts bring every cell to the reference's typical depth.
      is_shared <- !is.na(layer$feature_of_row)
      sum(metadata$linear_means[layer$feature_of_row[is_shared]]) / pmax(as.vector(is_shared %*% matrix), 1)
    } else {
      rep(1, ncol(matrix))
    }
    matrix@x * rep(factors, diff(matrix@p))
  })
}

has_constant_total <- function(scale) !is.na(scale$total %||% NA)

# Replaces each value with the logarithm of 1 + `compute_linear(matrix, layer)`.
transform_values <- function(modality, scale, execution_options, compute_linear) {
  modality$layers <- lapply(modality$layers, function(layer) {
    matrix <- Matrix::drop0(convert_to_sparse(layer$matrix))
    matrix@x <- log1p(compute_linear(matrix, layer)) / log(scale$base)
    replace_layer_values(layer, matrix, modality$name, execution_options)
  })
  modality$source <- "data"
  modality$scale <- scale
  modality
}

replace_layer_values <- function(layer, matrix, name, execution_options) {
  statistics <- new_layer(matrix, name, execution_options)
  statistics <- statistics[setdiff(names(statistics), c("features", "cells", "unmeasured"))]
  replace(layer, names(statistics), statistics)
}

# Where the scale factor cannot be read exactly, the distributions are compared. A few cells may happen to have only
# small or only positive values.
check_same_scale <- function(modality, metadata, probe, measured) {
  if (has_constant_total(modality$scale) && has_constant_total(metadata$scale)) return(invisible())
  has_many_cells <- length(probe$cells) >= 20
  check_same_range(modality, metadata, has_many_cells)
  if (has_many_cells && !is.null(metadata$typical_maximum)) check_same_level(modality, metadata, probe, measured)
}

check_same_range <- function(modality, metadata, has_many_cells) {
  actual <- summarize_values(modality)
  ratio <- max(actual$largest, 1e-12) / max(metadata$largest, 1e-12)
  is_different <- ratio > 8 || has_many_cells && ratio < 1 / 8 ||
    actual$negative != metadata$negative && (has_many_cells || actual$negative)
  describe_range <- function(x) {
    paste0(if (!x$negative) "no ", "negative values and a maximum of ", signif(x$largest, 3))
  }
  if (is_different) abort_different_scale(modality, describe_range(actual), describe_range(metadata))
}

check_same_level <- function(modality, metadata, probe, measured) {
  is_outside <- function(ratio, limit) isTRUE(ratio > limit || ratio < 1 / limit)
  if (isTRUE(metadata$scale$is_scaled) && !is.null(modality$scale) && modality$kind == "rna") {
    totals <- c(sum(compute_linear_means(modality, probe)), sum(metadata$linear_means[measured]))
    if (is_outside(totals[1] / totals[2], MAX_TOTAL_RATIO)) {
      totals <- paste("a mean back-transformed total of", format_count(signif(totals, 3)))
      abort_different_scale(modality, totals[1], totals[2])
    }
  } else if (modality$kind != "other" && sum(metadata$signal[metadata$used %in% measured]) > 0.9) {
    maxima <- c(compute_typical_maximum(modality), metadata$typical_maximum)
    if (is_outside(maxima[1] / maxima[2], 1.8)) {
      maxima <- paste("a median cell maximum of", signif(maxima, 3))
      abort_different_scale(modality, maxima[1], maxima[2])
    }
  }
}

compute_typical_maximum <- function(modality) {
  maxima <- gather_cell_statistic(modality, "maxima")
  stats::median(maxima[maxima > 0], na.rm = TRUE)
}

describe_value_scale <- function(scale) {
  logarithm <- if (scale$base == exp(1)) "log" else paste0("log", scale$base)
  values <- if (!is.na(scale$total)) {
    paste("counts per", format_count(signif(scale$total, 4)))
  } else if (scale$is_scaled) {
    "scaled counts"
  } else {
    "counts"
  }
  paste0(logarithm, "(1 + ", values, ")")
}

abort_different_scale <- function(modality, actual, expected) {
  abort_with_class("input", "The query's ", format_names(modality$name), " was normalized differently: it has ", actual,
                   ", where the reference had ", expected, ". Normalize both in the same way, or fit on counts. ",
                   "If they are on one scale, pass `layer = \"data\"`.")
}
