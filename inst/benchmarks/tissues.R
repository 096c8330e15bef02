# Tasks with the studies' own fine labels, in any tissue. Source sets.R first.

TISSUES <- c("cortex_snatac", "mimitou_asap", "pbmc500_multiome", "sln111_cite", "pancreas_indrop", "cortex_snrna",
             "bmcite30k")
# "a>b:RNA" is the reference a and the query b, on their shared features of that modality.
FINE_LABEL_TASKS <- c("pancreas_indrop>pancreas_plates:RNA", "pancreas_plates>pancreas_indrop:RNA",
                      "sln111_cite>sln206_cite:RNA", "cortex_snrna>snare_cortex:RNA", "snare_cortex>cortex_snrna:RNA",
                      "snare_cortex>cortex_snatac:ATAC", "cortex_snatac>snare_cortex:ATAC",
                      "mimitou_cite>mimitou_asap:ADT")

# The types of the other cortex sets that each type of snare_cortex belongs to, after scMoMaT. NP is model-labelled.
SNARE_TYPES <- list(`L2/3` = c("E2Rasgrf2", "E3Rorb", "E3Rmst"), L6 = "E6Tle4", NP = "E5Tshz2", Astro = "Ast",
                    `L4/5` = c("E4Il1rapl2", "E4Thsd7a", "E5Parm1", "E5Galnt14", "E5Sulf1"), Pvalb = "InP",
                    Sst = "InS", CGE = "InV", Oligo = c("OliM", "OliI"), MGC = "Mic", Peri = "Peri", Endo = "Endo",
                    OPC = "OPC")

# A random sample of the set's cells.
read_tissue <- function(name, max_cell_count = 5000) {
  set <- read_set(name)
  set.seed(1)
  set <- subset_set(set, sort(sample(nrow(set$cells), min(nrow(set$cells), max_cell_count))))
  labels <- as.character(set$cells$label)
  if (name == "snare_cortex") {
    labels <- rep(names(SNARE_TYPES), lengths(SNARE_TYPES))[match(labels, unlist(SNARE_TYPES))]
  }
  set$cells$label <- labels
  set
}

read_fine_label_task <- function(name) {
  parts <- strsplit(name, "[>:]")[[1]]
  task <- list(reference = read_tissue(parts[1]), query = read_tissue(parts[2]))
  shared <- intersect(rownames(task$reference$counts[[parts[3]]]), rownames(task$query$counts[[parts[3]]]))
  task <- lapply(task, function(set) replace(set, "counts", list(lapply(set$counts[parts[3]], `[`, shared, TRUE))))
  replace(task, "reference", list(subset_set(task$reference, !is.na(task$reference$cells$label))))
}

# The median over types of 40 cells or more, for the RNA or ATAC assay in which it is highest.
compute_depth_r_squared <- function(coordinates, set) {
  types <- Filter(function(rows) length(rows) >= 40, split(seq_len(nrow(coordinates)), set$cells$label))
  max(vapply(set$counts[setdiff(names(set$counts), "ADT")], function(counts) {
    log_depths <- log1p(colSums(counts))
    explain_depth <- function(rows) summary(stats::lm(log_depths[rows] ~ coordinates[rows, ]))$r.squared
    stats::median(vapply(types, explain_depth, 0))
  }, 0))
}

# `cells` are the results of ProjectNeuroMDAVIS(). The F1 is over the types with ten cells on each side.
score_fine_labels <- function(cells, task) {
  list_frequent <- function(set) names(which(table(set$cells$label) >= 10))
  labels <- task$query$cells$label
  is_scored <- labels %in% intersect(list_frequent(task$reference), list_frequent(task$query))
  predicted <- replace(cells$predicted.label, is.na(cells$predicted.label), "")
  c(score_label_transfer(cells$predicted.label, cells$predicted.label.score, task),
    score_classification(predicted[is_scored], labels[is_scored])["macro_f1"],
    kept = mean(cells$mapping.score[which(predicted == labels)] >= 0.5))
}

# The task, once without each of the query's four commonest types in the reference.
list_unknown_type_tasks <- function(task) {
  labels <- task$query$cells$label
  types <- utils::head(names(sort(table(labels[labels %in% task$reference$cells$label]), decreasing = TRUE)), 4)
  query <- subset_set(task$query, labels %in% task$reference$cells$label)
  lapply(types, function(type) {
    list(reference = subset_set(task$reference, task$reference$cells$label != type), query = query, type = type)
  })
}

# The probability that a cell of the left-out type scores below a cell of another.
compute_unknown_type_auc <- function(cells, task) {
  is_unknown <- task$query$cells$label == task$type
  (mean(rank(cells$mapping.score)[!is_unknown]) - (sum(!is_unknown) + 1) / 2) / sum(is_unknown)
}
