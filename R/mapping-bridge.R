# What a reference keeps in order to map modalities that its model lacks: gene coordinates, and bridges.

BRIDGE_CLASS <- "neuromdavis_bridge"
MIN_BRIDGE_CELL_COUNT <- 50
MIN_LINKED_GENE_COUNT <- 20

get_modality_kinds <- function(modalities) vapply(modalities, `[[`, "", "kind")

# The result of resolve_annotation(), or NULL if there is none or the model has neither genes nor peaks.
read_reference_annotation <- function(annotation, objects, model) {
  kinds <- get_modality_kinds(model$modalities)
  if (is.null(annotation)) return(if (any(kinds %in% c("rna", "atac"))) resolve_annotation(NULL, objects))
  if (!any(kinds %in% c("rna", "atac"))) {
    abort_with_class("argument", "`annotation` links genes and peaks, and the model has only ",
                     format_names(names(kinds)), ". Leave it out, and pass `bridge`.")
  }
  genes <- resolve_annotation(annotation, peaks = if ("atac" %in% kinds) rownames(ModelPeaks(model)))
  if ("rna" %in% kinds) match_linked_genes(model$modalities[[match("rna", kinds)]], genes)
  genes
}

# The row of `genes` for each feature of a modality or of its metadata.
match_linked_genes <- function(modality, genes) {
  rows <- match_annotated_genes(modality$features, genes, as.list(modality$aliases))
  if (sum(!is.na(rows)) < MIN_LINKED_GENE_COUNT) {
    abort_with_class("input", "`annotation` names only ", format_count(sum(!is.na(rows)), "gene"), " of ",
                     format_names(modality$name), ". Its `gene_name` is like ", format_names(genes$gene_name, 3),
                     ", and the features are like ", format_names(modality$features, 3), ". Use the same identifiers.")
  }
  rows
}

# A bridge for each measured assay of `bridge` that the model lacks, named by it.
build_bridges <- function(bridge, model, has_annotation, execution_options) {
  if (is.null(bridge)) return(list())
  if (!inherits(bridge, c("Seurat", "SingleCellExperiment", "MultiAssayExperiment", "list"))) {
    abort_invalid_argument("bridge", "paired cells in a container that RunNeuroMDAVIS() takes", bridge)
  }
  shared <- find_query_assays(bridge, model$modalities, NULL)
  shared <- shared[!is.na(shared)]
  others <- list_bridge_assays(bridge, shared, model)
  if (!length(shared) || !length(others)) {
    abort_with_class("input", "`bridge` must pair one of the reference's modalities, ",
                     format_names(names(model$modalities)), ", with another. It has ",
                     format_names(list_assays_and_reductions(bridge)$assays), ".")
  }
  input <- read_query(new_query(bridge, execution_options, batch = TRUE),
                      stats::setNames(model$modalities[names(shared)], shared), require_all = FALSE)
  used <- shared[shared %in% names(input$modalities)]
  quiet_options <- replace(execution_options, "verbose", FALSE)
  latent <- map_cells(input, input$modalities[used[names(model$modalities)]], list(model = model), FALSE,
                      quiet_options)$latent
  target <- names(used)[1]
  is_measured <- has_modality(input$modalities[[used[[1]]]])
  targets <- latent[is_measured, rep(names(model$modalities), summary(model)$components) == target, drop = FALSE]
  # The latent components are scaled by the modality's weight, and the core expects unit length.
  targets <- targets / sqrt(mean(rowSums(targets^2)))
  bridges <- lapply(stats::setNames(nm = others), fit_bridge, bridge = bridge, target = target, targets = targets,
                    target_cells = input$cells[is_measured], execution_options = execution_options)
  failed <- names(Filter(is.null, bridges))
  if (length(failed)) {
    text <- paste0("In `bridge`, ", format_names(failed), " agrees with ", format_names(used[[1]]),
                   " no better than by chance. Check that equal cell names are the same cells.")
    if (!has_annotation && length(failed) == length(bridges)) abort_with_class("input", text)
    warning(warningCondition(paste(text, "It is not used."), class = "neuromdavis_input_warning"))
  }
  Filter(Negate(is.null), bridges)
}

# Predictions, controls, and assays that are derived from a `shared` one are no further modalities.
list_bridge_assays <- function(bridge, shared, model) {
  assays <- setdiff(list_assays_and_reductions(bridge)$assays, shared)
  has_shared_genes <- "rna" %in% get_modality_kinds(model$modalities[names(shared)])
  Filter(function(name) {
    is_measured_assay(bridge, name) && !is_control_assay(bridge, name) &&
      !grepl(DERIVED_ASSAY_PATTERN, name, ignore.case = TRUE) &&
      !(has_shared_genes && read_typed_assay(bridge, name)$kind %in% "rna")
  }, assays)
}

# `targets` has the components in the model's modality `target` for each of `target_cells`, which index `bridge`.
# Returns NULL if the assay `name` is not correlated with them.
fit_bridge <- function(name, bridge, target, targets, target_cells, execution_options) {
  input <- read_modalities(bridge, execution_options, name)
  modality <- input$modalities[[1]]
  cells <- match(target_cells, input$cells)
  is_paired <- has_modality(modality)[cells] %in% TRUE
  if (sum(is_paired) < MIN_BRIDGE_CELL_COUNT) {
    abort_with_class("input", "In `bridge`, only ", format_count(sum(is_paired), "cell"), " have both ",
                     format_names(c(target, name)), ", and at least ", MIN_BRIDGE_CELL_COUNT, " must. Cells are ",
                     "paired by name.")
  }
  fit <- call_core("fit_bridge", execution_options, modality = as_core_modality(modality), cells = cells[is_paired],
                   targets = targets[is_paired, , drop = FALSE])
  if (is.null(fit)) return(NULL)
  new_model(list(target = target, metadata = build_modality_metadata(modality, fit$fitted), state = fit$state),
            BRIDGE_CLASS)
}
