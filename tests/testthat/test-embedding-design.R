BATCHED <- SimulateMultimodal(1600, batches = 4, as = "list", features = c(RNA = 300, ADT = 14))
BATCHED_CELLS <- attr(BATCHED, "cells")

fit_with_metadata <- function(counts, cells, ...) {
  RunNeuroMDAVIS(structure(counts, cells = cells), verbose = FALSE, ...)
}

test_that("batches mix and types stay apart, inside and outside the sketch", {
  expect_lt(compute_group_mixing(fit_with_metadata(BATCHED, BATCHED_CELLS)$embedding, BATCHED_CELLS$batch), 0.3)
  for (sketch in c(1600, 400)) {
    fit <- fit_with_metadata(BATCHED, BATCHED_CELLS, batch = "batch", control = NeuroMDAVISControl(sketch = sketch))
    expect_gt(compute_group_mixing(fit$embedding, BATCHED_CELLS$batch), 0.85)
    expect_gt(mean(compute_knn_purity(fit$embedding, BATCHED_CELLS$lineage)), 0.97)
  }
})

test_that("a type that one batch lacks, and a sorted batch, keep their types", {
  is_kept <- with(BATCHED_CELLS, batch == "batch1" & lineage != "B" | batch == "batch2" |
                    batch == "batch3" & celltype == "CD8 T")
  cells <- BATCHED_CELLS[is_kept, ]
  fit <- fit_with_metadata(subset_counts(BATCHED, is_kept), cells, batch = "batch")
  expect_gt(mean(compute_knn_purity(fit$embedding, cells$lineage)[cells$lineage == "B"]), 0.97)
  is_shared <- cells$celltype == "CD8 T"
  expect_gt(mean(compute_knn_purity(fit$embedding, cells$celltype)[is_shared]), 0.95)
  expect_gt(compute_group_mixing(fit$embedding[is_shared, ], cells$batch[is_shared]), 0.7)
})

test_that("a condition survives the correction of the batches that are nested in it", {
  counts <- SimulateMultimodal(1600, batches = 12, as = "list", features = c(RNA = 300, ADT = 14))
  cells <- transform(attr(counts, "cells"), disease = batch %in% paste0("batch", 1:6))
  counts$RNA[1:60, cells$disease] <- 8 * counts$RNA[1:60, cells$disease]
  kept <- fit_with_metadata(counts, cells, batch = "batch", condition = "disease")$embedding
  expect_lt(compute_group_mixing(kept, cells$disease), 0.2)
  expect_gt(compute_group_mixing(kept[cells$disease, ], cells$batch[cells$disease]), 0.8)
  expect_gt(compute_group_mixing(fit_with_metadata(counts, cells, batch = "batch")$embedding, cells$disease), 0.8)
})

test_that("a numeric covariate is removed", {
  set.seed(1)
  cells <- transform(CELLS, stress = stats::runif(nrow(CELLS), 1e9, 1e9 + 1))
  values <- list(panel = matrix(stats::rnorm(20 * nrow(cells)), 20, dimnames = list(letters[1:20], rownames(cells))) +
                   outer(stats::rnorm(20, sd = 8), cells$stress - 1e9))
  compute_r_squared <- function(...) {
    summary(stats::lm(I(cells$stress - 1e9) ~ fit_with_metadata(values, cells, ...)$embedding))$r.squared
  }
  expect_gt(compute_r_squared(), 0.6)
  expect_lt(compute_r_squared(covariates = "stress"), 0.05)
})

test_that("every form of a design, in every container, gives the same result", {
  cells <- transform(CELLS, site = rep(c("x", "y"), 120), donor = rep(1:4, 60), age = seq_len(240) %% 7)
  run <- function(object, ...) get_coordinates(run_embedding(object, ...))
  expected <- run(build_container(CITE, "list", cells), batch = c("site", "donor"), covariates = "age")
  for (container in CONTAINERS) {
    object <- build_container(CITE, container, cells)
    expect_identical(run(object, batch = c("donor", "site"), covariates = "age"), expected)
  }
  expect_identical(run(CITE, batch = cells[240:1, c("site", "donor")], covariates = cells$age), expected)
  expect_identical(run(CITE, batch = list(cells$site, cells$donor), covariates = cbind(cells$age, 5)), expected)
})

test_that("a strength of zero and a single batch change nothing", {
  no_correction <- NeuroMDAVISControl(epochs = 20, batch.strength = 0)
  expect_identical(get_coordinates(run_embedding(CITE, batch = rep(1:2, 120), control = no_correction)),
                   EXPECTED_COORDINATES)
  expect_identical(get_coordinates(run_embedding(CITE, batch = rep("a", 240))), EXPECTED_COORDINATES)
})

test_that("a confounded or invalid design is an error that names its cause", {
  cells <- transform(CELLS, site = rep(c("x", "y"), 120), donor = rep(1:4, 60), disease = c("no", "yes"), dose = 0:1)
  run <- function(...) fit_with_metadata(CITE, cells, ...)
  expect_classed_error(run(batch = c("donor", "site"), condition = "disease"), "has exactly the cells of \"site\"")
  expect_classed_error(run(covariates = "dose", condition = "disease"), "constant within each condition")
  expect_classed_error(run(covariates = "site"), "give a categorical one in `batch`")
  expect_classed_error(run(covariates = replace(cells$dose, 1:3, NA)), "NA or infinite for 3 cells")
  expect_classed_error(run(batch = c("site", "donr")), "There is no column \"donr\"")
  expect_classed_error(run(batch = "site", condition = replace(cells$disease, 1, NA)), "`condition` is NA for 1 cell")
})

test_that("predict() decodes in a chosen batch", {
  cells <- transform(BATCHED_CELLS, run = ifelse(batch == "batch1", "batch1", "later"))
  fit <- fit_with_metadata(BATCHED, cells, batch = c("batch", "run"))
  is_member <- cells$batch == "batch2"
  measured <- compute_clr(BATCHED$ADT[, is_member])
  decode <- function(batch) predict(fit$model, fit$embedding[is_member, ], "ADT", rownames(measured), batch = batch)
  expect_equal(rowMeans(decode("batch2")), rowMeans(measured), tolerance = 1e-3)
  compute_error <- function(batch) mean((decode(batch) - measured)^2)
  expect_lt(compute_error("batch2"), min(compute_error(NULL), compute_error(c(batch = "batch1"))))
  expect_classed_error(decode("batch1"), "Name one")
  expect_classed_error(decode("batch9"), "There is no batch \"batch9\"")
  expect_classed_error(predict(FIT$model, FIT$embedding, batch = "a"), "holds no batch effects")
})

test_that("samples whose panels share one antibody mix", {
  counts <- SimulateMultimodal(1000, as = "list", features = c(RNA = 300, ADT = 15))
  sample <- rep(c("a", "b"), 500)
  counts$ADT[9:15, sample == "a"] <- 0
  counts$ADT[1:7, sample == "b"] <- 0
  fit <- RunNeuroMDAVIS(counts, batch = sample, verbose = FALSE)
  expect_gt(compute_group_mixing(fit$embedding, sample), 0.8)
  expect_gt(mean(compute_knn_purity(fit$embedding, attr(counts, "cells")$lineage)), 0.97)
})
