# Reads the compressed sparse matrices of 10x and AnnData files through h5mread(). DelayedArray's own extraction
# converts each block to triplets and back, which takes several times as long as reading it.

# For a sparse HDF5 matrix that is at most subset, transposed and renamed, returns a list of
#   seed           the file's H5SparseMatrixSeed
#   is_by_column   whether the file's compressed vectors are the matrix's columns
#   vectors        the file's vector for each column (or row) of the matrix
#   positions      the matrix's zero-based row (or column) at each position of a vector, or NULL for all in order
#   length         the length of such a column (or row)
# Returns NULL for any other matrix.
describe_hdf5_matrix <- function(matrix) {
  if (!is(matrix, "DelayedMatrix")) return(NULL)
  view <- unwrap_delayed_matrix(matrix)
  seed <- view$seed
  if (!is(seed, "H5SparseMatrixSeed") || is.character(attr(seed, "subdata"))) return(NULL)
  major <- if (is(seed, "CSR_H5SparseMatrixSeed")) 1 else 2
  minor <- view$indices[[3 - major]]
  all_positions <- seq_len(dim(seed)[3 - major])
  if (anyDuplicated(minor)) return(NULL)
  list(seed = seed, is_by_column = xor(major == 2, view$is_transposed), vectors = view$indices[[major]],
       length = length(minor), positions = if (!identical(minor, all_positions)) match(all_positions, minor) - 1L)
}

# Removes the outer subsets, transpositions and renamings of a DelayedMatrix. Returns the `seed` under them, the
# `indices` of its rows and columns that remain, and whether it `is_transposed`.
unwrap_delayed_matrix <- function(matrix) {
  seed <- matrix@seed
  indices <- lapply(dim(matrix), seq_len)
  is_transposed <- FALSE
  while (inherits(seed, c("DelayedSubset", "DelayedAperm", "DelayedSetDimnames")) && length(dim(seed@seed)) == 2) {
    if (is(seed, "DelayedSubset")) {
      indices <- Map(function(x, subset) if (is.null(subset)) x else subset[x], indices, seed@index)
    }
    if (identical(attr(seed, "perm"), 2:1)) {
      indices <- rev(indices)
      is_transposed <- !is_transposed
    }
    seed <- seed@seed
  }
  list(seed = seed, indices = indices, is_transposed = is_transposed)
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

# A block with one column for each of the file's `vectors` at `indices`.
read_hdf5_vectors <- function(file, indices) {
  vectors <- file$vectors[indices]
  starts <- file$seed@indptr_ranges$start[vectors]
  sizes <- file$seed@indptr_ranges$width[vectors]
  if (sum(sizes) == 0) return(new_block(NULL, NULL, sizes, file$length))
  ranges <- merge_ranges(starts, sizes)
  read_dataset <- function(name) {
    read_ranges <- function(group) {
      HDF5Array::h5mread(file$seed@filepath, paste0(file$seed@group, "/", name), list(ranges$starts[group]),
                         list(ranges$sizes[group]))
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
