# Disk-backed matrices: any DelayedArray, and the BPCells matrices of Seurat 5. They are read a block at a time. A block
# has the slots of a dgCMatrix, but the rows of a column may be in any order, as they are in Cell Ranger's files.

BLOCK_ENTRY_COUNT <- 4e6

is_disk_backed <- function(matrix) is(matrix, "DelayedArray") || is(matrix, "IterableMatrix")

# Sets the slots directly, because new() would validate them. Integer values and one-dimensional arrays are not copied.
new_block <- function(rows, values, column_sizes, row_count) {
  block <- methods::new("dgCMatrix")
  block@Dim <- as.integer(c(row_count, length(column_sizes)))
  block@p <- c(0L, cumsum(as.integer(column_sizes)))
  attr(block, "i") <- if (is.integer(rows)) rows else as.integer(rows)
  attr(block, "x") <- if (is.numeric(values)) values else as.double(values)
  block
}

with_read_errors <- function(name, code) {
  tryCatch(code, error = function(error) {
    abort_with_class("input", format_names(name), " could not be read: ", conditionMessage(error))
  })
}

read_block <- function(matrix, columns, name) with_read_errors(name, make_column_reader(matrix)(columns))

# A function from column indices to a block.
make_column_reader <- function(matrix) {
  file <- describe_hdf5_matrix(matrix)
  if (isTRUE(file$is_by_column)) return(function(columns) read_hdf5_vectors(file, columns))
  function(columns) `attr<-`(convert_to_sparse(matrix[, columns, drop = FALSE]), "Dimnames", list(NULL, NULL))
}

convert_to_sparse <- function(matrix) {
  if (is(matrix, "IterableMatrix")) return(as(matrix, "dgCMatrix"))
  # Coerced directly, a sparse DelayedArray passes through dense blocks, which is many times slower.
  if (is(matrix, "DelayedArray")) {
    if (!length(matrix)) return(new_block(NULL, NULL, integer(ncol(matrix)), nrow(matrix)))
    grid <- DelayedArray::colAutoGrid(matrix, ncol = ncol(matrix))
    matrix <- DelayedArray::blockApply(matrix, identity, grid = grid, as.sparse = NA, BPPARAM = NULL)[[1]]
  }
  as(as(as(matrix, "CsparseMatrix"), "generalMatrix"), "dMatrix")
}

# Calls `visit(block, columns)` along a matrix of this `shape`, with blocks of about `entry_count` stored values.
map_blocks <- function(read_columns, shape, visit, entry_count = BLOCK_ENTRY_COUNT) {
  results <- list()
  done_count <- 0
  size <- max(entry_count %/% shape[1], 1)
  while (done_count < shape[2]) {
    columns <- seq(done_count + 1, min(done_count + size, shape[2]))
    block <- read_columns(columns)
    results <- c(results, list(visit(block, columns)))
    done_count <- done_count + size
    size <- ceiling(size * min(entry_count / max(length(block@x), 1), 4))
  }
  results
}

# The function that reads a disk-backed matrix's blocks, or NULL for one in memory. The core calls it too, and no error
# may unwind through the core, so it returns an error's message instead.
make_block_reader <- function(matrix, name) {
  if (!is_disk_backed(matrix)) return(NULL)
  force(name)
  read_columns <- if (is_stored_by_feature(matrix)) make_transposing_reader(matrix) else make_column_reader(matrix)
  function(columns) tryCatch(with_read_errors(name, read_columns(columns)), error = conditionMessage)
}

# Reads a layer's block in R, from memory or from disk.
read_layer_block <- function(layer, columns, name) {
  if (is.null(layer$read)) return(read_block(layer$matrix, columns, name))
  block <- layer$read(columns)
  if (is.character(block)) abort_with_class("input", block)
  block
}

# The columns of `cells` in the first of a layer's `parts` that has any, as a sparse matrix with names.
read_cell_sample <- function(parts, cells, name) {
  for (part in parts) {
    columns <- which(colnames(part) %in% cells)
    if (!length(columns)) next
    if (is_disk_backed(part)) return(with_read_errors(name, convert_to_sparse(part[, columns, drop = FALSE])))
    # Matrix does not check the indices that it reads.
    part <- convert_to_core_matrix(part, name)
    if (isS4(part) && !isTRUE(methods::validObject(part, test = TRUE))) abort_invalid_sparse_matrix(name)
    return(convert_to_sparse(part[, columns, drop = FALSE]))
  }
  new_block(NULL, NULL, integer(), 0)
}
