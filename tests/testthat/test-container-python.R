# Runs in a subprocess, because an embedded Python replaces the SIGINT handler and cannot be unloaded.
run_python_round_trip <- function(counts, cell_types) {
  library(neuromdavis)
  source(system.file("examples", "anndata.R", package = "neuromdavis"), local = TRUE)
  path <- tempfile(fileext = ".h5mu")
  data <- create_mudata(counts)
  reticulate::py_set_item(data$obs, "celltype", as.list(unname(cell_types[get_index_names(data$obs_names)])))
  data$write(path)

  data <- import_module("mudata")$read_h5mu(path)
  imported <- get_mudata_counts(data)
  fit <- RunNeuroMDAVIS(imported, control = NeuroMDAVISControl(epochs = 20), verbose = FALSE)
  store_fit(data, fit)$write(path)
  data <- import_module("mudata")$read_h5mu(path)

  # A query as scanpy users store it: dense float32 counts in a layer of an AnnData.
  query <- data$mod["RNA"]$copy()
  reticulate::py_set_item(query$layers, "counts", query$X$toarray()$astype("float32"))
  query_path <- tempfile(fileext = ".h5ad")
  query$write_h5ad(query_path)
  query <- import_module("anndata")$read_h5ad(query_path)
  query_counts <- get_anndata_counts(query, "counts")
  labels <- attr(imported, "cells")[rownames(fit$embedding), "celltype"]
  projection <- ProjectNeuroMDAVIS(list(RNA = query_counts), fit, labels = labels, verbose = FALSE)
  store_fit(query, projection)$write_h5ad(query_path)

  list(
    imported = imported, query_counts = query_counts, projection = projection$cells, cells = get_obs_table(data),
    embedding = reticulate::py_to_r(data$obsm["X_neuromdavis"]),
    graph = reticulate::py_to_r(data$obsp["neuromdavis_snn"]$toarray()),
    query_cells = get_obs_table(import_module("anndata")$read_h5ad(query_path))
  )
}

test_that("counts and results survive a round trip through MuData and AnnData files", {
  skip_if_not_installed("callr")
  skip_if_not_installed("reticulate", "1.39.0")
  skip_if_not(nzchar(Sys.getenv("RETICULATE_PYTHON")), "RETICULATE_PYTHON names no Python with anndata and mudata")
  # ADT lacks some cells, and has the others in reverse order.
  counts <- list(RNA = CITE$RNA, ADT = CITE$ADT[, rev(colnames(CITE$ADT))[1:200]])
  cell_types <- stats::setNames(as.character(CELLS$celltype), rownames(CELLS))
  result <- callr::r(run_python_round_trip, list(counts, cell_types))
  expected <- run_embedding(counts)
  cell_names <- rownames(result$cells)

  for (name in names(counts)) expect_equal(as.matrix(result$imported[[name]]), as.matrix(counts[[name]]))
  expect_equal(as.matrix(result$query_counts), as.matrix(counts$RNA))
  expect_identical(result$cells$celltype, unname(cell_types[cell_names]))
  expect_equal(result$embedding, unname(expected$embedding[cell_names, ]))
  expect_equal(result$graph, unname(as.matrix(expected$graph[cell_names, cell_names])))
  expect_equal(result$cells$neuromdavis.RNA.weight, expected$cells[cell_names, "neuromdavis.RNA.weight"])
  expect_identical(result$query_cells$predicted.label, as.character(result$projection$predicted.label))
  expect_gt(mean(result$query_cells$predicted.label == cell_types[rownames(result$query_cells)]), 0.5)
})

store_slashed_labels <- function(counts, projection) {
  source(system.file("examples", "anndata.R", package = "neuromdavis"), local = TRUE)
  data <- create_mudata(counts)
  path <- tempfile(fileext = ".h5ad")
  imported <- get_mudata_counts(data)
  store_fit(data$mod["RNA"], projection)$write_h5ad(path)
  list(imported = imported, cells = get_obs_table(import_module("anndata")$read_h5ad(path)))
}

test_that("a MuData with no columns in obs is read, and labels with a slash are written", {
  skip_if_not_installed("callr")
  skip_if_not_installed("reticulate", "1.39.0")
  skip_if_not(nzchar(Sys.getenv("RETICULATE_PYTHON")), "RETICULATE_PYTHON names no Python with anndata and mudata")
  projection <- run_projection(CITE, FIT, labels = ifelse(CELLS$lineage == "T", "L2/3", "L4/5"))
  result <- callr::r(store_slashed_labels, list(CITE, projection))
  expect_identical(dim(attr(result$imported, "cells")), c(240L, 0L))
  expect_identical(result$cells$predicted.label, projection$cells$predicted.label)
  expect_equal(result$cells$predicted.label.prob.L2_3, projection$cells$`predicted.label.prob.L2/3`)
})
