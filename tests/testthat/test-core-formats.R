# Each file in formats/ holds models that a release saved, a query, and the results that the release gave. All come
# from SimulateMultimodal. "-large" files have enough cells to reach the randomized IVF index, and "-references"
# files add labels, scores, intervals and batches. Never rewrite a file: add one for each new format.

FIXTURE_FILES <- list.files(test_path("formats"), full.names = TRUE)

test_that("every model format has a fixture", {
  expect_setequal(as.integer(sub("\\D.*", "", basename(FIXTURE_FILES))), seq_len(MODEL_FORMAT))
})

expect_correlated <- function(actual, expected) expect_gt(min(diag(stats::cor(actual, expected))), 0.99)

# A migrated model may compute its scores in another way, so only their range is checked.
expect_recorded_projection <- function(actual, expected) {
  expect_correlated(actual$embedding, expected$embedding)
  for (column in names(expected$cells)) {
    values <- actual$cells[[column]]
    if (endsWith(column, ".score")) {
      expect_true(length(values) == nrow(expected$embedding) && all(is.finite(values) & values >= 0 & values <= 1))
    } else {
      expect_gte(mean((values == expected$cells[[column]]) %in% TRUE), 0.97)
    }
  }
  if (is.null(expected$predicted)) return()
  expect_gt(min(compute_row_correlations(actual$predicted_ADT, expected$predicted)), 0.99)
}

for (file in grep("-references", FIXTURE_FILES, value = TRUE, invert = TRUE)) {
  test_that(paste("the models in", basename(file), "give their recorded results"), {
    saved <- readRDS(file)
    project_query <- function(query, model) ProjectNeuroMDAVIS(query, model, verbose = FALSE)$embedding
    for (case in saved$embeddings) {
      expect_correlated(project_query(saved$query, case$model), case$placed)
      expect_equal(predict(case$model, case$placed), case$decoded, tolerance = 1e-3)
      if (!is.null(case$placed_from_rna)) {
        expect_correlated(project_query(saved$query["RNA"], case$model), case$placed_from_rna)
      }
    }
    for (case in saved$bridges) {
      expect_recorded_projection(run_projection(case$query, case$reference), case)
    }
    for (case in saved$predictors) expect_equal(predict(case$model, saved$query), case$predicted, tolerance = 1e-3)
  })
}

test_that("references of format 2 give their recorded labels and predictions, with and without batches", {
  saved <- readRDS(test_path("formats", "2-references.rds"))
  for (case in saved$projections) {
    actual <- run_projection(saved$query, saved$references[[case$reference]], assays = case$assays, batch = case$batch)
    expect_recorded_projection(actual, case)
  }
})

test_that("predictors of format 2 give their recorded values and intervals, with and without batches", {
  saved <- readRDS(test_path("formats", "2-references.rds"))
  for (case in saved$predictions) {
    actual <- predict(case$model, saved$query, batch = case$batch, interval = case$interval)
    expect_named(actual, names(case$values))
    for (name in names(actual)) expect_gt(min(compute_row_correlations(actual[[name]], case$values[[name]])), 0.99)
  }
})
