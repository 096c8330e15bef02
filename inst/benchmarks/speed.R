# Speed and memory, on data from SimulateMultimodal with seeds that no default was tuned on. Linux only.
# Usage: Rscript speed.R peers CELLS GENES DEPTH | scranpy CELLS GENES DEPTH [BATCHES] | paper REGRESSIONS_BINARY |
#                        threads [CELLS THREADS REPEATS] | gpu [CELLS] | table CELLS [METHODS] |
#                        save DIRECTORY | multiome DIRECTORY
# PYTHON names an interpreter with the peers' packages.
# `multiome` reads what `save` wrote, so that its memory is measured in a new process.
script_directory <- dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)))
for (file in c("sets.R", "peers.R", "resources.R")) source(file.path(script_directory, file))
library(neuromdavis)

# The seconds that `code` spends inside the core, and outside.
time_core_and_r <- function(code) {
  clock <- new.env()
  clock$core <- 0
  tick <- function(sign) bquote(assign("core", .(clock)$core + .(sign) * proc.time()[[3]], .(clock)))
  suppressMessages(trace("call_core", tick(-1), exit = tick(1), print = FALSE, where = asNamespace("neuromdavis")))
  total <- measure_time(code)
  suppressMessages(untrace("call_core", where = asNamespace("neuromdavis")))
  c(rust = clock$core, r = total - clock$core)
}

take_tenth <- function(data) lapply(data, function(x) x[, seq_len(ncol(x) / 10)])

get_tenx_path <- function(directory, name) file.path(directory, paste0("multiome-", name, ".h5"))

# Times every public function that reads cells.
time_calls <- function(object, methods) {
  force(object)
  rows <- NULL
  time <- function(call, code) rows <<- rbind(rows, data.frame(call, t(time_core_and_r(code))))
  time("RunNeuroMDAVIS", fit <- run_embedding(object))
  time("RunNeuroMDAVIS paper, 2 epochs",
       run_embedding(object, preset = "paper", control = NeuroMDAVISControl(epochs = 2)))
  labels <- neuromdavis:::get_cell_metadata(object)$celltype
  time("ProjectNeuroMDAVIS", ProjectNeuroMDAVIS(object, fit, labels = labels, verbose = FALSE))
  points <- neuromdavis:::read_reduction(fit, "neuromdavis")
  time("predict, embedding", predict(NeuroMDAVISModel(fit), points, "ADT"))
  time("EvaluateEmbedding", EvaluateEmbedding(object, points, "celltype", space = c("RNA", "ADT"), verbose = FALSE))
  for (method in methods) {
    time(paste("PredictModality", method), predicted <- PredictModality(object, "RNA", "ADT", method, verbose = FALSE))
  }
  time("PlotPrediction and PlotAccuracy", list(PlotPrediction(predicted), PlotAccuracy(predicted)))
  time("TrainModalityModel", model <- TrainModalityModel(object, "RNA", "ADT", verbose = FALSE))
  time("predict, modality", predict(model, object))
  time("ExplainPrediction", ExplainPrediction(model, "CD1"))
  time("BuildReference", BuildReference(fit, labels = labels, verbose = FALSE))
  time("ComparePredictors ridge", ComparePredictors(object, "RNA", "ADT", "ridge", verbose = FALSE))
  transform(rows, call = factor(call, call))
}

benchmarks <- list(
  peers = function(cells, genes, depth) {
    loadNamespace("Seurat")
    data <- simulate_data(cells, genes, depth)
    set <- list(counts = data[names(data)], components = list(), cells = attr(data, "cells"))
    object <- convert_to_seurat(set)
    cat("Genes detected in a cell:", length(data$RNA@x) / ncol(data$RNA), "\n")
    runs <- list(neuromdavis = function() SeuratObject::Embeddings(run_embedding(object, threads = 2), "neuromdavis"),
                 uwot = function() run_uwot(set), wnn = function() run_wnn_umap(set))
    table <- sapply(runs, function(run) {
      c(seconds = measure_time(points <- run()), accuracy = mean(is_vote_correct(points, set$cells$celltype)))
    })
    print(rbind(table, ratio = table[1, ] / table[1, 1]), digits = 3)
  },
  scranpy = function(cells, genes, depth, batches = 1) {
    data <- simulate_data(cells, genes, depth, batches = as.numeric(batches))
    metadata <- attr(data, "cells")
    batch <- if (batches > 1) metadata$batch
    cat("Genes detected in a cell:", length(data$RNA@x) / ncol(data$RNA), "\n")
    run_embedding(simulate_data(300))
    own_seconds <- measure_time(fit <- run_embedding(data, batch = batch, threads = 2))
    peer <- run_scranpy(data, batch, thread_count = 2)
    accuracy <- sapply(list(fit$embedding, peer$embedding), function(x) mean(is_vote_correct(x, metadata$celltype)))
    print(data.frame(method = c("neuromdavis", "scranpy"), seconds = c(own_seconds, peer$seconds), accuracy,
                     ratio = c(1, peer$seconds / own_seconds)), digits = 3)
  },
  gpu = function(cells = 1e6) {
    cat("Start-up:", measure_time(print(NeuroMDAVISDevices())), "s\n")
    time_devices <- function(run) sapply(c("cuda", "cpu"), function(device) measure_time(run(device)))
    data <- withr::with_options(list(neuromdavis.max.bytes = Inf), simulate_data(cells))
    print(time_devices(function(device) run_embedding(data, device = device)))
    data <- simulate_data(30672)
    control <- NeuroMDAVISControl(patience = 500)
    cat("Paper preset:", measure_time(run_embedding(data, preset = "paper", control = control, device = "cuda")), "s\n")

    cat("Seconds around the thresholds of `device = \"auto\"`:\n")
    for (cell_count in as.numeric(cells) * c(0.005, 0.02, 0.1)) {
      data <- simulate_data(cell_count)
      fit <- run_embedding(data, device = "cpu")
      runs <- list(embed = function(device) run_embedding(data, device = device),
                   project = function(device) ProjectNeuroMDAVIS(data, fit, device = device, verbose = FALSE),
                   esn = function(device) PredictModality(data, "RNA", "ADT", device = device, verbose = FALSE))
      print(cbind(cell_count, sapply(runs, time_devices)))
    }

    cat("Label accuracy on real cells:\n")
    print(sapply(c("pbmc10k_cite", "liu_covid_cite", "teaseq_rna_adt"), function(name) {
      set <- read_set(name)
      sapply(c("cuda", "cpu"), function(device) {
        fit <- run_embedding(set$counts, batch = set$cells$batch, device = device)
        mean(is_vote_correct(fit$embedding, set$cells$label), na.rm = TRUE)
      })
    }), digits = 3)
  },
  paper = function(binary) {
    data <- simulate_data(30672, genes = 2000, depth = 500)
    run <- function(epochs) {
      control <- NeuroMDAVISControl(shared.layers = 64, modality.layers = list(RNA = 128, ADT = 16), epochs = epochs)
      measure_resources(run_embedding(data, preset = "paper", control = control, threads = 2))
    }
    runs <- rbind(run(1), run(11))
    epoch <- diff(runs[, "seconds"]) / 10
    rate <- 6 * 30672 * (2 * 64 + 64 * 128 + 128 * 2000 + 64 * 16 + 16 * 25) / epoch / 1e9
    time <- system2(binary, c("products", tempdir(), 2048, 8), stdout = TRUE, env = "RAYON_NUM_THREADS=2")
    peak <- 2 * 2048^3 * 8 * 2 / 1e9 / as.numeric(time)
    print(c(epoch.seconds = epoch, GFLOPS = rate, faer.GFLOPS = peak, extra.GB = max(runs[, "extra.GB"])), digits = 3)
  },
  save = function(directory) {
    data <- SimulateMultimodal(105942, c("ATAC", "RNA"), as = "list", features = c(ATAC = 228942, RNA = 23418),
                               depth = c(ATAC = 5400, RNA = 2800), seed.use = 7)
    saveRDS(data, file.path(directory, "multiome.rds"), compress = FALSE)
    for (name in names(data)) write_tenx(get_tenx_path(directory, name), take_tenth(data)[name], identity)
  },
  multiome = function(directory) {
    data <- readRDS(file.path(directory, "multiome.rds"))
    cat("Entries in a cell:", sapply(data, function(x) length(x@x) / ncol(x)), "\n")
    run <- function(data) {
      object <- neuromdavis:::as_container(data, data.frame(row.names = colnames(data$RNA)), "SingleCellExperiment")
      figures <- measure_resources(object <- PredictModality(object, "ATAC", "RNA", features = rownames(data$RNA),
                                                   verbose = FALSE))
      scores <- SummarizedExperiment::rowData(SingleCellExperiment::altExp(object, "predicted_RNA"))
      c(figures, correlation = mean(scores$held.out.correlation, na.rm = TRUE))
    }
    print(rbind(all = run(data), tenth = run(take_tenth(data))), digits = 3)
    rm(data)
    gc()
    system2(Sys.getenv("PYTHON", "python3"),
            c(file.path(script_directory, "multiome.py"), get_tenx_path(directory, c("ATAC", "RNA"))))
  },
  table = function(cells, methods = "esn,elm,rf,dnn,ridge,knn,ensemble") {
    methods <- strsplit(methods, ",")[[1]]
    data <- simulate_data(cells)
    rows <- lapply(c("list", "Seurat", "SingleCellExperiment", "MultiAssayExperiment"), function(as) {
      # A small run first loads the container's packages.
      time_calls(simulate_data(100, as = as), "ridge")
      cbind(as, time_calls(neuromdavis:::as_container(data, attr(data, "cells"), as), methods))
    })
    table <- stats::xtabs(cbind(rust, r) ~ call + as, do.call(rbind, rows))
    print(round(stats::ftable(table, row.vars = 1), 2))
  },
  threads = function(cells = 30000, thread_count = 2, repeat_count = 3) {
    data <- simulate_data(cells)
    fit <- run_embedding(data)
    make_prediction_job <- function(method) {
      function(n) PredictModality(data, "RNA", "ADT", method, threads = n, verbose = FALSE)
    }
    jobs <- c(embed = function(n) run_embedding(data, threads = n),
              project = function(n) ProjectNeuroMDAVIS(data, fit, threads = n, verbose = FALSE),
              sapply(c("esn", "elm", "rf", "dnn"), make_prediction_job))
    table <- sapply(jobs, function(job) {
      time_both <- function() c(one = measure_time(job(1)), many = measure_time(job(as.numeric(thread_count))))
      apply(replicate(as.numeric(repeat_count), time_both()), 1, min)
    })
    print(rbind(table, ratio = table[1, ] / table[2, ]), digits = 3)
  }
)

invisible(do.call(benchmarks[[commandArgs(TRUE)[1]]], as.list(commandArgs(TRUE)[-1])))
