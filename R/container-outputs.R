# Tracks what this package wrote to an object, so that a rerun replaces it and a prediction is never read as measured.
#
# The record is a metadata column, because nothing else survives merge(), cbind(), DietSeurat() and conversion between
# containers. A cell's value lists each result with its outputs, as in "umap:@umap,umap.RNA.weight". "@" marks an
# assay, reduction or graph. Names are written as make.names() gives them, which is how conversions rename columns.

OUTPUT_COLUMN <- "neuromdavis.outputs"

# The class probabilities of one label column share a key.
make_column_key <- function(names) sub("\\.prob\\..*", ".prob", make.names(names))

make_element_key <- function(names) sprintf("@%s", make.names(names))

# Returns list(records, record_of_cell). A record is a vector of keys, named by the result that wrote them.
read_output_records <- function(object) {
  column <- get_cell_metadata(object)[[OUTPUT_COLUMN]]
  if (is.null(column)) return(list(records = list(convert_registry(get_legacy_registry(object))), record_of_cell = 1L))
  texts <- unique(column)
  records <- lapply(strsplit(replace(as.character(texts), is.na(texts), ""), " ", fixed = TRUE), function(entries) {
    keys <- strsplit(sub(".*:", "", entries), ",", fixed = TRUE)
    stats::setNames(as.character(unlist(keys)), rep(sub(":.*", "", entries), lengths(keys)))
  })
  list(records = records, record_of_cell = match(column, texts))
}

# Versions 0.1 and 0.2 kept a registry in the object's `misc` or `metadata`. Version 0.1 named no column's result.
convert_registry <- function(registry) {
  columns <- as.character(registry$columns)
  results <- unname(c(character(), registry$reduction_of_column)[columns])
  results[is.na(results)] <- sub("\\.[^.]+\\.(weight|error)$", "", columns[is.na(results)])
  stats::setNames(c(make_column_key(columns), make_element_key(unlist(registry$graphs))),
                  make.names(c(results, rep(names(registry$graphs), lengths(registry$graphs)))))
}

# Whether each cell's record has `key`, from `result` or from any result. One value stands for all cells.
find_output_cells <- function(outputs, key, result = NULL) {
  has_key <- function(record) key %in% if (is.null(result)) record else record[names(record) == make.names(result)]
  vapply(outputs$records, has_key, NA)[outputs$record_of_cell]
}

# The metadata columns that this package wrote. A merged column that has values of another tool too is not among them.
get_owned_columns <- function(object, result = NULL) {
  outputs <- read_output_records(object)
  columns <- get_cell_metadata(object)
  is_owned <- function(name) {
    is_written <- find_output_cells(outputs, make_column_key(name), result)
    any(is_written) && all(is.na(columns[[name]][!is_written]))
  }
  Filter(is_owned, as.character(names(columns)))
}

# The keys of the assays, reductions and graphs that this package wrote.
get_owned_element_keys <- function(object, result = NULL) {
  keys <- unlist(read_output_records(object)$records)
  keys[startsWith(as.character(keys), "@") & (is.null(result) | names(keys) %in% make.names(result %||% ""))]
}

# Applies `update` to every record.
update_output_records <- function(object, update) {
  outputs <- read_output_records(object)
  texts <- vapply(lapply(outputs$records, update), function(record) {
    keys <- split(unname(record), factor_in_order(names(record)))
    paste(sprintf("%s:%s", names(keys), vapply(keys, paste, "", collapse = ",")), collapse = " ")
  }, "")
  # The record stays the last of this package's columns.
  object <- set_cell_columns(object, stats::setNames(list(NULL), OUTPUT_COLUMN))
  set_cell_columns(object, stats::setNames(list(factor(texts)[outputs$record_of_cell]), OUTPUT_COLUMN))
}

# Each output belongs to the result that wrote it last.
record_outputs <- function(object, result, columns = character(), elements = character()) {
  keys <- unique(c(make_element_key(elements), make_column_key(columns)))
  names(keys) <- rep(make.names(result), length(keys))
  update_output_records(object, function(record) c(record[!record %in% keys], keys))
}

# Removes the columns, reductions and graphs of an earlier `result`, except for the reductions named in `kept`.
remove_outputs <- function(object, result, kept = character()) {
  keys <- get_owned_element_keys(object, result)
  columns <- get_owned_columns(object, result)
  if (!length(c(keys, columns))) return(object)
  # as.SingleCellExperiment() writes the names of reductions in upper case.
  is_stale <- function(names) make_element_key(names) %in% c(keys, toupper(keys)) & !names %in% kept
  object <- set_cell_columns(remove_elements(object, is_stale), sapply(columns, function(name) NULL, simplify = FALSE))
  update_output_records(object, function(record) record[names(record) != make.names(result)])
}

# Gives new columns names that no other tool's column has.
make_unique_column_names <- function(object, columns, execution_options) {
  taken <- setdiff(names(get_cell_metadata(object)), get_owned_columns(object))
  for (i in which(names(columns) %in% taken)) {
    requested <- name <- names(columns)[i]
    while (name %in% taken) name <- paste0("neuromdavis.", name)
    log_message(execution_options, "Another tool wrote the column ", format_names(requested), ", so writing ",
                format_names(name), " instead.")
    names(columns)[i] <- name
  }
  columns
}

# Whether the stored assay `name` holds predictions of this package in each cell.
find_predicted_cells <- function(object, name) find_output_cells(read_output_records(object), make_element_key(name))

# Whether an assay holds predictions of this package and nothing else, so that it may be replaced.
is_prediction <- function(object, name) {
  is_predicted <- find_predicted_cells(object, name)
  if (all(is_predicted == is_predicted[1]) && has_prediction_metadata(object, name)) return(TRUE)
  if (!any(is_predicted) || !name %in% list_stored_contents(object)$assays) return(FALSE)
  # The user may have stored counts under the name since, or merged in a sample that measured the assay.
  layers <- read_stored_assay(object, name)$layers
  cells <- get_cell_names(object)
  counts <- read_cell_sample(layers[["counts"]], select_evenly(cells, 20), name)@x
  others <- read_cell_sample(layers[["data"]] %||% layers[[1]], select_evenly(cells[!is_predicted], 100), name)@x
  !(any(counts != 0) && all(counts == round(counts))) && !any(others != 0)
}

# Predictions are never a default input, whichever tool made them.
is_measured_assay <- function(object, name) !grepl("^predicted[._]", name) && !is_prediction(object, name)
