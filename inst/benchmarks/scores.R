# The scores of quality.R, which share no code with the package. README.md defines them. Source sets.R first.

compute_adjusted_rand_index <- function(first, second) {
  count_pairs <- function(labels) sum(choose(table(labels), 2))
  expected <- count_pairs(first) * count_pairs(second) / choose(length(first), 2)
  (count_pairs(paste(first, second, sep = "\r")) - expected) /
    (mean(c(count_pairs(first), count_pairs(second))) - expected)
}

score_classification <- function(predicted, labels) {
  count_types <- function(values) tabulate(match(values, unique(labels)), length(unique(labels)))
  c(accuracy = mean(predicted == labels),
    macro_f1 = mean(2 * count_types(labels[predicted == labels]) / (count_types(labels) + count_types(predicted))))
}

score_embedding <- function(coordinates, set) {
  is_labeled <- !is.na(set$cells$label)
  labels <- set$cells$label[is_labeled]
  points <- coordinates[is_labeled, ]
  reference <- set$reference[is_labeled, ]
  neighbors <- FNN::get.knn(points, 15)$nn.index
  rand_indices <- vapply(1:5, function(seed) {
    set.seed(seed)
    clustering <- suppressWarnings(stats::kmeans(points, length(unique(labels)), iter.max = 50, nstart = 5))
    compute_adjusted_rand_index(labels, clustering$cluster)
  }, 0)
  global <- compute_distance_correlation(points, reference)
  rows <- sample(nrow(points), min(nrow(points), 2000))
  expected_neighbors <- FNN::get.knnx(reference, reference[rows, ], 16, algorithm = "brute")$nn.index[, -1]
  recalls <- vapply(seq_along(rows), function(i) mean(expected_neighbors[i, ] %in% neighbors[rows[i], ]), 0)
  c(score_classification(predict_by_majority(neighbors, labels), labels), ari = mean(rand_indices),
    global = global, local = mean(recalls), continuity = compute_continuity(coordinates, set),
    occupancy = nrow(unique(apply(coordinates, 2, cut, 40, labels = FALSE))) / 40^2)
}

compute_distance_correlation <- function(points, reference) {
  set.seed(1)
  pairs <- replicate(2, sample(nrow(points), 50000, replace = TRUE))
  compute_distances <- function(x) rowSums((x[pairs[, 1], ] - x[pairs[, 2], ])^2)
  stats::cor(compute_distances(points), compute_distances(reference), method = "spearman")
}

list_knn_edges <- function(x) cbind(seq_len(nrow(x)), c(FNN::get.knn(x, 10)$nn.index))

# `edges` are the neighbors of the labeled cells in the set's reference space.
compute_continuity <- function(coordinates, set, edges = list_knn_edges(set$reference[!is.na(set$cells$label), ])) {
  is_labeled <- !is.na(set$cells$label)
  labels <- factor(set$cells$label[is_labeled])
  graph <- igraph::graph_from_edgelist(list_knn_edges(coordinates), directed = FALSE)
  component <- igraph::components(graph)$membership[is_labeled]
  label_pairs <- data.frame(from = labels[edges[, 1]], to = labels[edges[, 2]])
  edge_counts <- table(label_pairs)
  is_adjacent <- edge_counts >= 20 & edge_counts >= 0.03 * rowSums(edge_counts)
  mean(tapply(component[edges[, 1]] == component[edges[, 2]], label_pairs, mean)[is_adjacent])
}

score_graph_vote <- function(graph, set) {
  is_labeled <- !is.na(set$cells$label)
  labels <- set$cells$label[is_labeled]
  weights <- methods::as(graph, "dgCMatrix")[is_labeled, is_labeled]
  diag(weights) <- 0
  one_hot <- t(fac2sparse(labels))
  predicted <- colnames(one_hot)[max.col(as.matrix(weights %*% one_hot), "first")]
  score_classification(predicted, labels)
}

score_graph <- function(graph, set) {
  is_labeled <- !is.na(set$cells$label)
  clusters <- Seurat::FindClusters(graph, resolution = c(0.05, 0.1, 0.2, 0.4, 0.8, 1.5), n.start = 3, verbose = FALSE)
  c(score_graph_vote(graph, set),
    ari = max(vapply(clusters[is_labeled, ], compute_adjusted_rand_index, 0, set$cells$label[is_labeled])))
}

score_batch_correction <- function(coordinates, set) {
  cells <- set$cells[!is.na(set$cells$label), ]
  points <- coordinates[!is.na(set$cells$label), ]
  observed <- rowMeans(matrix(cells$batch[FNN::get.knn(points, 30)$nn.index], nrow(points)) != cells$batch)
  count_cells_by <- function(...) stats::ave(observed, ..., FUN = length)
  expected <- 1 - count_cells_by(cells$label, cells$batch) / count_cells_by(cells$label)
  predicted <- character(nrow(cells))
  for (rows in split(seq_len(nrow(cells)), cells$batch)) {
    neighbors <- FNN::get.knnx(points[-rows, ], points[rows, , drop = FALSE], 15)$nn.index
    predicted[rows] <- predict_by_majority(neighbors, cells$label[-rows])
  }
  c(mixing = sum(observed) / sum(expected), score_classification(predicted, cells$label))
}

# Only the query cells whose lineage the reference has are scored. An NA prediction is wrong.
score_label_transfer <- function(predicted, confidence, task) {
  labels <- task$query$cells$label
  is_scored <- !is.na(labels) & labels %in% task$reference$cells$label
  is_correct <- (predicted == labels) %in% TRUE
  confidence[is.na(confidence)] <- 0
  c(accuracy = mean(is_correct[is_scored]), brier = mean((confidence - is_correct)[is_scored]^2))
}

# Both matrices are features x cells. A constant prediction has a correlation of 0.
score_protein_transfer <- function(predicted, expected) {
  expected <- as.matrix(expected)
  predicted <- as.matrix(predicted)[rownames(expected), colnames(expected)]
  correlations <- suppressWarnings(diag(stats::cor(t(predicted), t(expected))))
  correlations[is.na(correlations)] <- 0
  c(correlation = mean(correlations[apply(expected, 1, stats::var) > 0]), rmse = sqrt(mean((predicted - expected)^2)))
}
