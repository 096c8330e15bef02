# The cost of batch correction on simulated cells, and its effect on real cells whose batch labels are random.
# Usage: Rscript batches.R [time|scale|random]
script_directory <- dirname(sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)))
source(file.path(script_directory, "sets.R"))
library(neuromdavis)

# CPU seconds, summed over both threads.
time_fit <- function(counts, ...) {
  times <- system.time(RunNeuroMDAVIS(counts, threads = 2, device = "cpu", verbose = FALSE, ...))
  sum(times[c("user.self", "sys.self")])
}

# The fastest of `repeat_count` alternating runs with and without `batch`.
compare_times <- function(cell_count, batch_count, repeat_count = 3) {
  counts <- SimulateMultimodal(cell_count, batches = batch_count, as = "list")
  seconds <- apply(replicate(repeat_count, c(time_fit(counts), time_fit(counts, batch = "batch"))), 1, min)
  data.frame(cell_count, batch_count, without = seconds[1], with = seconds[2], ratio = seconds[2] / seconds[1])
}

# The leave-one-out accuracy of a vote of 15 neighbors, as the mean of three seeds.
compare_random_labels <- function(name, batch_count) {
  set <- read_set(name)
  is_labeled <- !is.na(set$cells$label)
  labels <- as.integer(factor(set$cells$label[is_labeled]))
  compute_accuracy <- function(...) {
    coordinates <- RunNeuroMDAVIS(set$counts, verbose = FALSE, ...)$embedding[is_labeled, ]
    votes <- matrix(labels[FNN::get.knn(coordinates, 15)$nn.index], length(labels))
    mean(apply(votes, 1, function(vote) which.max(tabulate(vote))) == labels)
  }
  accuracies <- rowMeans(vapply(1:3, function(seed) {
    set.seed(seed)
    batch <- sample(batch_count, nrow(set$cells), replace = TRUE)
    c(compute_accuracy(seed.use = seed), compute_accuracy(seed.use = seed, batch = batch))
  }, numeric(2)))
  data.frame(name, batch_count, without = accuracies[1], with = accuracies[2], change = diff(accuracies))
}

rows <- switch(
  match.arg(commandArgs(TRUE)[1], c("time", "scale", "random")),
  time = Map(compare_times, c(4000, 30000, 30000, 5000), c(2, 3, 200, 200)),
  scale = Map(compare_times, c(1e5, 1e6), 200, 1),
  random = Map(compare_random_labels, c("pbmc10k_cite", "liu_covid_cite", "teaseq_rna_adt", "kidney_scicar"),
               c(2, 20, 3, 5))
)
print(do.call(rbind, rows), row.names = FALSE, digits = 3)
