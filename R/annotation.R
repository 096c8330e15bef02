# The `annotation` argument: the genes' coordinates, and the peaks that lie near them.

ANNOTATION_COLUMNS <- c("seqnames", "start", "end", "gene_name")
# Fewer genes cannot show that an annotation is from another genome build.
MIN_BUILD_CHECK_GENE_COUNT <- 500
# The control moves every gene by each of these distances, which keeps the regional density of peaks.
BUILD_CHECK_SHIFTS <- c(-173, -131, -97, 97, 131, 173) * 1e3
PROMOTER_RADIUS <- 1000

# Returns a data frame with one row for each gene: gene_name, gene_id, chromosome, start, end and strand. The default is
# the first annotation that one of `objects` carries, or else NULL. It is checked against the names `peaks`, if given.
resolve_annotation <- function(annotation, objects = list(), peaks = NULL) {
  for (object in objects) annotation <- annotation %||% find_stored_annotation(object)
  if (is.null(annotation)) return(NULL)
  genes <- merge_gene_records(read_annotation_table(annotation))
  if (!is.null(peaks)) check_genome_build(genes, peaks)
  genes
}

# A Signac assay's annotation, or the `rowRanges` of an experiment of genes.
find_stored_annotation <- function(object) {
  experiments <- if (inherits(object, "Seurat")) {
    object@assays
  } else if (inherits(object, "SingleCellExperiment")) {
    lapply(list_stored_contents(object)$assays, get_sce_experiment, object = object)
  } else if (inherits(object, "MultiAssayExperiment")) {
    as.list(MultiAssayExperiment::experiments(object))
  } else if (inherits(object, "list")) {
    object
  }
  for (experiment in Filter(isS4, experiments)) {
    # The slot is read as an attribute, which does not need Signac. An empty slot is a symbol.
    annotation <- attr(experiment, "annotation", exact = TRUE)
    if (!isS4(annotation)) annotation <- read_gene_ranges(experiment)
    if (length(annotation)) return(annotation)
  }
  NULL
}

read_gene_ranges <- function(experiment) {
  ranges <- attr(experiment, "rowRanges", exact = TRUE)
  if (is.null(ranges) || is.null(names(ranges))) return(NULL)
  if (is(ranges, "GRangesList")) ranges <- unlist(`names<-`(ranges, make.unique(names(ranges))))
  is_gene <- is.na(parse_peaks(names(ranges))$start)
  if (!any(is_gene) || !is.null(find_interval_names(experiment, get_row_data(experiment), "", list()))) return(NULL)
  ranges$gene_name <- names(ranges)
  ranges[is_gene]
}

read_annotation_table <- function(annotation) {
  table <- annotation
  if (is(annotation, "GRanges")) {
    table <- as.data.frame(unname(annotation))
    table$gene_name <- table[["gene_name"]] %||% table[["symbol"]] %||% names(annotation)
  } else if (is(annotation, "DataFrame")) {
    table <- as.data.frame(annotation)
  }
  if (!is.data.frame(table)) {
    abort_invalid_argument("annotation", paste("a GRanges, or a data frame with", format_names(ANNOTATION_COLUMNS)),
                           annotation)
  }
  absent <- setdiff(ANNOTATION_COLUMNS, names(table))
  if (length(absent)) {
    abort_with_class("argument", "`annotation` lacks the columns ", format_names(absent), ". It has ",
                     format_names(names(table)), ". Rename or add them.")
  }
  table <- table[stats::complete.cases(table[ANNOTATION_COLUMNS]) & nzchar(as.character(table$gene_name)), ]
  is_valid <- is.numeric(table$start) && is.numeric(table$end) &&
    all(table$start >= 0 & table$start <= table$end & table$end < CHROMOSOME_STRIDE / 2)
  if (!nrow(table) || !is_valid) {
    abort_with_class("argument", "`annotation` must have at least one gene, and numeric coordinates with ",
                     "0 <= start <= end. Give a gene on the minus strand the `strand` \"-\".")
  }
  strand <- as.character(table[["strand"]] %||% "*")
  data.frame(gene_name = as.character(table$gene_name), gene_id = as.character(table[["gene_id"]] %||% NA),
             chromosome = parse_peaks(format_peaks(table$seqnames, 0, 0))$chromosome, start = as.double(table$start),
             end = as.double(table$end),
             strand = ifelse(strand %in% c("-", "-1"), "-", ifelse(strand %in% c("+", "1"), "+", "*")))
}

# Joins the exons or transcripts of each gene. Of a gene on several sequences, the copy on the sequence with the most
# records is kept, which is a chromosome and not a patch.
merge_gene_records <- function(records) {
  sequence_index <- match(records$chromosome, records$chromosome)
  records <- records[order(enc2utf8(records$gene_name), -tabulate(sequence_index)[sequence_index], records$chromosome,
                           records$start, method = "radix"), ]
  first <- match(records$gene_name, records$gene_name)
  records <- records[records$chromosome == records$chromosome[first], ]
  is_first <- !duplicated(records$gene_name)
  genes <- records[is_first, ]
  genes$end <- vapply(split(records$end, cumsum(is_first)), max, 0, USE.NAMES = FALSE)
  `rownames<-`(genes, NULL)
}

# The row of `genes` for each of `features`, or NA. `aliases` are other identifiers of the features.
match_annotated_genes <- function(features, genes, aliases = list()) {
  identifiers <- if (!all(is.na(genes$gene_id))) list(ifelse(is.na(genes$gene_id), genes$gene_name, genes$gene_id))
  as.vector(match_features(features, genes$gene_name, "rna", aliases, as.list(identifiers)))
}

# Returns a data frame with a row for each of the names `peaks` that is within `upstream` or `downstream` bases of a
# gene: the indices `gene` and `peak`, and the `distance` between them, which is 0 if they overlap. A gene without a
# strand is extended by the larger of the two on both sides.
find_nearby_peaks <- function(genes, peaks, upstream, downstream = upstream) {
  peaks <- parse_peaks(peaks)
  extend_side <- function(strand) {
    ifelse(genes$strand == "*", max(upstream, downstream), ifelse(genes$strand == strand, upstream, downstream))
  }
  windows <- list(chromosome = genes$chromosome, start = genes$start - extend_side("+"),
                  end = genes$end + extend_side("-"))
  pairs <- find_overlaps(windows, peaks)
  gene <- pairs$query
  peak <- pairs$subject
  data.frame(gene, peak, distance = pmax(genes$start[gene] - peaks$end[peak], peaks$start[peak] - genes$end[gene], 0))
}

# In the right build, peaks are enriched at promoters or in genes, or depleted there if the analyst removed those.
check_genome_build <- function(genes, peak_names) {
  peaks <- parse_peaks(peak_names)
  if (!any(genes$chromosome %in% peaks$chromosome)) {
    abort_with_class("input", "`annotation` shares no chromosome with the peaks. Its chromosomes are ",
                     format_names(unique(genes$chromosome), 3), ", and the peaks are named like ",
                     format_names(utils::head(peak_names, 3)), ". Pass the annotation of the peaks' genome build.")
  }
  genes <- genes[genes$chromosome %in% peaks$chromosome, ]
  if (nrow(genes) < MIN_BUILD_CHECK_GENE_COUNT) return(invisible())
  count_hits <- function(shift, start, end, side) {
    pairs <- find_overlaps(list(chromosome = genes$chromosome, start = start + shift, end = end + shift), peaks)
    sum(!duplicated(pairs[[side]]))
  }
  compare_with_control <- function(...) {
    counts <- vapply(c(0, BUILD_CHECK_SHIFTS), count_hits, 0, ...)
    c(actual = counts[1], expected = mean(counts[-1]))
  }
  differs <- function(counts) max(counts) > 2 * min(counts) && max(counts) - min(counts) > 3 * sqrt(min(counts) + 1)
  sites <- ifelse(genes$strand == "-", genes$end, genes$start)
  promoters <- compare_with_control(sites - PROMOTER_RADIUS, sites + PROMOTER_RADIUS, "query")
  # Tiles, or peaks that cover most of the genome, cannot be enriched anywhere.
  if (differs(promoters) || promoters[["expected"]] > nrow(genes) / 3) return(invisible())
  if (differs(compare_with_control(genes$start, genes$end, "subject"))) return(invisible())
  fractions <- format_percent(promoters / nrow(genes))
  abort_with_class("input", "`annotation` seems to be from another genome build than the peaks: ", fractions[1],
                   " of its genes start at a peak, and ", fractions[2], " would by chance. Pass the annotation of the ",
                   "build that the reads were aligned to.")
}
