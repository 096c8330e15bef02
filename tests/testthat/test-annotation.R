GENES <- withr::with_seed(1, data.frame(
  seqnames = paste0("chr", rep(1:4, 150)), start = round(stats::runif(600, 1e6, 1e8)),
  gene_name = sprintf("Gene%03d", 1:600), strand = c("+", "-", "+")
))
GENES$end <- GENES$start + 2e4
PEAKS <- local({
  starts <- c(ifelse(GENES$strand == "-", GENES$end, GENES$start) - 200,
              withr::with_seed(2, round(stats::runif(6000, 1e6, 1e8))))
  format_peaks(GENES$seqnames, starts, starts + 400)
})

test_that("records are merged into genes, under any chromosome spelling", {
  exons <- data.frame(seqnames = c("1", "1", "patch", "MT"), start = c(500, 100, 1, 5), end = c(900, 200, 5000, 50),
                      gene_name = c("A", "A", "A", "B"), strand = c(-1, -1, 1, 1))
  genes <- resolve_annotation(exons)
  expect_equal(genes[c("gene_name", "start", "end", "strand")],
               data.frame(gene_name = c("A", "B"), start = c(100, 5), end = c(900, 50), strand = c("-", "+")))
  peaks <- c("chr1:10-50", "chr1:950-990", "chrM-10-20", "chr2-100-200")
  expect_equal(find_nearby_peaks(genes, peaks, 100, 0), data.frame(gene = 1:2, peak = 2:3, distance = c(50, 0)))
  expect_equal(find_nearby_peaks(genes, peaks, 100)$peak, 1:3)
})

test_that("genes are matched by name or by identifier", {
  genes <- resolve_annotation(cbind(GENES[1:2, ], gene_id = c("ENSG00000000001", "ENSG00000000002")))
  expect_equal(match_annotated_genes(c("ENSG00000000002.4", "GENE001", "other"), genes), c(2, 1, NA))
})

test_that("another genome build raises an error", {
  expect_equal(nrow(resolve_annotation(GENES, peaks = PEAKS)), 600)
  shifted <- transform(GENES, start = start + 3e5, end = end + 3e5)
  expect_classed_error(resolve_annotation(shifted, peaks = PEAKS), "another genome build")
  expect_classed_error(resolve_annotation(transform(GENES, seqnames = "2L"), peaks = PEAKS), "shares no chromosome")
  starts <- rep(seq(0, 1e8, 5e4), each = 4)
  expect_equal(nrow(resolve_annotation(shifted, peaks = format_peaks(1:4, starts, starts + 5e4))), 600)
})

test_that("an invalid annotation raises a classed error", {
  expect_classed_error(resolve_annotation("genes.gtf"), "`annotation` must be a GRanges")
  expect_classed_error(resolve_annotation(GENES[-3]), "lacks the columns \"gene_name\"")
  expect_classed_error(resolve_annotation(transform(GENES, end = 0)), "start <= end")
})

test_that("the default is a Signac assay's annotation or the genes' rowRanges", {
  expect_null(resolve_annotation(NULL, lapply(CONTAINERS, build_container, counts = CITE)))
  skip_if_not_installed("SingleCellExperiment")
  ranges <- GenomicRanges::makeGRangesFromDataFrame(GENES[1:150, ], keep.extra.columns = TRUE)
  expected <- resolve_annotation(GENES[1:150, ])
  expect_equal(resolve_annotation(ranges), expected)
  experiment <- SingleCellExperiment::SingleCellExperiment(
    list(counts = unname(as.matrix(CITE$RNA))), rowRanges = stats::setNames(ranges[, 0], ranges$gene_name)
  )
  expect_equal(resolve_annotation(NULL, list(experiment)), expected)
  expect_equal(resolve_annotation(NULL, list(list(RNA = experiment))), expected)
  skip_if_not_installed("Seurat")
  object <- build_container(CITE, "Seurat")
  attr(object@assays$ADT, "annotation") <- ranges
  expect_equal(resolve_annotation(NULL, list(object)), expected)
})
