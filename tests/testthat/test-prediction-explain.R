data <- simulate_paired_cells(800, modalities = c("RNA", "ATAC"))
normalized <- lapply(data, function(x) log1p(sweep(as.matrix(x), 2, Matrix::colMeans(x), "/")))
drivers <- withr::with_seed(1, lapply(data, function(x) sample(rownames(x)[Matrix::rowMeans(x > 0) > 0.3], 6)))
signs <- rep(c(1, -1), 3)
data$planted <- rbind(gene = c(signs %*% normalized$RNA[drivers$RNA, ]),
                      peak = c(signs %*% normalized$ATAC[drivers$ATAC, ]))
colnames(data$planted) <- colnames(data$RNA)

train_planted <- function(from, method = "esn") {
  TrainModalityModel(data, from, "planted", method, control = make_small_control(), verbose = FALSE)
}

test_that("planted gene and peak drivers rank first, with their signs", {
  for (method in ALL_METHODS) {
    table <- ExplainPrediction(train_planted(c("RNA", "ATAC"), method), verbose = FALSE)
    for (modality in names(drivers)) {
      rows <- table[table$target == c(RNA = "gene", ATAC = "peak")[modality], ]
      is_driver <- rows$input %in% drivers[[modality]]
      auc <- mean(outer(rows$attribution[is_driver], rows$attribution[!is_driver], ">"))
      # Nearest neighbors use only the components, in which a single feature has little weight.
      # A forest can miss the weakest driver.
      expect_gt(auc, switch(method, knn = 0.7, rf = 0.8, 0.9), label = paste(method, modality))
      sign_count <- sum(rows$direction[match(drivers[[modality]], rows$input)] == signs)
      if (method != "knn") expect_gte(sign_count, if (method == "rf") 5 else 6)
    }
  }
})

test_that("a linear model's contributions add up to each group's difference from the mean", {
  model <- train_planted("RNA", "ridge")
  lineage <- attr(data, "cells")$lineage
  table <- ExplainPrediction(model, "gene", data, group.by = "lineage", verbose = FALSE)
  predicted <- predict(model, data)["gene", ]
  expected <- tapply(predicted - mean(predicted), as.character(lineage), mean)
  expect_equal(tapply(table$contribution, table$group, sum), expected, tolerance = 0.01)
  expect_identical(nrow(ggplot2::layer_data(plot(table, top = 4))), 4L * length(expected))
  top <- ExplainPrediction(model, top = 3, verbose = FALSE)
  expect_identical(top$target, rep(c("gene", "peak"), each = 3))
  expect_equal(sort(ggplot2::layer_data(plot(top))$x), sort(top$attribution))
  expect_classed_error(ExplainPrediction(model, "protein"), "protein")
  expect_classed_error(ExplainPrediction(model, group.by = "lineage"), "`object`")
})

test_that("a predicted object and a reference are explained by the model that they carry", {
  explain <- function(...) ExplainPrediction(..., verbose = FALSE)
  model <- train_adt(CITE)
  query <- predict_adt(CITE["RNA"], reference = CITE)
  expect_identical(explain(query, "CD2"), explain(model, "CD2"))
  reference <- BuildReference(CITE, predict = "ADT", fit = FIT, control = make_small_control(), verbose = FALSE)
  expect_identical(explain(reference, "CD2"), explain(reference$predictors$ADT, "CD2"))
  object <- predict_adt(CITE, interval = 0.9)
  both <- merge(explain(object), explain(model), c("target", "input"))
  expect_gt(cor(both$attribution.x, both$attribution.y), 0.9)
  expect_identical(explain(object, "CD2", group.by = "lineage"), explain(object, "CD2", CITE, group.by = "lineage"))
  expect_classed_error(explain(predict_adt(object, new.assay = "again")), "`assay` must be one of")
  expect_classed_error(explain(predict_adt(CITE["RNA"], reference = CITE, method = "knn")), "carries no model")
  expect_classed_error(explain(CITE), "holds no prediction")
  expect_classed_error(explain(FIT), "`model` must be")
})
