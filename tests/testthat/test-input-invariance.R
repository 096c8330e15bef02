# A seeded property test: random changes that keep the meaning of the input must keep the result.

sample_one <- function(choices) choices[[sample.int(length(choices), 1)]]

respell_features <- function(counts) {
  antibody <- sample_one(c("%s", "%s_TotalSeqB", "adt-%s", "%s.1", "%s-ACGTACGTACGTACG"))
  rownames(counts$ADT) <- sample_one(c(identity, tolower))(sprintf(antibody, rownames(counts$ADT)))
  rownames(counts$RNA) <- sample_one(c(identity, toupper))(rownames(counts$RNA))
  peaks <- parse_peaks(rownames(counts$ATAC))
  format <- sample_one(c("chr%s:%.0f-%.0f", "%s_%.0f_%.0f", "chr%s.%.0f.%.0f", "chr%s:%.0f-%.0f:*"))
  rownames(counts$ATAC) <- sprintf(format, peaks$chromosome, peaks$start, peaks$end)
  counts
}

add_controls <- function(counts) {
  controls <- matrix(stats::rpois(2 * ncol(counts$ADT), 20), 2, dimnames = list(c("HTO1", "IgG1-control"), NULL))
  replace(counts, "ADT", list(rbind(counts$ADT, controls)))
}

convert_matrix_class <- function(x, as) {
  converters <- list(identity, as.matrix, function(x) as(x, "TsparseMatrix"), function(x) as(x, "RsparseMatrix"),
                     function(x) as(x, "denseMatrix"), function(x) array(as.integer(as.matrix(x)), dim(x), dimnames(x)))
  if (as == "list") converters <- c(converters, function(x) as.data.frame(as.matrix(x)))
  if (is_installed("DelayedArray")) converters <- c(converters, DelayedArray::DelayedArray)
  if (as == "Seurat") x else sample_one(converters)(x)
}

# Adds a copied, normalized or backup layer, or splits the counts.
change_layers <- function(object, counts) {
  if (!inherits(object, c("Seurat", "SingleCellExperiment"))) return(object)
  values <- sample_one(list(counts$RNA, normalize_logarithmically(counts$RNA)))
  object <- set_data_layer(object, "RNA", values)
  if (!inherits(object, "Seurat") || !has_seurat5()) return(object)
  if (stats::runif(1) < 0.5) object[["RNA"]] <- split(object[["RNA"]], sample(letters[1:3], ncol(object), TRUE))
  if (stats::runif(1) < 0.5) SeuratObject::LayerData(object, "counts.raw") <- counts$RNA * 2
  object
}

# Columns that the call does not name: random ones, and ones that follow the zeros of a gene and of a peak.
add_random_columns <- function(cells, counts) {
  columns <- list(
    sample(letters[1:2], nrow(cells), TRUE), sample(c(1:5, NA), nrow(cells), TRUE), stats::runif(nrow(cells)),
    factor(cells$celltype), counts$RNA[sample(nrow(counts$RNA), 1), ] > 0,
    counts$ATAC[sample(nrow(counts$ATAC), 1), ] > 0
  )
  names <- sample(c("sample", "donor", "species", "type", "study", "predicted.celltype", "mapping.score"), 4)
  replace(cells, names, sample(columns, 4))
}

# Runs the package on two parts of the object, joins them and takes one more ordinary step.
apply_ordinary_steps <- function(object, as) {
  is_first <- seq_len(ncol(object)) <= 90
  parts <- lapply(list(is_first, !is_first), function(cells) run_embedding(object[, cells]))
  object <- predict_adt(join_objects(parts[[1]], parts[[2]]), method = "ridge")
  sample_one(list_ordinary_steps(as))(object)
}

apply_random_changes <- function(counts, cells) {
  cells <- add_random_columns(cells, counts)
  as <- sample_one(CONTAINERS)
  counts <- sample_one(c(identity, add_controls))(respell_features(counts))
  order <- sample(rownames(cells))
  counts <- lapply(counts, function(x) x[sample(nrow(x)), if (as == "list") sample(order) else order])
  if (as == "list") return(structure(lapply(counts, convert_matrix_class, as), cells = cells[order, ]))
  if (as %in% LAYERED_CONTAINERS && stats::runif(1) < 0.5) {
    return(apply_ordinary_steps(build_container(counts, as, cells), as))
  }
  change_layers(build_container(lapply(counts, convert_matrix_class, as), as, cells), counts)
}

test_that("container, order, layers, spelling, controls, matrix class, metadata and ordinary steps change no result", {
  counts <- SimulateMultimodal(200, c("RNA", "ADT", "ATAC"), batches = 2, as = "list",
                               features = c(RNA = 120, ADT = 12, ATAC = 150))
  cells <- attr(counts, "cells")
  fit <- function(object) run_embedding(object, c("RNA", "ADT", "ATAC"), batch = "batch")
  reference <- fit(counts)
  expected <- list(get_coordinates(reference), get_projected_coordinates(run_projection(counts, reference)))
  for (seed in seq_len(as.integer(Sys.getenv("NEUROMDAVIS_PROPERTY_CASES", 12)))) {
    object <- withr::with_seed(seed, suppressWarnings(suppressMessages(apply_random_changes(counts, cells))))
    actual <- list(get_coordinates(fit(object)), get_projected_coordinates(run_projection(object, reference)))
    expect_identical(actual, expected, label = paste("The result for seed", seed))
  }
})

test_that("dense and sparse copies give the core the same sample and block sizes", {
  get_size <- function(x) as_core_modality(resolve_input(list(RNA = x))$RNA)$mean_nonzero_count
  expect_identical(get_size(as.matrix(CITE$RNA)), ceiling(length(CITE$RNA@x) / 240))
  expect_identical(get_size(CITE$RNA), get_size(as.matrix(CITE$RNA)))
})
