#' @keywords internal
#' @useDynLib neuromdavis, .registration = TRUE
#' @importFrom methods as is
#' @importClassesFrom Matrix dgCMatrix
"_PACKAGE"

`%||%` <- function(x, y) if (is.null(x)) y else x

# Importing ggplot2's pronoun would load ggplot2 with this package, which only the plots need.
utils::globalVariables(".data")
