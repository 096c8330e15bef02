data <- simulate_paired_cells(1200)
reference <- subset_counts(data, 1:800)
query <- subset_counts(data, 801:1200)

compute_coverage <- function(result, measured) {
  mean(result$predicted_ADT_lower <= measured & measured <= result$predicted_ADT_upper)
}

test_that("intervals have their coverage with every method, and are narrower than constant ones", {
  measured <- compute_clr(query$ADT)
  for (method in ALL_METHODS) {
    model <- train_adt(reference, method = method)
    result <- predict(model, query["RNA"], interval = 0.9)
    coverage <- compute_coverage(result, measured)
    expect_lt(abs(coverage - 0.9), 0.03, label = method)
    expect_lt(abs(compute_coverage(predict(model, query["RNA"], interval = 0.5), measured) - 0.5), 0.05, label = method)
    expect_identical(result$predicted_ADT, predict(model, query))
    expect_equal(compute_coverage(result, result$predicted_ADT), 1)
    constant_width <- 2 * mean(apply(abs(result$predicted_ADT - measured), 1, quantile, coverage))
    expect_lt(mean(result$predicted_ADT_upper - result$predicted_ADT_lower), constant_width, label = method)
  }
  features <- rownames(measured)[c(9, 2)]
  expect_equal(predict(model, query$RNA[, 3:1], features = features, interval = 0.9),
               lapply(result, function(x) x[features, 3:1]), tolerance = 1e-4)
})

test_that("out-of-fold intervals cover cells with and without the target or the input", {
  result <- predict_adt(list(RNA = data$RNA[, -1], ADT = data$ADT[, 1:800]), interval = 0.9)
  for (cells in list(colnames(reference$ADT), colnames(query$ADT))) {
    bounds <- subset_counts(result[c("predicted_ADT_lower", "predicted_ADT_upper")], cells)
    expect_lt(abs(compute_coverage(bounds, compute_clr(data$ADT[, cells])) - 0.9), 0.03)
  }
  widths <- colMeans(result$predicted_ADT_upper - result$predicted_ADT_lower)
  expect_gt(widths[colnames(data$ADT)[1]], 2 * median(widths))
})

test_that("every container gains the bounds and distances, and loses stale bounds", {
  for (as in CONTAINERS) {
    object <- predict_adt(build_container(CITE, as), interval = 0.8)
    expect_true(all(c("predicted_ADT_lower", "predicted_ADT_upper") %in% list_assays_and_reductions(object)$assays))
    expect_s3_class(PlotAccuracy(object), "ggplot")
    distance <- switch(as, list = attr(object$predicted_ADT, "distance"),
                       MultiAssayExperiment = object[["predicted_ADT"]]$predicted_ADT.distance,
                       object$predicted_ADT.distance)
    expect_equal(unname(distance), attr(predict_adt(CITE)$predicted_ADT, "distance"))
    object <- predict_adt(object)
    expect_setequal(list_assays_and_reductions(object)$assays, c("RNA", "ADT", "predicted_ADT"))
    expect_true(methods::validObject(object))
  }
})

test_that("an impossible interval is refused", {
  expect_classed_error(predict_adt(CITE, interval = 90), "`interval`", "neuromdavis_argument_error")
  expect_classed_error(predict_adt(CITE, interval = 0.9999), "calibration cells, but there are 120")
  expect_classed_error(predict_adt(c(CITE, predicted_ADT_upper = CITE$ADT), interval = 0.9), "would be lost")
})

# Another experiment captures each gene with its own efficiency, and stains each antibody with its own gain.
other <- list(RNA = simulate_platform(query$RNA),
              ADT = round(as.matrix(query$ADT) * withr::with_seed(1, exp(rnorm(12, sd = 1)))))
model <- train_adt(reference)

compute_mean_width <- function(result) mean(result$predicted_ADT_upper - result$predicted_ADT_lower)

test_that("intervals allow for another experiment, but not for another depth or composition", {
  own <- predict(model, query["RNA"], interval = 0.9)
  expect_lt(compute_coverage(own, compute_clr(other$ADT)), 0.7) # control
  for (batch in list(NULL, TRUE)) {
    result <- predict(model, other["RNA"], interval = 0.9, batch = batch)
    expect_gt(compute_coverage(result, compute_clr(other$ADT)), 0.85)
    expect_equal(compute_mean_width(predict(model, query["RNA"], interval = 0.9, batch = batch)),
                 compute_mean_width(own), tolerance = 0.03)
  }
  expect_message_text(predict(model, other["RNA"], interval = 0.9, verbose = TRUE), "400 cells allow for")
  is_b_cell <- attr(data, "cells")$lineage[801:1200] == "B"
  for (counts in list(query$RNA[, is_b_cell], thin_sparse_counts(query$RNA, 0.25), query$RNA[-(5 * 1:60), ])) {
    messages <- capture_messages(predict(model, counts, interval = 0.9, verbose = TRUE))
    expect_false(any(grepl("allow for", messages)))
  }
})

test_that("each batch has its own intervals, and one that is too small to test gets the allowance", {
  mixed <- cbind(query$RNA[, 1:200], other$RNA[, 201:397], query$RNA[, 398:400])
  batch <- rep(c("own", "other", "small"), c(200, 197, 3))
  result <- predict(model, mixed, interval = 0.9, batch = batch)
  widths <- tapply(colMeans(result$predicted_ADT_upper - result$predicted_ADT_lower), batch, mean)
  expect_equal(widths[["own"]], compute_mean_width(predict(model, query["RNA"], interval = 0.9)), tolerance = 0.1)
  expect_gt(min(widths[c("other", "small")]), 1.5 * widths[["own"]])
})

test_that("cells of another experiment that lack the target get the allowance without a reference", {
  result <- predict_adt(list(RNA = cbind(reference$RNA, other$RNA), ADT = reference$ADT), interval = 0.9)
  bounds <- result[c("predicted_ADT_lower", "predicted_ADT_upper")]
  expect_gt(compute_coverage(subset_counts(bounds, colnames(other$ADT)), compute_clr(other$ADT)), 0.85)
  own <- subset_counts(bounds, colnames(reference$ADT))
  expect_lt(abs(compute_coverage(own, compute_clr(reference$ADT)) - 0.9), 0.03)
})

test_that("measured query cells calibrate the others, whether or not the inputs show a shift", {
  allowed <- predict(model, other["RNA"], interval = 0.9)
  for (counts in list(query$RNA, other$RNA)) {
    result <- predict(model, list(RNA = counts, ADT = other$ADT[12:1, 1:120]), interval = 0.9)
    result <- subset_counts(result, colnames(counts))
    for (cells in list(1:120, 121:400)) {
      expect_lt(abs(compute_coverage(subset_counts(result, cells), compute_clr(other$ADT)[, cells]) - 0.9), 0.04)
    }
    expect_lt(compute_mean_width(result), 0.7 * compute_mean_width(allowed))
    expect_equal(result$predicted_ADT, predict(model, counts))
    expect_equal(compute_coverage(result, result$predicted_ADT), 1)
  }
  partial <- predict(model, list(RNA = other$RNA, ADT = other$ADT[-1, ]), interval = 0.9)
  expect_identical(partial$predicted_ADT_upper[1, ], allowed$predicted_ADT_upper[1, ])
  for (as in CONTAINERS) {
    expect_equal(predict(model, build_container(other, as, attr(data, "cells")), interval = 0.9),
                 predict(model, other, interval = 0.9))
  }
})

test_that("no cell is calibrated on its own target", {
  changed <- other
  changed$ADT[, 7] <- rev(changed$ADT[, 7])
  bounds <- lapply(list(other, changed), function(x) predict(model, x, interval = 0.9)$predicted_ADT_upper)
  expect_identical(bounds[[1]][, 7], bounds[[2]][, 7])
  expect_false(identical(bounds[[1]], bounds[[2]]))
})

test_that("a coverage that the allowance cannot reach needs measured cells", {
  expect_classed_error(predict(model, other["RNA"], interval = 0.99), "cannot cover", "neuromdavis_input_error")
  expect_gt(compute_coverage(predict(model, other, interval = 0.99), compute_clr(other$ADT)), 0.975)
})
