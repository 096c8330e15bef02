LOG_RNA <- normalize_logarithmically(CITE$RNA)

describe_target <- function(object, ...) {
  unlist(resolve_input(object, "ADT", target = "ADT", ...)$ADT[c("layer", "source")])
}

test_that("a data layer is read only where every sample is normalized", {
  normalized <- log1p(CITE$ADT)
  partly_raw <- cbind(normalized[, 1:200], CITE$ADT[, 201:240])
  for (as in LAYERED_CONTAINERS) {
    object <- build_container(CITE, as)
    expect_identical(describe_target(set_data_layer(object, "ADT", normalized)), c(layer = "data", source = "data"))
    for (values in list(CITE$ADT, partly_raw)) for (layer in list(NULL, "data")) {
      if (as == "Seurat" && identical(values, CITE$ADT)) next
      expect_identical(describe_target(set_data_layer(object, "ADT", values), layer = layer)[["source"]], "counts")
    }
  }
})

test_that("a copy of fractional counts is not taken as normalized", {
  skip_if_not_installed("SingleCellExperiment")
  object <- build_container(replace_assays(ADT = CITE$ADT * 0.93), "SingleCellExperiment")
  expect_identical(describe_target(set_data_layer(object, "ADT", CITE$ADT * 0.93))[["source"]], "counts")
})

test_that("raw and normalized cells with no counts to fall back on are an error", {
  expect_classed_error(resolve_input(list(RNA = cbind(LOG_RNA[, 1:200], CITE$RNA[, 201:240]))),
                       "raw counts in some cells")
})

test_that("counts are found under any usual name, and at any depth", {
  expect_identical(resolve_input(list(RNA = sign(CITE$RNA) * 0.93 + (CITE$RNA > 2) * 0.93))$RNA$source, "counts")
  expect_identical(resolve_input(list(RNA = log1p(CITE$RNA) / log(2)))$RNA$source, "data")
  skip_if_not_installed("SingleCellExperiment")
  object <- SingleCellExperiment::SingleCellExperiment(list(X = LOG_RNA, raw_counts = CITE$RNA))
  expect_identical(resolve_input(object)$RNA$layer, "raw_counts")
})

test_that("a placeholder among normalized values names its cell", {
  values <- as.matrix(log1p(CITE$ADT))
  values[, 7] <- -9999
  expect_classed_error(resolve_input(list(ADT = values)), "\"cell007\"")
})

test_that("layers are samples only if their cells are disjoint", {
  skip_if_not(has_seurat5(), "Layers came with Seurat 5")
  object <- build_container(CITE, "Seurat")
  SeuratObject::LayerData(object, "counts.sample1") <- CITE$RNA[, 1:100] * 2
  expect_identical(get_coordinates(run_embedding(object)), EXPECTED_COORDINATES)
  object[["RNA"]] <- SeuratObject::CreateAssay5Object(list(a = CITE$RNA, b = CITE$RNA * 2))
  expect_classed_error(run_embedding(object), "\"counts.a\", \"counts.b\" of \"RNA\" share cells")
  expect_identical(get_coordinates(run_embedding(object, layer = c(RNA = "counts.a"))), EXPECTED_COORDINATES)
})

test_that("a data layer of some samples does not hide the counts of the others", {
  skip_if_not(has_seurat5(), "Layers came with Seurat 5")
  object <- build_container(CITE["RNA"], "Seurat")
  object[["ADT"]] <- SeuratObject::CreateAssay5Object(list(a = CITE$ADT[, 1:30], b = CITE$ADT[, 31:240]))
  SeuratObject::LayerData(object, "data.a", assay = "ADT") <- log1p(CITE$ADT[, 1:30]) - 1
  expect_identical(describe_target(object), c(layer = "counts", source = "counts"))
  expect_identical(get_coordinates(run_embedding(object)), EXPECTED_COORDINATES)
})

test_that("a query in another log base or scale factor, or in counts, is converted", {
  reference <- run_embedding(list(RNA = LOG_RNA), NULL)
  expected <- get_projected_coordinates(run_projection(list(RNA = LOG_RNA), reference))
  for (query in list(LOG_RNA / log(10), normalize_logarithmically(CITE$RNA, 300) / log(2), CITE$RNA)) {
    expect_equal(get_projected_coordinates(run_projection(list(RNA = query), reference)), expected, tolerance = 1e-3)
  }
  subset <- normalize_logarithmically(CITE$RNA, 1e6)[1:130, ]
  expect_classed_error(run_projection(list(RNA = subset), reference), "normalized differently")
  expect_classed_error(run_projection(list(RNA = log1p(CITE$RNA)), reference), "normalized differently")
})

test_that("a model's decision holds for a single shallow cell", {
  counts <- CITE$RNA
  counts@x <- counts@x * (0.9 + seq_along(counts@x) %% 97 / 1000)
  reference <- run_embedding(list(RNA = counts), NULL)
  cell <- which.min(apply(counts, 2, max))
  expect_equal(run_projection(list(RNA = counts[, cell, drop = FALSE]), reference)$embedding,
               run_projection(list(RNA = counts), reference)$embedding[cell, , drop = FALSE], tolerance = 1e-3)
  expect_classed_error(run_projection(list(RNA = LOG_RNA[, 1, drop = FALSE]), reference), "The model read raw counts")
})

test_that("a query's own PCA is refused, and one on the reference's axes is not", {
  compute_pca <- function(cells) stats::prcomp(t(as.matrix(LOG_RNA[, cells])), rank. = 6)
  pca <- compute_pca(1:160)
  for (as in LAYERED_CONTAINERS) {
    build_object <- function(cells, scores) {
      add_reduction(build_container(subset_counts(CITE, cells), as), "pca", scores)
    }
    reference <- run_embedding(build_object(1:160, pca$x), NULL, reductions = "pca")
    expect_classed_error(run_projection(build_object(161:240, compute_pca(161:240)$x), reference),
                         "computed on its own")
    projected <- stats::predict(pca, t(as.matrix(LOG_RNA[, 161:240])))
    expect_no_error(run_projection(build_object(161:240, projected), reference))
    expect_no_error(run_projection(build_object(1:160, pca$x), reference))
  }
})

test_that("a query's own PCA is refused after cells are removed, unless `layer` declares its space", {
  compute_pca <- function(cells) stats::prcomp(t(as.matrix(LOG_RNA[, cells])), rank. = 6)
  pca <- compute_pca(1:140)
  projected <- stats::predict(pca, t(as.matrix(LOG_RNA[, 141:240])))
  own <- compute_pca(141:240)$x
  # A component's sign is arbitrary.
  own[, 1] <- -own[, 1] * sign(stats::cor(own[, 1], projected[, 1]))
  for (as in LAYERED_CONTAINERS) {
    build_object <- function(cells, scores) {
      add_reduction(build_container(subset_counts(CITE, cells), as), "pca", scores)
    }
    reference <- run_embedding(build_object(1:140, pca$x), NULL, reductions = "pca")
    query <- build_object(141:240, own)[, 1:85]
    expect_classed_error(run_projection(query, reference), "computed on its own")
    expect_identical(nrow(get_projected_coordinates(run_projection(query, reference, layer = "data"))), 85L)
    query <- build_object(141:240, projected)[, 1:85]
    expect_identical(nrow(get_projected_coordinates(run_projection(query, reference))), 85L)
  }
})

test_that("shallow fractional counts are counts, and `layer` is binding", {
  withr::local_seed(1)
  shallow <- thin_counts(CITE$RNA, 0.1)
  for (fraction in c(1, 0.02)) {
    counts <- shallow
    counts@x <- counts@x - (stats::runif(length(counts@x)) < fraction) * stats::runif(length(counts@x), 0, 0.2)
    expect_identical(resolve_input(list(RNA = counts))$RNA$source, "counts")
  }
  shallow@x <- shallow@x * stats::runif(length(shallow@x))
  for (as in CONTAINERS) {
    expect_identical(resolve_input(build_container(list(RNA = shallow), as), layer = "counts")$RNA$source, "counts")
  }
})

test_that("`layer` overrides the check of a query's scale", {
  dsb <- as.matrix(log1p(CITE$ADT)) - 3
  reference <- run_embedding(list(ADT = dsb), NULL)
  expect_classed_error(run_projection(list(ADT = dsb / 2), reference), "pass `layer = \"data\"`")
  expect_true(all(is.finite(run_projection(list(ADT = dsb / 2), reference, layer = "data")$embedding)))
  model <- TrainModalityModel(replace_assays(ADT = dsb), "ADT", "RNA", method = "ridge", verbose = FALSE)
  expect_identical(dim(predict(model, dsb / 2, layer = "data")), dim(CITE$RNA))
})

test_that("raw counts at another depth map onto an SCT reference", {
  skip_if_not_installed("Seurat")
  object <- build_container(REFERENCE_COUNTS["RNA"], "Seurat", REFERENCE_CELLS)
  reference <- run_embedding(suppressWarnings(Seurat::SCTransform(object, verbose = FALSE)), "SCT")
  cells <- run_projection(list(RNA = QUERY_COUNTS$RNA * 5), reference, labels = list(label = "lineage"))$cells
  expect_gt(compute_label_accuracy(cells, "lineage"), 0.97)
})
