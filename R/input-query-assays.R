# Finds the query's assay or reduction for each modality of a model.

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
  if (!is_measured_assay(object, name)) return(0)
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
