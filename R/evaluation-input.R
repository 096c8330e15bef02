# The inputs of EvaluateEmbedding. Everything has a row or value for each of the object's cells, in its order.

# Returns list(points, models, cells, count, names). `cells` are those in every reduction, in name order.
read_embeddings <- function(object, reductions) {
  available <- list_assays_and_reductions(object)$reductions
  reductions <- name_reductions(reductions %||% setdiff(available, paste0(available, ".latent")))
  embeddings <- lapply(reductions, function(x) {
    if (inherits(x, "neuromdavis_fit")) return(list(points = x$embedding, model = x$model))
    if (!is_single_string(x)) return(list(points = x))
    check_known(x, available, "reduction")
    list(points = read_reduction(object, x), model = read_model(object, x))
  })
  cells <- get_cell_names(object)
  cell_count <- if (is.null(cells)) NROW(embeddings[[1]]$points) else length(cells)
  points <- Map(function(embedding, name) align_coordinates(embedding$points, name, cells, cell_count),
                embeddings, names(embeddings))
  is_embedded <- do.call(stats::complete.cases, unname(points))
  order <- if (is.null(cells)) seq_len(cell_count) else order_names(cells)
  list(points = points, models = lapply(embeddings, `[[`, "model"),
       cells = check_scored_cell_count(order[is_embedded[order]]),
       count = cell_count, names = cells)
}

is_single_string <- function(x) is.character(x) && length(x) == 1

name_reductions <- function(reductions) {
  is_single <- !is.null(dim(reductions)) || inherits(reductions, "neuromdavis_fit")
  reductions <- if (is_single) list(embedding = reductions) else as.list(reductions)
  if (!length(reductions)) {
    abort_with_class("input", "There is no reduction to score. Give `reductions`, such as list(ours = fit, umap = x).")
  }
  names <- names(reductions) %||% character(length(reductions))
  is_stored <- vapply(reductions, is_single_string, NA)
  names[is_stored & !nzchar(names)] <- unlist(reductions[is_stored & !nzchar(names)])
  if (anyNA(names) || !all(nzchar(names)) || anyDuplicated(names)) {
    abort_invalid_argument("reductions", "names of reductions, or a list in which each has a name of its own")
  }
  stats::setNames(reductions, names)
}

align_coordinates <- function(points, name, cells, cell_count) {
  if (is.data.frame(points)) points <- as.matrix(points)
  is_valid <- is.matrix(points) && is.numeric(points) && ncol(points) %in% seq_len(LIMITS$rank)
  if (!is_valid || any(is.infinite(points))) {
    abort_with_class("input", format_names(name),
                     " must be a cells x dimensions matrix of finite numbers, with at most ",
                     format_count(LIMITS$rank, "column"), ".")
  }
  if (!is.null(cells) && !is.null(rownames(points)) && !identical(cells, rownames(points))) {
    points <- points[match(cells, rownames(points)), , drop = FALSE]
  }
  if (nrow(points) != cell_count) {
    abort_with_class("input", format_names(name), " has ", format_count(nrow(points), "row"), " for ",
                     format_count(cell_count, "cell"), ".")
  }
  points
}

check_scored_cell_count <- function(cells) {
  if (length(cells) < MIN_SCORED_CELL_COUNT) {
    abort_with_class("input", "Scores need ", MIN_SCORED_CELL_COUNT,
                     " cells that the object, the reductions and `space` all ",
                     "have, and there are ", length(cells), ". Check the cells' names.")
  }
  cells
}

read_classes <- function(object, column, embeddings, name) {
  if (!length(column)) return(NULL)
  values <- read_group_labels(object, column, embeddings$count, name)
  known <- list(count = embeddings$count, cells = embeddings$cells[!is.na(values[embeddings$cells])])
  read_groups(object, list(values), known, name)[match(seq_len(embeddings$count), known$cells)]
}

get_default_space <- function(object, models) {
  models <- Filter(function(model) inherits(model, "neuromdavis_model"), models)
  requested <- if (length(models)) names(models[[1]]$modalities)
  available <- list_assays_and_reductions(object)
  space <- intersect(requested, c(available$assays, available$reductions))
  if (length(space)) space else if (length(available$default)) available$default else FALSE
}

# Returns list(cells, points) for a sample of the cells that have all of `space`.
read_space <- function(object, space, embeddings, draw_sample, execution_options) {
  if (!is.character(space)) {
    points <- align_coordinates(space, "space", embeddings$names, embeddings$count)
    cells <- draw_sample(check_scored_cell_count(embeddings$cells[stats::complete.cases(points)[embeddings$cells]]))
    return(list(cells = cells, points = center_and_rescale(points[cells, , drop = FALSE])))
  }
  is_reduction <- are_reductions(object, space)
  input <- read_modalities(object, execution_options, space[!is_reduction], space[is_reduction])
  complete <- input$cells[Reduce(`&`, lapply(input$modalities, has_modality))]
  cells <- draw_sample(check_scored_cell_count(intersect(embeddings$cells, complete)))
  modalities <- subset_cells(input$modalities, match(cells, input$cells), execution_options)
  list(cells = cells, points = call_core("compute_joint_space", execution_options,
                                         modalities = lapply(modalities, as_core_modality)))
}

# The core measures distances in float32, which needs points near the origin and of moderate size.
center_and_rescale <- function(points) {
  points <- sweep(unname(unclass(points)), 2, colMeans(points))
  points / max(abs(points), .Machine$double.xmin)
}

sample_cells <- function(cells, max_count, execution_options) {
  if (length(cells) <= max_count) return(cells)
  set_local_seed(execution_options$seed)
  cells[sort(sample.int(length(cells), max_count))]
}
