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
  pairs <- find_overlaps(parse_peaks(query), reference)
  # The last assignment wins: the largest overlap and, among equals, the narrowest peak.
  ranked <- order(pairs$width, (reference$start - reference$end)[pairs$subject])
  replace(rep(NA_integer_, length(query)), pairs$query[ranked], pairs$subject[ranked])
}

# Returns list(query, subject, width) for the pairs of intervals that overlap. Both are lists of chromosome, start and
# end. The cost is linear in the number of pairs if no interval of `subject` is much longer than the others.
find_overlaps <- function(query, subject) {
  chromosomes <- unique(subject$chromosome)
  subject <- compute_genome_positions(subject, chromosomes)
  query <- compute_genome_positions(query, chromosomes)
  sorted <- order(subject$start, na.last = NA)
  first <- findInterval(query$start, cummax(subject$end[sorted])) + 1
  candidate_counts <- pmax(findInterval(query$end, subject$start[sorted]) - first + 1, 0, na.rm = TRUE)
  row <- rep(seq_along(query$start), candidate_counts)
  candidate <- sorted[first[row] + sequence(candidate_counts) - 1]
  width <- pmin(query$end[row], subject$end[candidate]) - pmax(query$start[row], subject$start[candidate])
  list(query = row[width > 0], subject = candidate[width > 0], width = width[width > 0])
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
#' @param model A model from [TrainModalityModel()] or [NeuroMDAVISModel()], or a result of [BuildReference()].
#' @param assay The modality, if the model has several of peaks.
#'
#' @return A data frame of `seqnames`, `start` and `end`, with the peak names as row names. It can be passed to
#'   `GenomicRanges::makeGRangesFromDataFrame()`.
#' @examples
#' fit <- RunNeuroMDAVIS(SimulateMultimodal(200, c("RNA", "ATAC"), as = "list"))
#' head(ModelPeaks(NeuroMDAVISModel(fit)))
#' @export
ModelPeaks <- function(model, assay = NULL) {
  metadata_by_modality <- if (inherits(model, REFERENCE_CLASS)) {
    c(check_reference(model)$model$modalities, lapply(model$bridges, `[[`, "metadata"))
  } else {
    check_model(model, c(MODALITY_MODEL_CLASS, "neuromdavis_model"))$modalities
  }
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
