# One stored assay may mix genes, antibodies, peaks, hashtags and guides. Each type is then a view, which is read like
# an assay. The stored name keeps the main type, and the others answer to their standard name or to their label.

# Returns list(assays, reductions, default). `requested` are the assays asked for.
list_assays_and_reductions <- function(object, requested = character()) {
  views <- list_views(object)
  contents <- list_stored_contents(object, setdiff(requested, names(views)))
  is_listed <- vapply(views, `[[`, NA, "is_standard") | names(views) %in% requested
  listed <- setdiff(names(views)[is_listed], contents$assays)
  if (length(contents$default) > 1 || inherits(object, "MultiAssayExperiment")) {
    contents$default <- c(contents$default, listed)
  }
  contents$assays <- c(contents$assays, listed)
  contents
}

# Returns list(assay, type, is_standard) under each name that selects one type of a mixed assay.
list_views <- function(object) {
  stored <- list_stored_contents(object)$assays
  views <- list()
  for (assay in stored) {
    labels <- get_feature_types(object, assay)
    if (is.null(labels)) next
    types <- name_feature_types(labels, assay)
    names <- c(types, names(types))
    for (i in which(!is.na(names) & nzchar(names) & !duplicated(names) & !names %in% c(stored, names(views)))) {
      type <- rep(unname(types), 2)[i]
      views[[names[i]]] <- list(assay = assay, type = type, is_standard = names[[i]] == type && type != types[[1]])
    }
  }
  views
}

# An assay or view, as `read_stored_assay()` describes it.
read_assay <- function(object, name) {
  view <- list_views(object)[[name]]
  stored_name <- view$assay %||% name
  assay <- separate_predictions(object, stored_name, read_stored_assay(object, stored_name))
  labels <- get_feature_types(object, stored_name)
  if (is.null(labels)) return(assay)
  types <- name_feature_types(labels, stored_name)
  type <- view$type %||% types[[1]]
  is_selected <- types[match(labels, names(types))] == type
  select_rows <- function(matrix) {
    rows <- if (is.null(names(labels))) is_selected else rownames(matrix) %in% names(labels)[is_selected]
    if (all(rows)) matrix else matrix[rows, , drop = FALSE]
  }
  select_parts <- function(parts) {
    # A gene and an antibody may share a name, so layers of one type each are selected whole.
    part_types <- if (isTRUE(attr(labels, "by_layer"))) types[sub(LAYER_ROLE_PATTERN, "\\2", names(parts))]
    if (length(part_types) && !anyNA(part_types)) return(parts[part_types == type])
    Filter(nrow, lapply(parts, select_rows))
  }
  assay$layers <- Filter(length, lapply(assay$layers, select_parts))
  if (is.null(names(labels))) assay$aliases <- lapply(assay$aliases, function(x) make_names_unique(x[is_selected]))
  if (!is.null(assay$interval_names) && type == "ATAC") {
    assay$layers <- lapply(assay$layers, lapply, `rownames<-`, assay$interval_names[is_selected])
  }
  assay
}

make_names_unique <- function(x) stats::setNames(x, make.unique(names(x)))

# A prediction's values are its `data`: its counts are placeholders. Among measured cells, predicted ones are left out.
separate_predictions <- function(object, name, assay) {
  is_predicted <- find_predicted_cells(object, name)
  if (is_prediction(object, name)) {
    if (!is.null(assay$layers[["data"]])) assay$layers[["counts"]] <- NULL
  } else if (any(is_predicted) && !all(is_predicted)) {
    cells <- get_cell_names(object)[is_predicted]
    select_measured <- function(matrix) matrix[, !colnames(matrix) %in% cells, drop = FALSE]
    assay$layers <- Filter(length, lapply(assay$layers, function(parts) Filter(ncol, lapply(parts, select_measured))))
  }
  assay
}
