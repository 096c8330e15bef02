# Chooses the rows of an assay: the user's `features`, without controls and without copies of another assay's rows.

# The `features` argument as names: one vector for all `assays`, or a list with an entry for each.
resolve_requested_features <- function(object, features, assays) {
  if (is.numeric(features) || is.logical(features)) {
    row_counts <- vapply(assays, function(name) length(list_row_names(read_assay(object, name))), 0L)
    fits <- if (is.logical(features)) row_counts == length(features) else row_counts >= max(features, 0, na.rm = TRUE)
    if (sum(fits) != 1) {
      abort_with_class("argument", "The indices in `features` must fit one assay, and they fit ",
                       format_names(assays[fits]), ". Give a list named by assay, or give names.")
    }
    features <- stats::setNames(list(features), assays[fits])
  }
  if (!is.list(features)) return(unname(check_names(features, "features")))
  Map(function(features, name) name_features(features, list_row_names(read_assay(object, name))),
      expand_per_modality(features, assays, "features"), assays)
}

list_row_names <- function(assay) {
  parts <- assay$layers[["counts"]] %||% assay$layers[[1]]
  get_names <- function(part) make.unique(rownames(part) %||% make_positional_names(nrow(part)))
  unique(unlist(lapply(parts, get_names), use.names = FALSE))
}

# Turns indices or flags into the names that they select among `known`.
name_features <- function(features, known) {
  if (is.logical(features) && length(features) == length(known) && !anyNA(features)) return(known[features])
  if (!is.numeric(features)) return(check_names(features, "features"))
  known[check_numbers(features, "features", 1, length(known), whole = TRUE)]
}

# Sets `chosen` from the result of resolve_requested_features(), or else from the object's variable features.
choose_features <- function(modalities, features) {
  assays <- Filter(function(modality) modality$source != "reduction", modalities)
  if (!is.list(features)) features <- assign_features(assays, features)
  for (modality in assays) {
    requested <- as.character(features[[modality$name]])
    index <- find_modality_features(modality, requested)
    check_known(requested[is.na(index)], modality$features, paste("feature of", format_names(modality$name), "named"))
    if (!length(index)) {
      index <- modality$feature_of_name[names(modality$feature_of_name) %in% make_feature_key(modality$variable)]
    }
    if (length(index)) modalities[[modality$name]]$chosen <- sort(unique(unname(index)))
  }
  modalities
}

# Divides one vector of names among the assays. Some genes and antibodies share a name, so a kind of assay is restricted
# only if the vector has a name that no other kind has.
assign_features <- function(modalities, features) {
  if (!length(features)) return(list())
  has_exact_name <- lapply(modalities, function(x) make_feature_key(features) %in% names(x$feature_of_name))
  is_inexact <- !Reduce(`|`, has_exact_name, FALSE)
  has_name <- Map(function(modality, is_exact) {
    is_exact | is_inexact & !is.na(find_modality_features(modality, features))
  }, modalities, has_exact_name)
  unknown <- features[!Reduce(`|`, has_name, FALSE)]
  if (length(unknown)) abort_with_class("input", "No assay in use has the features ", format_names(unknown), ".")
  kinds <- vapply(modalities, `[[`, "", "kind")
  is_named <- vapply(kinds, function(kind) {
    any(Reduce(`|`, has_name[kinds == kind]) & !Reduce(`|`, has_name[kinds != kind], FALSE))
  }, NA)
  if (!any(is_named)) {
    abort_with_class("argument", "The `features` ", format_names(features, 3), " are in each of ",
                     format_names(names(Filter(any, has_name))), ". Give a list named by assay.")
  }
  lapply(has_name[is_named], function(is_present) features[is_present])
}

# Drops the rows of controls and the `copied` rows, unless `kept_features` names them or there is nothing else. A target
# keeps its isotype controls, which are predicted like any antibody.
drop_control_rows <- function(matrices, kind, kept_features, is_target, copied = NULL) {
  get_names <- function(matrix) make.unique(as.character(rownames(matrix)))
  features <- unique(unlist(lapply(matrices, get_names), use.names = FALSE))
  controls <- classify_controls(features, kind)
  is_control <- !is.na(controls) & !(is_target & controls == "isotype") | features %in% copied
  if (any(is_control) && length(kept_features)) {
    is_control <- is_control & is.na(match_features(features, kept_features, kind))
  }
  if (!any(is_control) || all(is_control)) return(list(matrices = matrices))
  dropped <- features[is_control]
  matrices <- lapply(matrices, function(matrix) matrix[!get_names(matrix) %in% dropped, , drop = FALSE])
  list(matrices = Filter(nrow, matrices), dropped = dropped)
}

# The rows of a gene assay that repeat an antibody of `panel`, as when Cell Ranger's matrix was never split. Such a row
# has the antibody's counts in every cell, or else the panel's names recur and follow the antibodies' values closely.
find_copied_rows <- function(assay, panel, name) {
  get_parts <- function(assay) assay$layers[["counts"]] %||% assay$layers[[1]]
  list_cells <- function(assay) unlist(lapply(get_parts(assay), colnames), use.names = FALSE)
  cells <- intersect(list_cells(panel), colnames(get_parts(assay)[[1]]))
  cells <- select_evenly(cells[order_names(as.character(cells))], 200)
  antibodies <- read_cell_sample(get_parts(panel), cells, name)
  genes <- read_cell_sample(get_parts(assay), colnames(antibodies), name)
  if (ncol(genes) < 20 || is.null(rownames(genes))) return(NULL)
  genes <- genes[, match(colnames(antibodies), colnames(genes))]
  names <- make.unique(rownames(genes))
  hash_rows <- function(x) as.vector(x %*% sqrt(seq_len(ncol(x)) + 0.5))
  is_copy <- hash_rows(genes) %in% hash_rows(antibodies)[Matrix::rowSums(antibodies != 0) >= 5]
  pairs <- match(sub("\\.[0-9]$", "", make_feature_key(names)), make_feature_key(rownames(antibodies)))
  correlations <- vapply(which(!is.na(pairs)), function(row) {
    suppressWarnings(stats::cor(log1p(abs(genes[row, ])), antibodies[pairs[row], ], method = "spearman"))
  }, 0)
  # Of a gene and an antibody with one name, the antibody's row follows it more closely.
  rows <- which(!is.na(pairs))[order(-correlations)]
  is_best <- !duplicated(pairs[rows])
  is_repeated <- sum(is_best) >= max(5, 0.9 * nrow(antibodies)) &&
    isTRUE(stats::median(correlations[order(-correlations)][is_best], na.rm = TRUE) > 0.7)
  names[union(which(is_copy), if (is_repeated) rows[is_best])]
}
