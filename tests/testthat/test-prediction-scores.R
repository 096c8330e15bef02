data <- simulate_paired_cells(450)
measured <- compute_clr(data$ADT)
donor <- rep(c("a", "b", "c"), 150)

test_that("nothing of a held-out donor reaches its model", {
  run <- function(rna, adt) {
    predict_adt(list(RNA = rna, ADT = adt), method = "ensemble", group.by = donor)$predicted_ADT[, 1]
  }
  expected <- run(data$RNA, measured)
  withr::local_seed(1)
  others <- which(donor == "a")[-1]
  rna <- data$RNA
  rna[, others] <- rna[sample(nrow(rna)), others]
  expect_equal(run(rna, measured[, replace(seq_along(donor), others, sample(others))] |>
                     `dimnames<-`(dimnames(measured))), expected, tolerance = 1e-6)
})

test_that("copies of a cell stay on one side of each fold", {
  withr::local_seed(2)
  unrelated <- list(RNA = data$RNA, ADT = data$ADT[, sample(450)])
  doubled <- lapply(unrelated, function(x) `colnames<-`(cbind(x, x), paste0("cell", 1:900)))
  for (group.by in list(NULL, sample(letters[1:3], 900, TRUE))) {
    predicted <- ignore_skill_warning(predict_adt(doubled, method = "knn", group.by = group.by))$predicted_ADT
    expect_lt(mean(get_held_out_correlation(predicted)), 0.08)
  }
})

test_that("an antibody that one donor measured is predicted, but has no held-out score", {
  best <- which.max(get_held_out_correlation(predict_adt(data)$predicted_ADT))
  mask <- array(row(measured) == best & donor[col(measured)] != "a", dim(measured), dimnames(measured))
  predicted <- predict_adt(list(RNA = data$RNA, ADT = measured * !mask), unmeasured = list(ADT = mask),
                           group.by = donor)$predicted_ADT
  expect_identical(which(is.na(get_held_out_correlation(predicted))), best)
  expect_gt(cor(predicted[best, ], measured[best, ]), 0.8)
})

test_that("a feature that only separates types has no correlation within clusters", {
  withr::local_seed(3)
  type <- rep(0:1, 300)
  state <- rnorm(600)
  inputs <- rbind(8 * type, state) + rnorm(1200, sd = 0.1)
  targets <- rbind(between = 5 * type + rnorm(600, sd = 0.5), within = state + rnorm(600, sd = 0.1))
  scores <- summary(train_adt(list(RNA = unname(inputs), ADT = targets), method = "ridge"))
  expect_true(all(scores$held.out.correlation > 0.9))
  expect_lt(abs(scores$within.cluster.correlation[1]), 0.15)
  expect_gt(scores$within.cluster.correlation[2], 0.7)
})

test_that("a cell with placeholder target values is an error that names it", {
  target <- replace(measured, col(measured) == 7, -9999)
  expect_classed_error(train_adt(list(RNA = data$RNA, ADT = target)), colnames(target)[7])
})

test_that("a prediction with no held-out skill stays near the mean, and says so in every call", {
  data <- simulate_paired_cells(600)
  shuffled <- list(RNA = data$RNA, ADT = `colnames<-`(data$ADT, withr::with_seed(1, sample(colnames(data$ADT)))))
  expect_silent(predict_adt(data))
  expect_warning(result <- predict_adt(shuffled), "no held-out skill", class = "neuromdavis_skill_warning")
  expect_lt(mean(apply(result$predicted_ADT, 1, sd) / apply(compute_clr(data$ADT), 1, sd)), 0.15)
  expect_warning(model <- train_adt(shuffled), class = "neuromdavis_skill_warning")
  expect_warning(predict(model, data["RNA"]), class = "neuromdavis_skill_warning")
  expect_output(print(model), "no held-out skill")
})
