# Reads the compressed sparse matrices of 10x and AnnData files through rhdf5. DelayedArray's own extraction
# converts each block to triplets and back, which takes several times as long as reading it.

# For a sparse HDF5 matrix that is at most subset, transposed and renamed, returns a list of
#   seed           the file's H5SparseMatrixSeed
#   is_by_column   whether the file's compressed vectors are the matrix's columns
#   vectors        the file's vector for each column (or row) of the matrix
#   positions      the matrix's zero-based row (or column) at each position of a vector, or NULL for all in order
#   length         the length of such a column (or row)
# Returns NULL for any other matrix.
describe_hdf5_matrix <- function(matrix) {
  if (!is(matrix, "DelayedMatrix") || !DelayedArray::contentIsPristine(matrix)) return(NULL)
  seed <- if (DelayedArray::nseed(matrix) == 1) DelayedArray::seed(matrix)
  if (!is(seed, "H5SparseMatrixSeed") || is.character(attr(seed, "subdata"))) return(NULL)
  subsets <- DelayedArray::netSubsetAndAperm(matrix)
  indices <- Map(function(index, extent) index %||% seq_len(extent), subsets, dim(seed))
  major <- if (is(seed, "CSR_H5SparseMatrixSeed")) 1 else 2
  minor <- unname(indices[[3 - major]])
  all_positions <- seq_len(dim(seed)[3 - major])
  if (anyDuplicated(minor)) return(NULL)
  list(seed = seed, is_by_column = xor(major == 2, identical(attr(subsets, "dimmap"), 2:1)), vectors = indices[[major]],
       length = length(minor), positions = if (!identical(minor, all_positions)) match(all_positions, minor) - 1L)
}

# The time that HDF5 takes to select ranges is quadratic in their number.
RANGES_PER_READ <- 256

# Sorts ranges that are equal or disjoint, and joins the adjacent ones. Returns their `starts` and `sizes`, and the
# `order` that takes their values back to the given ranges, or NULL.
merge_ranges <- function(starts, sizes) {
  starts <- starts[sizes > 0]
  sizes <- sizes[sizes > 0]
  sorted_starts <- sort(unique(starts))
  sorted_sizes <- sizes[match(sorted_starts, starts)]
  ends <- cumsum(sorted_sizes)
  is_first <- c(TRUE, diff(sorted_starts) != utils::head(sorted_sizes, -1))
  list(starts = sorted_starts[is_first], sizes = diff(c(0L, ends[c(is_first[-1], TRUE)])),
       order = if (!identical(starts, sorted_starts)) sequence(sizes, ends[match(starts, sorted_starts)] - sizes + 1L))
}

# The values of a one-dimensional dataset in sorted, disjoint ranges.
read_hdf5_ranges <- function(path, name, starts, sizes) {
  file <- rhdf5::H5Fopen(path, "H5F_ACC_RDONLY")
  withr::defer(rhdf5::H5Fclose(file))
  dataset <- rhdf5::H5Dopen(file, name)
  withr::defer(rhdf5::H5Dclose(dataset))
  file_space <- rhdf5::H5Dget_space(dataset)
  withr::defer(rhdf5::H5Sclose(file_space))
  memory_space <- rhdf5::H5Screate_simple(sum(sizes))
  withr::defer(rhdf5::H5Sclose(memory_space))
  for (i in seq_along(starts)) {
    rhdf5::H5Sselect_hyperslab(file_space, if (i == 1) "H5S_SELECT_SET" else "H5S_SELECT_OR", start = starts[i],
                               stride = 1, count = 1, block = sizes[i])
  }
  rhdf5::H5Dread(dataset, file_space, memory_space)
}

# A block with one column for each of the file's `vectors` at `indices`.
read_hdf5_vectors <- function(file, indices) {
  vectors <- file$vectors[indices]
  starts <- file$seed@indptr_ranges$start[vectors]
  sizes <- file$seed@indptr_ranges$width[vectors]
  if (sum(sizes) == 0) return(new_block(NULL, NULL, sizes, file$length))
  ranges <- merge_ranges(starts, sizes)
  read_dataset <- function(name) {
    read_ranges <- function(group) {
      read_hdf5_ranges(BiocGenerics::path(file$seed), paste0(file$seed@group, "/", name), ranges$starts[group],
                       ranges$sizes[group])
    }
    parts <- lapply(split(seq_along(ranges$starts), seq_along(ranges$starts) %/% RANGES_PER_READ), read_ranges)
    values <- if (length(parts) == 1) parts[[1]] else unlist(parts, use.names = FALSE)
    if (is.null(ranges$order)) values else values[ranges$order]
  }
  rows <- read_dataset("indices")
  values <- read_dataset("data")
  if (is.null(file$positions)) return(new_block(rows, values, sizes, file$length))
  rows <- file$positions[as.integer(rows) + 1L]
  is_kept <- !is.na(rows)
  kept_counts <- c(0L, cumsum(is_kept))[cumsum(c(1L, sizes))]
  new_block(rows[is_kept], values[is_kept], diff(kept_counts), file$length)
}
