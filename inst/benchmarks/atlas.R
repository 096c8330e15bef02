# Labels an ATAC sample from an RNA atlas, through the genes' coordinates.
# Usage: Rscript atlas.R peer | scale [CELLS]...

script_directory <- dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)))
for (file in c("sets.R", "resources.R")) source(file.path(script_directory, file))
library(neuromdavis)

# The span of the peaks that the set's source assigns to each gene.
convert_links_to_annotation <- function(links) {
  peaks <- utils::read.table(text = as.character(links$peak), sep = "-", col.names = c("seqnames", "start", "end"))
  cbind(peaks, gene_name = links$gene)
}

label_through_annotation <- function(rna, labels, atac, genes) {
  atlas <- RunNeuroMDAVIS(list(RNA = rna), verbose = FALSE)
  reference <- BuildReference(atlas, labels = labels, annotation = genes, verbose = FALSE)
  ProjectNeuroMDAVIS(list(ATAC = atac), reference, verbose = FALSE)$cells$predicted.label
}

label_with_seurat_cca <- function(rna, labels, atac, links) {
  links <- links[links$peak %in% rownames(atac) & links$gene %in% rownames(rna), ]
  activity <- fac2sparse(as.character(links$gene)) %*% atac[as.character(links$peak), ]
  colnames(activity) <- paste0("query", seq_len(ncol(activity)))
  normalize_counts <- function(x) Seurat::NormalizeData(SeuratObject::CreateSeuratObject(x), verbose = FALSE)
  reference <- Seurat::FindVariableFeatures(normalize_counts(rna[rownames(activity), ]), verbose = FALSE)
  anchors <- Seurat::FindTransferAnchors(reference, normalize_counts(activity), reduction = "cca", verbose = FALSE)
  Seurat::TransferData(anchors, labels, dims = 1:30, weight.reduction = "cca", verbose = FALSE)$predicted.id
}

compare_with_peer <- function() {
  sets <- lapply(c(atlas = "cortex_snrna", query = "cortex_snatac"), read_set)
  links <- sets$atlas$links
  sets <- lapply(sets, function(set) subset_set(set, withr::with_seed(1, sample(nrow(set$cells), 5000))))
  loadNamespace("Seurat")
  measure_method <- function(label_cells, genes) {
    labels <- as.character(sets$atlas$cells$label)
    seconds <- measure_time(predicted <- label_cells(sets$atlas$counts$RNA, labels, sets$query$counts$ATAC, genes))
    c(seconds = seconds, accuracy = mean((predicted == sets$query$cells$label) %in% TRUE))
  }
  print(rbind(ours = measure_method(label_through_annotation, convert_links_to_annotation(links)),
              seurat = measure_method(label_with_seurat_cca, links)))
}

# Twenty types, with 20,000 genes of ten peaks each that follow their gene. A cell has 2,000 counts.
measure_scaling <- function(cell_counts) {
  set.seed(1)
  programs <- matrix(1.5 * (stats::runif(4e5) < 0.05), 2e4)
  genes <- data.frame(seqnames = "chr1", start = 1e5 * 1:2e4, end = 1e5 * 1:2e4 + 2e4, gene_name = paste0("G", 1:2e4))
  starts <- rep(genes$start, each = 10) + 2000 * 0:9
  simulate_assay <- function(effects, features, cell_count) {
    rates <- exp(withr::with_seed(2, stats::rnorm(length(features))) + effects)
    blocks <- lapply(1:20, function(type) {
      cells <- rep(seq_len(cell_count / 20), each = 2000)
      sparseMatrix(sample.int(length(features), length(cells), TRUE, rates[, type]), cells, x = 1,
                   dims = c(length(features), cell_count / 20))
    })
    `dimnames<-`(neuromdavis:::bind_columns(blocks), list(features, paste0("cell", seq_len(cell_count))))
  }
  atlas <- RunNeuroMDAVIS(list(RNA = simulate_assay(programs, genes$gene_name, 1e4)), verbose = FALSE)
  reference <- BuildReference(atlas, labels = rep(1:20, each = 500), annotation = genes, verbose = FALSE)
  for (cell_count in cell_counts) {
    peaks <- sprintf("chr1-%.0f-%.0f", starts, starts + 500)
    query <- list(ATAC = simulate_assay(programs[rep(1:2e4, each = 10), ], peaks, cell_count))
    resources <- measure_resources(result <- ProjectNeuroMDAVIS(query, reference, verbose = FALSE))
    accuracy <- mean(result$cells$predicted.label == rep(1:20, each = cell_count / 20))
    print(round(c(cells = cell_count, resources, accuracy = accuracy), 3))
  }
}

arguments <- commandArgs(TRUE)
switch(
  match.arg(arguments[1], c("peer", "scale")),
  peer = compare_with_peer(),
  scale = measure_scaling(if (length(arguments) > 1) as.numeric(arguments[-1]) else c(1e4, 1e5))
)
