# Reads a query as a model read its training data.

# The query's features must carry at least this fraction of the variance that a modality's components explain.
MIN_EXPLAINED_VARIANCE_FRACTION <- 0.5
# Mapping compares cells on the features that they have, and `mapping.score` falls as those get fewer. It therefore also
# accepts a targeted panel with this many of the model's genes.
MIN_MAPPED_GENE_COUNT <- 150
# The same for a query with its own peaks. Their signal is spread over so many that this fraction still finds the types.
MIN_MAPPED_PEAK_VARIANCE_FRACTION <- 0.1

# What a model keeps of a modality. `fitted` holds the indices of the features that the core `used`, and each one's
# fraction of the explained variance (`signal`).
build_modality_metadata <- function(modality, fitted) {
  basis <- modality$basis
  if (!is.null(basis$loadings)) basis$loadings <- utils::head(basis$loadings, 20)
  c(modality[intersect(c("name", "kind", "source", "layer", "features", "dims"), names(modality))],
    list(normalization = modality$preprocessing$normalization), summarize_values(modality), fitted, modality$profile,
    if (!is.null(basis)) list(basis = basis))
}

compute_coverage <- function(metadata, features) {
  if (all(metadata$used %in% features)) 1 else sum(metadata$signal[metadata$used %in% features])
}

# A query with the arguments that say how to read it. Each of its assays is resolved when a model first needs it, and
# kept for every other model that reads it in the same way.
new_query <- function(object, execution_options, feature.map = NULL, unmeasured = NULL, batch = NULL, layer = NULL) {
  is_one_batch <- isTRUE(batch)
  list(object = object, execution_options = execution_options, feature.map = check_feature_map(feature.map),
       unmeasured = unmeasured, layer = layer, is_one_batch = is_one_batch, cache = new.env(),
       batch = if (!is_one_batch && !isFALSE(batch)) list_design_columns(object, batch, "batch"))
}

# Returns the result of read_modalities() with `batch`, a factor or NULL. `metadata_by_modality` are the model's
# modalities to read, named as the query names them. A name that the query lacks is matched by its features. Without
# `require_all`, one sufficiently covered modality is enough, and one with fewer than 2 of the model's features is
# dropped.
read_query <- function(query, metadata_by_modality, require_all = TRUE) {
  object <- query$object
  names <- resolve_query_names(object, metadata_by_modality, query$feature.map)
  expand <- function(argument) {
    is_named <- !is.null(names(query[[argument]]))
    known <- if (is_named) unique(unlist(list_assays_and_reductions(object, names), use.names = FALSE)) else names
    expand_per_modality(query[[argument]], known, argument)[names]
  }
  resolved <- Map(get_query_modality, metadata_by_modality, names, expand("layer"), expand("unmeasured"), list(query))
  modalities <- lapply(resolved, `[[`, "modality")
  check_cell_pairing(modalities, get_cell_names(object))
  input <- align_cells(modalities, get_cell_names(object), lapply(resolved, `[[`, "location"))
  input$batch <- read_query_batches(query, input)
  input$modalities <- check_coverage(input$modalities, metadata_by_modality, require_all, query$execution_options)
  finish_input(input, query$execution_options)
}

read_query_batches <- function(query, input) {
  if (query$is_one_batch) return(factor(rep("query", length(input$cells))))
  read_groups(query$object, query$batch, input, "batch")
}

# Returns list(modality, location), from the query's cache where possible. `location` is that of locate_cells().
get_query_modality <- function(metadata, name, layer, mask, query) {
  key <- list(name, metadata[intersect(c("kind", "source", "layer", "features", "dims", "scale"), names(metadata))])
  for (entry in query$cache$entries) if (identical(entry$key, key)) return(entry)
  options <- query$execution_options
  if (name != metadata$name) {
    log_message(options, "Reading ", format_names(name), " as the model's ", format_names(metadata$name), ".")
  }
  is_reduction <- metadata$source == "reduction"
  modality <- if (is_reduction) {
    read_reduction_modality(query$object, name, metadata$dims, options, metadata, is_declared = !is.null(layer))
  } else {
    read_assay_modality(read_typed_assay(query$object, name, metadata$kind), options, layer, mask, metadata$features,
                        query$feature.map, expected = metadata)
  }
  input <- align_cells(stats::setNames(list(modality), name), get_cell_names(query$object))
  modality <- input$modalities[[1]]
  if (!is_reduction) modality <- match_to_model(modality, metadata, mask, !is.null(layer), query, input)
  fields <- c(layer = "layer_of_cell", column = "column_of_cell")
  location <- lapply(fields, function(field) modality[[field]][match(seq_len(input$count), input$cells)])
  entry <- list(key = key, modality = modality[!names(modality) %in% fields], location = location)
  assign("entries", c(query$cache$entries, list(entry)), query$cache)
  entry
}

# Gives a query's modality the model's features, values and gaps. A layer that `is_declared` is on the model's scale.
match_to_model <- function(modality, metadata, mask, is_declared, query, input) {
  options <- query$execution_options
  check_positional_features(modality, metadata)
  if (modality$kind != "atac" && any(vapply(modality$keys, anyDuplicated, 0L) > 0)) {
    identifier <- find_equivalent_features(modality, read_probe(modality, options))
    if (anyDuplicated(identifier)) modality <- join_features(modality, identifier, options)
  }
  index <- match_features(modality$features, metadata$features, metadata$kind, modality$aliases, metadata$aliases)
  report_matches(modality$name, modality$features, metadata$features, index, options)
  modality$query_features <- modality$features
  modality$absent <- setdiff(seq_along(metadata$features), index)
  modality$layers <- lapply(modality$layers, function(layer) {
    replace(layer, c("unmeasured", "feature_of_row"), list(modality$absent, index[layer$feature_of_row]))
  })
  modality$feature_of_name[] <- index[modality$feature_of_name]
  modality$features <- metadata$features
  modality$aliases <- NULL
  is_checked <- !(is_declared && modality$source == metadata$source) && length(input$cells) > 0
  modality <- convert_prediction_to_counts(modality, metadata, query)
  if (is_checked) modality <- convert_to_model_scale(modality, metadata, options)
  probe <- read_probe(modality, options)
  modality <- mark_unmeasured(modality, mask, probe, query$object, query$batch, input, options, metadata)
  if (is_checked && metadata$source == "data" && length(probe$cells) && !all(is.na(index))) {
    check_same_scale(modality, metadata, probe, list_measured_features(modality))
  }
  modality
}

# Leaves all but predicted genes unchanged. A model that read counts takes log(1 + count) and divides by the cell's sum,
# so it needs no particular depth.
convert_prediction_to_counts <- function(modality, metadata, query) {
  needs_counts <- modality$kind == "rna" && modality$source == "data" && metadata$source == "counts"
  if (!needs_counts || !is_prediction(query$object, modality$name)) return(modality)
  execution_options <- query$execution_options
  log_message(execution_options, format_names(modality$name), ": reading the predicted values as log(1 + count).")
  modality$layers <- lapply(modality$layers, function(layer) {
    matrix <- convert_to_sparse(layer$matrix)
    matrix@x <- expm1(pmax(matrix@x, 0))
    replace_layer_values(layer, matrix, modality$name, execution_options)
  })
  replace(modality, c("source", "scale"), list("counts", NULL))
}

# The features of the query's best-covered panel.
list_measured_features <- function(modality) {
  layers <- modality$layers[sort(unique(modality$layer_of_cell))]
  unmeasured <- lapply(if (length(layers)) layers else modality$layers, `[[`, "unmeasured")
  setdiff(seq_along(modality$features), unmeasured[[which.min(lengths(unmeasured))]])
}

# Features without names can only be paired by position, which needs the same number on both sides.
check_positional_features <- function(modality, metadata) {
  is_unnamed <- function(features) identical(features[1], make_positional_names(1))
  if (is_unnamed(modality$features) && is_unnamed(metadata$features) &&
        length(modality$features) != length(metadata$features)) {
    abort_with_class("input", "The features of ", format_names(modality$name), " have no names, and the model has ",
                     format_count(length(metadata$features)), " but the query ",
                     format_count(length(modality$features)),
                     ". Give both row names.", if (length(modality$layer_of_cell) == length(metadata$features)) {
                       TRANSPOSED_HINT
                     })
  }
}

check_coverage <- function(modalities, metadata_by_modality, require_all, execution_options) {
  measured <- lapply(modalities, list_measured_features)
  coverage <- unlist(Map(compute_coverage, metadata_by_modality, measured))
  used_counts <- unlist(Map(function(x, metadata) sum(x %in% metadata$used), measured, metadata_by_modality))
  kinds <- get_modality_kinds(modalities)
  is_mappable <- kinds == "rna" & used_counts >= MIN_MAPPED_GENE_COUNT |
    kinds == "atac" & coverage >= MIN_MAPPED_PEAK_VARIANCE_FRACTION
  is_covered <- coverage >= MIN_EXPLAINED_VARIANCE_FRACTION | is_mappable & !require_all
  if (!all(is_covered) && (require_all || !any(is_covered))) {
    index <- which(!is_covered)[1]
    abort_low_coverage(modalities[[index]], metadata_by_modality[[index]], coverage[index])
  }
  is_kept <- is_covered | used_counts > 1
  for (index in which(coverage < 1)) {
    log_message(execution_options, format_names(modalities[[index]]$name), ": the query's features cover ",
                format_percent(coverage[index]), " of the model's explained variance. ",
                if (is_kept[index]) "The others count as unmeasured." else "The modality is not used.")
  }
  modalities[is_kept]
}

abort_low_coverage <- function(modality, metadata, coverage) {
  is_transposed <- mean(metadata$features %in% collect_layer_field(modality$layers, "cells")) > 0.25
  is_padded <- compute_coverage(metadata, setdiff(seq_along(metadata$features), modality$absent)) > coverage
  cause <- if (is_transposed) {
    TRANSPOSED_HINT
  } else if (modality$kind == "atac") {
    paste0(" The model's peaks are like ", format_names(utils::head(metadata$features[metadata$used], 2)),
           ", and the query's like ", format_names(utils::head(modality$query_features, 2)), ". Check that both are ",
           "of one genome build, and count the query's fragments in the peaks of ModelPeaks().")
  } else if (is_padded) {
    " The others are absent, masked or zero in every cell. Fit the model on the features that the query measured."
  } else {
    paste0(" The model's are named like ", format_names(utils::head(metadata$features[metadata$used], 3)),
           ", and the query's like ", format_names(utils::head(modality$query_features, 3)),
           ". Pass `feature.map` to translate them, or fit the model on the features that both have.")
  }
  abort_with_class("input", "The query's ", format_names(modality$name), " has features for only ",
                   format_percent(coverage), " of the model's explained variance.", cause)
}
