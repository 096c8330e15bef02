#' Compute a joint embedding of paired modalities
#'
#' Learns a latent coordinate for each cell, and a decoder that reconstructs each modality from it. The input is raw
#' counts. The stored model can project new cells ([ProjectNeuroMDAVIS()]) and decode features
#' ([NeuroMDAVISModel()]).
#'
#' @section Preprocessing:
#' The kind of an assay is inferred from its name and features, and reported.
#'
#' | Kind | From counts |
#' |---|---|
#' | `"rna"` | Profiles of log counts in the variable features, or else the top 2,000; 30 components |
#' | `"adt"` | Centered log ratios, or log counts for fewer than 8 antibodies; 18 components |
#' | `"atac"` | Profiles of log counts in all peaks; 30 components |
#' | `"other"` | centered and scaled; 30 components |
#'
#' The directions along which depth moves a profile are projected out, and cells are compared by the direction of their
#' components: see `vignette("methods", "neuromdavis")`.
#'
#' An SCT assay, a data layer with negative values (dsb), an assay with no counts, and `layer = "data"` are taken
#' as you normalized them. A reduction is taken as it is, except that LSI components that track depth are left out
#' unless `dims` is given.
#'
#' Cells and features are matched by name. A cell that lacks a modality, or has no counts in it, is embedded from the
#' others. Features that a sample did not measure are never read as zero: see [neuromdavis-inputs].
#'
#' @section Batches:
#' `batch` removes the differences between its groups that cells of the same type show. It may name samples, studies
#' or both: the most similar are joined first. Batches need not have the same composition, and a type that only one
#' has stays apart. Batches that are already mixed are left as they are.
#'
#' A difference is removed only if that aligns several types at once, or the fine structure of one, or if it is small
#' against the scatter within a type. Otherwise the batches stay apart, with a warning. That includes one sorted type
#' in two distant experiments, which cannot be told from two types. If you know that they match,
#' `NeuroMDAVISControl(batch.strength = 2)` accepts weaker evidence. `summary()` of the [NeuroMDAVISModel()] shows how
#' much each batch shares, and how far it moved.
#'
#' Biology that the batches are nested in is removed with them. To keep a disease while removing donors, name it:
#' `batch = c("site", "donor"), condition = "disease"`. Its effect is kept as far as it stands out from the variation
#' between its donors, and there is a warning if it does not. A condition that has exactly the cells of one batch
#' cannot be told from it, and is an error. A condition that varies within the batches is kept whole.
#'
#' @section Graph and modality weights:
#' Each cell weights the modalities by their reliability, and by the variation around that cell which the other
#' modalities do not explain. A noisy modality gets a weight near zero. The cell's joint neighbors are the nearest
#' under those weights. Cluster on their graph, as in `FindClusters(object, graph.name = "neuromdavis_snn")`.
#'
#' | Result | Seurat | SingleCellExperiment | Fit |
#' |---|---|---|---|
#' | Each cell, then its neighbors in order | `neuromdavis.neighbors` | `rank` in `neuromdavis_nn` | `$neighbors` |
#' | The same as a directed graph | `neuromdavis_nn` | colPair `neuromdavis_nn` | |
#' | Jaccard indices of neighbors | `neuromdavis_snn` | colPair `neuromdavis_snn` | `$graph` |
#' | Corrected, weighted components | `neuromdavis.latent` | reducedDim `neuromdavis.latent` | `$latent` |
#'
#' The names start with `reduction.name`. `$neighbors` is a list of two matrices, `indices` and `distances`.
#'
#' @section Presets:
#' `"default"` trains on components, starts from the joint principal components, and adds a neighbor term and a
#' term on long distances to the loss.
#'
#' `"paper"` is equations 1 to 8 of the NeuroMDAVIS paper, on all the chosen features (components for ATAC)
#' from a random start. It follows the published runs where they differ from the text: each modality's squared
#' error is averaged over its features, and both penalties are squared norms. `weights` equal to the numbers of
#' features give the literal equation 7. With one modality the model is NeuroDAVIS.
#'
#' @param object A Seurat object, a SingleCellExperiment, a MultiAssayExperiment, or a named list of
#'   features x cells matrices.
#' @param assays,reductions The assays (or altExps) and reductions to use as modalities. With neither, the default
#'   assay is used, or all of a list. A main experiment is named by its `mainExpName`, or if it has none, by the one
#'   name that is no altExp. An altExp's reduction has a prefix if its name is taken, as in `"ADT.PCA"`.
#' @param dims The dimensions to use: one vector for the reductions, or a list by modality, with the assays first. For
#'   an assay, and for one vector without reductions, they set the number of components.
#' @param features The features to use, by name or index: a list named by assay, or one vector. A vector restricts only
#'   the kinds of assay that it has names of their own for, so variable genes leave an antibody panel whole.
#' @param layer The layer to read: one name, or several named by assay.
#' @param weights Positive weights of the modalities, in their order or by name. They multiply the weights that each
#'   cell estimates.
#' @param batch The groups to mix: the names of metadata columns, or one value for each cell, or a data frame of such
#'   values. See Batches.
#' @param condition The groups whose differences are kept when batches are corrected, in any form that `batch` takes.
#' @param covariates Numeric variables whose linear effect is removed, in any form that `batch` takes.
#' @param n.components The number of dimensions: 2 or 3 for a plot, and at most 128.
#' @param preset `"default"` or `"paper"`.
#' @param control Changes to the preset, from [NeuroMDAVISControl()].
#' @param reduction.name The name of the new reduction.
#' @param kinds The kinds of assays whose kind should not be inferred, such as `c(panel = "adt")`.
#' @param unmeasured A list, named by assay, of logical features x cells matrices that are `TRUE` where nothing was
#'   measured. It replaces the search for unmeasured features, and `FALSE` turns that off.
#' @param device `"auto"`, `"cpu"` or `"cuda"`: see [NeuroMDAVISDevices()].
#' @param threads The number of threads. The default is what the scheduler or container allows. It does not change
#'   the result.
#' @param seed.use The seed. R's random number state is not changed.
#' @param verbose Whether to report how the inputs were resolved, and show progress.
#' @param return.graph Whether to store the joint neighbors, their graphs and the latent components.
#' @param feature.map New names for features, named by the old ones, to join samples that name them differently.
#' @param ... Not used.
#'
#' @return The object with a reduction (or reducedDim) that carries the model. Its metadata gains each cell's
#'   weight and reconstruction error for each modality, as in `neuromdavis.RNA.weight` and `neuromdavis.RNA.error`,
#'   and the column `neuromdavis.outputs`: see [neuromdavis-inputs].
#'   A list or MultiAssayExperiment gives a fit, with `$embedding`, `$cells` (that metadata) and `$model`.
#' @references Maitra, Seal, Das and De (2026). \doi{10.1177/15578666261423965}
#' @examples
#' data <- SimulateMultimodal(500, as = "list")
#' fit <- RunNeuroMDAVIS(data)
#' plot(fit$embedding, col = factor(attr(data, "cells")$celltype), pch = 20)
#' @examplesIf requireNamespace("Seurat", quietly = TRUE)
#' obj <- Seurat::NormalizeData(SimulateMultimodal(500))
#' obj <- RunNeuroMDAVIS(obj, assays = c("RNA", "ADT"))
#' Seurat::DimPlot(obj, reduction = "neuromdavis", group.by = "celltype")
#' obj <- Seurat::FindClusters(obj, graph.name = "neuromdavis_snn")
#' @export
RunNeuroMDAVIS <- function(object, ...) UseMethod("RunNeuroMDAVIS")

#' @rdname RunNeuroMDAVIS
#' @export
RunNeuroMDAVIS.default <- function(object, assays = NULL, reductions = NULL, dims = NULL, features = NULL,
                                   layer = NULL, weights = NULL, batch = NULL, n.components = 2,
                                   preset = c("default", "paper"), control = NeuroMDAVISControl(),
                                   reduction.name = "neuromdavis", kinds = NULL, unmeasured = NULL,
                                   device = c("auto", "cpu", "cuda"), threads = NULL, seed.use = 42,
                                   verbose = TRUE, condition = NULL, covariates = NULL, return.graph = TRUE,
                                   feature.map = NULL, ...) {
  check_no_dots(...)
  execution_options <- new_execution_options(device, threads, seed.use, verbose)
  preset <- check_choice(preset, c("default", "paper"), "preset")
  control <- as_control(control, "NeuroMDAVISControl")
  settings <- resolve_embedding_settings(preset, control,
                                         check_count(n.components, "n.components", 1, LIMITS$components))
  settings$return_graph <- check_flag(return.graph, "return.graph")
  check_reduction_name(object, reduction.name, reductions)
  batch_columns <- list_design_columns(object, batch, "batch")
  input <- read_modalities(object, execution_options, assays, reductions, dims, features, layer, kinds, unmeasured,
                           feature.map = feature.map, samples = batch_columns)
  input <- merge_empty_cells(input, execution_options)
  if (length(input$cells) < 2) abort_with_class("input", "An embedding needs at least 2 cells.")
  check_paired(input$modalities)
  design <- read_design(object, input, batch_columns, condition, covariates)
  modalities <- configure_modalities(input$modalities, weights, control)

  request <- list(inputs = lapply(modalities, as_embedding_input), design = as_core_design(design), options = settings,
                  rows = input$rows)
  call_job <- function(job) do.call(call_core, c(list(job, execution_options), request))
  check_memory(call_job("estimate_embedding_memory"), "This embedding",
               "Use narrower layers, a lower `rank`, fewer batches or `return.graph = FALSE`")
  fit <- call_job("fit_embedding")
  fit$device <- execution_options$device_log$get_device()
  fit$batches <- build_batch_report(design, fit$batches)
  warn_about_batches(fit$batches)
  model <- new_embedding_model(fit, input, design, preset, settings)
  object <- store_cell_embedding(object, fit$cells, input, model, reduction.name, execution_options,
                                 make_cell_id_column(model, fit$sketch, reduction.name))
  object <- store_cell_graph(object, fit$graph, input, reduction.name, execution_options)
  log_call(object, "RunNeuroMDAVIS", match.call(), names(modalities), list(
    modalities = names(modalities), weights = weights, n.components = n.components, preset = preset,
    control = unclass(control), reduction.name = reduction.name, seed.use = seed.use
  ))
}

# Only a reduction that this package wrote may be replaced.
check_reduction_name <- function(object, name, inputs = NULL) {
  check_string(name, "reduction.name")
  available <- list_assays_and_reductions(object)
  is_own <- function() make_element_key(name) %in% get_owned_element_keys(object) || !is.null(read_model(object, name))
  is_foreign <- name %in% available$reductions && (name %in% inputs || !is_own())
  if (is_foreign || inherits(object, "Seurat") && name %in% c(available$assays, names(get_cell_metadata(object)))) {
    abort_with_class("argument", "The object already has ", format_names(name),
                     ", which would be lost. Choose another `reduction.name`.")
  }
}

configure_modalities <- function(modalities, weights, control) {
  if (!is.null(weights)) weights <- as.list(check_numbers(weights, "weights", 1e-6, 1e6))
  weights <- expand_per_modality(weights, names(modalities), "weights")
  hidden <- expand_per_modality(control$modality.layers, names(modalities), "modality.layers")
  is_positional <- length(control$rank) > 1 && is.null(names(control$rank))
  ranks <- expand_per_modality(if (is_positional) as.list(control$rank) else control$rank, names(modalities), "rank")
  Map(function(modality, weight, hidden, rank) {
    modality$weight <- weight %||% 1
    if (!is.null(hidden)) modality$hidden <- as.list(hidden)
    modality$preprocessing$rank <- rank[1] %||% modality$preprocessing$rank
    modality
  }, modalities, weights, hidden, ranks)
}

as_embedding_input <- function(modality) {
  list(name = modality$name, modality = as_core_modality(modality), weight = modality$weight,
       hidden_layers = modality$hidden)
}

# Reorders the core's results to the object's cell order, and stores them.
store_cell_embedding <- function(object, cell_embedding, input, model, name, execution_options, columns = list()) {
  embedding <- cell_embedding$coordinates[input$rows, , drop = FALSE]
  dimnames(embedding) <- list(input$names, paste0("neuromdavis_", seq_len(ncol(embedding))))
  for (m in which(colSums(!is.na(cell_embedding$errors)) > 0)) {
    prefix <- paste(name, names(model$modalities)[m], sep = ".")
    columns[[paste0(prefix, ".weight")]] <- cell_embedding$weights[, m]
    columns[[paste0(prefix, ".error")]] <- replace(cell_embedding$errors[, m], is.na(cell_embedding$errors[, m]), NA)
  }
  object <- remove_outputs(object, name, kept = names(input$modalities))
  columns <- make_unique_column_names(object, lapply(columns, `[`, input$rows), execution_options)
  store_embedding(object, list(embedding = embedding, model = model, columns = columns), name)
}
