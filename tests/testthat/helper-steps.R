# The ordinary steps of an analysis, which keep an object's counts and drop some of what is stored beside them.

run_quietly <- function(code) suppressWarnings(suppressMessages(code))

join_objects <- function(x, y) run_quietly(if (inherits(x, "Seurat")) merge(x, y) else BiocGenerics::cbind(x, y))

list_ordinary_steps <- function(as) {
  can_convert <- length(LAYERED_CONTAINERS) == 2 && is_installed("scater")
  normalize <- function(x) SingleCellExperiment::applySCE(x, scater::logNormCounts)
  steps <- c(
    function(x) x[, rev(colnames(x))],
    if (as == "Seurat") c(Seurat::DietSeurat, if (can_convert) Seurat::as.SingleCellExperiment),
    # Seurat 5.2 cannot convert an altExp whose name has an underscore.
    if (as != "Seurat" && can_convert) c(normalize, if (!has_seurat5()) function(x) Seurat::as.Seurat(normalize(x)))
  )
  lapply(steps, function(step) function(x) run_quietly(step(x)))
}
