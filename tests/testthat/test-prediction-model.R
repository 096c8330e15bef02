cells <- simulate_paired_cells(400)
reference <- lapply(cells, function(x) x[, 1:300])
query <- list(RNA = cells$RNA[, 301:400])
measured <- compute_clr(cells$ADT[, 301:400])
model <- train_adt(reference, method = "ensemble")
expected <- predict(model, query)

test_that("a model, and the object that it came from, predict the same for a query", {
  expect_gt(mean(compute_row_correlations(expected, measured)), 0.6)
  expect_equal(mean(summary(model)$held.out.correlation), mean(compute_row_correlations(expected, measured)),
               tolerance = 0.15)
  from_model <- PredictModality(query, reference = model, verbose = FALSE)$predicted_ADT
  expect_identical(from_model, predict_adt(query, method = "ensemble", reference = reference)$predicted_ADT)
  expect_identical(strip_metadata(from_model), expected)
  expect_output(print(model), "12 features.*300 cells.*Blend: esn.*each training cell")
})

test_that("a saved model predicts the same in a new R process", {
  skip_if_not_installed("callr")
  file <- withr::local_tempfile()
  saveRDS(model, file)
  actual <- callr::r(function(file, query) {
    loadNamespace("neuromdavis")
    predict(readRDS(file), query)
  }, list(file, query))
  expect_identical(actual, expected)
})

test_that("a query can be one cell or none, in any order, and under other names", {
  expect_equal(predict(model, query$RNA[, 7, drop = FALSE]), expected[, 7, drop = FALSE], tolerance = 1e-4)
  expect_identical(dim(predict(model, query$RNA[, 0])), c(12L, 0L))
  expect_identical(predict(model, list(genes = query$RNA[300:1, 100:1]), from = "genes"), expected[, 100:1])
  requested <- rownames(expected)[c(5, 1)]
  expect_equal(predict(model, query, features = requested), expected[requested, ], tolerance = 1e-5)
})

test_that("a query may lack some of the model's features, but not most", {
  fewer <- predict(model, query$RNA[seq_len(300) %% 5 != 0, ])
  expect_gt(cor(c(fewer - rowMeans(expected)), c(expected - rowMeans(expected))), 0.95)
  expect_error(predict(model, query$RNA[1:30, ]), "explained variance", class = "neuromdavis_input_error")
})

test_that("a model refuses what it cannot honor", {
  use <- function(...) PredictModality(query, reference = model, verbose = FALSE, ...)
  expect_error(use(to = "ATAC"), "predicts \"ADT\"", class = "neuromdavis_argument_error")
  expect_error(use(method = "rf"), "\"ensemble\"", class = "neuromdavis_argument_error")
  expect_error(use(group.by = "donor"), "already trained", class = "neuromdavis_argument_error")
  expect_error(use(features = "none"), "\"none\"", class = "neuromdavis_input_error")
  damaged <- model
  damaged$state <- utils::head(damaged$state, -10)
  expect_error(predict(damaged, query), class = "neuromdavis_model_error")
  withr::local_options(neuromdavis.max.bytes = 1000)
  expect_error(use(), "`features =`", class = "neuromdavis_size_error")
})

test_that("the memory estimate counts the input features", {
  withr::local_seed(1)
  withr::local_options(neuromdavis.max.bytes = 2 * 1024^3)
  peaks <- Matrix::sparseMatrix(sample(3e5), rep(1:600, 500), x = 1,
                                dimnames = list(paste0("peak", 1:3e5), paste0("cell", 1:600)))
  wide <- list(ATAC = peaks, RNA = matrix(rnorm(1800), 3, dimnames = list(NULL, colnames(peaks))))
  expect_error(TrainModalityModel(wide, "ATAC", "RNA", control = PredictionControl("paper"), verbose = FALSE),
               "`input.rank`", class = "neuromdavis_size_error")
})

test_that("a model from version 0.1.1 needs training again only for intervals", {
  saved <- readRDS(test_path("formats", "1.rds"))
  old_model <- saved$predictors[[1]]$model
  expect_output(print(old_model), "held-out")
  expect_true(all(is.na(summary(old_model)$within.cluster.correlation)))
  expect_classed_error(predict(old_model, saved$query, interval = 0.9), "Train it again")
  aligned <- predict(old_model, saved$query, batch = TRUE)
  expect_gt(min(compute_row_correlations(aligned, saved$predictors[[1]]$predicted)), 0.95)
  attributions <- ExplainPrediction(old_model, top = 3, verbose = FALSE)
  expect_identical(attributions$target, rep(old_model$features, each = 3))
  expect_true(all(attributions$attribution > 0))
})
