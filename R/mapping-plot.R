#' Plot a query over its reference
#'
#' Draws the reference cells in light gray and the query cells over them, with each label's name on its cluster. A label
#' has the same color in every query of one reference. Cells with a `mapping.score` below `min.score` are dark gray and
#' lie below the others, since their labels and coordinates should not be trusted.
#'
#' @param object A result of [ProjectNeuroMDAVIS()].
#' @param reference The reference that the query was mapped onto.
#' @param group.by A metadata column of the query to color by, or one value for each cell. The default is the first
#'   transferred label column, or else `mapping.score`.
#' @param min.score The threshold on `mapping.score`. Zero colors every cell.
#' @param dims The two dimensions to draw.
#' @param reduction.name The query's reduction.
#' @param reference.reduction The reference's reduction that carries the model.
#' @param pt.size The size of the query's points. The default depends on their number.
#' @param label Whether to write the groups' names on their clusters, instead of a legend. The default does so for
#'   transferred labels. With ggrepel installed, the names avoid each other.
#'
#' @return A ggplot.
#' @examples
#' data <- SimulateMultimodal(600, as = "list")
#' types <- attr(data, "cells")$celltype
#' is_reference <- seq_along(types) <= 400 & types != "NK"
#' reference <- RunNeuroMDAVIS(lapply(data, function(x) x[, is_reference]))
#' query <- lapply(data, function(x) x[, 401:600])
#' query <- ProjectNeuroMDAVIS(query, reference, labels = types[is_reference])
#' PlotProjection(query, reference)
#' @export
PlotProjection <- function(object, reference, group.by = NULL, min.score = 0.5, dims = 1:2,
                           reduction.name = "ref.neuromdavis", reference.reduction = "neuromdavis", pt.size = NULL,
                           label = NULL) {
  if (missing(reference)) abort_invalid_argument("reference", "the reference that the query was mapped onto")
  resolved <- resolve_reference(reference, NULL, reference.reduction)
  background <- get_reference_coordinates(resolved$model)
  if (length(dims) != 2) abort_invalid_argument("dims", "two dimensions", dims)
  dims <- check_numbers(dims, "dims", 1, ncol(background), whole = TRUE)
  min.score <- check_number(min.score, "min.score", 0, 1)
  query <- read_projected_cells(object, check_string(reduction.name, "reduction.name"), group.by, ncol(background))
  cells <- data.frame(x = query$coordinates[, dims[1]], y = query$coordinates[, dims[2]], group = query$groups,
                      row.names = NULL)
  point_size <- check_number(pt.size %||% min(2, 60 / sqrt(nrow(cells))), "pt.size", 0, 100)
  is_rejected <- query$scores < min.score
  is_label <- grepl(LABEL_COLUMN_PATTERN, query$group_name)
  has_names <- check_flag(label %||% is_label, "label") && !is.double(cells$group)
  color_layers <- if (is.double(cells$group)) {
    ggplot2::scale_color_viridis_c()
  } else {
    classes <- if (is_label) list_reference_classes(reference, resolved, object, query$group_name)
    classes <- union(classes, levels(as.factor(cells$group)))
    cells$group <- factor(cells$group, classes)
    guide <- if (has_names) "none" else ggplot2::guide_legend(override.aes = list(size = 3))
    list(ggplot2::scale_color_manual(values = make_class_colors(classes), na.value = "gray60", guide = guide),
         if (has_names) draw_cluster_names(cells[!is_rejected, ]))
  }
  ggplot2::ggplot(mapping = ggplot2::aes(.data$x, .data$y)) +
    ggplot2::geom_point(data = data.frame(x = background[, dims[1]], y = background[, dims[2]]), color = "gray88",
                        size = min(3, 100 / sqrt(nrow(background))), stroke = 0) +
    ggplot2::geom_point(data = cells[is_rejected, ], color = "gray35", size = 0.7 * point_size, stroke = 0) +
    ggplot2::geom_point(ggplot2::aes(color = .data$group), cells[!is_rejected, ], size = point_size, stroke = 0) +
    color_layers +
    ggplot2::coord_equal() +
    ggplot2::labs(x = paste0("neuromdavis_", dims[1]), y = paste0("neuromdavis_", dims[2]), color = query$group_name,
                  caption = paste0("Light gray: reference. Dark gray: ", format_count(sum(is_rejected), "cell"),
                                   " with mapping.score < ", min.score, ".")) +
    ggplot2::theme_classic() +
    ggplot2::theme(axis.text = ggplot2::element_blank(), axis.ticks = ggplot2::element_blank())
}

LABEL_COLUMN_PATTERN <- "^(neuromdavis\\.)*predicted\\."

# All the classes of the transferred label `column`, whichever of them the query has. Labels that were given as a vector
# are known only from the query's columns of probabilities.
list_reference_classes <- function(reference, resolved, object, column) {
  name <- sub(LABEL_COLUMN_PATTERN, "", column)
  labels <- resolved$labels[[name]]
  has_metadata <- !inherits(reference, c(REFERENCE_CLASS, "neuromdavis_model"))
  if (is.null(labels) && has_metadata) labels <- get_cell_metadata(reference)[[name]]
  if (!is.null(labels)) return(as.character(list_classes(labels)))
  prefix <- paste0(column, ".prob.")
  columns <- names(get_cell_metadata(object))
  substring(columns[startsWith(columns, prefix)], nchar(prefix) + 1)
}

# Each name goes where its group is densest, because a group's center can lie between its clusters.
draw_cluster_names <- function(cells) {
  find_densest_cell <- function(rows) {
    rows <- select_evenly(rows, 300)
    distances <- as.matrix(stats::dist(cells[rows, c("x", "y")]))
    rows[which.min(apply(distances, 1, stats::median))]
  }
  anchors <- cells[vapply(split(seq_len(nrow(cells)), cells$group, drop = TRUE), find_densest_cell, 0L), ]
  mapping <- ggplot2::aes(label = .data$group)
  if (!requireNamespace("ggrepel", quietly = TRUE)) return(ggplot2::geom_text(mapping, anchors, size = 3))
  ggrepel::geom_text_repel(mapping, anchors, size = 3, bg.color = "white", bg.r = 0.12, seed = 1,
                           box.padding = 0.15, max.overlaps = Inf, segment.size = 0.25, min.segment.length = 0.3)
}

# Returns list(coordinates, scores, groups, group_name), for the cells of the reduction.
read_projected_cells <- function(object, reduction_name, group.by, dimension_count) {
  if (!inherits(object, "neuromdavis_fit")) {
    check_known(reduction_name, list_assays_and_reductions(object)$reductions, "reduction")
  }
  coordinates <- read_reduction(object, reduction_name)
  metadata <- get_cell_metadata(object)
  # Where another tool has a column of the same name, ours has a prefix.
  column_names <- if (inherits(object, "neuromdavis_fit")) names(metadata) else get_owned_columns(object)
  column_names <- intersect(column_names, names(metadata))
  score_name <- grep("^(neuromdavis\\.)*mapping\\.score$", column_names, value = TRUE)
  if (!length(score_name) || ncol(coordinates) != dimension_count) {
    abort_invalid_argument("object", "a result of ProjectNeuroMDAVIS() with this `reference`")
  }
  score_name <- score_name[length(score_name)]
  group.by <- group.by %||% c(grep(LABEL_COLUMN_PATTERN, column_names, value = TRUE), score_name)[1]
  cell_count <- length(metadata[[score_name]])
  rows <- if (nrow(coordinates) < cell_count) match(rownames(coordinates), get_cell_names(object)) else TRUE
  list(coordinates = coordinates, scores = metadata[[score_name]][rows],
       groups = read_column(object, group.by, cell_count, "group.by")[rows],
       group_name = if (is.character(group.by) && length(group.by) == 1) group.by else "group")
}
