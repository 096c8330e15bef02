match_antibodies <- function(query, reference) c(match_features(query, reference, "adt"))

test_that("antibodies match across prefixes, suffixes, punctuation and aliases", {
  spellings <- list(
    CD4 = c("CD4_TotalSeqB", "CD4-TotalSeq-C", "cd4", "CD4.1", "adt_CD4", "CD4-prot", "anti-human CD4", "Hu.CD4_RPA.T4",
            "CD4-TGTTCCCGCTCAACT", "CD4:SK3|CD4|AHS0032|pAbO", "CD4-A0072", "CD4_TotalSeqB.1"),
    CD279 = c("PD-1", "PD1_TotalSeqA", "PD.1", "CD279 (PD-1)", "PD-1.1", "CD279-PD1"),
    `HLA-DR` = c("HLA.DR", "HLADR", "HLA_DR_ADT"), CD45RA = c("CD45-RA", "cd45ra"), CD8 = "CD8a",
    CD197 = c("CCR7", "CD197-CCR7"), TCRgd = c("TCR.g.d", "TCR\u03b3\u03b4"), `LOX-1` = "lox.1"
  )
  reference <- c(names(spellings), "CD45RO", "CD41", "CD45")
  for (i in seq_along(spellings)) for (spelling in spellings[[i]]) {
    expect_identical(match_antibodies(spelling, reference), i, label = spelling)
  }
})

test_that("different antibodies and clones are never matched", {
  pairs <- list(c("CD45RA", "CD45RO"), c("CD45RA", "CD45"), c("CD3.1", "CD31"), c("CD45.1", "CD45.2"),
                c("CD45.1", "CD45"), c("CD3.1", "CD3.2"), c("CD4:SK3", "CD4_RPA.T4"), c("CD8b", "CD8a"),
                c("CD11a.CD18", "CD11a"), c("Siglec.8", "Siglec.9"), c("PD-1", "PD-L1"), c("\u4e00", "\u4e8c"))
  for (pair in pairs) expect_identical(match_antibodies(pair[1], pair[2]), NA_integer_, label = pair[1])
  expect_identical(match_antibodies("CD3", c("CD3-1", "CD3-2")), NA_integer_)
  expect_identical(match_antibodies(c("CD3-1", "CD3-2"), "CD3"), c(NA_integer_, NA))
  expect_identical(match_antibodies(c("cd3.2", "cd8a", "cd8"), c("CD3-1", "CD3-2", "CD8", "CD8a")), c(2L, 4L, 3L))
})

test_that("genes match without letter case or Ensembl versions, where that is unambiguous", {
  reference <- c("ENSG00000000001", "ENSG00000000002.5", "CD4", "AL1.1", "dl", "Dl")
  query <- c("ENSG00000000001.9", "ENSG00000000002", "Cd4", "AL1.2", "DL")
  expect_identical(c(match_features(query, reference, "rna")), c(1:3, NA, NA))
})

test_that("peaks parse in any usual spelling", {
  names <- c("chr1:1000-2000", "1_1000_2000", "chr1.1000.2000", "chr1:1000-2000:+", "chr1:1,000-2,000", "X1.1000.2000",
             "chr1-1000-2000-*", "Chr1:1000-2000(-)")
  expect_identical(lapply(parse_peaks(names)[-1], unique), list(chromosome = "1", start = 1000, end = 2000))
  expect_identical(match_peaks(c("MT-5-9", "chrUn-KI1v1-5-9"), c("chrUn_KI1v1:1-20", "chrM:1-20")), 2:1)
})

# The result of merge() on two samples that name their rows differently.
merge_spellings <- function(counts, is_second, names) {
  second <- `rownames<-`(counts %*% Matrix::Diagonal(x = 1 * is_second), names)
  `colnames<-`(rbind(counts %*% Matrix::Diagonal(x = 1 * !is_second), second), colnames(counts))
}

test_that("samples that spell their features differently give the result of one spelling", {
  is_second <- seq_len(240) > 100
  merged <- replace_assays(ADT = merge_spellings(CITE$ADT, is_second, paste0(rownames(CITE$ADT), "_TotalSeqB")),
                           RNA = merge_spellings(CITE$RNA, is_second, toupper(rownames(CITE$RNA))))
  expect_message_text(fit <- run_embedding(merged, verbose = TRUE), "joined 14 features")
  expect_identical(get_coordinates(fit), EXPECTED_COORDINATES)
  renamed <- replace_assays(RNA = merge_spellings(CITE$RNA, is_second, paste0("id", 1:150)))
  fit <- run_embedding(renamed, feature.map = stats::setNames(rownames(CITE$RNA), paste0("id", 1:150)))
  expect_identical(get_coordinates(fit), EXPECTED_COORDINATES)
})

test_that("two clones in one panel stay two features", {
  panel <- `rownames<-`(CITE$ADT, replace(rownames(CITE$ADT), 2, "CD1.1"))
  expect_length(resolve_input(list(ADT = panel))$ADT$features, 14)
})

test_that("peaks that samples called separately are joined, and overlapping peaks of one sample are not", {
  counts <- SimulateMultimodal(300, "ATAC", as = "list", features = c(ATAC = 300))$ATAC
  peaks <- parse_peaks(rownames(counts))
  shifted <- format_peaks(peaks$seqnames, peaks$start + 40, peaks$end + 40)
  merged <- merge_spellings(counts, seq_len(300) > 100, shifted)
  expect_identical(get_coordinates(run_embedding(list(ATAC = merged), NULL)),
                   get_coordinates(run_embedding(list(ATAC = counts), NULL)))
  expect_length(resolve_input(list(ATAC = rbind(counts, `rownames<-`(counts, shifted))))$ATAC$features, 600)
})

test_that("a symbol column links Ensembl identifiers, on either side", {
  skip_if_not_installed("SingleCellExperiment")
  object <- build_container(CITE, "SingleCellExperiment")
  SummarizedExperiment::rowData(object)$Symbol <- rownames(object)
  rownames(object) <- sprintf("ENSG%011d", 1:150)
  expect_identical(get_projected_coordinates(run_projection(object, FIT)),
                   get_projected_coordinates(run_projection(CITE, FIT)))
  reference <- run_embedding(object)
  expect_identical(get_projected_coordinates(run_projection(CITE, reference)),
                   get_projected_coordinates(run_projection(object, reference)))
})

test_that("peaks without row names are matched by their ranges, never by position", {
  skip_if_not_installed("SingleCellExperiment")
  counts <- SimulateMultimodal(200, "ATAC", as = "list", features = c(ATAC = 300))$ATAC
  build_experiment <- function(rows) {
    ranges <- GenomicRanges::GRanges(sub("-", ":", rownames(counts)[rows]))
    SingleCellExperiment::SingleCellExperiment(list(counts = `rownames<-`(counts[rows, ], NULL)), rowRanges = ranges)
  }
  reference <- run_embedding(build_experiment(1:300), NULL)
  expect_identical(get_projected_coordinates(run_projection(build_experiment(300:11), reference)),
                   get_projected_coordinates(run_projection(list(RNA = counts[11:300, ]), reference)))
  unnamed <- `rownames<-`(counts, NULL)
  expect_classed_error(run_projection(list(ATAC = unnamed[-1, ]), run_embedding(list(ATAC = unnamed), NULL)),
                       "no names")
})

test_that("clone suffixes are ignored, and species, gene segments and phosphosites are not", {
  panel <- c("Hu.CD38_HIT2", "Hu.CD138_DL.101", "Hu.HLA.DR_L243", "CD105_43A3", "Hu.CD226_11A8", "Hu.TCR.AB")
  expect_identical(match_antibodies(panel, c("CD38", "CD138", "HLA-DR", "CD105", "CD226", "TCRab")), 1:6)
  pairs <- list(c("Hu.CD45", "Ms.CD45"), c("TCR-Vb13.1", "TCR-Vb13"), c("CD247-pY142", "CD247"), c("CD44-v6", "CD44"))
  for (pair in pairs) expect_identical(match_antibodies(pair[1], pair[2]), NA_integer_, label = pair[1])
  expect_identical(match_antibodies(c("anti-mouse CD45", "anti-human CD45"), c("Hu.CD45", "Ms.CD45")), 2:1)
  chimera <- rbind(CITE$ADT, Hu.CD45 = rep(c(0, 50), 120), Ms.CD45 = rep(c(50, 0), 120))
  expect_length(resolve_input(list(ADT = chimera))$ADT$features, 16)
})
