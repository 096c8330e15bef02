# Scores the package's defaults, or its peers, on real data.
# Usage: Rscript quality.R embedding|graph|tissue|batch|labels|fine_labels|proteins [neuromdavis|peers] [TASK]...
# The peers of `batch` need harmony, and scranpy in the Python that the variable PYTHON names.

script_directory <- dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)))
for (file in c("sets.R", "experiments.R", "tissues.R", "scores.R", "peers.R")) source(file.path(script_directory, file))

compute_coordinates <- function(set, ...) SeuratObject::Embeddings(embed_set(set, ...), "neuromdavis")

# Each function returns the scores of one task, as a list with one element for each method.
evaluate_embedding <- function(name, use_peers) {
  set <- read_set(name)
  if (!use_peers) return(list(ours = score_embedding(compute_coordinates(set), set)))
  lapply(list(wnn = run_wnn_umap(set), uwot = run_uwot(set)), score_embedding, set)
}

evaluate_graph <- function(name, use_peers) {
  set <- read_set(name)
  if (!use_peers) return(list(ours = score_graph(embed_set(set)[["neuromdavis_snn"]], set)))
  concatenated <- Seurat::FindNeighbors(`rownames<-`(set$reference, rownames(set$cells)), verbose = FALSE)$snn
  lapply(list(wnn = find_wnn_neighbors(set)[["wsnn"]], concatenated = concatenated), score_graph, set)
}

evaluate_tissue <- function(name, use_peers) {
  set <- read_tissue(name)
  if (use_peers) stop("The tissues have no peers in this script.")
  object <- embed_set(set)
  coordinates <- SeuratObject::Embeddings(object, "neuromdavis")
  list(ours = c(plot_accuracy = mean(is_vote_correct(coordinates, set$cells$label), na.rm = TRUE),
                depth = compute_depth_r_squared(coordinates, set), score_graph(object[["neuromdavis_snn"]], set)))
}

evaluate_fine_labels <- function(name, use_peers) {
  task <- read_fine_label_task(name)
  if (use_peers) stop("The fine labels have no peers in this script.")
  map_task <- function(task, batch) {
    reference <- neuromdavis::RunNeuroMDAVIS(task$reference$counts, verbose = FALSE)
    neuromdavis::ProjectNeuroMDAVIS(task$query$counts, reference, labels = task$reference$cells$label, batch = batch,
                                    verbose = FALSE)$cells
  }
  lapply(c(default = FALSE, batch = TRUE), function(batch) {
    aucs <- sapply(list_unknown_type_tasks(task), function(task) compute_unknown_type_auc(map_task(task, batch), task))
    c(score_fine_labels(map_task(task, batch), task), unknown_auc = mean(aucs))
  })
}

evaluate_batch <- function(name, use_peers) {
  set <- read_batch_task(name)
  if (!use_peers) return(list(ours = score_batch_correction(compute_coordinates(set, batch = "batch"), set)))
  results <- list(scranpy_mnn = run_scranpy(set$counts, set$cells$batch, thread_count = 2)$embedding)
  if (requireNamespace("harmony")) results$harmony_wnn <- run_harmony_wnn(set, set$cells$batch)
  lapply(results, score_batch_correction, set)
}

evaluate_labels <- function(name, use_peers) {
  task <- read_transfer_task(name)
  task$reference <- subset_set(task$reference, !is.na(task$reference$cells$label))
  labels <- task$reference$cells$label
  if (use_peers) {
    result <- transfer_with_anchors(task, labels)
    return(list(seurat = score_label_transfer(result$predicted.id, result$prediction.score.max, task)))
  }
  reference <- neuromdavis::RunNeuroMDAVIS(task$reference$counts, verbose = FALSE)
  score_query <- function(modalities, ...) {
    result <- neuromdavis::ProjectNeuroMDAVIS(task$query$counts[modalities], reference, labels = labels,
                                              verbose = FALSE, ...)
    score_label_transfer(result$cells$predicted.label, result$cells$predicted.label.score, task)
  }
  list(rna = score_query("RNA"), rna_batch = score_query("RNA", batch = TRUE), rna_adt = score_query(c("RNA", "ADT")))
}

evaluate_proteins <- function(name, use_peers) {
  task <- read_transfer_task(name)
  predict_proteins <- function(method) {
    neuromdavis::PredictModality(task$query$counts["RNA"], from = "RNA", to = "ADT", method = method,
                                 reference = task$reference$counts, verbose = FALSE)$predicted_ADT
  }
  results <- if (use_peers) {
    list(seurat = SeuratObject::GetAssayData(transfer_with_anchors(task, normalize_proteins(task$reference))))
  } else {
    sapply(c("esn", "ensemble"), predict_proteins, simplify = FALSE)
  }
  lapply(results, score_protein_transfer, normalize_proteins(task$query))
}

TASKS <- list(embedding = SETS, graph = SETS, tissue = TISSUES, batch = BATCH_TASKS, labels = TRANSFER_TASKS,
              fine_labels = FINE_LABEL_TASKS, proteins = TRANSFER_TASKS)
arguments <- commandArgs(TRUE)
benchmark <- match.arg(arguments[1], names(TASKS))
use_peers <- match.arg(c(arguments[-1], "neuromdavis")[1], c("neuromdavis", "peers")) == "peers"
scores <- do.call(rbind, lapply(if (length(arguments) > 2) arguments[-(1:2)] else TASKS[[benchmark]], function(task) {
  set.seed(1)
  results <- match.fun(paste0("evaluate_", benchmark))(task, use_peers)
  data.frame(task, method = names(results), do.call(rbind, results))
}))
scores <- rbind(scores, data.frame(task = "mean", stats::aggregate(. ~ method, scores[-1], mean)))
scores[-(1:2)] <- round(scores[-(1:2)], 3)
utils::write.csv(scores, stdout(), quote = FALSE, row.names = FALSE)
