# Links the labels of a reference object to the cells that its model keeps.
#
# A model holds no cell names. RunNeuroMDAVIS() writes each cell's row in the model to a metadata column, which
# follows the cell through subsetting, reordering and renaming. The rows are offset by a number derived from the
# model, so a column that belongs to another model is not mistaken for it.

CELL_ID_SUFFIX <- ".cell.id"

get_cell_id_offset <- function(model) {
  as.integer(sum(as.integer(utils::tail(model$state, 4)) * 256^(0:3)) %% 2e9)
}

# `sketch` holds the training index of each of the model's cells. Other cells get NA.
make_cell_id_column <- function(model, sketch, reduction_name) {
  ids <- replace(rep(NA_integer_, model$cells), sketch, get_cell_id_offset(model) + seq_along(sketch))
  stats::setNames(list(ids), paste0(reduction_name, CELL_ID_SUFFIX))
}

get_reference_coordinates <- function(model) call_core("get_reference_coordinates", state = model$state)

# For each of the object's cells, its row in the model, or NA. Returns NULL if it has no cell of the model.
find_model_rows <- function(object, model, reduction_name) {
  metadata <- get_cell_metadata(object)
  for (ids in Filter(is.numeric, metadata[endsWith(as.character(names(metadata)), CELL_ID_SUFFIX)])) {
    rows <- ids - as.double(get_cell_id_offset(model))
    if (!all(is.na(rows)) && all(rows >= 1 & rows <= model$cells, na.rm = TRUE)) return(rows)
  }
  if (isTRUE(model$is_from_format_1)) match_cells_by_coordinates_v1(object, model, reduction_name)
}

# The same for an `object` whose reduction is in `embedded`, which may be a separate fit.
find_cell_rows <- function(object, model, reduction_name, embedded) {
  rows <- find_model_rows(embedded, model, reduction_name)
  if (is.null(rows)) {
    abort_with_class("model", "No cell of the reference is a cell of the model in ", format_names(reduction_name),
                     ": the column ", format_names(paste0(reduction_name, CELL_ID_SUFFIX)), " is missing or belongs ",
                     "to another model. Pass the object that RunNeuroMDAVIS() returned, or call it again.")
  }
  cell_names <- get_cell_names(object)
  if (is.null(cell_names)) rows else rows[match_names(cell_names, get_cell_names(embedded))]
}

# A data frame's columns take its row names, if it has any, so that they are matched to cells by name.
check_label_list <- function(labels) {
  has_row_names <- isS4(labels) || is.data.frame(labels) && .row_names_info(labels) > 0
  columns <- as.list(labels)
  if (has_row_names) columns <- lapply(columns, stats::setNames, rownames(labels))
  if (!all(nzchar(names(columns) %||% "")) || anyDuplicated(names(columns))) {
    abort_invalid_argument("labels", "column names, one value for each cell, or a list of those with unique names",
                           labels)
  }
  columns
}

# `labels` as a named list, whose entries are each a column name or one value for each cell.
list_label_columns <- function(labels, column_names, cell_count) {
  if (is.list(labels) || is(labels, "DataFrame")) return(check_label_list(labels))
  is_column <- if (is.character(labels) && is.null(names(labels))) labels %in% column_names else FALSE
  names_columns <- if (length(labels) == cell_count) all(is_column) else any(is_column)
  if (names_columns || is.character(labels) && length(labels) == 1) {
    return(as.list(stats::setNames(nm = unique(labels))))
  }
  list(label = labels)
}

# A named list of label vectors, in the order of the model's cells. Trailing unlabeled cells may be left out.
# `object` holds the metadata, and `embedded` the reduction: they differ where the embedding is a separate fit.
read_reference_labels <- function(object, labels, model, reduction_name, embedded = object) {
  if (is.null(labels)) return(list())
  if (inherits(object, "neuromdavis_model")) {
    abort_with_class("argument", "A model holds no labels. To transfer `labels`, pass the reference object or a ",
                     "result of BuildReference() as `reference`.")
  }
  rows <- find_cell_rows(object, model, reduction_name, embedded)
  cell_of_row <- match(seq_len(max(rows, 0, na.rm = TRUE)), rows)
  columns <- list_label_columns(labels, names(get_cell_metadata(object)), length(rows))
  Map(function(column, name) {
    values <- read_column(object, column, length(rows), "labels")[cell_of_row]
    if (all(is.na(values))) {
      abort_with_class("input", "No cell of the reference has a label in ", format_names(name), ".")
    }
    if (is.numeric(values) && any(is.infinite(values))) {
      abort_with_class("input", "The label ", format_names(name), " has infinite values. Replace them with NA.")
    }
    values
  }, columns, names(columns))
}

is_continuous_label <- function(values) is.numeric(values) && any(values != round(values), na.rm = TRUE)

make_value_column <- function(name, values) {
  stats::setNames(list(replace(values, is.na(values), NA)), paste0("predicted.", name))
}

# The distinct labels, of the same type as `values`, in an order that does not depend on the locale.
list_classes <- function(values) {
  classes <- unique(values[!is.na(values)])
  classes[order_names(as.character(classes))]
}

# The metadata columns for one label column, from the core's `prediction`.
make_label_columns <- function(name, classes, prediction) {
  class_indices <- seq_len(ncol(prediction$probabilities))
  columns <- c(list(classes[prediction$labels], prediction$scores),
               lapply(class_indices, function(index) prediction$probabilities[, index]))
  suffixes <- c("", ".score", paste0(".prob.", classes)[class_indices])
  stats::setNames(columns, paste0("predicted.", name, suffixes))
}
