HASHTAGS <- `rownames<-`(CITE$ADT[1:3, 240:1], paste0("Hashtag", 1:3))
colnames(HASHTAGS) <- colnames(CITE$ADT)

test_that("the kind follows the features where the name says nothing", {
  data <- list(CSP = CITE$ADT, panel = CITE$ADT, originalexp = CITE$RNA * 0.93, X = log1p(CITE$RNA))
  expect_identical(unname(vapply(resolve_input(data), `[[`, "", "kind")), c("adt", "adt", "rna", "rna"))
})

test_that("controls are recognized, and genes and antibodies with similar names are not", {
  controls <- c(HTO_A = "hashtag", `Hashtag-3_TotalSeqC` = "hashtag", CMO301 = "hashtag", sgTP53 = "guide",
                `TP53-sg1` = "guide", `IgG1-control` = "isotype", IgG2bKiso = "isotype", Mouse_IgG1 = "isotype")
  expect_identical(classify_controls(names(controls), "adt"), unname(controls))
  expect_true(all(is.na(classify_controls(c("IgG", "IgGFc", "IgD", "CD85g", "Siglec.8"), "adt"))))
  expect_true(all(is.na(classify_controls(c("LMO2", "Sgk1", "IGHG1", "ISOC1", "sgg"), "rna"))))
})

test_that("hashtags and isotype controls are left out unless they are named", {
  panel <- rbind(CITE$ADT, HASHTAGS, IgG1_control = 1:240)
  expect_message_text(fit <- run_embedding(replace_assays(ADT = panel), verbose = TRUE), "leaving out the controls")
  expect_identical(get_coordinates(fit), EXPECTED_COORDINATES)
  expect_identical(get_coordinates(run_embedding(replace_assays(HTO = HASHTAGS), NULL)), EXPECTED_COORDINATES)
  expect_length(resolve_input(list(ADT = panel), features = rownames(panel))$ADT$chosen, 18)
  expect_length(resolve_input(list(HTO = HASHTAGS), "HTO")$HTO$features, 3)
  expect_true("IgG1_control" %in% resolve_input(list(ADT = panel), target = "ADT")$ADT$features)
})

test_that("feature types in one matrix are split", {
  counts <- rbind(CITE$ADT, CITE$RNA, `rownames<-`(HASHTAGS, c("a", "b", "c")))
  for (labels in list(c("Antibody Capture", "Gene Expression", "Multiplexing Capture"), c("ADT", "GEX", "HTO"))) {
    types <- rep(labels, c(14, 150, 3))
    for (as in setdiff(CONTAINERS, "list")) {
      object <- build_container(list(RNA = counts), as)
      if (as == "Seurat") {
        object[["RNA"]] <- SeuratObject::AddMetaData(object[["RNA"]], stats::setNames(types, rownames(counts)), "Type")
      } else if (as == "SingleCellExperiment") {
        SummarizedExperiment::rowData(object)$feature_types <- types
      } else {
        SummarizedExperiment::rowData(object[["RNA"]])$modality <- types
      }
      expect_identical(get_coordinates(run_embedding(object)), EXPECTED_COORDINATES)
      expect_identical(lengths(lapply(resolve_input(object, labels[1:2]), `[[`, "features"), FALSE), c(14L, 150L))
    }
  }
  skip_if_not(has_seurat5(), "Layers came with Seurat 5")
  object <- SeuratObject::CreateSeuratObject(list(`Gene Expression` = CITE$RNA, `Antibody Capture` = CITE$ADT))
  expect_identical(get_coordinates(run_embedding(object)), EXPECTED_COORDINATES)
})

test_that("a query's assays are found under other names, and a gene never stands in for an antibody", {
  metadata <- FIT$model$modalities
  expect_named(match_query_modalities(list(CSP = CITE$ADT, originalexp = CITE$RNA), metadata), c("originalexp", "CSP"))
  genes <- rbind(CITE$RNA, CITE$ADT)
  expect_named(match_query_modalities(list(RNA = genes, SCT = genes), metadata), "RNA")
  model <- train_adt(CITE, method = "ridge")
  expect_identical(predict(model, list(rna = CITE$RNA)), predict(model, CITE))
})

test_that("transposed matrices are named as the cause", {
  data <- replace_assays(RNA = `rownames<-`(CITE$RNA, replace(rownames(CITE$RNA), 1:14, rownames(CITE$ADT))))
  expect_classed_error(run_embedding(lapply(data, Matrix::t)), "transposed")
  expect_classed_error(run_projection(list(RNA = Matrix::t(CITE$RNA)), FIT), "transposed")
})

test_that("a fragment of a name is no type", {
  types <- c(scRNAseq = "RNA", RNA_soupx = "RNA", `Gene Expression` = "RNA", ADT.dsb = "ADT", Protein = "ADT",
             `Antibody Capture` = "ADT", PeakMatrix = "ATAC", `CRISPR Guide Capture` = "CRISPR", HTO = "HTO",
             `Negative Control Probe` = "Controls", TF_activity = NA, alternative_splicing = NA, multiplex_IF = NA,
             protein_activity = NA, lncRNA = NA)
  expect_identical(standardize_type(names(types)), unname(types))
  scores <- `rownames<-`(as.matrix(sqrt(CITE$ADT)) / 50, paste0("score", 1:14))
  junctions <- `rownames<-`(CITE$RNA, sprintf("chr1:%d-%d", 1000 * (1:150 %/% 2), 1000 * (1:150) + 500))
  data <- list(TF_activity = scores, multiplex_IF = scores, phospho = `rownames<-`(CITE$ADT, paste0("pSTAT", 1:14)),
               events = junctions)
  expect_identical(unname(vapply(resolve_input(data), `[[`, "", "kind")), c("other", "other", "adt", "rna"))
})

test_that("controls are recognized by product and catalog number, and similar antibodies are kept", {
  expect_setequal(classify_controls(c("HashMaxA", "TotalSeq-C0251", "A0301", "394661"), "adt"), "hashtag")
  expect_setequal(classify_controls(c("NegControlProbe_00042", "BLANK_0006"), "rna"), "probe")
  expect_setequal(classify_controls(c("LMO2", "mIgG", "Ms.IgG1", "TCR-g9", "CD4-A0072"), "adt"), NA_character_)
  expect_setequal(classify_controls(c("grna", "HASH1"), "rna"), NA_character_)
})

test_that("a gene annotation is no feature type, and Xenium's controls are", {
  expect_null(find_feature_types(data.frame(type = c("protein", "lncRNA", "guide_RNA", "pseudogene"))))
  skip_if_not_installed("SingleCellExperiment")
  counts <- rbind(CITE$RNA, `rownames<-`(HASHTAGS, c("a", "b", "c")))
  object <- build_container(list(RNA = counts), "SingleCellExperiment")
  SummarizedExperiment::rowData(object)$Type <- c(rep("Gene Expression", 150), "Negative Control Probe",
                                                  "Unassigned Codeword", "Genomic Control")
  expect_setequal(resolve_input(object)$RNA$features, rownames(CITE$RNA))
})

test_that("lineage barcodes and cells named after antibodies are not transposed", {
  barcodes <- withr::with_seed(1, replicate(150, paste(sample(c("A", "C", "G", "T"), 16, TRUE), collapse = "")))
  lineages <- `rownames<-`(CITE$RNA, barcodes)
  expect_classed_error(resolve_input(list(lineage = lineages)), "`kinds`")
  expect_named(resolve_input(list(lineage = lineages), kinds = "other"), "lineage")
  expect_named(resolve_input(list(RNA = CITE$RNA, lineage = lineages)), c("RNA", "lineage"))
  counts <- `colnames<-`(CITE$RNA, paste0(c("CD4_", "CD8_"), colnames(CITE$RNA)))
  expect_named(resolve_input(list(spliced = counts, unspliced = counts)), c("spliced", "unspliced"))
})

test_that("tiles with no end are intervals", {
  skip_if_not_installed("SingleCellExperiment")
  object <- SingleCellExperiment::SingleCellExperiment(list(TileMatrix = `rownames<-`(CITE$RNA, NULL)),
                                                       rowData = data.frame(seqnames = "chr1", start = 500 * 0:149))
  expect_identical(resolve_input(object)[[1]]$features[1:2], c("chr1-0-499", "chr1-500-999"))
})
