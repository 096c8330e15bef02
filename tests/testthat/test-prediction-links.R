# 150 genes, each with 8 peaks in its window. Accessibility and both depths vary widely, the depths are correlated, and
# two cell types differ in a third of the features. The first 30 genes each follow their third peak.
simulate_links <- function(cell_count = 1500) {
  withr::local_seed(1)
  cells <- paste0("cell", seq_len(cell_count))
  depths <- rlnorm(cell_count, sdlog = 0.6)
  type <- rep_len(c(-1, 1), cell_count)
  draw_rates <- function(count, meanlog) {
    rlnorm(count, meanlog) * exp(outer(rnorm(count, sd = 0.5) * (runif(count) < 1 / 3), type))
  }
  peak_rates <- draw_rates(1200, -2)
  gene_rates <- draw_rates(150, 0)
  linked <- 8 * (0:29) + 3
  activity <- matrix(rbinom(30 * cell_count, 1, 0.3), 30)
  peak_rates[linked, ] <- 0.05 + activity
  gene_rates[1:30, ] <- 0.3 + 2 * activity
  genes <- data.frame(seqnames = paste0("chr", rep(1:10, each = 15)), start = 2e6 * (1:15),
                      gene_name = paste0("G", 1:150))
  genes$end <- genes$start + 1e4
  starts <- rep(genes$start, each = 8) + c(-3e5, -1e5, -2e4, 2e3, 3e4, 6e4, 2e5, 4e5)
  peaks <- format_peaks(rep(genes$seqnames, each = 8), starts, starts + 500)
  draw_counts <- function(rates, names) {
    rates <- sweep(rates, 2, depths * rlnorm(cell_count, sdlog = 0.2), "*")
    Matrix::Matrix(rpois(length(rates), rates), nrow(rates), dimnames = list(names, cells), sparse = TRUE)
  }
  list(counts = list(RNA = draw_counts(gene_rates, genes$gene_name), ATAC = draw_counts(peak_rates, peaks)),
       genes = genes, planted = paste(genes$gene_name[1:30], peaks[linked]))
}
simulation <- simulate_links()

predict_genes <- function(object, annotation = simulation$genes, ...) {
  PredictModality(object, "ATAC", "RNA", "ridge", annotation = annotation, verbose = FALSE, ...)
}
explain <- function(...) ExplainPrediction(..., verbose = FALSE)
result <- predict_genes(simulation$counts)
links <- explain(result)

test_that("planted links rank first, with their distances, and other pairs have uniform p-values", {
  is_planted <- paste(links$target, links$input) %in% simulation$planted
  expect_identical(nrow(links), 1200L)
  expect_lt(max(links$p.value[is_planted]), 0.02)
  expect_true(all(links$distance[is_planted] == 19500 & links$correlation[is_planted] > 0))
  expect_gte(sum(is_planted & !duplicated(links$target)), 27)
  expect_lt(abs(mean(links$p.value[!is_planted] < 0.05) - 0.05), 0.02)
})

test_that("shuffled cells give calibrated p-values at every accessibility, and a warning", {
  shuffled <- simulation$counts
  colnames(shuffled$RNA) <- withr::with_seed(2, sample(colnames(shuffled$RNA)))
  expect_warning(object <- predict_genes(shuffled), class = "neuromdavis_skill_warning")
  expect_warning(table <- explain(object), class = "neuromdavis_skill_warning")
  accessibility <- cut(rank(Matrix::rowSums(shuffled$ATAC > 0)[table$input]), 3)
  expect_lt(max(tapply(table$p.value < 0.05, accessibility, mean)), 0.08)
  expect_gt(mean(table$p.value < 0.05), 0.025)
})

test_that("a model, a reference and every container give the same links and the same prediction", {
  columns <- c("target", "input", "distance", "correlation", "p.value")
  model <- TrainModalityModel(simulation$counts, "ATAC", "RNA", "ridge", annotation = simulation$genes, verbose = FALSE)
  expect_identical(explain(model)[columns], links[columns])
  reference <- BuildReference(simulation$counts, predict = "RNA", method = "ridge", annotation = simulation$genes,
                              verbose = FALSE)
  expect_identical(explain(reference), explain(model))
  query <- PredictModality(simulation$counts["ATAC"], reference = model, verbose = FALSE)
  expect_identical(explain(query), explain(model))
  cells <- data.frame(sample = rep("a", 1500), row.names = colnames(simulation$counts$RNA))
  for (as in CONTAINERS) expect_equal(explain(predict_genes(build_container(simulation$counts, as, cells))), links)
  plain <- predict_genes(simulation$counts, NULL)
  expect_identical(strip_metadata(plain$predicted_RNA), strip_metadata(result$predicted_RNA))
  all_inputs <- explain(result, "G1", nearby = FALSE)
  expect_identical(all_inputs, explain(plain, "G1"))
  nearby <- explain(result, "G1", top = 3)
  expect_equal(nearby$attribution, all_inputs$attribution[match(nearby$input, all_inputs$input)])
})

test_that("links are drawn along the genome", {
  layers <- ggplot2::ggplot_build(plot(explain(result, c("G3", "G1")), top = 1))$data
  expect_identical(nrow(layers[[2]]), 16L)
  expect_equal(layers[[3]]$x, c(6, 2) - 0.01975)
  expect_equal(layers[[4]]$x, c(6, 2))
})

test_that("an annotation that cannot be used is an error", {
  renamed <- transform(simulation$genes, gene_name = paste0("other", gene_name))
  expect_classed_error(predict_genes(simulation$counts, renamed), "`gene_name`")
  expect_classed_error(predict_adt(CITE, annotation = simulation$genes), "has no peaks")
  expect_classed_error(explain(predict_genes(simulation$counts, simulation$genes[1:5, ]), "G9"), "`nearby = FALSE`")
})

test_that("the genes' rowRanges are the default annotation, which is left out if it does not fit", {
  for (package in c("GenomicRanges", "SummarizedExperiment")) skip_if_not_installed(package)
  add_ranges <- function(genes) {
    ranges <- stats::setNames(GenomicRanges::makeGRangesFromDataFrame(genes), genes$gene_name)
    genes <- SummarizedExperiment::SummarizedExperiment(list(counts = simulation$counts$RNA), rowRanges = ranges)
    list(RNA = genes, ATAC = simulation$counts$ATAC)
  }
  expect_equal(explain(predict_genes(add_ranges(simulation$genes), NULL)), links)
  unplaced <- add_ranges(transform(simulation$genes, seqnames = "scaffold"))
  expect_null(explain(predict_genes(unplaced, NULL), "G1")$p.value)
})
