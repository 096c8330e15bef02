transfer_labels <- function(labels, reference = REFERENCE_FIT, ...) {
  run_projection(QUERY_COUNTS, reference, labels = labels, ...)$cells
}

test_that("several label columns give each prediction, with probabilities that sum to one", {
  cells <- transfer_labels(REFERENCE_CELLS[600:1, c("lineage", "celltype")])
  for (name in c("lineage", "celltype")) {
    classes <- unique(REFERENCE_CELLS[[name]])
    probabilities <- as.matrix(cells[paste0("predicted.", name, ".prob.", classes)])
    expect_equal(unname(rowSums(probabilities)), rep(1, 300), tolerance = 1e-5)
    expect_identical(cells[[paste0("predicted.", name)]], classes[max.col(probabilities, "first")])
    expect_identical(cells[[paste0("predicted.", name, ".score")]], unname(apply(probabilities, 1, max)))
    expect_identical(cells[[paste0("predicted.", name)]], map_labels(QUERY_COUNTS, name)$predicted.label)
  }
  expect_false(any(grepl("prob", names(transfer_labels(REFERENCE_CELLS$lineage, probabilities = FALSE)))))
})

test_that("probabilities are calibrated where RNA cannot separate two types", {
  cells <- map_labels(QUERY_COUNTS["RNA"])
  is_t_cell <- QUERY_CELLS$celltype %in% c("CD4 T", "CD8 T")
  expect_lt(abs(mean(cells$predicted.label.score) - compute_label_accuracy(cells)), 0.06)
  expect_lt(mean(cells$predicted.label.score[is_t_cell]), 0.75)
  expect_gt(mean(cells$predicted.label.score[QUERY_CELLS$celltype == "Naive B"]), 0.9)
})

test_that("an unlabeled type is predicted as NA, and labels missing at random are filled in", {
  is_b_cell <- QUERY_CELLS$lineage == "B"
  predicted <- transfer_labels(replace(REFERENCE_CELLS$lineage, REFERENCE_CELLS$lineage == "B", NA))$predicted.label
  expect_true(all(is.na(predicted[is_b_cell])))
  expect_gt(mean((predicted == QUERY_CELLS$lineage)[!is_b_cell] %in% TRUE), 0.97)
  expect_gt(compute_label_accuracy(transfer_labels(replace(REFERENCE_CELLS$celltype, c(TRUE, FALSE), NA))), 0.85)
})

test_that("labels keep their type", {
  lineages <- factor(REFERENCE_CELLS$lineage, c("T", "unused", "Rare", "Myeloid", "B"))
  cells <- transfer_labels(list(factor = lineages, integer = as.integer(lineages), logical = lineages == "B"))
  expect_identical(levels(cells$predicted.factor), levels(lineages))
  expect_identical(cells$predicted.integer, as.integer(cells$predicted.factor))
  expect_identical(cells$predicted.logical, cells$predicted.factor == "B")
})

test_that("labels do not depend on the reference's plotted coordinates", {
  mirrored <- REFERENCE_FIT
  mirrored$embedding[, 1] <- -mirrored$embedding[, 1]
  expect_identical(map_labels(QUERY_COUNTS, reference = mirrored), map_labels(QUERY_COUNTS))
  mirrored$cells$neuromdavis.cell.id <- FIT$cells$neuromdavis.cell.id[1]
  expect_classed_error(map_labels(QUERY_COUNTS, reference = mirrored), "\"neuromdavis.cell.id\" is missing")
})

test_that("a reference from version 0.1.1, which has no cell identifiers, transfers labels", {
  reference <- REFERENCE_FIT
  reference$cells$neuromdavis.cell.id <- NULL
  expect_classed_error(map_labels(QUERY_COUNTS, reference = reference), "\"neuromdavis.cell.id\" is missing")
  reference$model <- migrate_model_v1(reference$model)
  expect_identical(map_labels(QUERY_COUNTS, reference = reference), map_labels(QUERY_COUNTS))
})

test_that("labels follow their cells through renaming, reordering and subsetting", {
  for (as in LAYERED_CONTAINERS) {
    reference <- run_embedding(build_container(CITE, as))
    expected <- run_projection(CITE, reference, labels = c("lineage", "celltype"))$cells
    renamed <- if (as == "Seurat") {
      SeuratObject::RenameCells(reference, new.names = rev(colnames(reference)))
    } else {
      `colnames<-`(reference[, 240:1], colnames(reference))
    }
    expect_identical(run_projection(CITE, renamed, labels = c("lineage", "celltype"))$cells, expected)
    predicted <- run_projection(CITE, reference[, CELLS$lineage != "B"], labels = "lineage")$cells$predicted.lineage
    expect_identical(is.na(predicted), expected$predicted.lineage == "B")
  }
})

test_that("labels reach the cells of a sketch", {
  reference <- run_embedding(REFERENCE_COUNTS, control = NeuroMDAVISControl(epochs = 20, sketch = 300))
  expect_identical(sum(!is.na(reference$cells$neuromdavis.cell.id)), 300L)
  expect_gt(compute_label_accuracy(map_labels(QUERY_COUNTS, "lineage", reference), "lineage"), 0.97)
})

test_that("invalid labels are rejected", {
  expect_classed_error(transfer_labels("celltype", REFERENCE_FIT$model), "holds no labels")
  expect_classed_error(transfer_labels("celtype"), "\"celtype\"")
  expect_classed_error(transfer_labels(c("B", "T")), "`labels`")
  expect_classed_error(transfer_labels(list(REFERENCE_CELLS$lineage)), "unique names")
  expect_classed_error(transfer_labels(list(empty = rep(NA, 600))), "has a label in \"empty\"")
})
