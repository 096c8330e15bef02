# Chooses the layer of an assay by its values, not by its name.

NORMALIZED_LAYERS <- c("data", "logcounts", "normcounts", "scale.data")

# Logarithms of counts stay below this, and nearly every matrix of counts has a larger value.
MAX_LOG_VALUE <- 30

# Returns list(name, source, layers), where `source` is "counts" or "data". `read_layers` validates a list of matrices.
# `preference` is the source to read where the assay has both, and `expected` is a model's metadata, for a query.
select_layer <- function(assay, name, layer, kind, preference, read_layers, expected = NULL) {
  if (!length(assay$layers)) abort_with_class("input", format_names(name), " holds no values.")
  if (!is.null(layer)) check_string(layer, "layer")
  assay$layers <- complete_count_layer(assay$layers)
  candidates <- list_candidate_layers(assay, name, layer, preference, expected)
  is_forced <- identical(kind, "other") || isTRUE(assay$is_plain_matrix & layer != "counts")
  results <- list()
  for (candidate in candidates$names) {
    layers <- read_layers(assay$layers[[candidate]])
    source <- if (is_forced) {
      "data"
    } else if (identical(layer, "counts") && !any(collect_layer_field(layers, "negative"))) {
      "counts"
    } else if (candidate %in% NORMALIZED_LAYERS) {
      classify_data_layer(layers, function() read_layers(assay$layers[["counts"]]), name, expected)
    } else {
      classify_count_layer(layers, name, kind, expected)
    }
    results[[candidate]] <- list(name = candidate, source = source, layers = layers)
    if (is_forced || source == candidates$sources[[candidate]]) return(results[[candidate]])
  }
  sources <- match(vapply(results, `[[`, "", "source"), c("counts", "data"))
  if (all(is.na(sources))) abort_mixed_values(results[[1]], name)
  results[[which.min(sources)]]
}

# The layers to try in order, each with the source that it is expected to hold.
list_candidate_layers <- function(assay, name, layer, preference, expected) {
  available <- names(assay$layers)
  count_cells <- function(layer) sum(vapply(assay$layers[[layer]], NCOL, 0))
  is_partial <- function(layer) layer != "counts" && count_cells(layer) < count_cells("counts")
  if (!is.null(layer) && !isTRUE(assay$is_plain_matrix)) {
    check_known(layer, available, paste("layer of", format_names(name), "named"))
    names <- if (layer %in% NORMALIZED_LAYERS) c(if (!is_partial(layer)) layer, "counts") else layer
  } else {
    is_corrected <- function() isTRUE(assay$corrected) || any(vapply(assay$layers[["data"]], has_negative_values, NA))
    prefers_data <- preference == "data" || is.null(expected) && is_corrected()
    # Converters from AnnData keep the counts under names of their own.
    count_names <- c("counts", setdiff(grep("count|raw|umi|^X$", available, ignore.case = TRUE, value = TRUE),
                                       c(NORMALIZED_LAYERS, assay$secondary_layers)))
    names <- c(setdiff(expected$layer, count_names), if (prefers_data) "data", count_names, "data")
    names <- Filter(Negate(is_partial), intersect(names, available))
    if (!length(names)) names <- available[1]
  }
  names <- intersect(names, available)
  for (candidate in names) check_layer_parts(assay$layers[[candidate]], name)
  sources <- ifelse(names %in% NORMALIZED_LAYERS, "data", "counts")
  if (identical(expected$source, "data")) sources[] <- "data"
  list(names = names, sources = stats::setNames(sources, names))
}

# Samples that have only a data layer join the counts of the others, so that no cell is dropped. Their values then
# decide whether that is valid.
complete_count_layer <- function(layers) {
  if (is.null(layers[["counts"]]) || is.null(layers[["data"]])) return(layers)
  counted_cells <- unlist(lapply(layers$counts, colnames), use.names = FALSE)
  for (part in layers$data) {
    is_new <- !colnames(part) %in% counted_cells
    if (any(is_new)) layers$counts <- c(layers$counts, list(if (all(is_new)) part else part[, is_new, drop = FALSE]))
  }
  layers
}

# The parts of a layer are samples only if their cells are disjoint.
check_layer_parts <- function(parts, name) {
  if (length(parts) < 2 || is.null(names(parts))) return(invisible())
  cells <- lapply(parts, function(part) unique(colnames(part)))
  all_cells <- unlist(cells, use.names = FALSE)
  repeated <- all_cells[duplicated(all_cells)]
  if (!length(repeated)) return(invisible())
  overlapping <- names(parts)[vapply(cells, function(x) any(x %in% repeated), NA)]
  abort_with_class("input", "The layers ", format_names(overlapping), " of ", format_names(name), " share cells, so ",
                   "they are not samples. Choose one with `layer`, or remove the others.")
}

has_negative_values <- function(matrix) {
  # Corrections such as dsb leave negative values in any few cells, so a file need not be read through.
  if (is_disk_backed(matrix)) {
    if (is_stored_by_feature(matrix)) matrix <- matrix[seq_len(min(nrow(matrix), 100)), , drop = FALSE]
    matrix <- read_block(matrix, seq_len(min(ncol(matrix), 1000)), "data")
  }
  values <- if (is(matrix, "dgCMatrix")) matrix@x else matrix
  length(values) > 0 && isTRUE(min(values, na.rm = TRUE) < 0)
}

collect_layer_field <- function(layers, field) {
  values <- lapply(layers, `[[`, field)
  if (length(values) == 1 && is.null(attributes(values[[1]]))) values[[1]] else unlist(values, use.names = FALSE)
}

summarize_values <- function(modality) {
  layers <- modality$layers
  list(negative = any(collect_layer_field(layers, "negative")),
       fractional = any(collect_layer_field(layers, "is_fractional")),
       largest = max(0, collect_layer_field(layers, "largest")))
}

# Whether cells of raw counts lie among cells of logarithms. A few cells of log2(count + 1) are whole numbers too.
has_raw_cells <- function(layers) {
  is_fractional <- collect_layer_field(layers, "is_fractional")
  maxima <- collect_layer_field(layers, "maxima")
  is_raw <- !is_fractional & collect_layer_field(layers, "minima") >= 0
  any(maxima[is_raw] > max(maxima[is_fractional])) || sum(maxima[is_raw] >= 4) >= 5
}

# "counts", "data" or "mixed", for a layer whose name promises counts. Ambient-RNA correction leaves fractional
# counts, and converters put logarithms in this layer.
classify_count_layer <- function(layers, name, kind, expected) {
  values <- summarize_values(list(layers = layers))
  reads_whole_values <- isFALSE(expected$fractional) && expected$source == "data"
  if (!values$fractional) return(if (values$negative || reads_whole_values) "data" else "counts")
  is_fractional <- collect_layer_field(layers, "is_fractional")
  if (!values$negative && !is.na(kind) && has_fractional_counts(layers, name, kind, expected, is_fractional)) {
    return("counts")
  }
  if (!is.na(kind) && has_raw_cells(layers)) "mixed" else "data"
}

has_fractional_counts <- function(layers, name, kind, expected, is_fractional) {
  if (identical(expected$source, "data") && expected$largest > MAX_LOG_VALUE) return(FALSE)
  if (max(collect_layer_field(layers, "maxima")[is_fractional]) > MAX_LOG_VALUE) return(TRUE)
  scale <- infer_value_scale(layers, name)
  if (!is.null(scale)) return(is.na(scale$base))
  # Shallow counts have no large value, but ambient correction and multimapping reads leave most near a whole number.
  values <- unlist(read_fractional_cells(layers, name, 40))
  is_nearly_whole <- mean(abs(values - pmax(round(values), 1)) < 0.25) > 0.75
  if (is_nearly_whole && kind != "adt" && !identical(expected$source, "data")) return(TRUE)
  # A few shallow cells give no evidence against the model's decision.
  identical(expected$source, "counts") && kind != "adt" && (expected$fractional || length(is_fractional) < 20)
}

# The same, for a layer whose name promises normalized values. Seurat and its converters fill it with the counts.
classify_data_layer <- function(layers, read_counts, name, expected) {
  values <- summarize_values(list(layers = layers))
  if (!values$fractional) return(classify_count_layer(layers, name, NA, expected))
  if (has_raw_cells(layers)) return("mixed")
  if (values$negative || values$largest <= MAX_LOG_VALUE) return("data")
  # Fractional counts are recognized by being a copy of the counts.
  count_layers <- read_counts()
  totals <- collect_layer_field(layers, "totals")
  count_totals <- collect_layer_field(count_layers, "totals")
  cells <- collect_layer_field(layers, "cells")
  if (!is.null(cells)) count_totals <- count_totals[match(cells, collect_layer_field(count_layers, "cells"))]
  if (sum(totals > 0 & totals == count_totals, na.rm = TRUE) > length(totals) / 100) "mixed" else "data"
}

abort_mixed_values <- function(selected, name) {
  is_fractional <- collect_layer_field(selected$layers, "is_fractional")
  cells <- collect_layer_field(selected$layers, "cells") %||% seq_along(is_fractional)
  raw_cell <- which.max(replace(collect_layer_field(selected$layers, "maxima"), is_fractional, -Inf))
  abort_with_class("input", format_names(name), " holds raw counts in some cells, such as ",
                   format_names(cells[raw_cell]), ", and normalized values in others, such as ",
                   format_names(cells[which(is_fractional)[1]]),
                   ". Supply counts for every sample, or normalize every sample in the same way.")
}

# A placeholder such as -9999 among normalized values would dominate every variance.
check_extreme_cells <- function(layers, name) {
  magnitudes <- pmax(collect_layer_field(layers, "maxima"), -collect_layer_field(layers, "minima"))
  typical <- stats::quantile(magnitudes[magnitudes > 0], 0.9, names = FALSE)
  extreme <- if (sum(magnitudes > 0) >= 20 && typical <= MAX_LOG_VALUE) which(magnitudes > 100 * typical)
  if (!length(extreme)) return(invisible())
  abort_with_class("input", format_names(name), " holds values of magnitude up to ", signif(max(magnitudes), 4),
                   " in the cells ", format_names(collect_layer_field(layers, "cells")[extreme] %||% extreme),
                   ", where other cells reach about ", signif(max(magnitudes[-extreme]), 2),
                   ". Remove those cells, or set the values to NA and mark them in `unmeasured`. If they are real, ",
                   "give the assay the kind \"other\" in `kinds`.")
}
