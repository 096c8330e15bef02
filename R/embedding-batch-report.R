# What a batch correction found and did: its warnings, and its table in summary().

# A condition that keeps less than this fraction of its effect gets a warning. Higher values warn more often.
MIN_RETAINED_FRACTION <- 0.1

# list(batches, condition) from the core's `report`, or NULL if no batches were corrected.
build_batch_report <- function(design, report) {
  if (!length(report$shared)) return(NULL)
  batches <- select_varying_batches(design)
  rows <- data.frame(
    column = rep(names(batches), vapply(batches, nlevels, 0L)),
    batch = unlist(lapply(batches, levels), use.names = FALSE),
    cells = unlist(lapply(batches, tabulate), use.names = FALSE), report[c("shared", "moved", "set")]
  )
  if (nlevels(design$condition) < 2) return(list(batches = rows))
  # Conditions that stay apart were never aligned, so they have their whole effect.
  separates_conditions <- function(column) {
    all(rowSums(table(rows$set[rows$column == column][batches[[column]]], design$condition) > 0) == 1)
  }
  if (any(vapply(names(batches), separates_conditions, NA))) report$retained <- 1
  list(batches = rows, condition = report[c("replicates", "retained")])
}

warn_about_batches <- function(report) {
  warn <- function(...) {
    warning(warningCondition(paste0(...), class = "neuromdavis_batch_warning"))
  }
  for (column in unique(report$batches$column)) {
    batches <- report$batches[report$batches$column == column, ]
    sets <- split(batches$batch, batches$set)
    if (length(sets) < 2) next
    shown <- vapply(utils::head(sets[order(lengths(sets))], 4), format_names, "", max_count = 3)
    warn("The batches of ", format_names(column), " form ", length(sets), " sets that share no cell type as far as ",
         "the data show, so they stay apart: ", paste(c(shown, if (length(sets) > 4) "..."), collapse = "; "),
         ". See summary() of the model.")
  }
  if (isTRUE(report$condition$retained < MIN_RETAINED_FRACTION)) {
    warn("The effect of `condition` does not stand out from the variation between the ",
         format_count(report$condition$replicates), " batches that replicate it, so it was removed with theirs.")
  }
}

# `table` is a model's summary, which stays a data frame.
add_batch_report <- function(table, model) {
  report <- model$design$report
  if (is.null(report)) return(table)
  structure(table, batches = report$batches, condition = report$condition,
            class = c("neuromdavis_summary", class(table)))
}

#' @export
print.neuromdavis_summary <- function(x, ...) {
  print(as.data.frame(x), ...)
  batches <- attr(x, "batches")
  if (!is.null(batches)) {
    cat("\nBatches:\n")
    print(replace(batches, c("shared", "moved"), round(batches[c("shared", "moved")], 2)), row.names = FALSE)
  }
  condition <- attr(x, "condition")
  if (!is.null(condition)) {
    cat("\nThe condition keeps ", format_percent(condition$retained), " of its effect, over ",
        format_count(condition$replicates, "replicate"), ".\n", sep = "")
  }
  invisible(x)
}
