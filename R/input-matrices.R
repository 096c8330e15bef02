# Matrices of any class become validated layers, and the layers of an assay become a modality with sorted features.

# A layer holds the `matrix`, its `features` and `cells`, and statistics from one pass over its values.
new_layer <- function(matrix, name, execution_options) {
  check_matrix_shape(matrix, name)
  if (!is_disk_backed(matrix)) matrix <- convert_to_core_matrix(matrix, name)
  features <- rownames(matrix) %||% make_positional_names(nrow(matrix))
  cells <- colnames(matrix)
  if (anyNA(features) || anyNA(cells)) {
    abort_with_class("input", "Some names of cells or features in ", format_names(name), " are NA. Name them all.")
  }
  execution_options$verbose <- FALSE
  read <- make_block_reader(matrix, name)
  validate_block <- function(block, columns) {
    result <- call_core("validate_matrix", execution_options, matrix = block, allow_unsorted = !is.null(read))
    if (identical(result$error, "structure") || length(features) != nrow(block)) abort_invalid_sparse_matrix(name)
    if (identical(result$error, "value")) {
      column <- columns[result$column]
      value <- as.matrix(matrix[result$row, column, drop = FALSE])[1]
      abort_with_class("input", format_names(name), " holds ", format(value),
                       " for feature ", format_names(features[result$row]), " in cell ",
                       format_names(cells[column] %||% column),
                       ". Replace such values, mark them in `unmeasured`, or remove those cells.")
    }
    result
  }
  blocks <- if (is.null(read)) {
    list(validate_block(matrix, seq_len(ncol(matrix))))
  } else {
    map_blocks(function(columns) read_layer_block(list(read = read), columns, name), dim(matrix), validate_block)
  }
  collect <- function(field) collect_layer_field(blocks, field)
  list(
    # Cell Ranger repeats some gene symbols, and Seurat numbers them in this way.
    matrix = matrix, features = make.unique(enc2utf8(features)), cells = cells, unmeasured = integer(),
    totals = as.double(collect("totals")), minima = collect("minima"), maxima = collect("maxima"),
    is_fractional = collect("is_fractional"), nonzero_counts = collect("nonzero_counts"),
    negative = any(collect("minima") < 0), largest = max(0, collect("maxima")), read = read
  )
}

make_positional_names <- function(count) sprintf("feature%07d", seq_len(count))

check_matrix_shape <- function(matrix, name) {
  if (is(matrix, "Matrix") && !(is.integer(matrix@Dim) && isTRUE(all(matrix@Dim >= 0)))) {
    abort_invalid_sparse_matrix(name)
  }
  if (length(dim(matrix)) != 2) {
    abort_with_class("input", format_names(name), " must be a features x cells matrix, not ",
                     format_names(class(matrix)[1]), ".")
  }
  if (nrow(matrix) == 0) abort_with_class("input", format_names(name), " has no features.")
  if (nrow(matrix) > LIMITS$features || ncol(matrix) > LIMITS$cells) {
    abort_with_class("size", format_names(name), " is ", format_count(nrow(matrix)), " x ", format_count(ncol(matrix)),
                     ". The limits are ", format_count(LIMITS$features), " features and ", format_count(LIMITS$cells),
                     " cells.")
  }
}

TRANSPOSED_HINT <- " The input is probably transposed: features must be rows and cells columns."

abort_invalid_sparse_matrix <- function(name) {
  abort_with_class("input", "The sparse matrix of ", format_names(name), " is invalid: see methods::validObject().")
}

# The core borrows a dgCMatrix or a base matrix of doubles without a copy.
convert_to_core_matrix <- function(matrix, name) {
  if (is.data.frame(matrix)) matrix <- as.matrix(matrix)
  if (is(matrix, "dgCMatrix") || is.matrix(matrix) && is.double(matrix)) return(matrix)
  if (is.matrix(matrix) && !is.integer(matrix) && !is.logical(matrix)) {
    abort_with_class("input", format_names(name), " must hold numbers, not ", format_names(typeof(matrix)), " values.")
  }
  if (is.matrix(matrix)) matrix <- unclass(matrix)
  if (is(matrix, "Matrix") && !isTRUE(methods::validObject(matrix, test = TRUE))) abort_invalid_sparse_matrix(name)
  convert_to_sparse(matrix)
}

# `feature_of_name` keeps the index of every name that a layer uses, also after features are renamed or joined.
new_modality <- function(name, layers, kind, feature.map = NULL, aliases = list()) {
  row_names <- unique(collect_layer_field(layers, "features"))
  row_keys <- make_feature_key(row_names)
  if (anyDuplicated(row_keys)) {
    abort_with_class("input", "Features of ", format_names(name),
                     " differ only in \"_\", \"|\" or \"-\", which Seurat treats alike: ",
                     format_names(row_names[row_keys %in% row_keys[duplicated(row_keys)]]), ". Rename them.")
  }
  mapped_names <- apply_feature_map(row_names, feature.map)
  mapped_keys <- if (is.null(feature.map)) row_keys else make_feature_key(mapped_names)
  is_first <- !duplicated(mapped_keys)
  own_order <- mapped_names[is_first]
  keys <- build_feature_keys(own_order, kind)
  peaks <- if (kind == "atac") parse_peaks(own_order)
  sorted <- order_features(keys, peaks)
  feature_of_name <- stats::setNames(match(mapped_keys, keys$name[sorted]), row_keys)
  layers <- lapply(layers, function(layer) {
    layer$feature_of_row <- unname(feature_of_name)[match(layer$features, row_names)]
    layer
  })
  list(
    name = name, kind = kind, features = own_order[sorted], own_order = own_order, layers = layers,
    feature_of_name = feature_of_name, peaks = if (!is.null(peaks)) lapply(peaks, `[`, sorted),
    keys = structure(lapply(keys, `[`, sorted), clone = attr(keys, "clone")[sorted],
                     species = attr(keys, "species")[sorted]),
    aliases = lapply(aliases, function(alias) unname(alias)[match(row_names[is_first][sorted], names(alias))])
  )
}

# Sets the NA values under an `unmeasured` mask to zero. They are never read, but validation would reject them.
clear_masked_values <- function(matrix, mask, name) {
  if (!is.matrix(mask) || length(dim(matrix)) != 2 || is_disk_backed(matrix) || !anyNA(matrix)) return(matrix)
  check_mask(mask)
  matrix <- convert_to_core_matrix(matrix, name)
  entries <- which(is.na(if (is.matrix(matrix)) matrix else matrix@x))
  position <- if (is.matrix(matrix)) {
    arrayInd(entries, dim(matrix))
  } else {
    cbind(matrix@i[entries] + 1, findInterval(entries - 1, matrix@p))
  }
  rows <- match(make_feature_key(rownames(matrix)), make_feature_key(rownames(mask)))
  is_masked <- mask[cbind(rows[position[, 1]], match(colnames(matrix), colnames(mask))[position[, 2]])] %in% TRUE
  if (is.matrix(matrix)) matrix[entries[is_masked]] <- 0 else matrix@x[entries[is_masked]] <- 0
  matrix
}
