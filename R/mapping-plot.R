#' Plot a query over its reference
#'
#' Draws the reference cells in gray and the query cells over them. Cells with a `mapping.score` below `min.score` are
#' black crosses, since their labels and coordinates should not be trusted.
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
                           reduction.name = "ref.neuromdavis", reference.reduction = "neuromdavis", pt.size = NULL) {
  if (missing(reference)) abort_invalid_argument("reference", "the reference that the query was mapped onto")
  background <- get_reference_coordinates(resolve_reference(reference, NULL, reference.reduction)$model)
  if (length(dims) != 2) abort_invalid_argument("dims", "two dimensions", dims)
  dims <- check_numbers(dims, "dims", 1, ncol(background), whole = TRUE)
  min.score <- check_number(min.score, "min.score", 0, 1)
  query <- read_projected_cells(object, check_string(reduction.name, "reduction.name"), group.by, ncol(background))
  cells <- data.frame(x = query$coordinates[, dims[1]], y = query$coordinates[, dims[2]], group = query$groups,
                      row.names = NULL)
  point_size <- check_number(pt.size %||% min(1.5, 40 / sqrt(nrow(cells))), "pt.size", 0, 100)
  is_rejected <- query$scores < min.score
  color_scale <- if (is.double(cells$group)) {
    ggplot2::scale_color_viridis_c()
  } else {
    cells$group <- as.factor(cells$group)
    ggplot2::guides(color = ggplot2::guide_legend(override.aes = list(size = 3), order = 1))
  }
  ggplot2::ggplot(mapping = ggplot2::aes(.data$x, .data$y)) +
    ggplot2::geom_point(data = data.frame(x = background[, dims[1]], y = background[, dims[2]]), color = "gray85",
                        size = 1.5 * point_size, stroke = 0) +
    ggplot2::geom_point(ggplot2::aes(color = .data$group), cells[!is_rejected, ], size = point_size, stroke = 0) +
    ggplot2::geom_point(data = cells[is_rejected, ], shape = 4, size = point_size, stroke = 0.3) +
    color_scale +
    ggplot2::coord_equal() +
    ggplot2::labs(x = paste0("neuromdavis_", dims[1]), y = paste0("neuromdavis_", dims[2]), color = query$group_name,
                  caption = paste0("Gray: reference. Crosses: ", format_count(sum(is_rejected), "cell"),
                                   " with mapping.score < ", min.score, ".")) +
    ggplot2::theme_classic()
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
  group.by <- group.by %||% c(grep("^(neuromdavis\\.)*predicted\\.", column_names, value = TRUE), score_name)[1]
  cell_count <- length(metadata[[score_name]])
  rows <- if (nrow(coordinates) < cell_count) match(rownames(coordinates), get_cell_names(object)) else TRUE
  list(coordinates = coordinates, scores = metadata[[score_name]][rows],
       groups = read_column(object, group.by, cell_count, "group.by")[rows],
       group_name = if (is.character(group.by) && length(group.by) == 1) group.by else "group")
}
