# Helpers that all plots share.

ACCENT_COLOR <- "#0072B2"
NEGATIVE_COLOR <- "#D55E00"

# A factor with its levels in the order that they first occur.
factor_in_order <- function(x) factor(x, unique(x))

# Colors for the classes of a label. Neighbors in a long list differ in lightness as well as in hue.
make_class_colors <- function(classes) {
  count <- length(classes)
  colors <- if (count < 10) {
    grDevices::palette.colors(9, "Tableau 10")[seq_len(count)]
  } else {
    grDevices::hcl((seq_len(count) * 137.5) %% 360, c = c(70, 85, 60), l = c(45, 62, 76))
  }
  stats::setNames(colors, classes)
}

# A panel for each `score`, with every `value` of each level of the column `by`, and their mean.
plot_scores <- function(points, by, each, columns = NULL) {
  ggplot2::ggplot(points[!is.na(points$value), ], ggplot2::aes(.data$value, .data[[by]])) +
    ggplot2::geom_point(color = "gray65", size = 1) +
    ggplot2::stat_summary(fun = mean, geom = "point", size = 2.5, color = ACCENT_COLOR) +
    ggplot2::facet_wrap("score", scales = "free_x", ncol = columns) +
    ggplot2::scale_x_continuous(n.breaks = 4, guide = ggplot2::guide_axis(check.overlap = TRUE)) +
    ggplot2::scale_y_discrete(limits = rev) +
    ggplot2::labs(x = NULL, y = NULL, caption = paste0("Gray: ", each, ". Blue: their mean.")) +
    ggplot2::theme_bw() +
    ggplot2::theme(panel.spacing.x = ggplot2::unit(1.5, "lines"))
}
