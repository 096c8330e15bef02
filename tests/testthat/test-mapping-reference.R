build_reference <- function(object, ...) BuildReference(object, ..., verbose = FALSE)

BUILT <- build_reference(CITE, labels = c("lineage", "celltype"), predict = "ADT", fit = FIT)
MAPPED <- run_projection(CITE["RNA"], BUILT)

test_that("one saved file gives coordinates, every label column and predicted proteins", {
  path <- withr::local_tempfile(fileext = ".rds")
  saveRDS(BUILT, path)
  expect_identical(run_projection(CITE["RNA"], readRDS(path)), MAPPED)
  expected <- run_projection(CITE["RNA"], FIT, labels = CELLS[c("lineage", "celltype")])
  expect_identical(MAPPED[c("embedding", "cells")], expected[c("embedding", "cells")])
  predictor <- TrainModalityModel(CITE, from = "RNA", to = "ADT", verbose = FALSE)
  expect_identical(MAPPED$predicted_ADT[, ], predict(predictor, CITE["RNA"])[, ])
})

test_that("batch reaches the predictors, in training and in the query", {
  batches <- rep(c("a", "b"), 120)
  reference <- build_reference(CITE, predict = "ADT", fit = FIT, batch = batches)
  predictor <- TrainModalityModel(CITE, from = "RNA", to = "ADT", batch = batches, verbose = FALSE)
  query <- list(RNA = simulate_platform(CITE$RNA))
  expected <- PredictModality(query, reference = predictor, batch = TRUE, verbose = FALSE)$predicted_ADT
  # A projected query holds no copy of the model.
  attr(attr(expected, "neuromdavis"), "model") <- NULL
  expect_identical(run_projection(query, reference, batch = TRUE)$predicted_ADT, expected)
  expect_false(identical(run_projection(query, reference)$predicted_ADT, expected))
})

test_that("every container builds the same reference, and receives the same results", {
  for (as in CONTAINERS) {
    object <- build_container(CITE, as)
    is_layered <- as %in% LAYERED_CONTAINERS
    reference <- build_reference(if (is_layered) run_embedding(object) else object, c("lineage", "celltype"), "ADT",
                                 fit = if (!is_layered) run_embedding(object))
    query <- run_projection(build_container(CITE["RNA"], as), reference)
    if (is_layered) query <- run_projection(query, BUILT)
    expect_identical(reference$labels, BUILT$labels)
    expect_identical(get_projected_coordinates(query), get_projected_coordinates(MAPPED))
    expect_identical(unname(get_cell_metadata(query)$predicted.celltype), MAPPED$cells$predicted.celltype)
    predicted <- if (is_layered) read_assay(query, "predicted_ADT")$layers$data[[1]] else query$predicted_ADT
    expect_equal(as.matrix(predicted)[, ], as.matrix(MAPPED$predicted_ADT)[, ])
  }
})

test_that("a reference holds no cell names, and a projected query holds no reference", {
  contains_bytes <- function(object, bytes) length(grepRaw(bytes, serialize(object, NULL), fixed = TRUE)) > 0
  expect_false(contains_bytes(BUILT, charToRaw(rownames(CELLS)[100])))
  expect_true(contains_bytes(BUILT, BUILT$model$state[1000:1100]))
  for (as in CONTAINERS) {
    query <- run_projection(build_container(CITE["RNA"], as), BUILT)
    expect_false(contains_bytes(query, BUILT$model$state[1000:1100]))
    expect_false(contains_bytes(query, BUILT$predictors$ADT$state[1000:1100]))
    if (as %in% LAYERED_CONTAINERS) expect_classed_error(NeuroMDAVISModel(query, "ref.neuromdavis"), "holds no copy")
  }
  expect_identical(NeuroMDAVISModel(BUILT), FIT$model)
})

test_that("labels can be selected, and a predictor follows a renamed assay or is skipped without its input", {
  expect_identical(grep("score$", names(run_projection(CITE, BUILT, labels = "lineage")$cells), value = TRUE),
                   c("mapping.score", "predicted.lineage.score"))
  renamed <- run_projection(list(genes = CITE$RNA), BUILT, assays = c(RNA = "genes"))
  expect_identical(renamed$predicted_ADT[, ], MAPPED$predicted_ADT[, ])
  expect_message_text(query <- run_projection(CITE["ADT"], BUILT, verbose = TRUE), "\"ADT\" is not predicted")
  expect_null(query$predicted_ADT)
})

test_that("a list is embedded if no fit is given", {
  expect_identical(build_reference(CITE)$model, RunNeuroMDAVIS(CITE, verbose = FALSE)$model)
})

test_that("print and summary describe the reference", {
  expect_identical(summary(BUILT)$name, c("RNA", "ADT", "lineage", "celltype", "ADT"))
  expect_identical(summary(BUILT)$size[3:5], c(length(unique(CELLS$lineage)), length(unique(CELLS$celltype)), 14L))
  expect_output(print(BUILT), "reference of 240 cells in 2 dimensions")
  expect_output(print(build_reference(FIT)), "reference of 240 cells")
})

test_that("invalid arguments and edited references are rejected", {
  expect_classed_error(build_reference(FIT, predict = "ADT"), "as `fit`")
  expect_classed_error(build_reference(CITE, predict = c("RNA", "ADT"), fit = FIT), "`from`")
  expect_classed_error(build_reference(CITE, fit = FIT$model), "`fit`")
  expect_classed_error(run_projection(CITE, BUILT, labels = "donor"), "\"lineage\", \"celltype\"")
  expect_classed_error(run_projection(CITE, replace(BUILT, "labels", list(BUILT$labels[-1, ]))), "edited")
  expect_classed_error(run_projection(CITE, replace(BUILT, "model", list(NULL))), "edited")
})

test_that("the plot draws the reference, then the rejected cells, the accepted cells and their names", {
  counts <- list(RNA = cbind(CITE$RNA[, 1:200], thin_counts(CITE$RNA[, 201:240], 0.01)))
  for (as in CONTAINERS) {
    query <- run_projection(build_container(counts, as), BUILT)
    cells <- get_cell_metadata(query)
    min_score <- median(unique(cells$mapping.score))
    is_rejected <- cells$mapping.score < min_score
    plot <- PlotProjection(query, BUILT, min.score = min_score)
    layers <- ggplot2::ggplot_build(plot)$data
    expect_gt(sum(is_rejected), 0)
    expect_identical(vapply(layers[1:3], nrow, 0L), c(240L, sum(is_rejected), sum(!is_rejected)))
    expect_identical(layers[[1]]$x, unname(FIT$embedding[, 1]))
    expect_identical(as.character(layers[[4]]$label),
                     as.character(cells$predicted.lineage[!is_rejected][match(layers[[4]]$x, layers[[3]]$x)]))
    expect_identical(plot$labels$colour, "predicted.lineage")
  }
  get_t_cell_color <- function(cells, reference, ...) {
    query <- run_projection(subset_counts(CITE, cells), reference, ...)
    colors <- ggplot2::layer_data(PlotProjection(query, reference, min.score = 0), 3)$colour
    unique(colors[query$cells[[grep("^predicted", names(query$cells))[1]]] %in% "T"])
  }
  for (cells in list(TRUE, CELLS$lineage == "T")) {
    expect_identical(get_t_cell_color(cells, FIT, labels = CELLS$lineage), get_t_cell_color(TRUE, BUILT))
    expect_identical(get_t_cell_color(cells, BUILT, probabilities = FALSE), get_t_cell_color(TRUE, BUILT))
  }
  layers <- ggplot2::ggplot_build(PlotProjection(run_projection(counts, FIT), FIT, min.score = 0))$data
  expect_gt(length(unique(layers[[3]]$colour)), 10)
  expect_classed_error(PlotProjection(FIT, FIT), "a result of ProjectNeuroMDAVIS()")
  expect_classed_error(PlotProjection(MAPPED, BUILT, dims = 2:3), "`dims`")
  expect_classed_error(PlotProjection(MAPPED, BUILT, group.by = "donor"), "\"donor\"")
})

test_that("a reference cannot be built from a subset of its model's cells, and keeps no unused label", {
  expect_classed_error(build_reference(subset_counts(CITE, 1:200), fit = FIT), "40 of the model's 240 cells")
  for (as in LAYERED_CONTAINERS) {
    expect_classed_error(build_reference(run_embedding(build_container(CITE, as))[, -1]), "is a subset")
  }
  donors <- factor(rep("consented", 240), c("consented", "withdrawn"))
  expect_identical(levels(build_reference(FIT, labels = donors)$labels$label), "consented")
})

test_that("a predictor that cannot read the query leaves its labels", {
  query <- replace_assays(RNA = CITE$RNA[1:10, ])
  expect_warning(result <- run_projection(query, BUILT), "\"ADT\" is not predicted")
  expect_gt(mean(result$cells$predicted.lineage == CELLS$lineage), 0.95)
})

test_that("mapping and prediction share one reading of the query", {
  query <- list(RNA = `rownames<-`(CITE$RNA, toupper(rownames(CITE$RNA))))
  expect_length(grep("features matched", capture_messages(run_projection(query, BUILT, verbose = TRUE))), 1)
})

test_that("several columns are their combinations, in every function", {
  cells <- data.frame(site = rep(1:2, 120), donor = rep(1:2, each = 120), row.names = rownames(CELLS))
  query <- structure(CITE["RNA"], cells = cells)
  combined <- paste(cells$site, cells$donor)
  expect_identical(run_projection(query, BUILT, batch = c("site", "donor")),
                   run_projection(query, BUILT, batch = combined))
  evaluate_mixing <- function(batch) EvaluateEmbedding(query, FIT, batch = batch, space = FALSE, verbose = FALSE)
  expect_identical(evaluate_mixing(c("site", "donor")), evaluate_mixing(combined))
  expect_identical(get_coordinates(run_embedding(query, "RNA", batch = rep(1:5, 48), condition = cells)),
                   get_coordinates(run_embedding(query, "RNA", batch = rep(1:5, 48), condition = combined)))
})
