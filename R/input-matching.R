# The feature matcher. Samples of one assay, queries and the `features` argument all compare names through the keys
# that `build_feature_keys()` returns.

# Seurat rewrites "_" and "|" in feature names, so names are compared as it would write them.
make_feature_key <- function(features) gsub("[_|]", "-", features, perl = TRUE)

# Unlike toupper(), this does not depend on the locale.
convert_to_upper_case <- function(text) chartr("a-z", "A-Z", text)

# match() for a `table` of distinct names. The usual case of equal vectors needs no hashing.
match_names <- function(names, table) if (identical(names, table)) seq_along(names) else match(names, table)

# A permutation that sorts `names` the same way in every locale.
order_names <- function(names) order(enc2utf8(names), method = "radix")

# Returns keys in tiers, from the most specific to the least. A tier's name describes what it ignores.
build_feature_keys <- function(features, kind) {
  keys <- list(name = make_feature_key(features))
  if (identical(kind, "atac")) return(keys)
  if (identical(kind, "adt")) {
    antibodies <- parse_antibodies(features)
    return(structure(c(keys, list(
      `within its species` = paste(antibodies$species, antibodies$spelling),
      `ignoring suffixes and punctuation` = antibodies$spelling,
      `by alias` = paste(antibodies$target, antibodies$clone),
      `by target protein` = antibodies$target
    )), clone = antibodies$clone, species = antibodies$species))
  }
  folded <- convert_to_upper_case(keys$name)
  is_ensembl <- startsWith(folded, "ENS")
  folded[is_ensembl] <- sub("^(ENS[A-Z]*[0-9]{6,})\\.[0-9]+", "\\1", folded[is_ensembl], perl = TRUE)
  c(keys, list(`ignoring letter case and Ensembl versions` = folded))
}

# A permutation that sorts features the same way under any spelling, so that spelling does not change a seeded result.
order_features <- function(keys, peaks = NULL) {
  columns <- c(peaks[c("chromosome", "start", "end")], lapply(rev(keys), enc2utf8))
  do.call(order, c(unname(columns), method = "radix"))
}

apply_feature_map <- function(features, feature.map) {
  if (is.null(feature.map)) return(features)
  index <- match(make_feature_key(features), make_feature_key(names(feature.map)))
  replace(features, !is.na(index), feature.map[index[!is.na(index)]])
}

check_feature_map <- function(feature.map) {
  if (!is.null(feature.map) && (!is.character(feature.map) || is.null(names(feature.map)) || anyNA(feature.map))) {
    abort_invalid_argument("feature.map", "a character vector of new feature names without NA, named by the old ones",
                           feature.map)
  }
  feature.map
}

# Returns the index in `reference` of each of `features`, or NA, with the attribute `method` that says how each was
# matched. A key must be unique on both sides, so two clones or two genes are never joined. Only peaks may share an
# index. `aliases` and `reference_aliases` are lists of other identifiers, such as a symbol column.
match_features <- function(features, reference, kind, aliases = list(), reference_aliases = list()) {
  index <- match(make_feature_key(features), make_feature_key(reference))
  method <- ifelse(is.na(index), NA, "name")
  if (!anyNA(index)) return(structure(index, method = method))
  if (identical(kind, "atac")) {
    unmatched <- which(is.na(index))
    index[unmatched] <- match_peaks(features[unmatched], reference)
    return(structure(index, method = replace(method, is.na(method) & !is.na(index), "by overlap")))
  }
  key_sets <- lapply(c(list(features), aliases), build_feature_keys, kind)
  reference_key_sets <- lapply(c(list(reference), reference_aliases), build_feature_keys, kind)
  for (i in seq_along(key_sets)) for (j in seq_along(reference_key_sets)) for (tier in names(key_sets[[i]])) {
    candidate <- match_unique_keys(key_sets[[i]], reference_key_sets[[j]], tier)
    is_new <- is.na(index) & !is.na(candidate) & !candidate %in% index
    index[is_new] <- candidate[is_new]
    method[is_new] <- if (i + j > 2) "through the feature metadata" else tier
  }
  structure(index, method = method)
}

match_unique_keys <- function(keys, reference_keys, tier) {
  drop_duplicates <- function(x) replace(x, x %in% x[duplicated(x)], NA)
  index <- match(drop_duplicates(keys[[tier]]), drop_duplicates(reference_keys[[tier]]), incomparables = NA)
  for (field in c("species", if (tier == "by target protein") "clone")) {
    actual <- attr(keys, field)
    expected <- attr(reference_keys, field)[index]
    index[nzchar(actual) & nzchar(expected) & actual != expected] <- NA
  }
  index
}

report_matches <- function(name, features, reference, index, execution_options) {
  if (!execution_options$verbose) return(invisible())
  method <- attr(index, "method")
  for (tier in setdiff(method, c("name", NA))) {
    matched <- which(method == tier)
    log_message(execution_options, format_names(name), ": ", format_count(length(matched), "feature"), " matched ",
                tier, ", such as ", format_names(features[matched[1]]), " to ",
                format_names(reference[index[matched[1]]]), ".")
  }
  if (anyNA(index)) {
    log_message(execution_options, format_names(name), ": not in the model, so not used: ",
                format_names(features[is.na(index)], 5), ".")
  }
}

# After merge(), one feature may have a row for each sample's spelling or peak calls. Such rows have equivalent names
# and are never detected in the same cell. Returns an identifier for each feature, shared by the rows of one feature.
find_equivalent_features <- function(modality, probe) {
  identifier <- seq_along(modality$features)
  keys <- modality$keys
  candidates <- if (modality$kind == "atac") list(cluster_peaks(modality$peaks)) else keys[-1]
  detection_counts <- probe$detection_counts
  for (key in candidates) {
    if (!anyDuplicated(key)) next
    set <- match(key, key)
    is_member <- set %in% set[duplicated(set)]
    if (modality$kind == "adt") {
      for (tag in attributes(keys)[c("clone", "species")]) {
        tagged <- unique(data.frame(set, tag)[nzchar(tag), ])$set
        is_member <- is_member & !set %in% c(tagged[duplicated(tagged)], set[detection_counts == 0])
      }
    }
    entries <- probe$read(which(is_member))
    entry_sets <- set[entries$feature]
    codetected <- entry_sets[duplicated(entries$cell * as.double(length(set)) + entry_sets)]
    if (modality$kind != "adt") {
      # Sparse features of one sample also miss each other by chance, so the evidence is pooled over all sets.
      counts <- as.double(detection_counts[is_member])
      expected <- (sum(rowsum(counts, set[is_member])^2) - sum(counts^2)) / (2 * max(length(probe$cells), 1))
      if (expected < 5 || length(codetected) > expected / 10) next
    }
    is_joined <- is_member & !set %in% codetected
    identifier[is_joined] <- set[is_joined]
  }
  identifier
}

# Replaces the features that share an `identifier` with one feature, whose values are the sums of their rows.
join_features <- function(modality, identifier, execution_options) {
  features <- modality$features
  is_first <- !duplicated(identifier)
  index <- match(identifier, identifier[is_first])
  joined <- features[is_first]
  if (modality$kind == "atac") {
    is_union <- tabulate(index) > 1
    end <- vapply(split(modality$peaks$end, index), max, 0)
    joined[is_union] <- format_peaks(modality$peaks$seqnames[is_first], modality$peaks$start[is_first], end)[is_union]
  }
  example <- which(!is_first)[1]
  log_message(execution_options, format_names(modality$name), ": joined ", format_count(sum(!is_first), "feature"),
              " that samples name differently, such as ", format_names(features[index == index[example]], 3), ".")
  modality$layers <- lapply(modality$layers, function(layer) {
    layer$feature_of_row <- index[layer$feature_of_row]
    layer
  })
  modality$feature_of_name[] <- index[modality$feature_of_name]
  modality$own_order <- unique(joined[index[match(modality$own_order, features)]])
  modality$aliases <- lapply(modality$aliases, `[`, is_first)
  modality$features <- joined
  modality
}

# The index in a modality of each feature that the user names, in any spelling, or NA.
find_modality_features <- function(modality, names) {
  index <- unname(modality$feature_of_name)[match(make_feature_key(names), names(modality$feature_of_name))]
  unmatched <- which(is.na(index))
  if (length(unmatched)) {
    index[unmatched] <- match_features(names[unmatched], modality$features, modality$kind,
                                       reference_aliases = modality$aliases)
  }
  index
}
