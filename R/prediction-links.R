# The peaks near each predicted gene, and their association with it in the training cells.

MAX_LINK_DISTANCE <- 5e5
# The prior weight of a link is 1 / (1 + distance / this), as the frequency of chromatin contacts roughly is.
LINK_DISTANCE_SCALE <- 5e3

# Returns list(genes, pairs), or NULL without an annotation. `pairs` has the indices `target` among the task's features,
# `modality` and `peak`, with `distance`, `correlation` and `p.value`. `genes` has each target's coordinates. `objects`
# may carry a default annotation, which is left out if it does not fit, since the prediction does not need it.
find_links <- function(task, annotation, objects, execution_options) {
  peak_modalities <- which(vapply(task$modalities, `[[`, "", "kind") == "atac")
  if (!is.null(annotation)) return(score_links(task, peak_modalities, annotation, objects, execution_options))
  if (!length(peak_modalities) || task$target$kind != "rna") return(NULL)
  skip_links <- function(error) {
    log_message(execution_options, "Not linking peaks to genes. ", conditionMessage(error))
    NULL
  }
  tryCatch(score_links(task, peak_modalities, NULL, objects, execution_options),
           neuromdavis_input_error = skip_links, neuromdavis_argument_error = skip_links)
}

score_links <- function(task, peak_modalities, annotation, objects, execution_options) {
  if (!length(peak_modalities)) {
    abort_with_class("argument", "`annotation` links peaks to genes, but `from` (",
                     format_names(names(task$modalities)), ") has no peaks. Remove `annotation`.")
  }
  target <- task$target
  genes <- resolve_annotation(annotation, objects, task$modalities[[peak_modalities[1]]]$features)
  if (is.null(genes)) return(NULL)
  rows <- match_annotated_genes(target$features, genes, as.list(target$aliases))[task$features]
  annotated <- which(!is.na(rows))
  score_modality <- function(index) {
    modality <- task$modalities[[index]]
    pairs <- find_nearby_peaks(genes[rows[annotated], ], modality$features, MAX_LINK_DISTANCE)
    if (!nrow(pairs)) return(NULL)
    targets <- annotated[pairs$gene]
    scores <- call_core("score_links", execution_options, target = as_core_modality(target),
                        modality = as_core_modality(modality), genes = task$features[targets], peaks = pairs$peak)
    list(target = targets, modality = rep(index, nrow(pairs)), peak = pairs$peak, distance = pairs$distance,
         correlation = scores$correlation, p.value = scores$p_value)
  }
  pairs <- Filter(length, lapply(unname(peak_modalities), score_modality))
  if (!length(pairs)) {
    abort_with_class("input", "`annotation` has no predicted gene within ", format_count(MAX_LINK_DISTANCE),
                     " bases of a peak. Its genes are named like ", format_names(utils::head(genes$gene_name, 3)),
                     ", and the targets like ", format_names(utils::head(target$features[task$features], 3)),
                     ". Pass an annotation whose `gene_name` matches them.")
  }
  pairs <- do.call(Map, c(list(c), pairs))
  log_message(execution_options, "Tested ", format_count(length(pairs$peak), "pair"), " of a peak and one of ",
              format_count(length(unique(pairs$target)), "gene"), ". ExplainPrediction() ranks them.")
  list(genes = lapply(genes[c("chromosome", "start", "end", "strand")], `[`, rows), pairs = pairs)
}

# The links of the model's `targets`, best first within each. `row` is the peak's index among the inputs that the model
# reads, or NA.
rank_links <- function(model, targets, top) {
  pairs <- list2DF(model$links$pairs)
  pairs <- pairs[pairs$target %in% targets, ]
  if (!nrow(pairs)) {
    abort_with_class("input", "`annotation` gave no nearby peak for `features` ", format_names(model$features[targets]),
                     ". Pass `nearby = FALSE` to rank all inputs.")
  }
  pairs$column <- match(pairs$target, targets)
  pairs <- pairs[order(pairs$column, pairs$p.value * (1 + pairs$distance / LINK_DISTANCE_SCALE),
                       -abs(pairs$correlation)), ]
  pairs <- pairs[sequence(rle(pairs$column)$lengths) <= top, ]
  pairs[c("input", "row")] <- list(NA_character_, NA_integer_)
  offsets <- cumsum(c(0L, lengths(lapply(model$modalities, `[[`, "used"))))
  for (index in unique(pairs$modality)) {
    is_own <- pairs$modality == index
    pairs$input[is_own] <- model$modalities[[index]]$features[pairs$peak[is_own]]
    pairs$row[is_own] <- offsets[index] + match(pairs$peak[is_own], model$modalities[[index]]$used)
  }
  pairs
}

# A panel for each target, with its peaks at their coordinates and the gene below them.
plot_links <- function(table, genes, top) {
  peaks <- parse_peaks(table$input)
  table$position <- (peaks$start + peaks$end) / 2e6
  table$effect <- factor(table$correlation > 0, c(TRUE, FALSE), c("Positive", "Negative"))
  table$height <- -log10(table$p.value)
  titles <- paste0(levels(table$target), " (", peaks$seqnames[match(levels(table$target), table$target)], ")")
  is_top <- stats::ave(seq_len(nrow(table)), table$target, FUN = seq_along) <= top
  genes <- data.frame(target = factor_in_order(levels(table$target)), genes[match(levels(table$target), genes$gene), ])
  is_reversed <- genes$strand == "-"
  genes$first <- ifelse(is_reversed, genes$end, genes$start) / 1e6
  genes$last <- ifelse(is_reversed, genes$start, genes$end) / 1e6
  draw_genes <- function(genes, ...) {
    ggplot2::geom_segment(ggplot2::aes(.data$first, -0.2, xend = .data$last, yend = -0.2), genes, linewidth = 1,
                          inherit.aes = FALSE, lineend = "square", linejoin = "mitre", ...)
  }
  ggplot2::ggplot(table, ggplot2::aes(.data$position, .data$height, color = .data$effect)) +
    ggplot2::geom_hline(yintercept = -log10(0.05), color = "gray60", linetype = "dashed") +
    ggplot2::geom_segment(ggplot2::aes(xend = .data$position, yend = 0), linewidth = 0.25) +
    ggplot2::geom_point(data = table[is_top, ], size = 1.8) +
    draw_genes(genes[genes$strand == "*", ]) +
    draw_genes(genes[genes$strand != "*", ], arrow = ggplot2::arrow(length = ggplot2::unit(1.5, "mm"))) +
    ggplot2::facet_wrap("target", scales = "free_x",
                        labeller = ggplot2::as_labeller(stats::setNames(titles, levels(table$target)))) +
    ggplot2::scale_color_manual("Correlation", values = c(Positive = ACCENT_COLOR, Negative = NEGATIVE_COLOR)) +
    ggplot2::scale_x_continuous("Position (Mb)", n.breaks = 4, guide = ggplot2::guide_axis(check.overlap = TRUE)) +
    ggplot2::labs(y = "-log10(p.value)",
                  caption = paste0("Black: the gene. Dots: its ", top, " top peaks. Dashed: p = 0.05.")) +
    ggplot2::theme_bw()
}
