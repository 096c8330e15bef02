# Switches off one stage or loss term at a time, and scores what it can affect over SEED_COUNT seeds (default: 3).
# Usage: Rscript ablation.R [BOARD]... [STAGE]...
# It needs a build with the switches: NEUROMDAVIS_FEATURES=ablation R CMD INSTALL .

script_directory <- dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)))
for (file in c("sets.R", "experiments.R", "tissues.R", "scores.R")) source(file.path(script_directory, file))
library(neuromdavis)

SEEDS <- seq_len(as.integer(Sys.getenv("SEED_COUNT", "3")))
# The stages that each board is scored without. A mapping stage leaves the reference as it is.
ENCODER_STAGES <- c("abundance_trend", "cell_weights", "antibody_offset", "wiener_weights", "single_features",
                    "whitening")
GRAPH_STAGES <- c("modality_weights", "reliability", "unique_variance")
LAYOUT_STAGES <- c("repulsion", "wide_attraction", "anchor_stress", "warmup", "reconstruction")
LABEL_STAGES <- c("discriminant", "class_frequencies", "class_centroids", "query_alignment", "query_neighbors")
SCORE_STAGES <- c("score_distance", "score_gain", "score_rare_features", "score_uncertainty", "score_noise",
                  "score_separation")
STAGES <- list(tissue = c(ENCODER_STAGES, GRAPH_STAGES, LAYOUT_STAGES),
               embedding = c(ENCODER_STAGES, GRAPH_STAGES, LAYOUT_STAGES),
               fine_labels = c(ENCODER_STAGES, LABEL_STAGES), lineages = c(ENCODER_STAGES, LABEL_STAGES),
               unknown_types = SCORE_STAGES, proteins = "smoother_relevance",
               batches = c("batch_evidence", "batch_outliers", "batch_pairs", "batch_moments", "batch_gain"))

score_plot_and_graph <- function(set, seed) {
  fit <- if (length(set$components)) {
    object <- embed_set(set, seed.use = seed)
    list(embedding = SeuratObject::Embeddings(object, "neuromdavis"), graph = object[["neuromdavis_snn"]])
  } else {
    RunNeuroMDAVIS(set$counts, seed.use = seed, verbose = FALSE)
  }
  scores <- c(plot_accuracy = mean(is_vote_correct(fit$embedding, set$cells$label), na.rm = TRUE),
              graph = score_graph_vote(fit$graph, set))
  list(coordinates = fit$embedding, scores = scores)
}

# Labels and scores do not depend on the reference's coordinates, so one epoch is enough. A task keeps its references.
map_task <- function(task, seed, modalities = names(task$query$counts), ...) {
  stage <- Sys.getenv("NEUROMDAVIS_ABLATE")
  key <- paste(seed, if (stage %in% ENCODER_STAGES) stage)
  if (is.null(task$references[[key]])) {
    task$references[[key]] <- RunNeuroMDAVIS(task$reference$counts, seed.use = seed, verbose = FALSE,
                                             control = NeuroMDAVISControl(epochs = 1), return.graph = FALSE)
  }
  ProjectNeuroMDAVIS(task$query$counts[modalities], task$references[[key]], labels = task$reference$cells$label,
                     probabilities = FALSE, verbose = FALSE, ...)$cells
}

add_reference_cache <- function(task) {
  task$reference <- subset_set(task$reference, !is.na(task$reference$cells$label))
  c(task, list(references = new.env()))
}

# Each board has a function that reads its tasks, and one that scores a task with a seed.
BOARDS <- list(
  tissue = list(read = function() lapply(TISSUES, read_tissue), score = function(set, seed) {
    result <- score_plot_and_graph(set, seed)
    c(result$scores, depth = compute_depth_r_squared(result$coordinates, set))
  }),
  embedding = list(read = function() {
    add_edges <- function(set) c(set, list(edges = list_knn_edges(set$reference[!is.na(set$cells$label), ])))
    lapply(lapply(SETS, read_set), add_edges)
  }, score = function(set, seed) {
    result <- score_plot_and_graph(set, seed)
    c(result$scores, continuity = compute_continuity(result$coordinates, set, set$edges),
      global = compute_distance_correlation(result$coordinates, set$reference))
  }),
  fine_labels = list(read = function() lapply(lapply(FINE_LABEL_TASKS, read_fine_label_task), add_reference_cache),
                     score = function(task, seed) {
    c(score_fine_labels(map_task(task, seed), task),
      batch = score_fine_labels(map_task(task, seed, batch = TRUE), task))
  }),
  lineages = list(read = function() lapply(lapply(TRANSFER_TASKS, read_transfer_task), add_reference_cache),
                  score = function(task, seed) {
    score_query <- function(...) {
      cells <- map_task(task, seed, ...)
      score_label_transfer(cells$predicted.label, cells$predicted.label.score, task)
    }
    c(rna = score_query("RNA"), batch = score_query("RNA", batch = TRUE), rna_adt = score_query())
  }),
  unknown_types = list(read = function() {
    tasks <- lapply(lapply(FINE_LABEL_TASKS, read_fine_label_task), list_unknown_type_tasks)
    lapply(unlist(tasks, recursive = FALSE), add_reference_cache)
  }, score = function(task, seed) {
    c(auc = compute_unknown_type_auc(map_task(task, seed), task),
      batch.auc = compute_unknown_type_auc(map_task(task, seed, batch = TRUE), task))
  }),
  batches = list(read = function() lapply(BATCH_TASKS, read_batch_task), score = function(set, seed) {
    fit <- RunNeuroMDAVIS(set$counts, batch = set$cells$batch, seed.use = seed, verbose = FALSE)
    score_batch_correction(fit$embedding, set)
  }),
  proteins = list(read = function() lapply(TRANSFER_TASKS, read_transfer_task), score = function(task, seed) {
    result <- PredictModality(task$query$counts["RNA"], "RNA", "ADT", reference = task$reference$counts,
                              seed.use = seed, verbose = FALSE)
    score_protein_transfer(result$predicted_ADT, normalize_proteins(task$query))
  })
)

# Prints one row for each stage: the mean over tasks and seeds. The row "sd" is the full method's between seeds.
run_board <- function(name, stages) {
  tasks <- BOARDS[[name]]$read()
  score_seeds <- function(stage) {
    withr::local_envvar(NEUROMDAVIS_ABLATE = stage)
    sapply(SEEDS, function(seed) rowMeans(sapply(tasks, BOARDS[[name]]$score, seed)))
  }
  print_row <- function(stage, values) cat(name, stage, sprintf("%.4f", values), "\n")
  full <- score_seeds("none")
  cat("board stage", rownames(full), "\n")
  print_row("none", rowMeans(full))
  print_row("sd", apply(full, 1, stats::sd))
  for (stage in stages) {
    scores <- score_seeds(stage)
    if (identical(scores, full)) message("No effect: ", stage, ". Was the package built with the switches?")
    print_row(stage, rowMeans(scores))
  }
}

boards <- intersect(commandArgs(TRUE), names(BOARDS))
requested <- setdiff(commandArgs(TRUE), boards)
for (name in if (length(boards)) boards else names(BOARDS)) {
  stages <- if (length(requested)) intersect(STAGES[[name]], requested) else STAGES[[name]]
  if (length(stages)) run_board(name, stages)
}
