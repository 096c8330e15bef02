# Reads the real data sets from the directory that NEUROMDAVIS_DATA names. README.md gives their sources.
# A set is an .rds file with a list of
#   counts      named sparse matrices, features x cells
#   components  named cells x dimensions matrices, for modalities that were published already reduced
#   cells       a data frame with `label` (NA where unknown), and for some sets `batch`
#   reference   the space that distances are scored against: balance_components(compute_components(set)) of peers.R

suppressPackageStartupMessages(library(Matrix))

SETS <- c("bmcite15k_latent", "hao21_cite800", "kidney_scicar", "liu_covid_cite", "malt1k_cite", "neurips21_cite",
          "patchseq_m1_3mod", "pbmc10k_cite", "pbmc10k_multiome_pcs", "snare_cortex", "teaseq_rna_adt")

read_set <- function(name) {
  data_directory <- Sys.getenv("NEUROMDAVIS_DATA")
  if (!dir.exists(data_directory)) {
    message("Skipped: NEUROMDAVIS_DATA names no directory of real data.")
    quit()
  }
  readRDS(file.path(data_directory, paste0(name, ".rds")))
}

subset_set <- function(set, cells) {
  list(counts = lapply(set$counts, function(x) x[, cells, drop = FALSE]),
       components = lapply(set$components, function(x) x[cells, , drop = FALSE]),
       cells = set$cells[cells, , drop = FALSE])
}

convert_to_seurat <- function(set) {
  assays <- set$counts
  # Seurat needs an assay, even for a set that has only reductions.
  if (!length(assays)) assays$unused <- sparseMatrix(1, 1, x = 1, dims = c(2, nrow(set$cells)),
                                                     dimnames = list(c("a", "b"), rownames(set$cells)))
  object <- SeuratObject::CreateSeuratObject(assays[[1]], assay = names(assays)[1], meta.data = set$cells)
  for (name in names(assays)[-1]) object[[name]] <- SeuratObject::CreateAssayObject(counts = assays[[name]])
  add_reductions(object, set$components)
}

add_reductions <- function(object, components) {
  for (name in names(components)) {
    key <- paste0(name, "_")
    values <- components[[name]]
    dimnames(values) <- list(colnames(object), paste0(key, seq_len(ncol(values))))
    object[[name]] <- SeuratObject::CreateDimReducObject(values, key = key, assay = SeuratObject::DefaultAssay(object))
  }
  object
}

embed_set <- function(set, ...) {
  neuromdavis::RunNeuroMDAVIS(convert_to_seurat(set), assays = names(set$counts), reductions = names(set$components),
                              verbose = FALSE, ...)
}

# The most frequent label among each row's `indices`. A tie goes to the label of the nearest neighbor.
predict_by_majority <- function(indices, labels) {
  apply(matrix(labels[indices], nrow(indices)), 1, function(votes) votes[which.max(tabulate(match(votes, votes)))])
}

# Whether the 15 nearest labeled `reference` points vote for each point's label. NA for unlabeled points.
is_vote_correct <- function(points, labels, reference = NULL, reference_labels = labels) {
  is_labeled <- !is.na(reference_labels)
  indices <- FNN::get.knnx((if (is.null(reference)) points else reference)[is_labeled, ], points, 16)$nn.index
  predict_by_majority(indices[, if (is.null(reference)) -1 else -16], reference_labels[is_labeled]) == labels
}

measure_time <- function(code) system.time(code)[["elapsed"]]
