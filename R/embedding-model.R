#' The stored model of an embedding
#'
#' The model is plain R data. It survives `saveRDS()`, subsetting and renaming cells, but not `merge()`.
#'
#' `predict()` decodes features at any coordinate of the embedding. At the cells' own coordinates, it gives denoised
#' values, and imputes unmeasured features. Values are normalized as in [RunNeuroMDAVIS()], before scaling.
#'
#' @section Batch report:
#' After a fit with `batch`, `summary()` also prints a row for each batch, which is its attribute `"batches"`:
#'
#' | Column | Meaning |
#' |---|---|
#' | `shared` | The fraction of the batch's cells that lie among other batches' cells, after the correction |
#' | `moved` | How far its cells moved, where 1 is a typical cell's distance from the mean of all cells |
#' | `set` | The same number for batches that shared cells link. Different sets stay apart |
#'
#' The attribute `"condition"` has the number of `replicates`, and the `retained` fraction of the condition's effect.
#'
#' @param object For `NeuroMDAVISModel()`, a result of [RunNeuroMDAVIS()]. For the methods, a model.
#' @param reduction The name of the reduction that carries the model.
#' @param x A model.
#' @param newdata A matrix with a row for each point, such as the embedding.
#' @param assay The modality to decode. The default is the first.
#' @param features Any of that modality's features. The default is those that the model was trained on.
#' @param batch One label of the fit's `batch`, whose mean effect on each feature is added. Name it by its column if
#'   several have that label, as in `c(donor = "1")`. The default gives values averaged over batches.
#' @inheritParams RunNeuroMDAVIS
#'
#' @return `NeuroMDAVISModel()` gives the model, `summary()` a data frame with a row for each modality, `plot()` a
#'   ggplot of each modality's loss, and `predict()` a features x points matrix.
#' @examples
#' fit <- RunNeuroMDAVIS(SimulateMultimodal(300, as = "list"))
#' model <- NeuroMDAVISModel(fit)
#' summary(model)
#' plot(model)
#' predict(model, fit$embedding[1:3, ], assay = "ADT", features = c("CD4", "CD8"))
#' @export
NeuroMDAVISModel <- function(object, ...) UseMethod("NeuroMDAVISModel")

#' @rdname NeuroMDAVISModel
#' @export
NeuroMDAVISModel.default <- function(object, reduction = "neuromdavis", ...) {
  check_no_dots(...)
  check_string(reduction, "reduction")
  if (inherits(object, "neuromdavis_model")) return(check_model(object, "neuromdavis_model"))
  if (inherits(object, REFERENCE_CLASS)) return(check_reference(object)$model)
  known <- list_assays_and_reductions(object)$reductions
  model <- if (reduction %in% known) read_model(object, reduction)
  if (is.null(model)) abort_with_class("model", describe_missing_model(object, reduction))
  if (inherits(model, "neuromdavis_projection")) {
    abort_with_class("model", "The reduction ", format_names(reduction), " was projected onto a result of ",
                     "BuildReference(), and holds no copy of its model. Call NeuroMDAVISModel() on that reference.")
  }
  check_model(model, "neuromdavis_model")
}

new_embedding_model <- function(fit, input, design, preset, settings) {
  colnames(fit$loss) <- names(input$modalities)
  new_model(list(
    preset = preset, dimensions = settings$dimension_count, cells = length(input$cells),
    design = describe_design(design, fit$batches), device = fit$device,
    modalities = Map(build_modality_metadata, input$modalities, fit$modalities), loss = fit$loss, state = fit$state
  ), "neuromdavis_model")
}

#' @rdname NeuroMDAVISModel
#' @export
print.neuromdavis_model <- function(x, ...) {
  table <- as.data.frame(summary(x))
  cat("A NeuroMDAVIS model (", x$preset, " preset) of ", format_count(x$cells, "cell"), " in ",
      format_count(x$dimensions, "dimension"), ", trained for ", format_count(nrow(x$loss), "epoch"), ".\n", sep = "")
  print(table, row.names = FALSE, digits = 3)
  invisible(x)
}

#' @rdname NeuroMDAVISModel
#' @export
summary.neuromdavis_model <- function(object, ...) {
  check_model(object, "neuromdavis_model")
  rows <- lapply(unname(object$modalities), function(modality_metadata) {
    data.frame(modality = modality_metadata$name, kind = modality_metadata$kind, source = modality_metadata$source,
               features = length(modality_metadata$used), components = modality_metadata$rank)
  })
  add_batch_report(cbind(do.call(rbind, rows), loss = unname(object$loss[nrow(object$loss), ])), object)
}

#' @rdname NeuroMDAVISModel
#' @export
plot.neuromdavis_model <- function(x, ...) {
  loss <- check_model(x, "neuromdavis_model")$loss
  data <- data.frame(epoch = c(row(loss)), modality = colnames(loss)[col(loss)], loss = c(loss))
  ggplot2::ggplot(data, ggplot2::aes(.data$epoch, .data$loss, colour = .data$modality)) +
    ggplot2::geom_line() +
    ggplot2::labs(x = "Epoch", y = "Loss", colour = "Modality") +
    ggplot2::theme_bw()
}

#' @rdname NeuroMDAVISModel
#' @export
predict.neuromdavis_model <- function(object, newdata, assay = NULL, features = NULL,
                                      device = c("auto", "cpu", "cuda"), threads = NULL, batch = NULL, ...) {
  check_no_dots(...)
  execution_options <- new_execution_options(device, threads)
  model <- check_model(object, "neuromdavis_model")
  assay <- check_known(check_string(assay %||% names(model$modalities)[1], "assay"), names(model$modalities),
                       "modality")
  modality_metadata <- model$modalities[[assay]]
  features <- check_names(features %||% modality_metadata$features[modality_metadata$used], "features")
  rows <- match(make_feature_key(features), make_feature_key(modality_metadata$features))
  check_known(features[is.na(rows)], modality_metadata$features, paste("feature of", format_names(assay), "named"))
  points <- check_coordinates(if (!missing(newdata)) newdata, model$dimensions)
  check_memory(12 * as.double(nrow(points)) * length(rows), "The result", "Ask for fewer with `features =`")
  values <- call_core("decode_embedding", execution_options, state = model$state, coordinates = points,
                      features = rows, modality = match(assay, names(model$modalities)),
                      batch = find_batch_index(model, batch))
  dimnames(values) <- list(features, rownames(points))
  values
}

check_coordinates <- function(points, dimensions) {
  if (is.data.frame(points)) points <- as.matrix(points)
  if (is.numeric(points) && is.null(dim(points))) points <- rbind(points, deparse.level = 0)
  if (!is.numeric(points) || !identical(dim(points)[-1], dimensions) || !isTRUE(all(abs(points) < 1e15))) {
    abort_invalid_argument("newdata", paste("a matrix of finite numbers with", format_count(dimensions, "column")))
  }
  array(as.double(points), dim(points), dimnames(points))
}
