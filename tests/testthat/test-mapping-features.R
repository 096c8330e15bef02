EXPECTED_PROJECTION <- get_projected_coordinates(run_projection(QUERY_COUNTS, REFERENCE_FIT))

expect_same_projection <- function(query, ...) {
  expect_identical(get_projected_coordinates(run_projection(query, REFERENCE_FIT, ...)), EXPECTED_PROJECTION)
}

rename_features <- function(assay, names) {
  rownames(QUERY_COUNTS[[assay]]) <- names
  QUERY_COUNTS
}

test_that("features match across letter case and through a map", {
  genes <- rownames(QUERY_COUNTS$RNA)
  identifiers <- sub("Gene", "ENSG0", genes)
  for (as in CONTAINERS) {
    uppercase <- build_container(rename_features("RNA", toupper(genes)), as, QUERY_CELLS)
    expect_message_text(expect_same_projection(uppercase, verbose = TRUE), "letter case")
    object <- build_container(rename_features("RNA", identifiers), as, QUERY_CELLS)
    expect_classed_error(run_projection(object, REFERENCE_FIT, assays = "RNA"),
                         "like \"Gene1\", \"Gene10\", \"Gene100\", and the query's like \"ENSG01\"")
    expect_same_projection(object, feature.map = stats::setNames(genes, identifiers))
  }
})

test_that("missing features are reported and allowed for, down to half of the explained variance", {
  partial <- list(RNA = QUERY_COUNTS$RNA[c(TRUE, TRUE, FALSE), ])
  expect_message_text(cells <- map_labels(partial, "lineage", verbose = TRUE), "of the model's explained variance")
  expect_gt(compute_label_accuracy(cells, "lineage"), 0.97)
  expect_gt(mean(cells$mapping.score >= 0.5), 0.9)
  expect_classed_error(run_projection(list(RNA = QUERY_COUNTS$RNA[1:40, ]), REFERENCE_FIT), "features for only")
  expect_same_projection(replace_assays(QUERY_COUNTS, RNA = rbind(QUERY_COUNTS$RNA, unknown = 50)))
})

test_that("peaks map by overlap, in any spelling", {
  peaks <- parse_peaks(rownames(QUERY_COUNTS$ATAC))
  for (format in c("chr%s:%.0f-%.0f", "chr%s_%.0f_%.0f", "%s-%.0f-%.0f")) {
    query <- rename_features("ATAC", sprintf(format, peaks$chromosome, peaks$start + 90, peaks$end + 60))
    expect_message_text(expect_same_projection(query, verbose = TRUE), "by overlap")
  }
  model <- c("chr1-100-200", "chr1-250-900", "chr1-300-350", "chrX-100-200", "Gene")
  query <- c("1:190-300", "chr1:800-950", "chr1:200-250", "chr2:100-200", "X:1-101", "Gene")
  expect_identical(match_peaks(query, model), c(2L, 2L, NA, NA, 4L, NA))
})

test_that("a query is normalized as the reference was, or rejected", {
  log_counts <- log1p(QUERY_COUNTS$RNA)
  expect_classed_error(run_projection(list(RNA = log_counts), REFERENCE_FIT), "The model read raw counts")
  reference <- run_embedding(list(RNA = log1p(REFERENCE_COUNTS$RNA)), NULL)
  expect_gt(compute_label_accuracy(map_labels(list(RNA = log_counts), "lineage", reference), "lineage"), 0.97)
  expect_identical(run_projection(QUERY_COUNTS["RNA"], reference), run_projection(list(RNA = log_counts), reference))
  expect_classed_error(run_projection(list(RNA = 40 * log_counts - 9), reference), "normalized differently")
  for (as in LAYERED_CONTAINERS) {
    expect_same_projection(set_data_layer(build_container(QUERY_COUNTS, as, QUERY_CELLS), "RNA", log_counts))
  }
})

test_that("a model's peaks can be exported", {
  peaks <- ModelPeaks(REFERENCE_FIT$model)
  expect_setequal(with(peaks, sprintf("%s-%.0f-%.0f", seqnames, start, end)), rownames(MAPPING_DATA$ATAC))
  expect_identical(rownames(peaks)[1:2], c("chr1-2000-2500", "chr1-4000-4500"))
  expect_classed_error(ModelPeaks(FIT$model), "reads no peaks")
})
