# Six types of paired cells, in which the three peaks of a gene follow its expression.
simulate_linked_cells <- function(cell_count = 1500, gene_count = 400) {
  withr::local_seed(1)
  types <- sample(LETTERS[1:6], cell_count, TRUE, c(4, 3, 2, 2, 1, 1))
  programs <- matrix(stats::rnorm(gene_count * 6, 1.5, 0.3) * (stats::runif(gene_count * 6) < 0.12), gene_count)
  draw_assay <- function(effects, depth, features) {
    rates <- exp(stats::rnorm(nrow(effects), sd = 0.7) + effects)[, match(types, LETTERS)]
    rates <- sweep(rates, 2, depth * stats::rlnorm(cell_count, sdlog = 0.4) / colSums(rates), "*")
    Matrix::Matrix(stats::rpois(length(rates), rates), nrow(rates), sparse = TRUE,
                   dimnames = list(features, sprintf("cell%04d", seq_len(cell_count))))
  }
  genes <- data.frame(seqnames = "1", start = 1e5 * seq_len(gene_count), end = 1e5 * seq_len(gene_count) + 2e4,
                      gene_name = paste0("Gene", seq_len(gene_count)))
  starts <- rep(genes$start, each = 3) + c(0, 5e3, 1e4)
  peak_effects <- 0.7 * programs[rep(seq_len(gene_count), each = 3), ] + stats::rnorm(18 * gene_count, sd = 0.3)
  counts <- list(RNA = draw_assay(programs, 600, genes$gene_name),
                 ATAC = draw_assay(peak_effects, 400, format_peaks("chr1", starts, starts + 500)),
                 ADT = draw_assay(2 * diag(6)[rep(1:6, 2), ], 500, paste0("CD", 1:12)))
  list(counts = counts, types = stats::setNames(types, colnames(counts$RNA)), genes = genes)
}

LINKED <- simulate_linked_cells()
ATLAS <- subset_counts(LINKED$counts, 1:600)
BRIDGE <- subset_counts(LINKED$counts, 601:1000)
QUERY <- subset_counts(LINKED$counts, 1001:1500)
ATLAS_FIT <- run_embedding(ATLAS, "RNA", control = NULL)
SHUFFLED_GENES <- transform(LINKED$genes, gene_name = withr::with_seed(1, sample(gene_name)))
UNPAIRED_BRIDGE <- list(RNA = BRIDGE$RNA, ATAC = `colnames<-`(BRIDGE$ATAC, rev(colnames(BRIDGE$ATAC))))

build_atlas <- function(fit = ATLAS_FIT, ...) BuildReference(fit, labels = LINKED$types, verbose = FALSE, ...)
compute_type_accuracy <- function(result) {
  mean((result$cells$predicted.label == LINKED$types[rownames(result$cells)]) %in% TRUE)
}

test_that("gene coordinates give an ATAC query labels, scores, coordinates and RNA", {
  reference <- build_atlas(annotation = LINKED$genes)
  result <- run_projection(QUERY["ATAC"], reference)
  expect_gt(compute_type_accuracy(result), 0.95)
  expect_gt(mean(result$cells$mapping.score >= 0.5), 0.9)
  centers <- rowsum(ATLAS_FIT$embedding, LINKED$types[1:600]) / c(table(LINKED$types[1:600]))
  nearest <- apply(result$embedding, 1, function(point) names(which.min(colSums((t(centers) - point)^2))))
  expect_gt(mean(nearest == LINKED$types[1001:1500]), 0.95)
  center_genes <- function(x) c(x - rowMeans(x))
  measured <- as.matrix(normalize_logarithmically(QUERY$RNA))[rownames(result$predicted_RNA), ]
  expect_gt(stats::cor(center_genes(result$predicted_RNA), center_genes(measured)), 0.25)
  expect_null(run_projection(QUERY["ATAC"], reference, predict = FALSE)$predicted_RNA)
  expect_equal(summary(reference)$role, c("modality", "labels", "annotation"))
})

test_that("gene coordinates label an RNA query from an ATAC atlas", {
  reference <- build_atlas(run_embedding(ATLAS, "ATAC"), annotation = LINKED$genes)
  expect_gt(compute_type_accuracy(run_projection(QUERY["RNA"], reference)), 0.95)
})

test_that("a bridge maps any modality in either direction", {
  reference <- build_atlas(bridge = BRIDGE)
  expect_gt(compute_type_accuracy(run_projection(QUERY["ATAC"], reference)), 0.95)
  expect_gt(compute_type_accuracy(run_projection(list(protein = QUERY$ADT), reference, batch = TRUE)), 0.95)
  expect_equal(rownames(ModelPeaks(reference)), rownames(QUERY$ATAC))
  reverse <- build_atlas(run_embedding(ATLAS, "ADT"), bridge = BRIDGE[c("RNA", "ADT")])
  expect_gt(compute_type_accuracy(run_projection(QUERY["RNA"], reverse)), 0.95)
})

test_that("with a bridge and without batch, a cell gets the same result alone", {
  reference <- build_atlas(annotation = LINKED$genes, bridge = BRIDGE[c("RNA", "ATAC")])
  together <- run_projection(QUERY["ATAC"], reference)
  expect_gt(compute_type_accuracy(together), 0.95)
  expect_equal(run_projection(subset_counts(QUERY["ATAC"], 7), reference)$cells, together$cells[7, ], tolerance = 1e-3)
})

test_that("a bridge keeps a sorted population in its type", {
  reference <- build_atlas(annotation = LINKED$genes, bridge = BRIDGE[c("RNA", "ATAC")])
  sorted <- subset_counts(QUERY["ATAC"], LINKED$types[1001:1500] == "A")
  expect_gt(compute_type_accuracy(run_projection(sorted, reference, batch = TRUE)), 0.95)
})

test_that("a type that the atlas lacks gets a low mapping score", {
  fit <- run_embedding(subset_counts(ATLAS, LINKED$types[1:600] != "C"), "RNA")
  for (reference in list(build_atlas(fit, annotation = LINKED$genes), build_atlas(fit, bridge = BRIDGE))) {
    is_kept <- run_projection(QUERY["ATAC"], reference, batch = TRUE)$cells$mapping.score >= 0.5
    expect_lt(mean(is_kept[LINKED$types[1001:1500] == "C"]), 0.3)
    expect_gt(mean(is_kept[LINKED$types[1001:1500] != "C"]), 0.8)
  }
})

test_that("shuffled genes and unpaired cells find nothing, and do not change the other source's result", {
  map_atac <- function(...) run_projection(QUERY["ATAC"], build_atlas(...), batch = TRUE)$cells
  expect_classed_error(map_atac(annotation = SHUFFLED_GENES), "no better than by chance")
  expect_classed_error(map_atac(bridge = UNPAIRED_BRIDGE), "no better than by chance")
  expect_equal(map_atac(annotation = SHUFFLED_GENES, bridge = BRIDGE), map_atac(bridge = BRIDGE))
  expect_warning(cells <- map_atac(annotation = LINKED$genes, bridge = UNPAIRED_BRIDGE), "It is not used")
  expect_equal(cells, map_atac(annotation = LINKED$genes))
})

test_that("every container gives the same result, in any order of cells and with any thread count", {
  cells <- data.frame(type = LINKED$types)
  expected <- run_projection(QUERY["ATAC"], build_atlas(annotation = LINKED$genes, bridge = BRIDGE), batch = TRUE)
  for (container in CONTAINERS) {
    reference <- build_atlas(annotation = LINKED$genes, bridge = build_container(BRIDGE, container, cells))
    query <- build_container(subset_counts(QUERY["ATAC"], 500:1), container, cells)
    result <- run_projection(query, reference, batch = TRUE, threads = 1)
    expect_identical(get_projected_coordinates(result), get_projected_coordinates(expected))
    expect_identical(get_projected_coordinates(run_projection(if (isS4(result)) result else query, reference,
                                                              batch = TRUE)), get_projected_coordinates(expected))
  }
})

test_that("a Signac query's own annotation is the default", {
  skip_if_not_installed("Seurat")
  skip_if_not_installed("GenomicRanges")
  query <- build_container(QUERY["ATAC"], "Seurat", data.frame(type = LINKED$types))
  attr(query@assays$ATAC, "annotation") <- GenomicRanges::makeGRangesFromDataFrame(LINKED$genes, TRUE)
  result <- run_projection(query, build_atlas())
  expect_gt(mean(result$predicted.label == result$type), 0.95)
  expect_true(is_prediction(result, "predicted_RNA"))
})

test_that("invalid sources and queries raise classed errors", {
  reference <- build_atlas(annotation = LINKED$genes)
  expect_classed_error(run_projection(QUERY["ATAC"], build_atlas()), "Pass `annotation` or `bridge`")
  expect_classed_error(run_projection(QUERY["ATAC"], reference, batch = FALSE), "`batch` cannot be FALSE")
  expect_classed_error(run_projection(subset_counts(QUERY["ATAC"], 1:10), reference), "at least 50 cells")
  expect_classed_error(build_atlas(annotation = transform(LINKED$genes, gene_name = paste0("x", gene_name))),
                       "names only 0 genes")
  expect_classed_error(build_atlas(bridge = BRIDGE["ATAC"]), "`bridge` must pair")
  expect_classed_error(build_atlas(bridge = "multiome"), "`bridge` must be paired cells")
  expect_classed_error(build_atlas(bridge = subset_counts(BRIDGE, 1:20)), "only 20 cells have both")
})

test_that("in a mosaic fit, labels reach the cells of another modality", {
  mosaic <- run_embedding(list(RNA = cbind(ATLAS$RNA, BRIDGE$RNA), ATAC = BRIDGE$ATAC), NULL)
  labels <- data.frame(label = LINKED$types[1:600], value = 0.5 + (LINKED$types[1:600] == "A"))
  result <- run_projection(QUERY["ATAC"], mosaic, labels = labels)
  expect_gt(compute_type_accuracy(result), 0.95)
  expect_gt(stats::cor(result$cells$predicted.value, LINKED$types[1001:1500] == "A"), 0.9)
})

test_that("predicted RNA maps onto a reference that read counts", {
  query <- PredictModality(QUERY["ATAC"], "ATAC", "RNA", reference = BRIDGE, verbose = FALSE)
  expect_gt(compute_type_accuracy(run_projection(query, build_atlas(), assays = c(RNA = "predicted_RNA"))), 0.9)
})

test_that("a query with its own peaks is mapped while they overlap enough", {
  reference <- build_atlas(run_embedding(ATLAS, "ATAC"))
  expect_gt(compute_type_accuracy(run_projection(list(ATAC = QUERY$ATAC[1:360, ]), reference)), 0.85)
  expect_classed_error(run_projection(list(ATAC = QUERY$ATAC[1:40, ]), reference), "ModelPeaks()")
})
