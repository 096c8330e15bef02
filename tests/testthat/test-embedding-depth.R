# Negative controls: depth, and the noise of single features, must give an embedding no structure.

# Keeps from 5% to all of each cell's counts.
vary_depth <- function(counts) {
  fractions <- withr::with_seed(1, exp(stats::runif(ncol(counts), log(0.05), 0)))
  counts@x <- withr::with_seed(2, as.double(stats::rbinom(length(counts@x), counts@x, rep(fractions, diff(counts@p)))))
  Matrix::drop0(counts)
}

# The median over types of the R2 of log depth on the coordinates.
compute_depth_r_squared <- function(coordinates, counts, types) {
  log_depths <- log1p(Matrix::colSums(counts))
  rows_by_type <- Filter(function(rows) length(rows) >= 40, split(seq_along(types), types))
  fit_type <- function(rows) summary(stats::lm(log_depths[rows] ~ coordinates[rows, ]))$r.squared
  stats::median(vapply(rows_by_type, fit_type, 0))
}

test_that("neither fitted nor projected cells follow their depth", {
  for (modality in c("RNA", "ATAC")) {
    data <- SimulateMultimodal(2400, modality, as = "list")
    lineages <- attr(data, "cells")$lineage
    counts <- vary_depth(data[[modality]])
    take_cells <- function(cells) stats::setNames(list(counts[, cells]), modality)
    fit <- run_embedding(take_cells(1:1600), NULL, NULL)
    expect_lt(compute_depth_r_squared(fit$embedding, counts[, 1:1600], lineages[1:1600]), 0.15)
    projected <- run_projection(take_cells(1601:2400), fit)$embedding
    expect_lt(compute_depth_r_squared(projected, counts[, 1601:2400], lineages[1601:2400]), 0.15)
  }
})

test_that("a bursty gene gives its cells no island", {
  counts <- SimulateMultimodal(1500, "RNA", as = "list", depth = c(RNA = 300))$RNA
  bursts <- withr::with_seed(1, matrix(stats::rbinom(5 * 1500, 1, 0.04) * 60, 5))
  rownames(bursts) <- paste0("burst", 1:5)
  indices <- run_embedding(list(RNA = rbind(counts, bursts)), NULL, list(epochs = 1))$neighbors$indices[, -1]
  for (gene in 1:5) {
    is_detected <- bursts[gene, ] > 0
    expect_lt(mean(is_detected[indices[is_detected, ]]), 0.3)
  }
})
