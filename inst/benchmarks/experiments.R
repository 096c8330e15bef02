# Tasks that span several CITE-seq experiments on blood cells. Source sets.R first.

BATCH_TASKS <- c("hao21_cite800", "liu_covid_cite", "pbmc10k_cite+liu_covid_cite", "pbmc10k_cite+teaseq_rna_adt",
                 "pbmc10k_cite+teaseq_rna_adt+malt1k_cite")
TRANSFER_TASKS <- c("liu_covid_cite>malt1k_cite@0.25", "liu_covid_cite>pbmc10k_cite", "liu_covid_cite>teaseq_rna_adt",
                    "pbmc10k_cite>malt1k_cite", "pbmc10k_cite>teaseq_rna_adt", "teaseq_rna_adt>pbmc10k_cite")

LINEAGE_PATTERNS <- c(B = "^B($|[ .])", Myeloid = "[Mm]ono|Myeloid|^DC$|Dendritic", NK = "^NK", `CD4 T` = "CD4",
                      `CD8 T` = "CD8")

# Reduces the studies' labels to the five lineages that all of them have. Other labels become NA.
map_to_lineages <- function(labels) {
  lineages <- rep(NA_character_, length(labels))
  for (lineage in rev(names(LINEAGE_PATTERNS))) lineages[grepl(LINEAGE_PATTERNS[[lineage]], labels)] <- lineage
  lineages
}

# Every method gets the same antibody names, so that no score depends on name matching.
standardize_antibody_names <- function(names) {
  names <- gsub("[^A-Z0-9]", "", toupper(sub("-(TotalSeq.|[ACGT]{8,})$", "", names)))
  synonyms <- c(PD1 = "CD279", CD8A = "CD8", HLADRA = "HLADR")
  has_synonym <- names %in% names(synonyms)
  replace(names, has_synonym, synonyms[names[has_synonym]])
}

read_experiment <- function(name) {
  set <- read_set(name)
  cell_names <- paste0(name, ".", seq_len(nrow(set$cells)))
  counts <- lapply(set$counts, `colnames<-`, cell_names)
  rownames(counts$ADT) <- standardize_antibody_names(rownames(counts$ADT))
  # Of two antibodies with one name, indexing by name then finds the one with more counts.
  counts$ADT <- counts$ADT[order(-rowSums(counts$ADT)), ]
  list(counts = counts,
       cells = data.frame(label = map_to_lineages(set$cells$label), batch = name, row.names = cell_names))
}

normalize_proteins <- function(set) {
  normalized <- Seurat::NormalizeData(set$counts$ADT, normalization.method = "CLR", margin = 2, verbose = FALSE)
  methods::as(normalized, "CsparseMatrix")
}

keep_shared_features <- function(sets) {
  for (modality in c("RNA", "ADT")) {
    shared <- sort(Reduce(intersect, lapply(sets, function(set) rownames(set$counts[[modality]]))), method = "radix")
    for (index in seq_along(sets)) sets[[index]]$counts[[modality]] <- sets[[index]]$counts[[modality]][shared, ]
  }
  sets
}

# "a+b" merges at most 2,000 cells of each experiment, as batches. A name without "+" is a set with its own batches.
read_batch_task <- function(name) {
  if (!grepl("+", name, fixed = TRUE)) return(read_set(name))
  sets <- keep_shared_features(lapply(strsplit(name, "+", fixed = TRUE)[[1]], function(experiment) {
    set <- read_experiment(experiment)
    set.seed(1)
    subset_set(set, sort(sample(nrow(set$cells), min(nrow(set$cells), 2000))))
  }))
  list(counts = do.call(Map, c(cbind, lapply(sets, `[[`, "counts"))),
       cells = do.call(rbind, lapply(sets, `[[`, "cells")))
}

# "a>b" is the reference a and the query b. "a>b@0.25" keeps each of the query's RNA counts with probability 0.25.
read_transfer_task <- function(name) {
  parts <- strsplit(name, "[>@]")[[1]]
  task <- keep_shared_features(list(reference = read_experiment(parts[1]), query = read_experiment(parts[2])))
  if (length(parts) == 3) {
    counts <- task$query$counts$RNA
    set.seed(1)
    counts@x <- as.numeric(stats::rbinom(length(counts@x), counts@x, as.numeric(parts[3])))
    task$query$counts$RNA <- drop0(counts)
  }
  task
}
