# Pairs the cells of modalities by name, and reads per-cell values.

# `locations` are those of locate_cells().
align_cells <- function(modalities, all_cell_names, locations = locate_cells(modalities, all_cell_names)) {
  count <- length(locations[[1]]$layer)
  is_covered <- Reduce(`|`, lapply(locations, function(location) !is.na(location$layer)))
  cells <- if (is.null(all_cell_names)) seq_len(count) else order_names(all_cell_names)
  cells <- cells[is_covered[cells]]
  modalities <- Map(function(modality, location) {
    c(modality, list(layer_of_cell = location$layer[cells], column_of_cell = location$column[cells]))
  }, modalities, locations)
  rows <- order(cells)
  list(modalities = drop_empty_cells(modalities), cells = cells, rows = rows, names = all_cell_names[cells[rows]],
       all_cell_names = all_cell_names, count = count)
}

has_modality <- function(modality) !is.na(modality$layer_of_cell)

has_any_modality <- function(modalities) Reduce(`|`, lapply(modalities, has_modality))

# Matrices that share their row names but not their columns have their cells in the rows. So has one whose rows are
# named like barcodes, unless its columns are another's cells: lineage barcodes are features.
check_orientation <- function(modalities) {
  cells <- lapply(modalities, function(modality) collect_layer_field(modality$layers, "cells"))
  compute_overlap <- function(x, y) sum(x %in% y) / max(length(x), length(y), 1)
  is_barcode <- function(names) grepl("^[ACGT]{14,}([-_.][0-9]+)*$", select_evenly(names, 20))
  for (i in which(vapply(modalities, function(modality) isTRUE(modality$is_kind_inferred), NA))) {
    features <- modalities[[i]]$features
    if (any(vapply(cells[-i], compute_overlap, 0, cells[[i]]) > 0.5)) next
    has_same_rows <- vapply(modalities[-i], function(other) compute_overlap(features, other$features) > 0.9, NA) &
      features[1] != make_positional_names(1) & !is.null(cells[[i]])
    has_barcode_rows <- length(features) >= 50 && mean(is_barcode(features)) > 0.9 && !any(is_barcode(cells[[i]]))
    if (any(has_same_rows)) {
      abort_with_class("input", format_names(names(modalities)[i]), " and ", format_names(names(which(has_same_rows))),
                       " have the same row names but different column names.", TRANSPOSED_HINT,
                       " If they are samples, join them with cbind(). If they are modalities, give their `kinds`.")
    }
    if (has_barcode_rows) {
      abort_with_class("input", "The rows of ", format_names(names(modalities)[i]), " are named like cell barcodes.",
                       TRANSPOSED_HINT, " If they are features, give the assay's kind in `kinds`.")
    }
  }
}

# For each modality, the layer and column of each of the object's cells.
locate_cells <- function(modalities, all_cell_names) {
  check_cell_pairing(modalities, all_cell_names)
  has_duplicates <- anyDuplicated(all_cell_names)
  lapply(modalities, function(modality) {
    widths <- vapply(modality$layers, function(layer) ncol(layer$matrix), 0L)
    names <- collect_layer_field(modality$layers, "cells")
    if (has_duplicates || !identical(names, all_cell_names) && anyDuplicated(names)) {
      repeated <- unique(c(names[duplicated(names)], all_cell_names[duplicated(all_cell_names)]))
      abort_with_class("input", "Cell names occur twice in ", format_names(modality$name), ": ", format_names(repeated),
                       ". Make them unique, for example with each sample's name.")
    }
    is_positional <- is.null(names) || is.null(all_cell_names)
    index <- if (is_positional) seq_len(sum(widths)) else match_names(all_cell_names, names)
    list(layer = rep(seq_along(widths), widths)[index], column = sequence(widths)[index])
  })
}

# Matrices are paired by position only if none has cell names.
check_cell_pairing <- function(modalities, all_cell_names) {
  has_no_names <- function(layer) length(layer$cells) < ncol(layer$matrix)
  is_unnamed <- vapply(modalities, function(modality) any(vapply(modality$layers, has_no_names, NA)), NA)
  if (!any(is_unnamed) && !is.null(all_cell_names)) return(invisible())
  dims <- vapply(modalities, function(modality) dim(modality$layers[[1]]$matrix), integer(2))
  if (any(is_unnamed) && !all(is_unnamed)) {
    abort_with_class("input", "The cells of ", format_names(names(modalities)[is_unnamed]),
                     " have no names, but the others' do. Name the columns of every matrix, or of none.")
  }
  if (length(unique(dims[2, ])) > 1) {
    abort_with_class("input", "The matrices have no cell names, and different numbers of columns: ",
                     toString(dims[2, ]), ".", if (anyDuplicated(c(dims))) TRANSPOSED_HINT)
  }
}

# A cell with no counts lacks the modality, unless all zeros is a plausible reading of a small panel.
drop_empty_cells <- function(modalities) {
  drop_cells(modalities, lapply(modalities, function(modality) {
    if (modality$source == "reduction" || length(modality$features) < MIN_CLR_FEATURE_COUNT) return(FALSE)
    has_modality(modality) & gather_cell_statistic(modality, "totals") == 0
  }))
}

# Removes from each modality the cells where `is_dropped`, except those that would be left with no modality.
drop_cells <- function(modalities, is_dropped) {
  if (!any(vapply(is_dropped, any, NA))) return(modalities)
  has_other <- Reduce(`|`, Map(function(modality, x) has_modality(modality) & !x, modalities, is_dropped))
  Map(function(modality, is_dropped) {
    modality$layer_of_cell[is_dropped & has_other] <- NA
    modality
  }, modalities, is_dropped)
}

# Barcodes with no counts in any modality are identical, so one of them stands for all in a fit. Otherwise they would
# dominate every variance, and make the neighbor search quadratic. `rows` then repeats that cell's index.
merge_empty_cells <- function(input, execution_options) {
  is_empty <- Reduce(`&`, lapply(input$modalities, function(modality) {
    !has_modality(modality) | modality$source != "reduction" & gather_cell_statistic(modality, "totals") == 0
  }))
  has_large_panel <- any(lengths(lapply(input$modalities, `[[`, "features")) >= MIN_CLR_FEATURE_COUNT)
  if (sum(is_empty) < 2 || all(is_empty) || !has_large_panel) return(input)
  log_message(execution_options, format_count(sum(is_empty), "barcode"),
              " have no counts in any modality, and share one point. Remove them before clustering.")
  representative <- which(is_empty)[1]
  kept <- which(replace(!is_empty, representative, TRUE))
  input$rows <- match(replace(input$rows, is_empty[input$rows], representative), kept)
  input$cells <- input$cells[kept]
  input$modalities <- lapply(subset_cells(input$modalities, kept, list()), function(modality) {
    replace(modality, "mean_nonzero_count", compute_mean_nonzero_count(modality))
  })
  input
}

# Modalities can only be joined through cells that have several of them.
check_paired <- function(modalities) {
  is_linked <- crossprod(do.call(cbind, lapply(modalities, has_modality))) > 0
  if (!all(diag(is_linked))) {
    abort_with_class("input", "No cell has any counts in ", format_names(names(modalities)[!diag(is_linked)]), ".")
  }
  is_joined <- is_linked[1, ]
  for (step in seq_along(modalities)) is_joined <- colSums(is_linked[is_joined, , drop = FALSE]) > 0
  if (all(is_joined)) return(invisible())
  format_first_cells <- function(is_chosen) format_names(modalities[is_chosen][[1]]$layers[[1]]$cells, 2)
  features <- unlist(lapply(modalities, `[[`, "features"))
  cells <- unlist(lapply(modalities, function(modality) modality$layers[[1]]$cells))
  abort_with_class("input", "No cell has both ", format_names(names(modalities)[is_joined]), " and ",
                   format_names(names(modalities)[!is_joined]), ". Their cells are named like ",
                   format_first_cells(is_joined), " and ", format_first_cells(!is_joined), ".",
                   if (any(cells %in% features)) TRANSPOSED_HINT)
}

# A metadata column, or a vector with a value for each cell, in the object's order.
read_column <- function(object, column, count, name) {
  if (is.character(column) && length(column) == 1 && is.null(names(column))) {
    columns <- get_cell_metadata(object)
    if (count != 1 || column %in% names(columns)) column <- columns[[check_known(column, names(columns), "column")]]
  } else if (is.atomic(column) && !is.null(names(column)) && !is.null(get_cell_names(object))) {
    column <- column[match(get_cell_names(object), make.unique(names(column)))]
  }
  if (isS4(column)) column <- as.vector(column)
  if (!is.atomic(column) || length(column) != count) {
    abort_invalid_argument(name, paste("the name of a column, or one value for each of", format_count(count, "cell")),
                           column)
  }
  unname(column)
}

# Each cell's combination of `columns` as text, in the object's order, or NA if any of its values is.
read_group_labels <- function(object, columns, count, name) {
  values <- lapply(unname(list_design_columns(object, columns, name)), function(column) {
    as.character(read_column(object, column, count, name))
  })
  if (length(values) < 2) return(values[[1]])
  # Quotes keep the combinations ("a b", "c") and ("a", "b c") apart.
  labels <- do.call(paste, lapply(values, encodeString, quote = "'"))
  replace(labels, !do.call(stats::complete.cases, values), NA)
}

# The combinations of `columns` as a factor in training order, with its levels in name order, or NULL. `columns` has any
# form that list_design_columns() takes.
read_groups <- function(object, columns, input, name) {
  if (!length(columns)) return(NULL)
  groups <- read_group_labels(object, columns, input$count, name)[input$cells]
  if (anyNA(groups)) {
    abort_with_class("input", "`", name, "` is NA for ", format_count(sum(is.na(groups)), "cell"),
                     ". Fill it in, or remove them.")
  }
  levels <- unique(groups)
  if (length(levels) > LIMITS$batches) {
    abort_with_class("size", "`", name, "` has ", format_count(length(levels)), " values, and the limit is ",
                     format_count(LIMITS$batches), ".")
  }
  factor(groups, levels[order_names(levels)])
}
