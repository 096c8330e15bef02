# What features are: the kind of an assay, the feature types inside one matrix, and controls.

KINDS <- c("rna", "adt", "atac", "other")

# No antibody panel has more features than this.
MAX_PANEL_SIZE <- 2000

# The names of assays and feature types, by standard assay name. The first match wins. A word must be the whole name,
# and an acronym a whole token: "protein_activity" and "alternative_splicing" have no type.
TYPE_WORDS <- c(
  HTO = "hto|cmo|lmo|hash(tag|ing)?(oligo)?|cellhashing|multiplexing|multiseq|sampletag|cellplex",
  CRISPR = "crispr(guide)?|guide(rna)?|s?grna|gdo",
  Controls = "(negative|genomic)?control(probe|codeword)?|(blank|unassigned|deprecated)codeword",
  ADT = "adt|(surface)?prot(ein)?(expression)?|antibod(y|ies)|csp|ab|fb|cite|surface",
  RNA = "m?rna|gex|gene(expression)?|expression|transcript(ome)?|sct|integrated",
  ATAC = "atac|peak|tile|chromatin(accessibility)?|accessibility"
)
TYPE_ACRONYMS <- c(HTO = "hto|cmo", CRISPR = "crispr|s?grna", ADT = "adt", RNA = "rna|gex", ATAC = "atac|peak")

# Patterns for the names of features that say nothing about a cell's state, and that no gene has.
CONTROL_PATTERNS <- c(
  hashtag = paste0("hash.?(tag|max)|(^|[-_. ])(hto|sample.?tag)([-_. ]?[0-9]+|[-_. ][a-z]|$)|^cmo[0-9]{3}$|",
                   "total.?seq.?[abc].?0(25[1-9]|26[0-5]|30[1-9]|31[0-5])"),
  guide = "(^|[-_. ])sgrna|[-_. ]grna|^grna[-_. ]?[0-9]|non.?targeting",
  probe = "^(negcontrol(probe|codeword)|(unassigned|deprecated)codeword|blank)[-_]"
)

# Further patterns, for antibody panels. BioLegend's hashtags also go by their product and catalog numbers.
PANEL_CONTROL_PATTERNS <- c(
  hashtag = paste0("(^|[-_. ])(hash[-_. ]?([0-9]+|[a-z]$)|multi.?seq|",
                   "([abc]0(25[1-9]|26[0-5]|30[1-9]|31[0-5])|(3946|1558)[0-8][13579])($|[-_. ]))"),
  guide = "^(?-i)(sg[-_A-Z]|NTC([-_0-9]|$))|[-_](sg|guide)[-_]?[0-9]+$",
  isotype = paste0("isotype|ig[gm].*iso($|[-_. ])|(^|[-_. ])(ctrl|control)($|[-_. 0-9])|^(armenian.?)?hamster.?igg|",
                   "^(mouse|rat|rabbit|m|r)[-_. ]?igg[1-3]|^igg(1|2[ab])[-_., ]*k(appa)?\\b")
)

GENE_PATTERN <- "^(ENS[A-Z]*[GT][0-9]{6,}|RP[LS][0-9]|MT-|S100A|LINC[0-9]|SLC[0-9]|ZNF[0-9]|ZFP[0-9]|GENE.?[0-9])"

# The standard assay name for each label, such as "ADT" for "Antibody Capture", or NA.
standardize_type <- function(labels) {
  words <- gsub("[^a-z]", "", tolower(labels))
  find_type <- function(patterns, format, text) {
    is_match <- vapply(sprintf(format, patterns), grepl, logical(length(text)), text, perl = TRUE)
    names(patterns)[apply(matrix(is_match, length(text)), 1, match, x = TRUE)]
  }
  types <- find_type(TYPE_WORDS, "^(sc|sn|raw)?(%s)(s|seq|capture|counts?|matrix|data|assay|raw)*$", words)
  ifelse(is.na(types), find_type(TYPE_ACRONYMS, "(^|[^a-z])(sc|sn)?(%s)(s|seq)?($|[^a-z])", tolower(labels)), types)
}

# The kind that an assay's features and name show, or NA if only its values can tell.
infer_kind <- function(name, features) {
  type <- standardize_type(name)
  if (looks_like_peaks(features)) return(infer_interval_kind(name, features))
  is_panel <- length(features) <= MAX_PANEL_SIZE
  sample <- select_evenly(features, 300)
  if (is_panel && (type %in% c("ADT", "HTO") || isTRUE(mean(grepl("total.?seq", sample, ignore.case = TRUE)) > 0.5))) {
    return("adt")
  }
  if (type %in% c("RNA", "ATAC")) return(tolower(type))
  if (!length(features)) return(NA_character_)
  if (is_panel && mean(looks_like_antibody(sample)) >= 0.5) return("adt")
  if (mean(grepl(GENE_PATTERN, sample, ignore.case = TRUE)) >= 0.01) "rna" else NA_character_
}

# The kind of an assay that neither its name nor its features identify. Background makes a panel's counts dense.
infer_kind_from_values <- function(selected) {
  if (selected$source != "counts") return("other")
  feature_count <- length(selected$layers[[1]]$features)
  density <- stats::median(collect_layer_field(selected$layers, "nonzero_counts")) / feature_count
  if (feature_count <= 300 && isTRUE(density > 0.75)) "adt" else "rna"
}

# For each feature, "hashtag", "guide", "probe", "isotype", "antibody" (among genes) or NA.
classify_controls <- function(features, kind) {
  controls <- rep(NA_character_, length(features))
  if (identical(kind, "atac")) return(controls)
  patterns <- c(if (identical(kind, "rna")) c(antibody = "total.?seq|pAbO$"), CONTROL_PATTERNS,
                if (identical(kind, "adt")) PANEL_CONTROL_PATTERNS)
  for (i in seq_along(patterns)) {
    controls[grepl(patterns[[i]], features, ignore.case = TRUE, perl = TRUE)] <- names(patterns)[i]
  }
  controls
}

# Whether a whole assay holds hashtags, guides or control probes.
is_control_assay <- function(object, name) {
  if (standardize_type(name) %in% c("HTO", "CRISPR", "Controls")) return(TRUE)
  features <- select_evenly(list_assay_features(read_assay(object, name)), 50)
  length(features) > 0 && !anyNA(classify_controls(features, "adt"))
}

list_assay_features <- function(assay) {
  if (!length(assay$layers)) return(character())
  as.character(unique(unlist(lapply(assay$layers[["counts"]] %||% assay$layers[[1]], rownames), use.names = FALSE)))
}

# The assay name that each label of a feature type is read under, or NA for an unknown label.
name_type_labels <- function(labels) {
  ifelse(grepl("^(custom|antigen.capture)$", labels, ignore.case = TRUE), labels, standardize_type(labels))
}

# The column of a feature metadata table that gives each feature's type, if it names several types. A gene annotation
# also has labels such as "protein" or "guide_RNA", but among biotypes such as "lncRNA".
find_feature_types <- function(feature_metadata) {
  pattern <- "^((feature|assay|data|library)[._ ]?)?(types?|modality)$"
  for (column in grep(pattern, names(feature_metadata), ignore.case = TRUE, value = TRUE)) {
    labels <- as.character(feature_metadata[[column]])
    distinct <- unique(labels[!is.na(labels)])
    types <- name_type_labels(distinct)
    has_vendor_label <- any(grepl("^(gene.expression|gex|adt|peaks)$|capture$", distinct, ignore.case = TRUE))
    is_annotation <- anyNA(types) || sum(labels %in% distinct[types %in% "ADT"]) > MAX_PANEL_SIZE
    if (length(unique(replace(types, is.na(types), "RNA"))) > 1 && (has_vendor_label || !is_annotation)) return(labels)
  }
  NULL
}

# The assay name that each distinct label of `find_feature_types()` is read under, with the stored assay's own first.
# Labels of no known type are genes.
name_feature_types <- function(labels, assay) {
  labels <- unique(labels)
  types <- name_type_labels(labels)
  types[is.na(types)] <- "RNA"
  own_type <- intersect(c(standardize_type(assay), "RNA", "ATAC", "ADT", types), types)[1]
  stats::setNames(types, labels)[order(types != own_type)]
}

# Columns of a feature metadata table that identify features in another way, such as symbols beside Ensembl identifiers.
find_alias_columns <- function(feature_metadata) {
  pattern <- paste0("^((gene|feature|hgnc|mgi|external.gene|ensembl(.gene)?)[._ ]?)?",
                    "(symbols?|names?|ids?|short.name)$|^(ensembl|genes?)$")
  columns <- lapply(as.list(feature_metadata)[grep(pattern, names(feature_metadata), ignore.case = TRUE)], as.vector)
  columns <- Filter(is.character, columns)
  columns[order(!grepl("symbol|name", names(columns), ignore.case = TRUE))]
}
