# A million simulated cells with about 1,000 detected genes each, in memory and from HDF5 files. Linux only.
# Usage: Rscript million.R save DIRECTORY [CELLS] | transpose DIRECTORY | memory DIRECTORY [DEVICE...] |
#                          hdf5 DIRECTORY [cell|feature]
# `save` writes 8 GB in the 10x format, stored by cell, and `transpose` a copy that is stored by gene. `transpose` and
# `memory` need 18 GB of memory.
script_directory <- dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)))
for (file in c("sets.R", "resources.R")) source(file.path(script_directory, file))
library(neuromdavis)

CELLS_PER_CHUNK <- 50000
GENES_PER_CHUNK <- 500

get_path <- function(directory, name) file.path(directory, paste0("million-", name, ".h5"))

open_counts <- function(directory, name) {
  # With Debian's HDF5Array, a second 10x file opens only once rhdf5's error handling is restored.
  rhdf5::h5errorHandling()
  HDF5Array::TENxMatrix(get_path(directory, name), "matrix")
}

read_counts <- function(directory, name) {
  read <- function(part) `dim<-`(rhdf5::h5read(get_path(directory, name), file.path("matrix", part)), NULL)
  values <- as.double(read("data"))
  gc()
  methods::new("dgCMatrix", x = values, i = read("indices"), p = read("indptr"), Dim = read("shape"),
               Dimnames = list(read("genes"), read("barcodes")))
}

split_range <- function(count, size) unname(split(seq_len(count), (seq_len(count) - 1) %/% size))

benchmarks <- list(
  save = function(directory, cell_count = 1e6) {
    cells <- withr::with_seed(7, neuromdavis:::simulate_cells(as.numeric(cell_count), 1, rare = 0.001))
    saveRDS(cells$celltype, file.path(directory, "million-types.rds"))
    for (name in c("RNA", "ADT")) {
      # One seed gives every chunk the same expression programs.
      simulate_chunk <- function(rows) {
        withr::with_seed(7, neuromdavis:::simulate_counts(name, cells[rows, ], c(RNA = 20000, ADT = 25)[[name]],
                                                          c(RNA = DEPTH_FOR_1000_GENES, ADT = 1500)[[name]]))
      }
      write_tenx(get_path(directory, name), split_range(nrow(cells), CELLS_PER_CHUNK), simulate_chunk)
    }
  },
  transpose = function(directory) {
    counts <- open_counts(directory, "RNA")
    read_chunk <- function(cells) {
      block <- neuromdavis:::read_block(counts, cells, "RNA")
      t(methods::new("dgCMatrix", i = c(block@i), p = block@p, x = as.double(block@x), Dim = dim(block)))
    }
    chunks <- lapply(split_range(ncol(counts), CELLS_PER_CHUNK), read_chunk)
    bind_genes <- function(genes) {
      transposed <- t(neuromdavis:::bind_columns(lapply(chunks, function(chunk) t(chunk[, genes]))))
      `dimnames<-`(transposed, list(colnames(counts), rownames(counts)[genes]))
    }
    write_tenx(get_path(directory, "RNA-by-feature"), split_range(nrow(counts), GENES_PER_CHUNK), bind_genes)
  },
  memory = function(directory, ...) {
    data <- sapply(c("RNA", "ADT"), read_counts, directory = directory)
    is_rare <- readRDS(file.path(directory, "million-types.rds")) == "Rare"
    cat("Genes detected in a cell:", length(data$RNA@x) / ncol(data$RNA), "\n")
    for (device in if (...length()) c(...) else "cpu") {
      figures <- measure_resources(points <- run_embedding(data, device = device)$embedding)
      nearest <- FNN::get.knnx(points, points[is_rare, ], 16)$nn.index[, -1]
      print(data.frame(device, t(figures), rare.neighbor.fraction = mean(is_rare[nearest])), digits = 3)
    }
  },
  hdf5 = function(directory, storage = "cell") {
    files <- list(RNA = if (storage == "cell") open_counts(directory, "RNA") else
                    t(open_counts(directory, "RNA-by-feature")), ADT = open_counts(directory, "ADT"))
    figures <- measure_resources(run_embedding(files))
    # The file is read with HDF5Array's fastest function, in the package's block size.
    read_file <- function(name) {
      entry_count <- sum(as.double(open_counts(directory, name)@seed@indptr_ranges$width))
      for (start in seq(1, entry_count, 4e6)) {
        for (part in c("matrix/data", "matrix/indices")) {
          HDF5Array::h5mread(get_path(directory, name), part, list(start), list(min(4e6, entry_count - start + 1)))
        }
      }
    }
    print(c(figures, read.seconds = measure_time(lapply(names(files), read_file))), digits = 3)
  }
)

invisible(do.call(benchmarks[[commandArgs(TRUE)[1]]], as.list(commandArgs(TRUE)[-1])))
