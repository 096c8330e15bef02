# What speed.R and million.R share. Source sets.R first.

# The molecules per cell at which about 1,000 of 20,000 genes are detected.
DEPTH_FOR_1000_GENES <- 1200

simulate_data <- function(cells, genes = 20000, depth = DEPTH_FOR_1000_GENES, as = "list", ...) {
  SimulateMultimodal(as.numeric(cells), as = as, features = c(RNA = as.numeric(genes), ADT = 25),
                     depth = c(RNA = as.numeric(depth)), seed.use = 7, ...)
}

run_embedding <- function(object, ...) RunNeuroMDAVIS(object, assays = c("RNA", "ADT"), verbose = FALSE, ...)

read_gigabytes <- function(field) {
  as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 2^20
}

# The seconds that `code` takes, and how far it raises the process's memory.
measure_resources <- function(code) {
  gc()
  writeLines("5", "/proc/self/clear_refs")
  before <- read_gigabytes("VmRSS")
  c(seconds = measure_time(code), extra.GB = read_gigabytes("VmHWM") - before, peak.GB = read_gigabytes("VmHWM"))
}

# Writes the columns of `get_counts(chunk)` for each of `chunks` in the 10x format, without compression.
write_tenx <- function(file, chunks, get_counts) {
  unlink(file)
  rhdf5::h5createFile(file)
  rhdf5::h5createGroup(file, "matrix")
  for (path in c("matrix/data", "matrix/indices")) {
    rhdf5::h5createDataset(file, path, 0, maxdims = 2^31 - 1, storage.mode = "integer", chunk = 2^16, level = 0)
  }
  indptr <- 0L
  barcodes <- character()
  for (chunk in chunks) {
    counts <- get_counts(chunk)
    offset <- indptr[length(indptr)]
    parts <- list(`matrix/data` = as.integer(counts@x), `matrix/indices` = counts@i)
    for (path in names(parts)) {
      rhdf5::h5set_extent(file, path, offset + length(counts@i))
      rhdf5::h5write(parts[[path]], file, path, start = offset + 1, count = length(counts@i))
    }
    indptr <- c(indptr, offset + counts@p[-1])
    barcodes <- c(barcodes, colnames(counts))
  }
  parts <- list(indptr = indptr, shape = c(nrow(counts), length(barcodes)), genes = rownames(counts),
                barcodes = barcodes)
  for (name in names(parts)) rhdf5::h5write(parts[[name]], file, file.path("matrix", name))
}
