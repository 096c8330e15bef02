get_modality_metadata <- function(object, name) NeuroMDAVISModel(object)$modalities[[name]]

test_that("the kind of an assay comes from its name or features, and can be set", {
  data <- SimulateMultimodal(60, c("RNA", "ADT", "ATAC"), as = "list", features = c(RNA = 50, ATAC = 80))
  data <- list(a = data$RNA, Protein = data$ADT, b = data$ATAC, c = `rownames<-`(sqrt(data$RNA), paste0("trait", 1:50)),
               d = data$ADT)
  fit <- run_embedding(data, NULL, kinds = c(d = "adt"))
  expect_identical(summary(fit$model)$kind, c("rna", "adt", "atac", "other", "adt"))
  expect_message_text(run_embedding(CITE, verbose = TRUE), "\"ADT\": 14 features of kind adt, CLR within each cell")
})

test_that("the analyst's corrections are honored", {
  dsb <- t(scale(t(as.matrix(log1p(CITE$ADT)))))
  expected <- get_coordinates(run_embedding(replace_assays(ADT = dsb)))
  for (as in LAYERED_CONTAINERS) {
    object <- build_container(CITE, as)
    expect_identical(get_coordinates(run_embedding(set_data_layer(object, "ADT", dsb))), expected)
    normalized <- set_data_layer(object, "RNA", log1p(CITE$RNA))
    expect_identical(get_coordinates(run_embedding(normalized)), EXPECTED_COORDINATES)
    expect_identical(get_coordinates(run_embedding(normalized, layer = c(RNA = "data"))),
                     get_coordinates(run_embedding(replace_assays(RNA = log1p(CITE$RNA)))))
  }
})

test_that("an assay with no counts is taken as it is", {
  skip_if_not_installed("Seurat")
  object <- build_container(CITE, "Seurat")
  suppressWarnings(object[["integrated"]] <- SeuratObject::CreateAssayObject(data = log1p(CITE$RNA)))
  expect_identical(get_modality_metadata(run_embedding(object, "integrated"), "integrated")$normalization, "identity")
})

test_that("corrected counts are counts, and logarithms are not", {
  expect_identical(get_modality_metadata(run_embedding(replace_assays(RNA = CITE$RNA * 0.93)), "RNA")$source, "counts")
  expect_identical(get_modality_metadata(run_embedding(replace_assays(RNA = log1p(CITE$RNA))), "RNA")$source, "data")
})

test_that("variable features are used, unless others are named", {
  skip_if_not_installed("Seurat")
  object <- build_container(CITE, "Seurat")
  SeuratObject::VariableFeatures(object) <- chosen <- paste0("Gene", 60:21)
  expect_identical(get_coordinates(run_embedding(object)),
                   get_coordinates(run_embedding(CITE, features = list(RNA = chosen))))
  used <- function(record) record$features[record$used]
  expect_identical(used(get_modality_metadata(run_embedding(object, features = c("Gene2", "Gene1")), "RNA")),
                   c("Gene1", "Gene2"))
  expect_classed_error(run_embedding(object, features = "Gene0"), "\"Gene0\"")
})

test_that("reductions are modalities, without the LSI components that track depth", {
  data <- SimulateMultimodal(240, c("RNA", "ATAC"), as = "list", features = c(RNA = 50, ATAC = 80))
  lsi <- cbind(log(Matrix::colSums(data$ATAC)), EXPECTED_COORDINATES)
  for (as in LAYERED_CONTAINERS) {
    object <- add_reduction(build_container(data, as), "lsi", lsi)
    found <- run_embedding(object, NULL, reductions = "lsi")
    expect_identical(names(NeuroMDAVISModel(found)$modalities), "lsi")
    expect_identical(get_coordinates(found),
                     get_coordinates(run_embedding(object, NULL, reductions = "lsi", dims = 2:3)))
    expect_identical(get_modality_metadata(run_embedding(object, "RNA", reductions = "lsi", dims = list(lsi = 1:3)),
                                           "lsi")$dims, 1:3)
    expect_classed_error(run_projection(build_container(data, as), found), "reduction \"lsi\", which the query lacks")
  }
})

test_that("a misspelled name lists the ones that exist", {
  for (as in CONTAINERS) {
    object <- build_container(CITE, as)
    expect_classed_error(run_embedding(object, c("RNA", "ADTs")), "no assay \"ADTs\". Available: \"RNA\", \"ADT\"")
    expect_classed_error(run_embedding(object, reductions = "pca"), "no reduction \"pca\"")
    expect_classed_error(run_embedding(object, batch = "donor"), "\"celltype\"")
    expect_classed_error(run_embedding(object, preset = "papers"), "\"default\", \"paper\"")
    expect_classed_error(run_embedding(object, dimensions = 3), "\"dimensions\"")
  }
})

test_that("a main experiment with no name answers to the one that is no altExp", {
  skip_if_not_installed("SingleCellExperiment")
  object <- build_container(CITE, "SingleCellExperiment")
  SingleCellExperiment::mainExpName(object) <- NULL
  expect_identical(get_coordinates(run_embedding(object, c("GEX", "ADT"))), EXPECTED_COORDINATES)
  expect_classed_error(run_embedding(object, c("GEX", "protein")), "Only one of")
})

test_that("a SingleCellExperiment's altExps and reductions are those that its accessors name", {
  skip_if_not_installed("SingleCellExperiment")
  object <- add_reduction(build_container(CITE, "SingleCellExperiment"), "pca", EXPECTED_COORDINATES)
  for (object in list(object, SingleCellExperiment::SingleCellExperiment(list(counts = CITE$RNA)))) {
    expect_identical(list_assays_and_reductions(object)$assays[-1], SingleCellExperiment::altExpNames(object))
    expect_identical(list_assays_and_reductions(object)$reductions, SingleCellExperiment::reducedDimNames(object))
  }
})

test_that("a MultiAssayExperiment is matched through its sampleMap", {
  skip_if_not_installed("MultiAssayExperiment")
  renamed <- replace_assays(ADT = `colnames<-`(CITE$ADT[, 240:1], paste0("adt", 1:240)))
  map <- data.frame(assay = factor(rep(names(CITE), each = 240)), primary = c(rownames(CELLS), rev(rownames(CELLS))),
                    colname = unlist(lapply(renamed, colnames)))
  object <- MultiAssayExperiment::MultiAssayExperiment(lapply(renamed, as.matrix), CELLS, map)
  expect_identical(get_coordinates(run_embedding(object)), EXPECTED_COORDINATES)
})

test_that("a list may hold SummarizedExperiments", {
  skip_if_not_installed("SummarizedExperiment")
  data <- lapply(CITE, function(x) SummarizedExperiment::SummarizedExperiment(list(counts = x), colData = CELLS))
  expect_identical(get_coordinates(run_embedding(data, batch = "batch")), EXPECTED_COORDINATES)
})

test_that("an altExp's reduction is a modality", {
  skip_if_not_installed("SingleCellExperiment")
  object <- build_container(CITE, "SingleCellExperiment")
  SingleCellExperiment::reducedDim(SingleCellExperiment::altExp(object, "ADT"), "PCA") <- FIT$latent[, 1:5]
  expected <- get_coordinates(run_embedding(object, "RNA", reductions = "PCA"))
  object <- add_reduction(object, "PCA", EXPECTED_COORDINATES)
  expect_identical(get_coordinates(run_embedding(object, "RNA", reductions = "ADT.PCA")), expected)
})

test_that("\"ident\" names a Seurat object's identities", {
  skip_if_not_installed("Seurat")
  reference <- run_embedding(build_container(CITE, "Seurat"))
  SeuratObject::Idents(reference) <- "lineage"
  cells <- run_projection(CITE, reference, labels = c("ident", "lineage"))$cells
  expect_identical(as.character(cells$predicted.ident), cells$predicted.lineage)
})
