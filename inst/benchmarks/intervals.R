# Coverage and mean width of 90% intervals in another experiment, and the fit of the allowance between experiments.
# Usage: Rscript intervals.R [coverage] [refit]
directory <- dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)))
for (file in c("sets.R", "experiments.R")) source(file.path(directory, file))
library(neuromdavis)

TASKS <- c("pbmc10k_cite>teaseq_rna_adt", "teaseq_rna_adt>pbmc10k_cite", "pbmc10k_cite>malt1k_cite",
           "liu_covid_cite>pbmc10k_cite", "liu_covid_cite>teaseq_rna_adt", "liu_covid_cite>malt1k_cite@0.25",
           "mimitou_cite>pbmc10k_cite", "pbmc10k_cite>hao21_cite800", "pbmc10k_cite>liu_covid_cite",
           "neurips21_cite>teaseq_rna_adt")

# The core reports each query's shift only to this function.
last_shift <- NULL
assignInNamespace("report_adjustments", function(adjustments, ...) last_shift <<- adjustments$shifts, "neuromdavis")

prepare_task <- function(name, seed) {
  task <- read_transfer_task(name)
  counts <- as.matrix(task$query$counts$ADT)
  list(model = TrainModalityModel(task$reference$counts, "RNA", "ADT", seed.use = seed, verbose = FALSE),
       query = task$query$counts, truth = log1p(sweep(counts, 2, exp(colMeans(log1p(counts))), "/")), seed = seed)
}

# Scores the cells that are not among the `measured`.
score_intervals <- function(task, measured = integer(), interval = 0.9) {
  query <- task$query["RNA"]
  if (length(measured)) query$ADT <- task$query$ADT[, measured]
  cells <- setdiff(colnames(task$truth), colnames(query$ADT))
  bounds <- lapply(predict(task$model, query, interval = interval)[2:3], function(x) x[rownames(task$truth), cells])
  c(coverage = mean(bounds[[1]] <= task$truth[, cells] & task$truth[, cells] <= bounds[[2]]),
    width = mean(bounds[[2]] - bounds[[1]]))
}

score_task <- function(task) {
  set.seed(task$seed)
  measured <- sample(ncol(task$truth), ncol(task$truth) / 10)
  c(score_intervals(task), shift = last_shift, tenth = score_intervals(task, measured))
}

# The smallest coefficient that gives a mean coverage of 0.9, on all tasks and on those without each one's query.
refit_variation <- function(tasks) {
  grid <- seq(0.5, 1.2, 0.05)
  coverage <- vapply(grid, function(variation) {
    assignInNamespace("EXPERIMENT_VARIATION", variation, "neuromdavis")
    vapply(tasks, function(task) score_intervals(task)[["coverage"]], 0)
  }, numeric(length(tasks)))
  select_column <- function(rows) match(TRUE, colMeans(coverage[rows, ]) >= 0.9)
  queries <- sub(".*>([^@]*).*", "\\1", TASKS)
  columns <- vapply(queries, function(query) select_column(!grepl(query, TASKS)), 0L, USE.NAMES = FALSE)
  print(data.frame(task = TASKS, variation = grid[columns], coverage = coverage[cbind(seq_along(tasks), columns)]),
        digits = 3, row.names = FALSE)
  cat("On all tasks:", grid[select_column(TRUE)], "\nEXPERIMENT_VARIATION, the median:", median(grid[columns]), "\n")
}

jobs <- commandArgs(TRUE)
if (!length(jobs)) jobs <- c("coverage", "refit")
if ("coverage" %in% jobs) {
  scores <- vapply(TASKS, function(name) rowMeans(sapply(1:3, function(seed) score_task(prepare_task(name, seed)))),
                   numeric(5))
  print(round(t(cbind(scores, MEAN = rowMeans(scores))), 3))
}
if ("refit" %in% jobs) refit_variation(lapply(TASKS, prepare_task, 1))
