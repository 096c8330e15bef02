test_that("the threshold keeps known types and rejects a missing lineage, in any experiment", {
  for (lineage in c("B", "Myeloid")) {
    reference <- run_embedding(subset_counts(REFERENCE_COUNTS, REFERENCE_CELLS$lineage != lineage))
    is_known <- !QUERY_CELLS$lineage %in% c(lineage, "Rare")
    for (query in list(QUERY_COUNTS[c("RNA", "ADT")], lapply(QUERY_COUNTS["RNA"], simulate_platform))) {
      for (batch in c(FALSE, TRUE)) {
        scores <- run_projection(query, reference, batch = batch)$cells$mapping.score
        is_unknown <- QUERY_CELLS$lineage == lineage
        expect_gt(mean(outer(scores[is_known], scores[is_unknown], `>`)), 0.8)
        # Myeloid cells are a third of the query, so they also distort its alignment.
        is_large <- lineage == "Myeloid"
        expect_gt(mean(scores[is_known] >= 0.5), if (is_large) 0.85 else 0.9)
        expect_lt(mean(scores[is_unknown] >= 0.5), if (is_large) 0.45 else 0.2)
      }
    }
  }
})

score_counts <- function(counts) {
  colnames(counts) <- paste0("droplet", seq_len(ncol(counts)))
  run_projection(list(RNA = counts), REFERENCE_FIT)$cells$mapping.score
}

test_that("empty droplets are rejected, at any depth", {
  for (depth in c(0, 30, 300)) {
    droplets <- withr::with_seed(1, stats::rmultinom(100, depth, Matrix::rowSums(QUERY_COUNTS$RNA)))
    expect_gt(mean(score_counts(droplets) < 0.5), 0.9)
  }
})

test_that("doublets of two lineages score below singlets", {
  select_cells <- function(lineage) QUERY_COUNTS$RNA[, which(QUERY_CELLS$lineage == lineage)[1:60]]
  doublet_scores <- score_counts(select_cells("T") + select_cells("Myeloid"))
  expect_lt(mean(doublet_scores >= 0.5), 0.65)
  expect_gt(mean(outer(score_counts(QUERY_COUNTS$RNA), doublet_scores, `>`)), 0.9)
})

test_that("a reference of one cell type, or of shallow cells, accepts cells like its own", {
  sorted <- subset_counts(MAPPING_DATA["RNA"], attr(MAPPING_DATA, "cells")$celltype %in% c("CD4 T", "CD8 T"))
  for (counts in list(sorted, list(RNA = thin_counts(MAPPING_DATA$RNA, 0.05)))) {
    is_query <- seq_len(ncol(counts$RNA)) %% 5 == 0
    reference <- run_embedding(subset_counts(counts, !is_query), NULL)
    expect_gt(mean(run_projection(subset_counts(counts, is_query), reference)$cells$mapping.score >= 0.5), 0.8)
  }
})

test_that("a reference of 100 cells of one type accepts that type", {
  data <- SimulateMultimodal(1500, "RNA", as = "list")
  cells <- which(attr(data, "cells")$celltype == "CD4 T")
  reference <- run_embedding(subset_counts(data, cells[1:100]), NULL)
  expect_gt(mean(run_projection(subset_counts(data, cells[-(1:100)]), reference)$cells$mapping.score >= 0.5), 0.8)
})

test_that("a query of a quarter of the depth keeps its cells", {
  expect_gt(mean(map_labels(list(RNA = thin_counts(QUERY_COUNTS$RNA, 0.25)))$mapping.score >= 0.5), 0.85)
})

test_that("ambient droplets of peaks are rejected", {
  depth <- stats::median(Matrix::colSums(QUERY_COUNTS$ATAC)) / 2
  droplets <- withr::with_seed(1, stats::rmultinom(100, depth, Matrix::rowSums(QUERY_COUNTS$ATAC)))
  colnames(droplets) <- paste0("droplet", 1:100)
  expect_lt(mean(run_projection(list(ATAC = droplets), REFERENCE_FIT)$cells$mapping.score >= 0.5), 0.1)
})
