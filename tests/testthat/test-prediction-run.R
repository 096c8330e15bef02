data <- simulate_paired_cells()
measured <- compute_clr(data$ADT)

test_that("every method learns, and reports the correlation of the values that it gives", {
  for (method in ALL_METHODS) {
    predicted <- predict_adt(data, method = method)$predicted_ADT
    expect_identical(dimnames(predicted), dimnames(measured))
    expect_equal(get_held_out_correlation(predicted), compute_row_correlations(predicted, measured), tolerance = 1e-4)
    expect_lt(mean((predicted - measured)^2), 0.6 * mean((measured - rowMeans(measured))^2), label = method)
  }
})

test_that("the order of cells and features, and the number of threads, change no prediction", {
  withr::local_seed(1)
  shuffled <- lapply(data, function(x) x[sample(nrow(x)), sample(ncol(x))])
  for (method in ALL_METHODS) {
    expected <- predict_adt(data, method = method, threads = 1)$predicted_ADT
    actual <- predict_adt(shuffled, method = method, threads = 2)$predicted_ADT
    expect_identical(actual[rownames(expected), colnames(expected)], strip_metadata(expected), label = method)
  }
})

test_that("a target of pure noise is not predicted", {
  withr::local_seed(2)
  noisy <- simulate_paired_cells(1500)["RNA"]
  noisy$ADT <- matrix(rnorm(40 * 1500), 40, dimnames = list(paste0("noise", 1:40), colnames(noisy$RNA)))
  for (method in ALL_METHODS) {
    expect_warning(result <- predict_adt(noisy, method = method), class = "neuromdavis_skill_warning")
    correlation <- mean(get_held_out_correlation(result$predicted_ADT))
    expect_lt(correlation, 0.01, label = method)
    # The other folds' mean leans slightly away from a fold's own.
    expect_gt(correlation, -0.05, label = method)
  }
})

test_that("the reservoir recurs, leaks and stacks", {
  states <- function(...) strip_metadata(predict_adt(data, control = make_small_control(...))$predicted_ADT)
  feedforward <- states(spectral.radius = 0)
  expect_identical(states(spectral.radius = 0.9, steps = 1), states(spectral.radius = 0, steps = 1))
  expect_equal(states(spectral.radius = 0, steps = 1), feedforward, tolerance = 1e-3)
  expect_gt(mean(abs(states(spectral.radius = 0.9) - feedforward)), 0.005)
  expect_gt(mean(abs(states(spectral.radius = 0, leak = 0.2) - feedforward)), 0.005)
  stacked <- states(spectral.radius = 0, reservoirs = 3)
  expect_gt(mean(abs(stacked - feedforward)), 0.005)
  expect_gt(cor(c(stacked), c(feedforward)), 0.98)
})

test_that("gated reservoirs learn, recur and stack", {
  run <- function(...) predict_adt(data, control = make_small_control(...))$predicted_ADT
  plain <- run()
  for (type in c("gru", "lstm")) {
    variants <- list(run(reservoir.type = type), run(reservoir.type = type, spectral.radius = 2),
                     run(reservoir.type = type, reservoirs = 2))
    for (variant in variants) {
      expect_gt(mean(get_held_out_correlation(variant)), mean(get_held_out_correlation(plain)) - 0.03)
    }
    for (other in c(list(plain), variants[-1])) expect_gt(mean(abs(variants[[1]] - other)), 0.001)
  }
  expect_error(PredictionControl(reservoir.type = "rnn"), "\"lstm\", not \"rnn\"", class = "neuromdavis_argument_error")
})

test_that("folds by group hold out a whole donor", {
  donor <- rep(c("a", "b", "c"), 100)
  changed <- original <- list(RNA = data$RNA, ADT = measured)
  changed$ADT[, donor == "a"] <- 3 * changed$ADT[, donor == "a"]
  fixed <- make_small_control(penalty = 1, target.rank = 6)
  for (method in c("esn", "rf")) {
    run <- function(x) predict_adt(x, method = method, group.by = donor, control = fixed)$predicted_ADT
    expect_identical(run(changed)[, donor == "a"], run(original)[, donor == "a"])
    expect_gt(mean(run(changed)[, donor == "b"] - run(original)[, donor == "b"]), 0.3)
  }
  expect_error(predict_adt(data, group.by = rep("a", 300)), "one value", class = "neuromdavis_input_error")
  expect_error(predict_adt(data, group.by = replace(donor, 1:2, NA)), "2 cells", class = "neuromdavis_error")
})

test_that("cells that lack the target, or the input, feedforward get values", {
  partial <- list(RNA = data$RNA[, -1], ADT = data$ADT[, 1:200])
  predicted <- predict_adt(partial)$predicted_ADT[, colnames(measured)]
  expect_gt(mean(compute_row_correlations(predicted[, 201:300], measured[, 201:300])), 0.5)
  expect_equal(predicted[, 1], rowMeans(measured[, 2:200]), tolerance = 1e-5)
})

test_that("an antibody that some cells did not measure is learned from the others", {
  mask <- array(FALSE, dim(measured), dimnames(measured))
  best <- which.max(get_held_out_correlation(predict_adt(data)$predicted_ADT))
  mask[best, 1:150] <- TRUE
  predicted <- predict_adt(list(RNA = data$RNA, ADT = measured * !mask),
                           unmeasured = list(ADT = mask))$predicted_ADT
  expect_gt(cor(predicted[best, 1:150], measured[best, 1:150]), 0.8)
  expect_equal(mean(predicted[best, ]), mean(measured[best, ]), tolerance = 0.1)
})

test_that("constant and negative targets keep their values", {
  target <- rbind(measured - 5, flat = 2.5)
  for (method in c("esn", "rf", "dnn", "knn")) {
    predicted <- predict_adt(list(RNA = data$RNA, ADT = target), method = method)$predicted_ADT
    expect_equal(unname(predicted["flat", ]), rep(2.5, 300), tolerance = 1e-6)
    expect_identical(is.na(get_held_out_correlation(predicted)), rownames(target) == "flat")
    expect_equal(rowMeans(predicted), rowMeans(target), tolerance = 0.03)
  }
  alone <- predict_adt(list(RNA = data$RNA, ADT = target), method = "ensemble", features = "flat")
  expect_equal(c(alone$predicted_ADT), rep(2.5, 300), tolerance = 1e-6)
})

test_that("any small shape works with every method", {
  withr::local_seed(3)
  for (trial in 1:12) {
    cells <- sample(c(3:8, 40), 1)
    random <- function(features) matrix(rnorm(features * cells), features)
    tiny <- list(RNA = random(sample(c(1, 2, 70), 1)), ADT = random(sample(c(1, 3, 300), 1)))
    predicted <- ignore_skill_warning(predict_adt(tiny, method = "ensemble"))$predicted_ADT
    expect_identical(dim(predicted), dim(tiny$ADT))
    expect_lt(max(abs(predicted)), 100)
  }
  expect_error(predict_adt(lapply(data, function(x) x[, 1:2])), "3 cells", class = "neuromdavis_input_error")
})

test_that("several inputs predict what one cannot", {
  withr::local_seed(4)
  parts <- list(first = matrix(rnorm(900), 3), second = matrix(rnorm(900, sd = 100), 3))
  parts$sum <- parts$first + parts$second / 100
  correlation <- function(from) {
    predicted <- PredictModality(parts, from, "sum", control = make_small_control(), verbose = FALSE)
    mean(get_held_out_correlation(predicted$predicted_sum))
  }
  expect_gt(correlation(c("first", "second")), 0.99)
  expect_lt(correlation("first"), 0.8)
})

test_that("features come in the order asked for, and a wide target gives its variable ones", {
  requested <- rownames(measured)[c(7, 2, 9)]
  predicted <- predict_adt(data, features = requested)$predicted_ADT
  expect_equal(get_held_out_correlation(predicted), compute_row_correlations(predicted, measured[requested, ]),
               tolerance = 1e-4)
  wide <- SimulateMultimodal(150, as = "list", features = c(RNA = 2500))
  expect_message(result <- PredictModality(wide, "ADT", "RNA", "ridge"), "2,000 variable features") |>
    suppressMessages()
  expect_identical(nrow(result$predicted_RNA), 2000L)
})

test_that("the paper's preset runs with every method", {
  for (method in c("esn", "elm", "rf", "dnn")) {
    control <- PredictionControl("paper", units = if (method == "elm") 700, epochs = 20, trees = 12,
                                 width = 64, batch.size = 16, input.rank = 15)
    predicted <- predict_adt(data, method = method, control = control)$predicted_ADT
    expect_gt(mean(get_held_out_correlation(predicted)), 0.4, label = method)
  }
})

test_that("invalid arguments get errors that name the fix", {
  expect_error(predict_adt(data, method = "ens"), "\"ensemble\"", class = "neuromdavis_argument_error")
  expect_error(PredictModality(data, "RNA", "adt"), "\"ADT\"", class = "neuromdavis_input_error")
  expect_error(PredictModality(data, "RNA", "RNA"), "both", class = "neuromdavis_argument_error")
  expect_error(PredictModality(data, to = "ADT"), "`from`", class = "neuromdavis_argument_error")
  expect_error(predict_adt(data, features = "50% {x}"), "50% {x}", fixed = TRUE, class = "neuromdavis_error")
  expect_error(predict_adt(data, new.assay = "ADT"), "would be lost", class = "neuromdavis_argument_error")
  expect_error(predict_adt(list(RNA = data$RNA[, 1:9], ADT = data$ADT[, 10:20])), "No cell has both")
  expect_error(PredictionControl(width = 100), "multiple of 32", class = "neuromdavis_argument_error")
  expect_error(predict_adt(data, control = list(unit = 3)), "\"units\"", class = "neuromdavis_error")
  withr::local_options(neuromdavis.max.bytes = 1e4)
  expect_error(predict_adt(data), "12 features x 300 cells.*`features =`", class = "neuromdavis_size_error")
  expect_error(train_adt(data), "`control`", class = "neuromdavis_size_error")
})

test_that("every container gives the same numbers, and replaces only its own prediction", {
  expected <- predict_adt(data)$predicted_ADT
  readers <- list(
    Seurat = function(x) list(x[["predicted_ADT"]]@data, x[["predicted_ADT"]][[]]),
    SingleCellExperiment = function(x) {
      added <- SingleCellExperiment::altExp(x, "predicted_ADT")
      list(SingleCellExperiment::logcounts(added), SummarizedExperiment::rowData(added))
    },
    MultiAssayExperiment = function(x) {
      added <- x[["predicted_ADT"]]
      list(SummarizedExperiment::assay(added), SummarizedExperiment::rowData(added))
    }
  )
  for (container in names(readers)) {
    skip_if_not_installed(container)
    object <- expect_silent(predict_adt(predict_adt(simulate_paired_cells(as = container), method = "ridge")))
    expect_true(methods::validObject(object))
    actual <- readers[[container]](object)
    expect_identical(as.matrix(actual[[1]]), strip_metadata(expected))
    expect_identical(actual[[2]]$held.out.correlation, get_held_out_correlation(expected))
    expect_error(predict_adt(object, reference = data, new.assay = "ADT"), "would be lost")
  }
})

test_that("a Seurat object's own normalization and reductions are used", {
  skip_if_not_installed("Seurat")
  object <- simulate_paired_cells(as = "Seurat")
  suppressWarnings(object[["ADT"]] <- SeuratObject::CreateAssayObject(data = 10 * measured - 3))
  object[["pca"]] <- SeuratObject::CreateDimReducObject(prcomp(t(log1p(as.matrix(data$RNA))), rank. = 10)$x,
                                                        key = "PC_", assay = "RNA")
  object <- PredictModality(object, "pca", "ADT", control = make_small_control(), verbose = FALSE)
  expect_equal(rowMeans(object[["predicted_ADT"]]@data), rowMeans(10 * measured - 3), tolerance = 0.03)
  key <- paste0(SeuratObject::Key(object[["predicted_ADT"]]), rownames(measured)[1])
  fetched <- SeuratObject::FetchData(subset(object, cells = colnames(object)[1:5]), key)
  expect_equal(fetched[[1]], unname(object[["predicted_ADT"]]@data[1, 1:5]))
})
