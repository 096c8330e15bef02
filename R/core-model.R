# What every stored model shares: plain R data with a format version and a checksum, and the core's state as bytes.

MODEL_FORMAT <- 3L

new_model <- function(fields, class) {
  model <- c(list(format = MODEL_FORMAT), fields)
  structure(c(model, list(checksum = compute_model_checksum(model))), class = class)
}

# The core's state ends in a checksum of its own, which ties it to the other fields.
compute_model_checksum <- function(model) {
  fields <- unclass(model)[setdiff(names(model), c("state", "checksum"))]
  format_field <- if (model$format == 1) format_field_v1 else hash_field
  text <- enc2utf8(as.character(unlist(rapply(fields, format_field, how = "list"), use.names = FALSE)))
  cli::hash_md5(paste(c(names(fields), text, as.character(utils::tail(model$state, 4))), collapse = "\n"))
}

# Both are the same on every platform and in every version of R.
format_field_v1 <- function(x) if (is.double(x)) sprintf("%.6e", x) else as.character(x)

hash_field <- function(x) {
  if (is.raw(x)) return(cli::hash_raw_md5(x))
  if (!is.numeric(x)) return(cli::hash_raw_md5(writeBin(enc2utf8(as.character(x)), raw(), useBytes = TRUE)))
  # Single precision survives a text serialization, and the bits of NA differ between processors.
  values <- c(as.double(replace(x, is.na(x), 0)), which(is.na(x)))
  cli::hash_raw_md5(writeBin(values, raw(), size = 4, endian = "little"))
}

# Returns the model in the current format.
check_model <- function(model, class) {
  if (!is.list(model) || !inherits(model, class) || !is.numeric(model$format) || length(model$format) != 1) {
    abort_with_class("model", "The model cannot be read: it is not a ", class[1], ", or was truncated or edited.")
  }
  if (isTRUE(model$format > MODEL_FORMAT)) {
    abort_with_class("model", "The model has format ", model$format, ", and this version reads up to ", MODEL_FORMAT,
                     ". Update neuromdavis.")
  }
  if (!identical(model$checksum, tryCatch(compute_model_checksum(model), error = function(e) NA))) {
    abort_with_class("model", "The model cannot be read: it was truncated or edited.")
  }
  if (model$format == 1) migrate_model_v1(model) else model
}

# Format 2 renames each modality's normalization, and adds optional fields such as its profile. The checks that need
# those are skipped for a format-1 model. The core migrates the state when it decodes it.
migrate_model_v1 <- function(model) {
  rename_normalization <- function(fields) {
    old <- fields[["normalisation"]]
    if (is.null(old)) return(fields)
    c(fields[names(fields) != "normalisation"],
      list(normalization = switch(old, log_depth = "log_normalize", as_given = "identity", old)))
  }
  fields <- rename_normalization(unclass(model)[setdiff(names(model), c("format", "checksum"))])
  fields$modalities <- lapply(fields$modalities, rename_normalization)
  new_model(c(fields, is_from_format_1 = TRUE), class(model))
}

# An object with a format-1 model has no column of cell identifiers, but its cells have the model's exact coordinates.
# Returns the same as find_model_rows().
match_cells_by_coordinates_v1 <- function(object, model, reduction_name) {
  make_keys <- function(x) complex(real = x[, 1], imaginary = x[, ncol(x)])
  coordinates <- read_reduction(object, reduction_name)
  rows <- match(make_keys(coordinates), make_keys(get_reference_coordinates(model)))
  if (all(is.na(rows))) return(NULL)
  cell_names <- get_cell_names(object)
  if (length(rows) < length(cell_names)) rows[match(cell_names, rownames(coordinates))] else rows
}
