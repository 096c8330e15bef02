test_that("a list's metadata is matched by cell name", {
  shuffled <- structure(subset_counts(CITE, 240:1), cells = CELLS)
  expect_identical(get_cell_metadata(shuffled)$celltype, rev(CELLS$celltype))
})

test_that("a SingleCellExperiment may repeat barcodes", {
  skip_if_not_installed("SingleCellExperiment")
  object <- build_container(CITE, "SingleCellExperiment")
  colnames(object) <- rep(sprintf("barcode%03d", 1:120), each = 2)
  result <- predict_adt(run_embedding(object), method = "ridge")
  expect_identical(unname(read_reduction(result, "neuromdavis")), EXPECTED_COORDINATES)
  expect_identical(colnames(SingleCellExperiment::altExp(result, "predicted_ADT")), colnames(object))
})

test_that("a MultiAssayExperiment may map many cells to one patient", {
  skip_if_not_installed("MultiAssayExperiment")
  patients <- rep(c("p1", "p2"), 120)
  map <- data.frame(assay = factor(rep(names(CITE), each = 240)), primary = patients, colname = rownames(CELLS))
  object <- MultiAssayExperiment::MultiAssayExperiment(lapply(CITE, as.matrix),
                                                       data.frame(site = 1:2, row.names = c("p1", "p2")), map)
  expect_identical(get_coordinates(run_embedding(object, batch = "site")),
                   get_coordinates(run_embedding(CITE, batch = patients)))
  expect_true(methods::validObject(predict_adt(object, method = "ridge")))
})

test_that("a second run removes its own stale columns, and no other reduction's", {
  for (as in LAYERED_CONTAINERS) {
    object <- run_embedding(run_embedding(build_container(CITE, as)), reduction.name = "neuromdavis.2")
    columns <- names(get_cell_metadata(run_embedding(object, "RNA")))
    expect_identical(c("neuromdavis.ADT.weight", "neuromdavis.2.ADT.weight") %in% columns, c(FALSE, TRUE))
  }
})

test_that("a prediction is no default input", {
  expect_named(resolve_input(predict_adt(CITE, method = "ridge")), c("RNA", "ADT"))
})

test_that("as.Seurat() and applySCE() work after a prediction", {
  for (package in c("Seurat", "SingleCellExperiment", "scater")) skip_if_not_installed(package)
  object <- predict_adt(build_container(CITE, "SingleCellExperiment"), method = "ridge")
  predicted <- SingleCellExperiment::logcounts(SingleCellExperiment::altExp(object, "predicted_ADT"))
  normalized <- SingleCellExperiment::applySCE(object, scater::logNormCounts)
  # Seurat 5.2 cannot convert any altExp whose name has an underscore.
  SingleCellExperiment::altExps(normalized) <- SingleCellExperiment::altExps(normalized)["ADT"]
  normalized <- predict_adt(normalized, method = "ridge", layer = "counts", new.assay = "predictedADT")
  converted <- suppressWarnings(Seurat::as.Seurat(normalized))
  expect_equal(as.matrix(SeuratObject::GetAssayData(converted, assay = "predictedADT")), predicted)
})

test_that("a call says which assay it leaves out, and why a model is gone", {
  for (as in LAYERED_CONTAINERS) {
    expect_message_text(object <- run_embedding(build_container(CITE, as), NULL, verbose = TRUE),
                        "pass `assays = c(\"RNA\", \"ADT\")`")
  }
  skip_if_not_installed("Seurat")
  object <- run_embedding(build_container(CITE, "Seurat"))
  expect_match(describe_missing_model(suppressWarnings(merge(object, object)), "neuromdavis"), "merge() drops",
               fixed = TRUE)
  skip_if_not_installed("SingleCellExperiment")
  converted <- suppressWarnings(Seurat::as.SingleCellExperiment(object))
  expect_match(describe_missing_model(converted, "neuromdavis"), "conversions between containers")
})
