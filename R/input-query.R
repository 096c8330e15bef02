# Reads a query as a model read its training data.

# The query's features must carry at least this fraction of the variance that a modality's components explain.
MIN_EXPLAINED_VARIANCE_FRACTION <- 0.5
# Mapping compares cells on the features that they have, and `mapping.score` falls as those get fewer. It therefore also
# accepts a targeted panel with this many of the model's genes.
MIN_MAPPED_GENE_COUNT <- 150

# What a model keeps of a modality. `fitted` holds the indices of the features that the core `used`, and each one's
# fraction of the explained variance (`signal`).
build_modality_metadata <- function(modality, fitted) {
  basis <- modality$basis
  if (!is.null(basis$loadings)) basis$loadings <- utils::head(basis$loadings, 20)
  c(modality[intersect(c("name", "kind", "source", "layer", "features", "dims"), names(modality))],
    list(normalization = modality$preprocessing$normalization), summarize_values(modality), fitted, modality$profile,
    if (!is.null(basis)) list(basis = basis))
}

# The entries of `metadata_by_modality` to read, named as the query names them. `assays` is the user's choice, with the
# model's names as its names where they differ. The default is every modality that the query has, under any name.
match_query_modalities <- function(object, metadata_by_modality, assays = NULL, feature.map = NULL) {
  assays <- check_names(assays, "assays")
  if (!length(assays)) {
    assays <- find_query_assays(object, metadata_by_modality, feature.map)
    # With no match, `read_query()` says what is missing.
    assays <- if (all(is.na(assays))) names(assays)[1] else assays[!is.na(assays)]
  }
  model_names <- ifelse(nzchar(names(assays) %||% character(length(assays))), names(assays), assays)
  unknown <- which(!model_names %in% names(metadata_by_modality))
  if (length(unknown) && is.null(names(assays))) {
    matched <- find_query_assays(object, metadata_by_modality[setdiff(names(metadata_by_modality), model_names)],
                                 feature.map, assays[unknown])
    is_matched <- assays %in% matched
    model_names[is_matched] <- names(matched)[match(assays[is_matched], matched)]
  }
  if (anyDuplicated(model_names)) abort_invalid_argument("assays", "different modalities", assays)
  check_known(model_names, names(metadata_by_modality), "modality in the model named")
  stats::setNames(metadata_by_modality[model_names], assays)
}

# For each modality, the query's assay or reduction of that name, or else the assay of the same kind whose features
# match best, or NA.
find_query_assays <- function(object, metadata_by_modality, feature.map, candidates = NULL) {
  available <- list_assays_and_reductions(object)
  matched <- vapply(metadata_by_modality, find_by_name, "", object = object, available = available)
  is_explicit <- !is.null(candidates)
  candidates <- candidates %||% c(available$default, available$assays)
  for (name in names(matched)[is.na(matched)]) {
    metadata <- metadata_by_modality[[name]]
    # Histone marks have similar peaks, so among several such modalities only a name can choose.
    peak_names <- names(Filter(function(x) x$kind == "atac", metadata_by_modality))
    free <- setdiff(intersect(candidates, available$assays), c(matched, setdiff(names(matched), "RNA")))
    if (metadata$kind == "atac" && length(peak_names) > 1) free <- free[tolower(free) == tolower(name)]
    if (!is_explicit) free <- free[!grepl("activity|score", free, ignore.case = TRUE)]
    if (metadata$source == "reduction" || !length(free)) next
    coverage <- vapply(free, score_query_assay, 0, object = object, metadata = metadata, feature.map = feature.map)
    best <- order(-(tolower(free) == tolower(name)) * (coverage > 0), -round(coverage, 1))[1]
    if (coverage[best] > 0) matched[name] <- free[best]
  }
  matched
}

find_by_name <- function(metadata, object, available) {
  name <- metadata$name
  if (metadata$source == "reduction") return(if (name %in% available$reductions) name else NA_character_)
  if (!name %in% available$assays || is_prediction(object, name)) return(NA_character_)
  # The main experiment of a SingleCellExperiment is called "RNA" by default, whatever it holds.
  has_peaks <- looks_like_peaks(list_assay_features(read_assay(object, name)))
  if (has_peaks && metadata$kind != "atac" && !looks_like_peaks(metadata$features)) NA_character_ else name
}

# The fraction of the model's explained variance that an assay's features carry, or 0 if it is another modality.
score_query_assay <- function(name, object, metadata, feature.map) {
  if (is_prediction(object, name)) return(0)
  assay <- read_assay(object, name)
  features <- list_assay_features(assay)
  kind <- infer_assay_kind(assay, name)
  is_other_kind <- !is.na(kind) && metadata$kind != "other" && kind != metadata$kind
  if (!length(features) || is_other_kind || metadata$kind == "adt" && length(features) > MAX_PANEL_SIZE) return(0)
  index <- match_features(apply_feature_map(features, feature.map), metadata$features, metadata$kind,
                          lapply(assay$aliases, function(alias) unname(alias[features])), metadata$aliases)
  coverage <- compute_coverage(metadata, index)
  # A few genes share their names with antibodies.
  if (coverage >= MIN_EXPLAINED_VARIANCE_FRACTION || mean(!is.na(index)) >= 0.5) coverage else 0
}

compute_coverage <- function(metadata, features) {
  if (all(metadata$used %in% features)) 1 else sum(metadata$signal[metadata$used %in% features])
}

# `metadata_by_modality` are the model's modalities to read, named as the query names them. A name that the query
# lacks is matched by its features. Without `require_all`, one sufficiently covered modality is enough, and a modality
# with fewer than 2 of the model's features is dropped.
read_query <- function(object, metadata_by_modality, execution_options, feature.map = NULL, unmeasured = NULL,
                       batch = NULL, require_all = TRUE) {
  check_feature_map(feature.map)
  query_names <- resolve_query_names(object, metadata_by_modality, feature.map)
  is_reduction <- vapply(metadata_by_modality, function(metadata) metadata$source == "reduction", NA)
  masks <- expand_per_modality(unmeasured, query_names[!is_reduction], "unmeasured")
  modalities <- Map(function(metadata, name) {
    if (name != metadata$name) {
      log_message(execution_options, "Reading ", format_names(name), " as the model's ", format_names(metadata$name),
                  ".")
    }
    if (metadata$source == "reduction") {
      modality <- read_reduction_modality(object, name, metadata$dims, execution_options)
      check_same_basis(modality, metadata)
      return(modality)
    }
    read_assay_modality(object, name, execution_options, kind = metadata$kind, mask = masks[[name]],
                        kept_features = metadata$features, feature.map = feature.map, expected = metadata)
  }, metadata_by_modality, query_names)
  input <- align_cells(modalities, get_cell_names(object))
  input$batch <- read_groups(object, batch, input, "batch")
  groupings <- list_sample_groupings(object, input)
  input$modalities[!is_reduction] <- Map(function(modality, metadata, mask) {
    match_to_model(modality, metadata, mask, groupings, input, execution_options)
  }, input$modalities[!is_reduction], metadata_by_modality[!is_reduction], masks)
  input$modalities <- check_coverage(input$modalities, metadata_by_modality, require_all, execution_options)
  finish_input(input, execution_options)
}

resolve_query_names <- function(object, metadata_by_modality, feature.map) {
  names <- names(metadata_by_modality)
  is_reduction <- vapply(metadata_by_modality, function(metadata) metadata$source == "reduction", NA)
  available <- list_assays_and_reductions(object)
  absent <- setdiff(names[is_reduction], available$reductions)
  if (length(absent)) {
    abort_with_class("input", "The model was fitted on the reduction ", format_names(absent), ", which the query ",
                     "lacks. Project the query into that same space under that name, or fit the model on assays.")
  }
  # A name that is not the model's own is the user's choice, and must exist.
  is_absent <- !is_reduction & !names %in% available$assays & names == vapply(metadata_by_modality, `[[`, "", "name")
  if (any(is_absent)) {
    matched <- find_query_assays(object, metadata_by_modality, feature.map)[is_absent]
    names[is_absent] <- ifelse(is.na(matched), names[is_absent], matched)
  }
  if (!all(is_reduction)) resolve_requested_modalities(object, names[!is_reduction], NULL)
  names
}

# Gives a query's modality the model's features, values and gaps.
match_to_model <- function(modality, metadata, mask, groupings, input, execution_options) {
  check_positional_features(modality, metadata)
  if (length(input$cells)) modality <- convert_to_model_scale(modality, metadata, execution_options)
  if (modality$kind != "atac" && any(vapply(modality$keys, anyDuplicated, 0L) > 0)) {
    identifier <- find_equivalent_features(modality, read_probe(modality, execution_options))
    if (anyDuplicated(identifier)) modality <- join_features(modality, identifier, execution_options)
  }
  index <- match_features(modality$features, metadata$features, metadata$kind, modality$aliases, metadata$aliases)
  report_matches(modality$name, modality$features, metadata$features, index, execution_options)
  modality$query_features <- modality$features
  modality$absent <- setdiff(seq_along(metadata$features), index)
  modality$layers <- lapply(modality$layers, function(layer) {
    replace(layer, c("unmeasured", "feature_of_row"), list(modality$absent, index[layer$feature_of_row]))
  })
  modality$feature_of_name[] <- index[modality$feature_of_name]
  modality$features <- metadata$features
  modality$aliases <- NULL
  probe <- read_probe(modality, execution_options)
  gaps <- find_unmeasured_features(modality, mask, probe, groupings, input, execution_options, metadata)
  modality <- mark_unmeasured(modality, gaps, execution_options)
  if (metadata$source == "data" && length(probe$cells) && length(modality$absent) < length(metadata$features)) {
    check_same_scale(modality, metadata, probe, list_measured_features(modality))
  }
  modality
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
  is_gene_panel <- used_counts >= MIN_MAPPED_GENE_COUNT & vapply(modalities, `[[`, "", "kind") == "rna"
  is_covered <- coverage >= MIN_EXPLAINED_VARIANCE_FRACTION | is_gene_panel & !require_all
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
