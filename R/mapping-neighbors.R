# Stores a query's latent components and its nearest reference cells, in every container.

# `result` is the core's, in training order. `cell_of_row` is the reference's index of each of the model's cells, or
# NULL to keep the model's rows.
store_reference_neighbors <- function(object, result, input, cell_of_row, name, execution_options) {
  matrices <- lapply(c(result$neighbors, result["latent"]), function(values) {
    `rownames<-`(values[input$rows, , drop = FALSE], input$names)
  })
  colnames(matrices$latent) <- paste0("latent_", seq_len(ncol(matrices$latent)))
  if (!is.null(cell_of_row)) matrices$indices[] <- cell_of_row[c(matrices$indices)]
  if (inherits(object, "neuromdavis_fit")) {
    object[c("neighbors", "latent")] <- list(matrices[c("indices", "distances")], matrices$latent)
    return(object)
  }
  write_neighbors <- if (inherits(object, "Seurat")) write_seurat_neighbors else write_sce_neighbors
  write_neighbors(object, matrices, name, execution_options)
}

write_seurat_neighbors <- function(object, matrices, name, execution_options) {
  existing_names <- c(names(object), names(object@neighbors), names(get_cell_metadata(object)))
  chosen <- choose_graph_names(name, c("neighbors", "latent"), existing_names, execution_options)
  object <- set_seurat_neighbors(object, matrices, chosen, object@reductions[[name]]@assay.used)
  record_outputs(object, name, elements = unlist(chosen))
}

# colPairs can only join the object's own cells, so the neighbors are reducedDims, which also follow a subset.
write_sce_neighbors <- function(object, matrices, name, execution_options) {
  chosen <- choose_graph_names(name, c("latent", "neighbors", "distances"),
                               colnames(get_internal_table(object, "reducedDims")), execution_options)
  values <- lapply(matrices[c("latent", "indices", "distances")], `rownames<-`, colnames(object))
  object <- set_internal_values(object, "reducedDims", stats::setNames(values, chosen))
  record_outputs(object, name, elements = unlist(chosen))
}
