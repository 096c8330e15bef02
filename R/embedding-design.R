# The design of an experiment: the batches and covariates to remove, and the condition to keep.

MAX_BATCH_COLUMN_COUNT <- 8L
MAX_COVARIATE_COUNT <- 100L

# Splits an argument into a named list of columns, each a column's name or one value for each cell. A character
# vector holds names if it has one value, or a few distinct values of which at least one names a column.
list_design_columns <- function(object, columns, argument) {
  if (is.matrix(columns) || methods::is(columns, "DataFrame")) columns <- as.data.frame(columns)
  if (is.data.frame(columns)) {
    cell_names <- if (is.character(attr(columns, "row.names"))) rownames(columns)
    columns <- lapply(columns, stats::setNames, cell_names)
  }
  holds_names <- is.character(columns) && length(columns) <= MAX_COVARIATE_COUNT && !anyDuplicated(columns) &&
    (length(columns) == 1 || any(columns %in% names(get_cell_metadata(object))))
  if (holds_names) return(as.list(stats::setNames(nm = unname(columns))))
  if (!length(columns)) return(list())
  if (!is.list(columns)) return(stats::setNames(list(columns), argument))
  if (any(lengths(columns) == 0)) abort_invalid_argument(argument, "a list with no empty element", columns)
  names <- names(columns) %||% character(length(columns))
  stats::setNames(columns, make.unique(ifelse(nzchar(names), names, argument)))
}

# Returns list(batches, condition, covariates): named factors, a factor or NULL, and a cells x covariates matrix or
# NULL, all in training order. `batch_columns` comes from list_design_columns().
read_design <- function(object, input, batch_columns, condition = NULL, covariates = NULL) {
  check_column_count(batch_columns, MAX_BATCH_COLUMN_COUNT, "batch")
  design <- list(
    batches = lapply(batch_columns, read_groups, object = object, input = input, name = "batch"),
    condition = read_groups(object, condition, input, "condition"),
    covariates = read_covariates(object, input, covariates)
  )
  if (nlevels(design$condition) > 1) check_identifiable(design)
  design
}

check_column_count <- function(columns, limit, argument) {
  if (length(columns) > limit) {
    abort_with_class("size", "`", argument, "` has ", length(columns), " columns, and the limit is ", limit, ".")
  }
}

read_covariates <- function(object, input, covariates) {
  columns <- list_design_columns(object, covariates, "covariates")
  check_column_count(columns, MAX_COVARIATE_COUNT, "covariates")
  read_covariate <- function(column, name) {
    values <- read_column(object, column, input$count, "covariates")[input$cells]
    if (!is.numeric(values)) {
      abort_with_class("input", "The covariate ", format_names(name), " has class ", format_names(class(values)[1]),
                       ". `covariates` takes numeric columns: give a categorical one in `batch`.")
    }
    if (!all(is.finite(values))) {
      abort_with_class("input", "The covariate ", format_names(name), " is NA or infinite for ",
                       format_count(sum(!is.finite(values)), "cell"), ". Fill it in, or remove them.")
    }
    # The core works in float32, so large values such as dates are standardized here.
    if (any(values != values[1])) c(scale(values))
  }
  do.call(cbind, Map(read_covariate, columns, names(columns)))
}

# A batch that is a whole condition has no replicate, so its effect would pass for the condition's.
check_identifiable <- function(design) {
  for (name in names(design$batches)) {
    is_present <- table(design$batches[[name]], design$condition) > 0
    is_confounded <- is_present & outer(rowSums(is_present) == 1, colSums(is_present) == 1)
    if (any(is_confounded)) {
      index <- which(is_confounded, arr.ind = TRUE)[1, ]
      abort_with_class(
        "input", "`condition` cannot be told from `batch`, because they are confounded: the condition ",
        format_names(colnames(is_present)[index[2]]), " has exactly the cells of ", format_names(name), " = ",
        format_names(rownames(is_present)[index[1]]), ". Each condition needs two batches, or one that it shares. ",
        "Leave that column out of `batch` to keep both effects, or leave out `condition` to remove both."
      )
    }
  }
  for (name in colnames(design$covariates)) {
    if (all(tapply(design$covariates[, name], design$condition, function(x) all(x == x[1])))) {
      abort_with_class("input", "`condition` cannot be told from the covariate ", format_names(name), ", because ",
                       "they are confounded: it is constant within each condition. Leave it out of `covariates`.")
    }
  }
}

# The batch columns that have anything to correct.
select_varying_batches <- function(design) Filter(function(levels) nlevels(levels) > 1, design$batches)

as_core_design <- function(design) {
  list(
    batches = unname(lapply(select_varying_batches(design), as.integer)),
    conditions = if (!is.null(design$condition)) as.integer(design$condition),
    covariates = design$covariates
  )
}

# What a model records of its design. `report` comes from build_batch_report().
describe_design <- function(design, report) {
  list(batches = lapply(select_varying_batches(design), levels), conditions = levels(design$condition),
       covariates = colnames(design$covariates), report = report)
}

# The core's index of a level, among those of all the model's batch columns. A name selects the column.
find_batch_index <- function(model, batch) {
  if (is.null(batch)) return(NULL)
  if (!is.atomic(batch) || length(batch) != 1 || is.na(batch)) abort_invalid_argument("batch", "one batch's label")
  batches <- model$design$batches
  if (!length(batches)) {
    abort_with_class("argument", "`batch` is ", format_names(batch), ", but the model holds no batch effects. Fit ",
                     "it with RunNeuroMDAVIS(batch =) in this version, or leave `batch` out.")
  }
  columns <- rep(names(batches), lengths(batches))
  is_searched <- columns %in% check_known(names(batch) %||% names(batches), names(batches), "batch column")
  labels <- unlist(batches, use.names = FALSE)
  index <- which(is_searched & labels == check_known(as.character(batch), labels[is_searched], "batch"))
  if (length(index) > 1) {
    abort_with_class("argument", "The columns ", format_names(columns[index]), " all have the batch ",
                     format_names(batch), ". Name one, as in `batch = c(", columns[index[1]], " = ...)`.")
  }
  index
}
