# Seeded designs, each with and without a true batch effect. Shared cells must mix, and nothing else.

BATCH_SOURCE <- SimulateMultimodal(9000, batches = 3, as = "list", features = c(RNA = 400, ADT = 20))

# Each of `...` is a function that selects one sample's cells from their metadata. With `has_effect`, the
# samples come from different simulated batches, and otherwise from disjoint parts of the first.
draw_design <- function(has_effect, ...) {
  designs <- list(...)
  cells <- attr(BATCH_SOURCE, "cells")
  part <- seq_len(nrow(cells)) %% length(designs)
  source <- if (has_effect) cells$batch else replace(part, cells$batch != "batch1", NA)
  rows <- Map(function(select, level) utils::head(which(source %in% level & select(cells)), 600), designs,
              sort(unique(source))[seq_along(designs)])
  list(counts = subset_counts(BATCH_SOURCE, unlist(rows)), cells = cells[unlist(rows), ],
       sample = rep(letters[seq_along(rows)], lengths(rows)))
}

select_lineages <- function(...) function(cells) cells$lineage %in% c(...)

fit_design <- function(design, ...) RunNeuroMDAVIS(design$counts, batch = design$sample, verbose = FALSE, ...)

get_batch_report <- function(model) attr(summary(model), "batches")

for (has_effect in c(FALSE, TRUE)) {
  suffix <- if (has_effect) "with a batch effect" else "without a batch effect"

  test_that(paste("sorted batches stay apart with a warning, unless a third links them,", suffix), {
    sorted <- draw_design(has_effect, select_lineages("B"), select_lineages("Myeloid"))
    expect_warning(fit <- fit_design(sorted), "2 sets that share no cell type", class = "neuromdavis_batch_warning")
    expect_gt(mean(compute_knn_purity(fit$latent, sorted$sample)), 0.99)
    report <- get_batch_report(fit$model)
    expect_identical(report[c("batch", "moved", "set")], data.frame(batch = c("a", "b"), moved = 0, set = 1:2))
    expect_lt(max(report$shared), 0.05)

    linked <- draw_design(has_effect, select_lineages("B"), select_lineages("Myeloid"), select_lineages("B", "Myeloid"))
    fit <- expect_silent(fit_design(linked))
    expect_gt(mean(compute_knn_purity(fit$latent, linked$cells$lineage)), 0.99)
    is_b <- linked$cells$lineage == "B"
    expect_gt(compute_group_mixing(fit$latent[is_b, ], linked$sample[is_b]), 0.8)
    expect_gt(min(get_batch_report(fit$model)$shared), 0.9)
  })

  test_that(paste("related types that are each in one batch stay apart,", suffix), {
    design <- draw_design(has_effect, function(x) x$celltype != "CD4 T", function(x) x$celltype != "CD8 T")
    fit <- fit_design(design)
    is_private <- design$cells$celltype %in% c("CD4 T", "CD8 T")
    expect_gt(mean(compute_knn_purity(fit$latent, design$cells$celltype)[is_private]), 0.95)
    expect_gt(compute_group_mixing(fit$latent[!is_private, ], design$sample[!is_private]), 0.85)
    report <- get_batch_report(fit$model)
    expect_equal(report$shared, c(tapply(!is_private, design$sample, mean)), tolerance = 0.1, ignore_attr = TRUE)
    expect_identical(all(report$moved > 0.1), has_effect)
  })

  test_that(paste("the stages of a time course keep their order,", suffix), {
    select_stage <- function(start) function(cells) findInterval(cells$pseudotime, start + c(0, 1 / 3)) %in% 1
    design <- draw_design(has_effect, select_stage(0), select_stage(1 / 3), select_stage(2 / 3))
    latent <- suppressWarnings(fit_design(design), "neuromdavis_batch_warning")$latent
    expect_gt(summary(stats::lm(design$cells$pseudotime ~ latent))$r.squared, 0.9)
  })

  test_that(paste("a random condition gives the result without one,", suffix), {
    counts <- SimulateMultimodal(1200, batches = if (has_effect) 10 else 1, as = "list", features = c(RNA = 300))
    donor <- if (has_effect) attr(counts, "cells")$batch else rep_len(1:10, 1200)
    run <- function(...) RunNeuroMDAVIS(counts, batch = donor, control = FAST_CONTROL, verbose = FALSE, ...)$latent
    actual <- suppressWarnings(run(condition = as.integer(factor(donor)) %% 2), "neuromdavis_batch_warning")
    expect_equal(actual, run())
  })

  test_that(paste("a predictor that is trained on sorted batches keeps their differences,", suffix), {
    design <- draw_design(has_effect, select_lineages("T"), select_lineages("Myeloid"))
    predict_from <- function(...) {
      predict(TrainModalityModel(design$counts, "RNA", "ADT", verbose = FALSE, ...), design$counts)
    }
    expect_warning(actual <- predict_from(batch = design$sample), class = "neuromdavis_batch_warning")
    expect_gt(stats::cor(c(actual), c(predict_from())), 0.99)
  })
}

test_that("two studies mix whether `batch` names the studies, their samples or both", {
  design <- draw_design(TRUE, select_lineages("T", "B", "Myeloid"), select_lineages("T", "B", "Myeloid"))
  study <- design$sample
  sample <- paste(study, seq_along(study) %% 4)
  for (batch in list(study, sample, list(study = study, sample = sample))) {
    fit <- RunNeuroMDAVIS(design$counts, batch = batch, verbose = FALSE)
    expect_gt(compute_group_mixing(fit$embedding, study), 0.85)
  }
  expect_identical(get_batch_report(fit$model)$column, rep(c("study", "sample"), c(2, 8)))
  expect_output(print(summary(fit$model)), "modality.*Batches:.*shared moved set")
})

test_that("a condition that does not stand out is removed with a warning, and one that does is kept by predictors", {
  counts <- SimulateMultimodal(1600, batches = 8, as = "list", features = c(RNA = 300, ADT = 14))
  donor <- attr(counts, "cells")$batch
  is_case <- donor %in% paste0("batch", c(2, 4, 6, 8))
  expect_warning(fit <- RunNeuroMDAVIS(counts, batch = donor, condition = is_case, verbose = FALSE),
                 "between the 8 batches", class = "neuromdavis_batch_warning")
  expect_output(print(summary(fit$model)), "keeps 0% of its effect, over 8 replicates")

  counts$RNA[1:60, is_case] <- 4 * counts$RNA[1:60, is_case]
  counts$ADT[1, is_case] <- 30 * (counts$ADT[1, is_case] + 10)
  compute_effect <- function(...) {
    model <- TrainModalityModel(counts, "RNA", "ADT", verbose = FALSE, ...)
    diff(tapply(predict(model, counts["RNA"])[1, ], is_case, mean))
  }
  expected <- compute_effect()
  expect_gt(compute_effect(batch = donor, condition = is_case), 0.8 * expected)
  expect_lt(compute_effect(batch = donor), 0.3 * expected)
})
