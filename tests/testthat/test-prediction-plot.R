test_that("predicted values are drawn against the measured ones, in every container", {
  expected <- predict_adt(CITE)$predicted_ADT
  for (as in CONTAINERS) {
    object <- predict_adt(build_container(CITE, as))
    plot <- PlotPrediction(object, features = c("CD9", "CD10"), group.by = "lineage")
    expect_equal(plot$data$measured, c(t(compute_clr(CITE$ADT)[9:10, ])), tolerance = 1e-5)
    expect_equal(plot$data$predicted, c(t(expected[9:10, ])))
    expect_equal(as.character(plot$data$group), rep(CELLS$lineage, 2))
    expect_equal(nrow(ggplot2::layer_data(PlotPrediction(object, max.cells = 50))), 6 * 50)
    expect_equal(ggplot2::layer_data(PlotAccuracy(object), 2)$x,
                 sort(get_held_out_correlation(expected), decreasing = TRUE))
  }
})

test_that("measured values are on the user's scale, and only where they were measured", {
  for (as in LAYERED_CONTAINERS) {
    object <- predict_adt(set_data_layer(build_container(CITE, as), "ADT", sqrt(CITE$ADT)))
    measured <- PlotPrediction(object, features = "CD2")$data$measured
    expect_equal(measured, unname(sqrt(CITE$ADT[2, ])), tolerance = 1e-6)
  }
  object <- predict_adt(replace_assays(ADT = CITE$ADT[, 1:200]))
  mask <- array(col(object$ADT) <= 50 & row(object$ADT) == 2, dim(object$ADT), dimnames(object$ADT))
  points <- PlotPrediction(object, features = c("CD1", "CD2"), unmeasured = list(ADT = mask))$data
  expect_equal(c(table(points$feature)), c(CD1 = 200, CD2 = 150))
})

test_that("a model's accuracy can be drawn, and invalid arguments are named", {
  expect_setequal(PlotAccuracy(train_adt(CITE), features = c("CD3", "CD1"))$data$feature, c("CD1", "CD3"))
  expect_classed_error(PlotAccuracy(CITE), "holds no prediction")
  object <- predict_adt(CITE)
  expect_classed_error(PlotPrediction(object, features = "CD99"), "CD99")
  expect_classed_error(PlotPrediction(object[c("RNA", "predicted_ADT")]), "no assay \"ADT\"")
  expect_classed_error(PlotAccuracy(predict_adt(object, new.assay = "again")), "`assay` must be one of")
})

test_that("values that are mostly zero are drawn as cluster means", {
  data <- simulate_paired_cells(1000, modalities = c("RNA", "ATAC"))
  data$RNA <- thin_sparse_counts(data$RNA, 0.2)
  object <- PredictModality(data, "ATAC", "RNA", "ridge", verbose = FALSE)
  features <- rank_features(object, NULL)$feature[20:21]
  cells <- PlotPrediction(object, features = features, means = FALSE)$data
  means <- PlotPrediction(object, features = features)$data
  expect_identical(nrow(means), 40L)
  expect_equal(rowsum(means$measured * means$cells, means$feature), rowsum(cells$measured, cells$feature))
  expect_gt(cor(means$measured, means$predicted), cor(cells$measured, cells$predicted) + 0.2)
  grouped <- PlotPrediction(object, features = features[1], group.by = "lineage")$data
  expect_equal(c(tapply(grouped$cells, grouped$group, sum)), c(table(attr(data, "cells")$lineage)))
})
