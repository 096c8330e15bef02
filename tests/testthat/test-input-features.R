test_that("one vector of genes leaves a panel whole, though some antibodies are named like genes", {
  data <- replace_assays(RNA = `rownames<-`(CITE$RNA, replace(rownames(CITE$RNA), 1:3, c("CD2", "CD4", "CD5"))))
  count_chosen <- function(features) lengths(lapply(resolve_input(data, features = features), `[[`, "chosen"))
  expect_identical(count_chosen(rownames(data$RNA)[1:40]), c(RNA = 40L, ADT = 0L))
  expect_identical(count_chosen(rownames(data$ADT)[1:9]), c(RNA = 0L, ADT = 9L))
  expect_identical(count_chosen(c("Gene50", "CD4", "CD9")), c(RNA = 2L, ADT = 2L))
  expect_classed_error(count_chosen(c("CD2", "CD4")), "list named by assay")
  expect_message_text(run_embedding(data, features = rownames(data$RNA)[1:40], verbose = TRUE), "40 of 150 features")
})

test_that("features can be given by index", {
  expected <- get_coordinates(run_embedding(CITE, features = list(RNA = rownames(CITE$RNA)[11:60])))
  for (features in list(11:60, list(RNA = 11:60), 1:150 %in% 11:60)) {
    expect_identical(get_coordinates(run_embedding(CITE, features = features)), expected)
  }
  expect_classed_error(run_embedding(CITE, features = 1:5), "must fit one assay")
  model <- train_adt(CITE, method = "ridge", features = c(12, 3))
  expect_identical(model$features, c("CD12", "CD3"))
  expect_identical(rownames(predict(model, CITE, features = 2)), "CD3")
})

test_that("antibodies inside the RNA matrix are left out, under any name", {
  for (target in list(CITE$ADT, compute_clr(CITE$ADT))) {
    expected <- summary(train_adt(replace_assays(ADT = target), method = "ridge"))
    spellings <- c("%s", "%s.1", "%s_TotalSeqB", if (!is.matrix(target)) "feature of %s")
    for (names in lapply(spellings, sprintf, rownames(CITE$ADT))) {
      data <- list(RNA = rbind(CITE$RNA, `rownames<-`(CITE$ADT, names)), ADT = target)
      expect_identical(summary(train_adt(data, method = "ridge")), expected)
    }
  }
})

test_that("`dims` sets the components of an assay, and unnamed entries follow the assays and reductions", {
  expect_identical(summary(run_embedding(CITE, dims = list(1:9, 1:5))$model)$components, c(9L, 5L))
  expect_classed_error(run_embedding(CITE, dims = 3:9), "leading components")
  for (as in LAYERED_CONTAINERS) {
    object <- add_reduction(build_container(CITE, as), "pca", FIT$latent[, 1:8])
    model <- NeuroMDAVISModel(run_embedding(object, "ADT", reductions = "pca", dims = list(1:4, 1:6)))
    expect_identical(summary(model)$components, c(4L, 6L))
  }
})
