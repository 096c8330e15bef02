# In a file stored by feature, reading any cell scans the whole file, so reading block after block takes quadratic time.
# Such a file is instead read once, and transposed into temporary files that each hold a range of cells.

# The number of stored values that are transposed in memory at a time.
STRIP_ENTRY_COUNT <- 1e7
# The number of cells in each temporary file.
TRANSPOSED_CELL_COUNT <- 2048L

is_stored_by_feature <- function(matrix) {
  if (is(matrix, "IterableMatrix")) return(isTRUE(attr(matrix, "transpose")))
  file <- describe_hdf5_matrix(matrix)
  if (!is.null(file)) return(!file$is_by_column)
  chunk_shape <- DelayedArray::chunkdim(matrix)
  !is.null(chunk_shape) && chunk_shape[1] < nrow(matrix) && chunk_shape[2] >= max(ncol(matrix), TRANSPOSED_CELL_COUNT)
}

# The temporary files are written at the first read, and removed when the reader is garbage collected or R exits. A
# worker on another machine writes its own.
make_transposing_reader <- function(matrix) {
  state <- new.env()
  function(columns) {
    if (is.null(state$cache) || !dir.exists(state$cache$directory)) {
      cache <- list(directory = enc2utf8(tempfile("neuromdavis")), cell_count = ncol(matrix),
                    cells_per_file = TRANSPOSED_CELL_COUNT)
      dir.create(cache$directory)
      reg.finalizer(state, make_directory_remover(cache$directory))
      write_transposed(matrix, cache)
      assign("cache", cache, state)
    }
    slots <- call_core("read_transposed_cells", cache = state$cache, cells = as.integer(columns))
    new_block(slots$i, slots$x, diff(slots$p), nrow(matrix))
  }
}

make_directory_remover <- function(directory) {
  force(directory)
  function(state) unlink(directory, recursive = TRUE)
}

# Appends each strip of features to the core's `cache`.
write_transposed <- function(matrix, cache) {
  file <- describe_hdf5_matrix(matrix)
  read_features <- function(features) {
    if (!is.null(file)) return(read_hdf5_vectors(file, features))
    Matrix::t(convert_to_sparse(matrix[features, , drop = FALSE]))
  }
  write_strip <- function(strip, features) {
    call_core("append_transposed_strip", cache = cache, strip = strip, features = as.integer(features))
  }
  map_blocks(read_features, rev(dim(matrix)), write_strip, STRIP_ENTRY_COUNT)
}
