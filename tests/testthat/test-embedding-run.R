test_that("the embedding separates types that only one modality does", {
  data <- SimulateMultimodal(900, c("RNA", "ADT", "ATAC"), as = "list")
  types <- attr(data, "cells")$celltype
  compute_purity <- function(assays) {
    tapply(compute_knn_purity(run_embedding(data, assays, control = NULL)$embedding, types), types, mean)
  }
  expect_true(all(compute_purity(names(data))[c("CD8 T", "Memory B", "NK primed")] > 0.9))
  expect_lt(compute_purity("RNA")[["CD8 T"]], 0.6)
})

test_that("the seed decides the result, and R's own is left alone", {
  withr::local_seed(1)
  before <- .Random.seed
  expect_identical(get_coordinates(run_embedding(CITE)), EXPECTED_COORDINATES)
  expect_false(identical(get_coordinates(run_embedding(CITE, seed.use = 1)), EXPECTED_COORDINATES))
  expect_identical(.Random.seed, before)
})

test_that("any number of dimensions and layers works, in both presets", {
  control <- NeuroMDAVISControl(shared.layers = c(16, 8), modality.layers = list(RNA = c(8, 8), ADT = integer()),
                                epochs = 3, activity.penalty = 1e-4, weight.penalty = 1e-4, rank = c(RNA = 5))
  for (preset in c("default", "paper")) for (dimensions in c(1L, 3L, 30L)) {
    fit <- run_embedding(CITE, control = control, preset = preset, n.components = dimensions)
    expect_identical(dim(fit$embedding), c(240L, dimensions))
    expect_true(all(is.finite(fit$embedding)))
    expect_identical(summary(fit$model)$components, c(5L, 13L))
  }
})

test_that("`weights` multiplies each cell's odds of a modality", {
  get_log_odds <- function(...) stats::qlogis(run_embedding(CITE, ...)$cells$neuromdavis.ADT.weight)
  expect_equal(get_log_odds(weights = c(ADT = 5)), get_log_odds() + log(5), tolerance = 1e-3)
  expect_identical(get_log_odds(weights = c(1, 5)), get_log_odds(weights = c(ADT = 5, RNA = 1)))
  expect_equal(FIT$cells$neuromdavis.ADT.weight + FIT$cells$neuromdavis.RNA.weight, rep(1, 240), tolerance = 1e-5)
})

test_that("batches mix, and a type of one batch stays apart", {
  data <- SimulateMultimodal(1200, batches = 2, as = "list")
  cells <- attr(data, "cells")
  cells <- cells[cells$lineage != "B" | cells$batch == "batch1", ]
  data <- build_container(subset_counts(data, rownames(cells)), "list", cells)
  shared <- cells$lineage != "B"
  expect_gt(mean(compute_knn_purity(run_embedding(data, control = NULL)$embedding, cells$batch)[shared]), 0.95)
  corrected <- run_embedding(data, control = NULL, batch = "batch")$embedding
  expect_lt(mean(compute_knn_purity(corrected, cells$batch)[shared]), 0.7)
  expect_gt(mean(compute_knn_purity(corrected, cells$lineage)[!shared]), 0.98)
  expect_gt(mean(compute_knn_purity(corrected, cells$celltype)), 0.85)
})

test_that("a large set is fitted on a sketch, and the rest is projected", {
  data <- SimulateMultimodal(1500, as = "list", features = c(RNA = 300))
  cells <- attr(data, "cells")
  fit <- run_embedding(data, control = NeuroMDAVISControl(sketch = 400))
  expect_gt(mean(compute_knn_purity(fit$embedding, cells$lineage)), 0.98)
  expect_false(anyNA(fit$cells[names(fit$cells) != "neuromdavis.cell.id"]))
})

test_that("Seurat's own functions work on the result", {
  skip_if_not_installed("Seurat")
  object <- run_embedding(build_container(CITE, "Seurat"))
  expect_s3_class(Seurat::DimPlot(object, reduction = "neuromdavis"), "ggplot")
  expect_length(Seurat::FindNeighbors(object, reduction = "neuromdavis", dims = 1:2, verbose = FALSE)@graphs, 4)
  expect_identical(SeuratObject::Command(object, "RunNeuroMDAVIS.RNA", "modalities"), c("RNA", "ADT"))
  expect_true(methods::validObject(object))
})

test_that("our own results are replaced, and nobody else's", {
  for (as in LAYERED_CONTAINERS) {
    object <- build_container(CITE, as, cbind(CELLS, neuromdavis.RNA.error = 7))
    expect_message_text(once <- run_embedding(object, verbose = TRUE), "writing \"neuromdavis.neuromdavis.RNA.error\"")
    twice <- run_embedding(once, seed.use = 1)
    expect_identical(names(get_cell_metadata(twice)), names(get_cell_metadata(once)))
    expect_true(all(twice$neuromdavis.RNA.error == 7))
    expect_false(identical(get_coordinates(twice), get_coordinates(once)))
    expect_classed_error(run_embedding(add_reduction(object, "pca", EXPECTED_COORDINATES), reduction.name = "pca"),
                         "would be lost")
  }
})

test_that("verbose = FALSE prints nothing", {
  expect_silent(run_embedding(CITE))
})

test_that("training that diverges is an error", {
  huge <- replace_assays(ADT = CITE$ADT * 1e9 + 0.5)
  object <- add_reduction(build_container(CITE, CONTAINERS[2]), "big", t(as.matrix(huge$ADT)))
  result <- tryCatch(run_embedding(object, NULL, reductions = "big", preset = "paper",
                                   control = list(learning.rate = 100, shared.layers = rep(64, 30), epochs = 30)),
                     neuromdavis_diverged_error = function(e) NULL)
  expect_true(is.null(result) || all(is.finite(get_coordinates(result))))
})

test_that("oversized work is refused before it starts", {
  expect_classed_error(run_embedding(CITE, control = list(shared.layers = rep(16384, 30))), "GB",
                       "neuromdavis_size_error")
  expect_classed_error(run_embedding(CITE, n.components = 129), "from 1 to 128")
  wide <- Matrix::sparseMatrix(1, 1, x = 1, dims = c(6e6, 2))
  expect_classed_error(run_embedding(list(RNA = wide), "RNA"), "The limits are", "neuromdavis_size_error")
})
