SAMPLES <- cbind(CELLS, sample = rep(c("a", "b"), 120))
MASK <- outer(rownames(CITE$ADT) %in% c("CD2", "CD5", "CD9"), SAMPLES$sample == "b", `&`)
dimnames(MASK) <- dimnames(CITE$ADT)
MERGED <- replace_assays(ADT = Matrix::drop0(CITE$ADT * !MASK))
MASKED <- run_embedding(CITE, unmeasured = list(ADT = MASK), control = NULL)

test_that("antibodies that a merge filled with zeros are found, and left out", {
  for (as in CONTAINERS) {
    expect_message_text(found <- run_embedding(build_container(MERGED, as, SAMPLES), control = NULL, verbose = TRUE),
                        "\"CD2\", \"CD5\", \"CD9\" not measured")
    expect_identical(get_coordinates(found), get_coordinates(MASKED))
  }
  expect_lt(mean(compute_knn_purity(MASKED$embedding, SAMPLES$sample)), 0.65)
  as_zeros <- run_embedding(build_container(MERGED, "list", SAMPLES), unmeasured = FALSE, control = NULL)
  expect_gt(mean(compute_knn_purity(as_zeros$embedding, SAMPLES$sample)), 0.9)
})

test_that("layers with different panels give the same result", {
  skip_if_not(has_seurat5(), "Layers came with Seurat 5")
  object <- build_container(CITE["RNA"], "Seurat")
  second <- SAMPLES$sample == "b"
  object[["ADT"]] <- SeuratObject::CreateAssay5Object(list(a = CITE$ADT[, !second], b = CITE$ADT[-c(2, 5, 9), second]))
  expect_identical(get_coordinates(run_embedding(object, control = NULL)), get_coordinates(MASKED))
})

test_that("the decoder fills in what was not measured", {
  second <- SAMPLES$sample == "b"
  decode <- function(fit) predict(fit$model, fit$embedding[second, ], "ADT", c("CD2", "CD5", "CD9"))
  expect_gt(stats::cor(c(decode(MASKED)), c(decode(run_embedding(CITE, control = NULL)))), 0.85)
})

test_that("other zeros stay zeros", {
  rare <- rbind(CITE$ADT, CD99 = rep(c(5, 0), c(1, 19)))
  expect_identical(get_coordinates(run_embedding(build_container(replace_assays(ADT = rare), "list", SAMPLES))),
                   get_coordinates(run_embedding(replace_assays(ADT = rare), unmeasured = FALSE)))
})

list_unmeasured <- function(counts, cells = NULL, ...) {
  modality <- resolve_input(structure(counts, cells = cells), ...)[[1]]
  modality$features[sort(list_unmeasured_features(modality))]
}

test_that("samples are found under any column name, or under none", {
  for (cells in list(data.frame(patient = rep(1:2, 120)), NULL)) {
    expect_identical(list_unmeasured(MERGED["ADT"], cells), c("CD2", "CD5", "CD9"))
  }
})

test_that("values under the mask may be NA", {
  for (convert in list(as.matrix, function(x) as(x, "CsparseMatrix"))) {
    data <- replace_assays(ADT = convert(replace(as.matrix(CITE$ADT), MASK, NA)))
    expect_identical(get_coordinates(run_embedding(data, unmeasured = list(ADT = MASK), control = NULL)),
                     get_coordinates(MASKED))
  }
})

test_that("an unstained sample lacks a small panel", {
  panel <- CITE$ADT[1:5, ] * rep(SAMPLES$sample == "a", each = 5)
  input <- resolve_input(build_container(replace_assays(ADT = panel), "list", SAMPLES))
  expect_identical(has_modality(input$ADT), SAMPLES$sample == "a")
})

test_that("true negatives of sorted, denoised samples stay zeros", {
  data <- SimulateMultimodal(900, "ADT", as = "list", features = c(ADT = 20))
  cells <- attr(data, "cells")
  fractions <- t(t(as.matrix(data$ADT)) / Matrix::colSums(data$ADT))
  denoised <- list(ADT = data$ADT * (fractions > 0.04))
  cells$sample <- ifelse(cells$lineage == "B" & seq_len(900) %% 3 > 0, "sorted", "whole")
  expect_true(any(Matrix::rowSums(denoised$ADT[, cells$sample == "sorted"]) == 0 &
                    Matrix::rowMeans(denoised$ADT > 0) > 0.3))
  expect_length(list_unmeasured(denoised, cells), 0)
  reference <- run_embedding(denoised, NULL)
  query <- resolve_query(subset_counts(denoised, cells$sample == "sorted"), reference$model$modalities)
  expect_length(list_unmeasured_features(query$modalities$ADT), 0)
})

test_that("genes that a merge filled with zeros are unmeasured, and those of other cell types are not", {
  data <- SimulateMultimodal(1000, "RNA", as = "list", features = c(RNA = 400))
  cells <- cbind(attr(data, "cells"), study = rep(1:2, 500))
  expect_length(list_unmeasured(data, cells, samples = as.list(names(cells))), 0)
  padded <- paste0("Gene", 1:60)
  data$RNA[padded, cells$study == 2] <- 0
  expect_length(list_unmeasured(data, cells), 0)
  unmeasured <- list_unmeasured(data, cells, samples = list("study"))
  expect_gt(mean(padded %in% unmeasured), 0.9)
  expect_gt(mean(unmeasured %in% padded), 0.95)
})

test_that("features that are zero throughout a query equal absent ones", {
  rows <- list(RNA = order(-Matrix::rowSums(CITE$RNA))[seq(2, 60, 3)], ADT = c(2, 5))
  padded <- Map(function(x, rows) x * !seq_len(nrow(x)) %in% rows, CITE, rows)
  expect_identical(get_projected_coordinates(run_projection(padded, FIT)),
                   get_projected_coordinates(run_projection(Map(function(x, rows) x[-rows, ], CITE, rows), FIT)))
})

test_that("genes that a layer has no rows for are unmeasured", {
  skip_if_not(has_seurat5(), "Layers came with Seurat 5")
  object <- SeuratObject::CreateSeuratObject(list(a = CITE$RNA[, 1:120], b = CITE$RNA[-(1:9), 121:240]))
  modality <- resolve_input(object)$RNA
  expect_setequal(modality$features[list_unmeasured_features(modality)], paste0("Gene", 1:9))
})

test_that("a query's small panel does not block its RNA", {
  read_names <- function(rows, ...) {
    names(resolve_query(replace_assays(ADT = CITE$ADT[rows, , drop = FALSE]), FIT$model$modalities, ...)$modalities)
  }
  expect_identical(read_names(1:3, require_all = FALSE), c("RNA", "ADT"))
  expect_identical(read_names(1, require_all = FALSE), "RNA")
  expect_classed_error(read_names(1:3), "features for only")
})

test_that("a targeted gene panel can be mapped, but not used for prediction", {
  data <- SimulateMultimodal(200, "RNA", as = "list")
  metadata <- run_embedding(data, NULL)$model$modalities
  read_genes <- function(count, ...) resolve_query(list(RNA = data$RNA[1:count, ]), metadata, ...)
  expect_named(read_genes(200, require_all = FALSE)$modalities, "RNA")
  expect_classed_error(read_genes(200), "features for only")
  expect_classed_error(read_genes(100, require_all = FALSE), "features for only")
})

test_that("genes that only some cells of another sample express are zeros, in a sample and in a query", {
  withr::local_seed(1)
  counts <- SimulateMultimodal(1000, "RNA", as = "list", features = c(RNA = 400))$RNA
  is_mock <- seq_len(1000) <= 400
  is_infected <- !is_mock & stats::runif(1000) < 0.8
  viral <- matrix(stats::rpois(40000, 3) * rep(is_infected, each = 40), 40, dimnames = list(paste0("UL", 1:40), NULL))
  counts <- rbind(counts, viral)
  expect_length(list_unmeasured(list(RNA = counts), samples = list(is_mock)), 0)
  metadata <- run_embedding(list(RNA = counts[, !is_mock]), NULL)$model$modalities
  expect_length(list_unmeasured_features(resolve_query(list(RNA = counts[, is_mock]), metadata)$modalities$RNA), 0)
})

test_that("markers that min.cells removed from a sorted sample are zeros", {
  data <- SimulateMultimodal(1200, "RNA", as = "list", depth = c(RNA = 300))
  lineages <- attr(data, "cells")$lineage
  # Outside the B cells, the markers have the graded ambient counts of real data.
  ambient <- 10^seq(-4, -1, length.out = 40)
  means <- outer(ambient, lineages != "B") + rep(lineages == "B", each = 40)
  markers <- withr::with_seed(1, matrix(stats::rpois(length(means), means), 40, dimnames = list(paste0("M", 1:40))))
  samples <- lapply(c(a = "B", b = "T"), function(lineage) {
    counts <- rbind(data$RNA, markers)[, lineages == lineage]
    counts[Matrix::rowSums(counts > 0) >= 3, ]
  })
  expect_gt(length(setdiff(rownames(samples$a), rownames(samples$b))), 5)
  skip_if_not_installed("SeuratObject")
  objects <- Map(SeuratObject::CreateSeuratObject, samples, project = names(samples))
  merged <- merge(objects$a, objects$b)
  expect_length(list_unmeasured_features(resolve_input(merged, samples = list("orig.ident"))$RNA), 0)
})

test_that("an antibody that one denoised sample lacks is unmeasured, and those of other cell types are not", {
  data <- SimulateMultimodal(900, "ADT", as = "list", features = c(ADT = 20))
  cells <- cbind(attr(data, "cells"), sample = 1:2)
  denoised <- data$ADT * (t(t(as.matrix(data$ADT)) / Matrix::colSums(data$ADT)) > 0.04)
  expect_length(list_unmeasured(list(ADT = denoised), cells), 0)
  antibody <- names(which.min(abs(Matrix::rowMeans(denoised > 0) - 0.3)))
  denoised[antibody, cells$sample == 2] <- 0
  expect_identical(list_unmeasured(list(ADT = denoised), cells), antibody)
})

test_that("`unmeasured` reaches a query in every function that reads one", {
  padded <- replace_assays(ADT = CITE$ADT * !rownames(CITE$ADT) %in% "CD2")
  model <- TrainModalityModel(CITE, "ADT", "RNA", method = "ridge", verbose = FALSE)
  expected <- predict(model, padded, unmeasured = FALSE)
  expect_gt(max(abs(predict(model, padded) - expected)), 0.1)
  reference <- BuildReference(CITE, predict = "RNA", fit = FIT, method = "ridge", verbose = FALSE)
  expect_equal(run_projection(padded, reference, unmeasured = FALSE)$predicted_RNA[, ], expected[, ])
  actual <- PredictModality(padded, "ADT", "RNA", "ridge", reference = CITE, unmeasured = FALSE, verbose = FALSE)
  expect_equal(actual$predicted_RNA[, ], expected[, ])
})
