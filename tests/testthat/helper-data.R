# Small data, and the containers to hold it.

CITE <- SimulateMultimodal(240, as = "list", features = c(RNA = 150, ADT = 14), depth = c(RNA = 300))
CELLS <- attr(CITE, "cells")
FAST_CONTROL <- NeuroMDAVISControl(epochs = 20)

is_installed <- function(package) requireNamespace(package, quietly = TRUE)
has_seurat5 <- function() is_installed("SeuratObject") && utils::packageVersion("SeuratObject") >= "5.0.0"

# The containers that this R has: Debian's has Seurat 4 and Bioconductor, and conda-forge's has Seurat 5.
CONTAINERS <- c("list", Filter(is_installed, c("Seurat", "SingleCellExperiment", "MultiAssayExperiment")))

build_container <- function(counts, as, cells = CELLS) {
  cells <- cells[colnames(counts[[1]]), , drop = FALSE]
  suppressWarnings(suppressMessages(as_container(counts, cells, as)))
}

subset_counts <- function(counts, cells) lapply(counts, function(x) x[, cells, drop = FALSE])

replace_assays <- function(counts = CITE, ...) replace(counts, names(list(...)), list(...))

run_embedding <- function(object, assays = c("RNA", "ADT"), control = FAST_CONTROL, verbose = FALSE, ...) {
  RunNeuroMDAVIS(object, assays = assays, control = control, verbose = verbose, ...)
}

run_projection <- function(object, reference, verbose = FALSE, ...) {
  ProjectNeuroMDAVIS(object, reference, verbose = verbose, ...)
}

# In the order of the cells' names.
get_coordinates <- function(object, name = "neuromdavis") {
  points <- read_reduction(object, name)
  unname(points[order_names(rownames(points) %||% sprintf("%09d", seq_len(nrow(points)))), , drop = FALSE])
}

get_projected_coordinates <- function(object) get_coordinates(object, "ref.neuromdavis")

# The fraction of each cell's nearest neighbors that share its label.
compute_knn_purity <- function(points, labels, neighbor_count = 5) {
  distances <- as.matrix(stats::dist(points))
  nearest <- apply(distances, 1, order)[1 + seq_len(neighbor_count), ]
  colMeans(matrix(labels[nearest] == rep(labels, each = neighbor_count), neighbor_count))
}

# One when the groups are fully mixed, and zero when they are apart.
compute_group_mixing <- function(coordinates, groups) {
  (1 - mean(compute_knn_purity(coordinates, groups, 10))) / (1 - sum(prop.table(table(groups))^2))
}

expect_classed_error <- function(code, text, class = "neuromdavis_error") {
  error <- expect_error(code, class = class)
  expect_match(conditionMessage(error), text, fixed = TRUE)
}

expect_message_text <- function(code, text) {
  messages <- paste(capture_messages(code), collapse = "")
  expect_match(messages, text, fixed = TRUE)
}

get_data_path <- function(...) {
  directory <- Sys.getenv("NEUROMDAVIS_DATA")
  skip_if_not(dir.exists(directory), "NEUROMDAVIS_DATA names no directory of real data")
  file.path(directory, ...)
}

FIT <- run_embedding(CITE)
EXPECTED_COORDINATES <- get_coordinates(FIT)

add_reduction <- function(object, name, values) {
  dimnames(values) <- list(colnames(object), paste0(name, "_", seq_len(ncol(values))))
  if (inherits(object, "Seurat")) {
    object[[name]] <- SeuratObject::CreateDimReducObject(values, key = paste0(name, "_"), assay = "RNA")
  } else {
    SingleCellExperiment::reducedDim(object, name) <- values
  }
  object
}

set_data_layer <- function(object, assay, values) {
  if (inherits(object, "Seurat")) {
    if (has_seurat5()) return(SeuratObject::SetAssayData(object, assay = assay, layer = "data", new.data = values))
    return(SeuratObject::SetAssayData(object, assay = assay, slot = "data", new.data = values))
  }
  if (!assay %in% SingleCellExperiment::altExpNames(object)) {
    return(SingleCellExperiment::`logcounts<-`(object, value = values))
  }
  SingleCellExperiment::logcounts(SingleCellExperiment::altExp(object, assay)) <- values
  object
}

# The containers that hold layers and reductions.
LAYERED_CONTAINERS <- intersect(CONTAINERS, c("Seurat", "SingleCellExperiment"))

resolve_input <- function(object, ...) read_modalities(object, new_execution_options(), ...)$modalities

resolve_query <- function(object, metadata, ...) read_query(new_query(object, new_execution_options()), metadata, ...)

normalize_logarithmically <- function(counts, total = 1e4) {
  counts@x <- log1p(counts@x / rep(Matrix::colSums(counts), diff(counts@p)) * total)
  counts
}
