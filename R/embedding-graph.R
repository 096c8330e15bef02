# The joint neighbors, their graphs and the latent components, in every container.

# Stores the core's `graph`, which may be NULL, for the reduction `name`.
store_cell_graph <- function(object, graph, input, name, execution_options) {
  if (is.null(graph)) return(object)
  write_graph(object, build_graph_result(graph, input$names), name, execution_options)
}

# Returns list(indices, distances, nn, snn, latent) in the object's cell order. Each cell is its own first neighbor.
build_graph_result <- function(graph, cell_names) {
  graph[c("nn", "snn")] <- lapply(graph[c("nn", "snn")], function(slots) {
    matrix <- new_block(slots$i, slots$x, diff(slots$p), nrow(graph$latent))
    matrix@Dimnames <- list(cell_names, cell_names)
    matrix
  })
  dimnames(graph$latent) <- list(cell_names, paste0("latent_", seq_len(ncol(graph$latent))))
  graph
}

# The names for the `parts` of the reduction `name`. One among `existing_names` gets a prefix.
choose_graph_names <- function(name, parts, existing_names, execution_options) {
  suffixes <- c(nn = "_nn", snn = "_snn", neighbors = ".neighbors", latent = ".latent", distances = ".distances")
  lapply(suffixes[parts], function(suffix) {
    chosen <- requested <- paste0(name, suffix)
    while (chosen %in% existing_names) chosen <- paste0("neuromdavis.", chosen)
    if (chosen != requested) {
      log_message(execution_options, "The object already has ", format_names(requested), ", so writing ",
                  format_names(chosen), " instead.")
    }
    chosen
  })
}

# Stores `result`, from build_graph_result(), and records the names that it used.
write_graph <- function(object, result, name, execution_options) UseMethod("write_graph")

#' @export
write_graph.neuromdavis_fit <- function(object, result, name, execution_options) {
  neighbors <- lapply(result[c("indices", "distances")], `rownames<-`, rownames(result$latent))
  object[c("neighbors", "graph", "latent")] <- list(neighbors, result$snn, result$latent)
  object
}

#' @export
write_graph.Seurat <- function(object, result, name, execution_options) {
  existing_names <- c(names(object), names(object@neighbors), names(get_cell_metadata(object)))
  chosen <- choose_graph_names(name, c("nn", "snn", "neighbors", "latent"), existing_names, execution_options)
  assay <- object@reductions[[name]]@assay.used
  for (part in c("nn", "snn")) {
    object@graphs[[chosen[[part]]]] <- methods::new(get_seurat_class("Graph"), result[[part]], assay.used = assay)
  }
  record_outputs(set_seurat_neighbors(object, result, chosen, assay), name, elements = unlist(chosen))
}

get_seurat_class <- function(class) methods::getClass(class, where = asNamespace("SeuratObject"))

# Stores the indices, distances and latent components of `result` under their `chosen` names.
set_seurat_neighbors <- function(object, result, chosen, assay) {
  object@neighbors[[chosen$neighbors]] <- methods::new(
    get_seurat_class("Neighbor"), nn.idx = result$indices, nn.dist = result$distances,
    cell.names = rownames(result$latent)
  )
  key <- make_unique_key(object, chosen$latent)
  colnames(result$latent) <- paste0(key, seq_len(ncol(result$latent)))
  object@reductions[[chosen$latent]] <- SeuratObject::CreateDimReducObject(
    result$latent, key = key, assay = assay, stdev = unname(apply(result$latent, 2, stats::sd))
  )
  object
}

#' @export
write_graph.SingleCellExperiment <- function(object, result, name, execution_options) {
  existing_names <- unlist(lapply(c("colPairs", "reducedDims"), function(x) colnames(get_internal_table(object, x))))
  chosen <- choose_graph_names(name, c("nn", "snn", "latent"), existing_names, execution_options)
  cell_count <- nrow(result$indices)
  # The SNN graph is symmetric, so its columns serve as its rows.
  build_pairs <- function(sizes, ...) S4Vectors::SelfHits(rep.int(seq_len(cell_count), sizes), nnode = cell_count, ...)
  pairs <- list(
    build_pairs(rep(ncol(result$indices), cell_count), to = c(t(result$indices)), x = rep(1, length(result$indices)),
                distance = c(t(result$distances)), rank = rep(seq_len(ncol(result$indices)) - 1L, cell_count)),
    build_pairs(diff(result$snn@p), to = result$snn@i + 1L, x = result$snn@x)
  )
  # The pairs take their stored form in an object that has nothing else to validate.
  holder <- SingleCellExperiment::SingleCellExperiment(list(matrix(0, 0, cell_count)))
  SingleCellExperiment::colPairs(holder) <- stats::setNames(pairs, c(chosen$nn, chosen$snn))
  object <- set_internal_values(object, "colPairs", as.list(get_internal_table(holder, "colPairs")))
  latent <- `rownames<-`(result$latent, colnames(object))
  object <- set_internal_values(object, "reducedDims", stats::setNames(list(latent), chosen$latent))
  record_outputs(object, name, elements = unlist(chosen))
}
