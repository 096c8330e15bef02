# The package recognizes its own results after the steps that drop `misc`, `metadata`, attributes or reductions.

build_labeled_reference <- function(...) {
  BuildReference(CITE, labels = list(...), predict = "ADT", fit = FIT, method = "ridge", verbose = FALSE)
}
FIRST_REFERENCE <- build_labeled_reference(type = paste(CELLS$lineage, "cells/1"), old = CELLS$celltype)
SECOND_REFERENCE <- build_labeled_reference(type = rep("new", 240))

test_that("a rerun replaces the labels and predictions of queries that were joined, subset or converted", {
  for (as in LAYERED_CONTAINERS) for (step in list_ordinary_steps(as)) {
    map_cells <- function(cells) run_projection(build_container(subset_counts(CITE["RNA"], cells), as), FIRST_REFERENCE)
    query <- step(join_objects(map_cells(1:100), map_cells(101:240)))
    expect_true(is_prediction(query, "predicted_ADT"))
    result <- expect_silent(run_projection(query, SECOND_REFERENCE))
    columns <- get_cell_metadata(result)
    expect_setequal(grep("predicted|score|weight", names(columns), value = TRUE),
                    c(paste0("predicted.type", c("", ".score", ".prob.new")), "predicted_ADT.distance", "mapping.score",
                      "ref.neuromdavis.RNA.weight", grep("^n.*_predicted_ADT$", names(columns), value = TRUE)))
    expect_setequal(columns$predicted.type, "new")
    suffixes <- c("", ".latent", if (!inherits(result, "Seurat")) c(".neighbors", ".distances"))
    expect_identical(list_assays_and_reductions(result)$reductions, paste0("ref.neuromdavis", suffixes))
  }
})

test_that("a rerun leaves one embedding and one graph after those steps", {
  for (as in LAYERED_CONTAINERS) for (step in list_ordinary_steps(as)) {
    embed_cells <- function(cells) run_embedding(build_container(subset_counts(CITE, cells), as))
    result <- run_embedding(step(join_objects(embed_cells(1:100), embed_cells(101:240))), "RNA")
    expect_setequal(list_assays_and_reductions(result)$reductions, c("neuromdavis", "neuromdavis.latent"))
    expect_setequal(grep("neuromdavis", names(get_cell_metadata(result)), value = TRUE),
                    paste0("neuromdavis.", c("cell.id", "RNA.weight", "RNA.error", "outputs")))
  }
})

test_that("a merge keeps what another sample measured, and reads no predicted cell as measured", {
  skip_if_not_installed("Seurat")
  predicted <- PredictModality(build_container(subset_counts(CITE["RNA"], 1:100), "Seurat"), new.assay = "ADT",
                               reference = FIRST_REFERENCE$predictors$ADT, verbose = FALSE)
  predicted <- run_projection(predicted, FIT, labels = list(type = CELLS$lineage))
  measured <- build_container(subset_counts(CITE, 101:240), "Seurat")
  measured$predicted.type <- "another tool's"
  merged <- join_objects(predicted, measured)
  expect_identical(has_modality(resolve_input(merged, c("RNA", "ADT"), layer = c(ADT = "data"))$ADT), 1:240 > 100)
  expect_classed_error(PredictModality(merged, reference = FIRST_REFERENCE$predictors$ADT, new.assay = "ADT"),
                       "would be lost")
  expect_identical(run_projection(merged, SECOND_REFERENCE)$predicted.type, merged$predicted.type)
})

test_that("counts that the user stores under a prediction's name are measured", {
  skip_if_not_installed("Seurat")
  object <- predict_adt(build_container(CITE, "Seurat"), method = "ridge", new.assay = "protein")
  object@assays$protein <- object@assays$ADT
  expect_false(is_prediction(object, "protein"))
})

test_that("a prediction in a list is recognized after its cells are subset", {
  data <- subset_counts(predict_adt(CITE, method = "ridge"), 1:200)
  expect_named(resolve_input(data), c("RNA", "ADT"))
  expect_named(predict_adt(data, method = "ridge"), c("RNA", "ADT", "predicted_ADT"))
})

test_that("applySCE() with logNormCounts() leaves a prediction unchanged, negative values too", {
  skip_if_not_installed("scater")
  object <- build_container(replace_assays(ADT = as.matrix(log1p(CITE$ADT)) - 4), "SingleCellExperiment")
  object <- predict_adt(object, method = "ridge")
  SingleCellExperiment::altExp(object, "ADT") <- NULL
  get_values <- function(x) SingleCellExperiment::logcounts(SingleCellExperiment::altExp(x, "predicted_ADT"))
  expect_lt(min(get_values(object)), 0)
  expect_equal(as.matrix(get_values(SingleCellExperiment::applySCE(object, scater::logNormCounts))), get_values(object))
})

test_that("the outputs in the registry of version 0.2.0 are replaced", {
  skip_if_not_installed("Seurat")
  object <- run_embedding(build_container(CITE, "Seurat"))
  columns <- get_owned_columns(object)
  object$neuromdavis.outputs <- NULL
  object@misc$neuromdavis <- list(
    columns = columns, reduction_of_column = stats::setNames(rep("neuromdavis", length(columns)), columns),
    graphs = list(neuromdavis = list(nn = "neuromdavis_nn", snn = "neuromdavis_snn",
                                     neighbors = "neuromdavis.neighbors", latent = "neuromdavis.latent"))
  )
  result <- run_embedding(object, "RNA")
  expect_setequal(names(result), names(object))
  expect_setequal(get_owned_columns(result), paste0("neuromdavis.", c("cell.id", "RNA.weight", "RNA.error")))
})

test_that("ElbowPlot() draws the latent components, and a colPair ranks the neighbors", {
  skip_if_not_installed("Seurat")
  plot <- Seurat::ElbowPlot(run_embedding(build_container(CITE, "Seurat")), 5, "neuromdavis.latent")
  expect_equal(ggplot2::layer_data(plot)$y, unname(apply(FIT$latent[, 1:5], 2, stats::sd)))
  skip_if_not_installed("SingleCellExperiment")
  object <- run_embedding(build_container(CITE, "SingleCellExperiment"))
  pairs <- as.data.frame(SingleCellExperiment::colPair(object, "neuromdavis_nn"))
  expect_identical(pairs$to[order(pairs$from, pairs$rank)], c(t(FIT$neighbors$indices)))
})
