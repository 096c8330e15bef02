# Genomic intervals in feature names: "chr1:10-20", "chr1-10-20", "1_10_20", "chr1.10.20" or "chr1:10-20:+".

PEAK_PATTERN <- "^(.+?)[-:_. ]([0-9]+)(?:[-_:. ]|\\.\\.)([0-9]+)(?:[-:_. ]?[-+*.]|\\([-+*.]\\))?$"

# Chromosomes are laid end to end at this stride, so that one sorted search serves all of them.
CHROMOSOME_STRIDE <- 2^33

# Returns list(seqnames, chromosome, start, end), with NA for a name that is no interval. `chromosome` is the same
# under every naming convention.
parse_peaks <- function(names) {
  names <- gsub(",", "", names, fixed = TRUE)
  match <- regexpr(PEAK_PATTERN, names, perl = TRUE)
  extract_group <- function(group) {
    first <- attr(match, "capture.start")[, group]
    replace(substring(names, first, first + attr(match, "capture.length")[, group] - 1), match < 0, NA)
  }
  seqnames <- extract_group(1)
  distinct <- unique(seqnames)
  chromosome <- sub("^MT$", "M", sub("^CHR|^X(?=[0-9])", "", convert_to_upper_case(distinct), perl = TRUE))
  list(seqnames = seqnames, chromosome = gsub("[_|.]", "-", chromosome)[match(seqnames, distinct)],
       start = as.double(extract_group(2)), end = as.double(extract_group(3)))
}

format_peaks <- function(seqnames, start, end) sprintf("%s-%.0f-%.0f", as.character(seqnames), start, end)

looks_like_peaks <- function(features) {
  peaks <- parse_peaks(select_evenly(features, 200))
  length(features) > 0 && mean((peaks$end >= peaks$start) %in% TRUE) > 0.9
}

# "atac", or NA for splice junctions. Alternative junctions share a start or an end, which called peaks do not.
infer_interval_kind <- function(name, features) {
  if (standardize_type(name) %in% "ATAC") return("atac")
  peaks <- parse_peaks(utils::head(features, 5000))
  positions <- compute_genome_positions(peaks, unique(peaks$chromosome))
  are_junctions <- grepl("junc|splic|intron|(^|[^a-z])(sj|psi)($|[^a-z])", name, ignore.case = TRUE) ||
    mean(duplicated(positions$start) != duplicated(positions$end)) > 0.2
  if (are_junctions) NA_character_ else "atac"
}

compute_genome_positions <- function(peaks, chromosomes) {
  offset <- match(peaks$chromosome, chromosomes, incomparables = NA) * CHROMOSOME_STRIDE
  list(start = offset + peaks$start, end = offset + peaks$end)
}

# For each query peak, the index of the reference peak that it overlaps most, or NA.
match_peaks <- function(query, reference) {
  reference <- parse_peaks(reference)
  chromosomes <- unique(reference$chromosome)
  reference <- compute_genome_positions(reference, chromosomes)
  query <- compute_genome_positions(parse_peaks(query), chromosomes)
  sorted <- order(reference$start, na.last = NA)
  start <- reference$start[sorted]
  end <- reference$end[sorted]
  first <- findInterval(query$start, cummax(end)) + 1
  candidate_counts <- pmax(findInterval(query$end, start) - first + 1, 0, na.rm = TRUE)
  row <- rep(seq_along(query$start), candidate_counts)
  candidate <- first[row] + sequence(candidate_counts) - 1
  overlap <- pmin(query$end[row], end[candidate]) - pmax(query$start[row], start[candidate])
  # The last assignment wins: the largest overlap and, among equals, the narrowest peak.
  ranked <- order(overlap, start[candidate] - end[candidate])
  ranked <- ranked[overlap[ranked] > 0]
  replace(rep(NA_integer_, length(query$start)), row[ranked], sorted[candidate[ranked]])
}

# Numbers the runs of overlapping intervals among `peaks`, which are sorted by chromosome and start. An overlap of one
# base does not count, because adjacent bins are often written with a shared boundary.
cluster_peaks <- function(peaks) {
  positions <- compute_genome_positions(peaks, unique(peaks$chromosome))
  previous_end <- c(-Inf, utils::head(cummax(positions$end), -1))
  cumsum(!(positions$start < previous_end) %in% TRUE)
}

#' The peaks that a model reads
#'
#' A query's own peaks are matched to a model's by overlap. Counting the query's fragments in the model's peaks,
#' for example with Signac's `FeatureMatrix()`, loses less information.
#'
#' @param model A model from [TrainModalityModel()] or [NeuroMDAVISModel()].
#' @param assay The modality, if the model has several of peaks.
#'
#' @return A data frame of `seqnames`, `start` and `end`, with the peak names as row names. It can be passed to
#'   `GenomicRanges::makeGRangesFromDataFrame()`.
#' @examples
#' fit <- RunNeuroMDAVIS(SimulateMultimodal(200, c("RNA", "ATAC"), as = "list"))
#' head(ModelPeaks(NeuroMDAVISModel(fit)))
#' @export
ModelPeaks <- function(model, assay = NULL) {
  metadata_by_modality <- check_model(model, c(MODALITY_MODEL_CLASS, "neuromdavis_model"))$modalities
  available <- names(Filter(function(metadata) metadata$kind == "atac", metadata_by_modality))
  if (!length(available)) {
    abort_with_class("input", "The model reads no peaks. Its modalities are ",
                     format_names(names(metadata_by_modality)), ".")
  }
  assay <- check_known(check_string(assay %||% available[1], "assay"), available, "modality of peaks named")
  features <- metadata_by_modality[[assay]]$features
  peaks <- parse_peaks(features)
  if (anyNA(peaks$start)) {
    abort_with_class("input", "These features of ", format_names(assay), " are not genomic intervals: ",
                     format_names(features[is.na(peaks$start)]), ".")
  }
  sorted <- order(peaks$seqnames, peaks$start, method = "radix")
  data.frame(peaks[c("seqnames", "start", "end")], row.names = features)[sorted, ]
}
