# Maps a query that has none of the model's modalities, through a bridge or the genes' coordinates.

# A gene's activity counts the peaks in it, and this many bases upstream.
GENE_ACTIVITY_UPSTREAM <- 2000
# With fewer cells, the query's own components are noise.
MIN_TRANSLATED_CELL_COUNT <- 50
LINKED_KINDS <- c(rna = "atac", atac = "rna")

# Returns NULL if the query is mapped by the model's own modalities, or has none that the reference can translate.
# Otherwise returns list(assay, target, bridge, genes), with at least one of the last two.
select_translation <- function(object, reference, assays, feature.map) {
  modalities <- reference$model$modalities
  assays <- check_names(assays, "assays")
  candidates <- if (length(assays)) unname(assays)
  if (any(c(assays, names(assays)) %in% names(modalities))) return(NULL)
  find_assays <- function(metadata) {
    matched <- find_query_assays(object, metadata, feature.map, candidates)
    matched[matched %in% (candidates %||% matched) & !is.na(matched)]
  }
  if (length(find_assays(modalities))) return(NULL)
  bridged <- find_assays(lapply(reference$bridges, `[[`, "metadata"))
  bridge <- if (length(bridged)) reference$bridges[[names(bridged)[1]]]
  available <- list_assays_and_reductions(object)
  names <- intersect(candidates %||% c(available$default, available$assays), available$assays)
  if (length(bridged)) names <- bridged[[1]]
  targets <- vapply(names, find_linked_modality, "", object = object, modalities = modalities[bridge$target %||% TRUE])
  targets <- targets[!is.na(targets)]
  genes <- if (length(targets)) reference$annotation %||% resolve_annotation(NULL, list(object))
  if (!is.null(bridge)) return(list(assay = bridged[[1]], target = bridge$target, bridge = bridge, genes = genes))
  if (!length(targets)) return(NULL)
  if (is.null(genes)) {
    abort_with_class("input", "The query has ", format_names(names(targets)[1]), ", and the reference has only ",
                     format_names(names(modalities)), ". Pass `annotation` or `bridge` to BuildReference().")
  }
  list(assay = names(targets)[1], target = targets[[1]], genes = genes)
}

# The first of `modalities` that gene coordinates link to the query's assay `name`, or NA.
find_linked_modality <- function(name, object, modalities) {
  if (!is_measured_assay(object, name)) return(NA_character_)
  names(modalities)[match(LINKED_KINDS[read_typed_assay(object, name)$kind], get_modality_kinds(modalities))]
}

# Returns the query's input, with the core's request as `translation`. `batch` is the user's argument.
read_translated_query <- function(query, translation, model, batch) {
  options <- query$execution_options
  input <- read_bridge_input(query, translation)
  request <- list(target = match(translation$target, names(model$modalities)))
  if (!is.null(input)) {
    request$bridge <- list(state = translation$bridge$state, modality = as_core_modality(input$modalities[[1]]))
  }
  if (is.null(input) || !is.null(input$batch) && length(input$cells) >= MIN_TRANSLATED_CELL_COUNT) {
    input <- read_own_input(query, translation$assay, batch)
    request$own <- as_core_modality(input$modalities[[1]])
    if (!is.null(translation$genes)) {
      request$links <- link_features(input$modalities[[1]], model$modalities[[translation$target]], translation$genes)
    }
  } else if (is.null(batch)) {
    log_message(options, "Mapping each cell alone, through the bridge. `batch = TRUE` also uses the query's own ",
                "neighbors and any annotation, which is more accurate for a sample from another experiment.")
  }
  if (is.null(input$batch) && is.null(request$bridge)) {
    log_message(options, "Without a bridge, the query is mapped as one batch.")
    input$batch <- factor(rep("query", length(input$cells)))
  }
  c(input, list(translation = request))
}

# The query on the bridge's features, or NULL if there is no bridge or only the annotation can serve.
read_bridge_input <- function(query, translation) {
  if (is.null(translation$bridge)) return(NULL)
  metadata <- stats::setNames(list(translation$bridge$metadata), translation$assay)
  tryCatch(read_query(query, metadata, require_all = FALSE), neuromdavis_input_error = function(error) {
    if (is.null(translation$genes)) stop(error)
    warning(warningCondition(paste("The bridge is not used.", conditionMessage(error)),
                             class = "neuromdavis_input_warning"))
    NULL
  })
}

# The query on its own features.
read_own_input <- function(query, assay, batch) {
  if (isFALSE(batch)) {
    abort_with_class("argument", "Without a bridge, the query's cells are mapped together, so `batch` cannot be ",
                     "FALSE. Leave it out, or pass `bridge` to BuildReference().")
  }
  select_entry <- function(x) if (is.null(names(x))) x else x[names(x) == assay]
  input <- read_modalities(query$object, query$execution_options, assay, layer = select_entry(query$layer),
                           unmeasured = select_entry(query$unmeasured), feature.map = query$feature.map,
                           samples = as.list(query$batch))
  if (length(input$cells) < MIN_TRANSLATED_CELL_COUNT) {
    abort_with_class("input", "Mapping through `annotation` alone needs at least ", MIN_TRANSLATED_CELL_COUNT,
                     " cells, and the query has ", length(input$cells), ". Pass `bridge` to BuildReference().")
  }
  input$batch <- read_query_batches(query, input)
  input
}

# The core's `GeneLinks` between the modalities `source` and `target`, of which one has genes and the other peaks.
link_features <- function(source, target, genes) {
  has_query_peaks <- source$kind == "atac"
  peaks <- (if (has_query_peaks) source else target)$features
  check_genome_build(genes, peaks)
  rows <- match_linked_genes(if (has_query_peaks) target else source, genes)
  features <- which(!is.na(rows))
  pairs <- find_nearby_peaks(genes[rows[features], ], peaks, GENE_ACTIVITY_UPSTREAM, 0)
  list(genes = features[pairs$gene], peaks = pairs$peak, has_query_peaks = has_query_peaks)
}

# Adds `predicted_<assay>` for the model's genes and antibodies, as the decoder gives them at the cells' `coordinates`.
add_decoded_assays <- function(object, model, coordinates, input, execution_options) {
  coordinates <- `rownames<-`(coordinates[input$rows, , drop = FALSE], input$names)
  for (name in list_decoded_modalities(model)) {
    arguments <- list(from = names(input$modalities), to = name, method = "decoder",
                      new.assay = paste0("predicted_", name))
    object <- try_prediction(object, name, {
      check_new_assay(object, arguments$new.assay, arguments$from)
      values <- stats::predict(model, coordinates, name, device = execution_options$device,
                               threads = execution_options$threads)
      result <- list(values = values, features = data.frame(row.names = rownames(values)), call_metadata = arguments)
      stored <- store_prediction(object, result, arguments$new.assay)
      has_records <- inherits(stored, c("Seurat", "SingleCellExperiment"))
      if (has_records) record_outputs(stored, arguments$new.assay, elements = arguments$new.assay) else stored
    })
  }
  object
}

list_decoded_modalities <- function(model) names(Filter(function(x) x$kind %in% c("rna", "adt"), model$modalities))
