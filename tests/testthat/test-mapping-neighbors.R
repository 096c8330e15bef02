test_that("a query gets its latent components and nearest reference cells", {
  result <- run_projection(QUERY_COUNTS, REFERENCE_FIT)
  expect_equal(dim(result$latent), c(300, ncol(REFERENCE_FIT$latent)))
  expect_gt(mean(REFERENCE_CELLS$lineage[result$neighbors$indices[, 1]] == QUERY_CELLS$lineage), 0.95)
  expect_false(any(apply(result$neighbors$distances, 1, is.unsorted)))
  itself <- run_projection(REFERENCE_COUNTS, REFERENCE_FIT)
  expect_equal(unname(itself$neighbors$indices[, 1]), 1:600)
  expect_equal(itself$latent, REFERENCE_FIT$latent, tolerance = 1e-3)
})

test_that("neighbors index the reference object, in every container", {
  expected <- run_projection(CITE, FIT)
  for (container in LAYERED_CONTAINERS) {
    reference <- run_embedding(build_container(subset_counts(CITE, 240:1), container))
    result <- run_projection(run_projection(build_container(CITE, container), reference), reference)
    indices <- if (container == "Seurat") {
      result[["ref.neuromdavis.neighbors"]]@nn.idx
    } else {
      read_reduction(result, "ref.neuromdavis.neighbors")
    }
    expect_equal(unname(indices), 241 - unname(expected$neighbors$indices))
    expect_equal(get_coordinates(result, "ref.neuromdavis.latent"), unname(expected$latent))
    expect_false(any(startsWith(list_assays_and_reductions(result)$reductions, "neuromdavis.ref")))
  }
})

test_that("a continuous label is transferred as one numeric column", {
  time <- 1e6 + REFERENCE_CELLS$pseudotime
  cells <- run_projection(QUERY_COUNTS, REFERENCE_FIT, labels = list(time = time, type = REFERENCE_CELLS$lineage))$cells
  expect_equal(grep("predicted.time", names(cells), value = TRUE), "predicted.time")
  expect_gt(stats::cor(cells$predicted.time, QUERY_CELLS$pseudotime, use = "complete.obs"), 0.85)
  expect_true(all(is.na(cells$predicted.time[QUERY_CELLS$lineage == "B"])))
  expect_gt(mean(cells$predicted.type == QUERY_CELLS$lineage), 0.95)
  expect_classed_error(run_projection(CITE, FIT, labels = c(Inf, 1:239 / 2)), "infinite values")
})

test_that("a reference takes group.by for its predictors, and predict = FALSE skips them", {
  groups <- rep(c("a", "b", "c"), 80)
  reference <- BuildReference(CITE, predict = "ADT", fit = FIT, group.by = groups, verbose = FALSE)
  expect_identical(reference$predictors$ADT, TrainModalityModel(CITE, "RNA", "ADT", group.by = groups, verbose = FALSE))
  expect_equal(dim(run_projection(CITE["RNA"], reference)$predicted_ADT), c(14, 240))
  expect_null(run_projection(CITE["RNA"], reference, predict = FALSE)$predicted_ADT)
})
