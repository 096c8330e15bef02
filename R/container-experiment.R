# A SummarizedExperiment, as a SingleCellExperiment or a MultiAssayExperiment holds it.

# rowData() first updates and validates an experiment's ranges, which takes 10 ms at every call.
get_row_data <- function(experiment) {
  S4Vectors::mcols(if (is(experiment, "RangedSummarizedExperiment")) experiment@rowRanges else experiment,
                   use.names = FALSE)
}

read_experiment <- function(experiment, name, cells) {
  feature_metadata <- get_row_data(experiment)
  aliases <- find_alias_columns(feature_metadata)
  features <- rownames(experiment)
  interval_names <- find_interval_names(experiment, feature_metadata, name, aliases)
  if (!is.null(interval_names) && is.null(find_feature_types(feature_metadata))) features <- interval_names
  features <- features %||% if (length(aliases)) Reduce(function(x, y) ifelse(is.na(x), y, x), aliases)
  matrices <- as.list(SummarizedExperiment::assays(experiment, withDimnames = FALSE))
  layers <- lapply(Filter(function(x) length(dim(x)) == 2, matrices), function(matrix) {
    if (!identical(dimnames(matrix), list(features, cells))) dimnames(matrix) <- list(features, cells)
    list(matrix)
  })
  if (is.null(names(layers))) names(layers) <- seq_along(layers)
  normalized <- intersect(c("data", "logcounts", "normcounts"), names(layers))
  if (length(normalized)) layers$data <- layers[[normalized[1]]]
  # A mixed experiment repeats names across its types, so they are made unique after it is split.
  keys <- if (is.null(find_feature_types(feature_metadata))) make.unique(as.character(features)) else features
  list(layers = layers, interval_names = interval_names,
       aliases = lapply(Filter(function(x) !identical(x, features), aliases), stats::setNames, keys))
}

# Names for peaks whose row names are absent or mere numbers, from `rowRanges` or from coordinate columns. Genes may
# have ranges too, so rows with identifiers of their own keep those.
find_interval_names <- function(experiment, feature_metadata, name, aliases) {
  features <- select_evenly(rownames(experiment), 200)
  types <- standardize_type(c(name, unique(find_feature_types(feature_metadata))))
  is_numbered <- !length(aliases) && all(grepl("^((peak|region|bin|tile|feature|f)[-_. ]?)?[0-9]+$", features, TRUE))
  if (looks_like_peaks(features) || !is_numbered && !"ATAC" %in% types) return(NULL)
  ranges <- if (is(experiment, "RangedSummarizedExperiment")) SummarizedExperiment::rowRanges(experiment)
  if (is(ranges, "GRanges")) return(unname(as.character(ranges)))
  columns <- as.list(feature_metadata)
  names(columns) <- sub("^chr(om(osome)?)?$", "seqnames", tolower(names(columns)))
  start <- columns[["start"]]
  if (is.null(columns[["seqnames"]]) || !is.numeric(start)) return(NULL)
  # ArchR gives tiles a start only. They have one width, which is the smallest step.
  end <- columns[["end"]] %||% (start + min(diff(sort(unique(start)))) - 1)
  format_peaks(columns[["seqnames"]], start, end)
}

get_experiment_feature_types <- function(experiment) {
  if (is(experiment, "SummarizedExperiment")) {
    find_feature_types(get_row_data(experiment))
  }
}

get_experiment_metadata <- function(experiment) {
  list(features = SummarizedExperiment::rowData(experiment),
       call_metadata = S4Vectors::metadata(experiment)$neuromdavis)
}

build_predicted_experiment <- function(result, assays = list(logcounts = result$values)) {
  SummarizedExperiment::SummarizedExperiment(assays, rowData = result$features,
                                             metadata = list(neuromdavis = result$call_metadata))
}

is_predicted_experiment <- function(experiment) {
  is(experiment, "SummarizedExperiment") && !is.null(S4Vectors::metadata(experiment)$neuromdavis$method)
}
