# A Seurat object, of version 4 or 5.

#' @export
list_stored_contents.Seurat <- function(object, requested = character()) {
  # DefaultAssay() first updates the object's slots, which is slow for a function that is called this often.
  list(assays = names(object@assays), reductions = names(object@reductions), default = object@active.assay)
}

has_named_layers <- function(assay) inherits(assay, "StdAssay")

get_seurat_feature_metadata <- function(assay) if (has_named_layers(assay)) assay@meta.data else assay@meta.features

#' @export
read_stored_assay.Seurat <- function(object, name) {
  assay <- object@assays[[name]]
  variable <- SeuratObject::VariableFeatures(assay)
  aliases <- Filter(function(x) length(x) == nrow(assay), find_alias_columns(get_seurat_feature_metadata(assay)))
  c(if (has_named_layers(assay)) read_named_layers(assay) else read_slot_layers(assay), list(
    variable = as.character(variable[!is.na(variable)]),
    corrected = inherits(assay, "SCTAssay"),
    peaks = inherits(assay, c("ChromatinAssay", "ChromatinAssay5", "GRangesAssay")),
    aliases = lapply(aliases, stats::setNames, rownames(assay))
  ))
}

#' @export
get_feature_types.Seurat <- function(object, name) {
  assay <- object@assays[[name]]
  if (is.null(assay)) return(NULL)
  labels <- find_feature_types(get_seurat_feature_metadata(assay))
  if (!is.null(labels)) return(stats::setNames(labels, rownames(assay)))
  if (has_named_layers(assay)) get_layer_feature_types(assay)
}

#' @export
read_reduction.Seurat <- function(object, name) SeuratObject::Embeddings(object@reductions[[name]])

#' @export
read_loadings.Seurat <- function(object, name) object@reductions[[name]]@feature.loadings

#' @export
get_cell_names.Seurat <- function(object) rownames(object@meta.data)

# As in Seurat's own functions, "ident" names the active identities.
#' @export
get_cell_metadata.Seurat <- function(object) {
  columns <- as.list(object@meta.data)
  columns[["ident"]] <- columns[["ident"]] %||%
    unname(object@active.ident[match_names(get_cell_names(object), names(object@active.ident))])
  columns
}

# The first of `names` that is a stored assay, or else the default assay.
select_seurat_assay <- function(object, names) {
  c(intersect(names, names(object@assays)), object@active.assay)[1]
}

#' @export
store_embedding.Seurat <- function(object, result, name) {
  object@reductions[[name]] <- NULL
  key <- make_unique_key(object, name)
  colnames(result$embedding) <- paste0(key, seq_len(ncol(result$embedding)))
  object@reductions[[name]] <- SeuratObject::CreateDimReducObject(
    result$embedding, key = key, assay = select_seurat_assay(object, names(result$model$modalities)), global = TRUE,
    misc = list(model = result$model)
  )
  rows <- match(get_cell_names(object), rownames(result$embedding))
  record_outputs(set_cell_columns(object, lapply(result$columns, `[`, rows)), name, names(result$columns), name)
}

#' @export
set_cell_columns.Seurat <- function(object, columns) {
  for (name in names(columns)) object@meta.data[[name]] <- columns[[name]]
  object
}

#' @export
remove_elements.Seurat <- function(object, is_removed) {
  object@reductions[is_removed(names(object@reductions))] <- NULL
  object@graphs[is_removed(names(object@graphs))] <- NULL
  object@neighbors[is_removed(names(object@neighbors))] <- NULL
  object
}

#' @export
read_model.Seurat <- function(object, name) object@reductions[[name]]@misc$model

#' @export
get_legacy_registry.Seurat <- function(object) object@misc$neuromdavis

# LogSeuratCommand() is not used, because it stores every argument of its caller, whole reference objects included.
#' @export
log_call.Seurat <- function(object, function_name, call, assay, arguments) {
  assay <- select_seurat_assay(object, assay)
  name <- paste(function_name, assay, sep = ".")
  # do.call() puts whole objects in the call.
  abbreviate_argument <- function(x) if (is.language(x) || is.atomic(x) && length(x) < 50) x else quote(.)
  object@commands[[name]] <- methods::new(
    methods::getClass("SeuratCommand", where = asNamespace("SeuratObject")),
    name = name, time.stamp = Sys.time(), assay.used = assay, params = arguments,
    call.string = deparse1(as.call(c(as.name(function_name), lapply(as.list(call)[-1], abbreviate_argument))))
  )
  object
}

#' @export
store_prediction.Seurat <- function(object, result, name) {
  features <- make_feature_key(rownames(result$values))
  if (!identical(features, rownames(result$values))) rownames(result$values) <- features
  assay <- SeuratObject::CreateAssayObject(data = result$values)
  assay@meta.features <- `rownames<-`(result$features, features)
  assay@misc <- list(neuromdavis = result$call_metadata)
  replaced <- object@assays[[name]]
  assay@key <- if (is.null(replaced)) make_unique_key(object, tolower(name)) else replaced@key
  object@assays[[name]] <- assay
  object
}

#' @export
has_prediction_metadata.Seurat <- function(object, name) {
  name %in% names(object@assays) && !is.null(object@assays[[name]]@misc$neuromdavis)
}

#' @export
get_prediction_metadata.Seurat <- function(object, name) {
  list(features = object@assays[[name]][[]], call_metadata = object@assays[[name]]@misc$neuromdavis)
}

# A key is letters and digits with one underscore, and no two parts of an object may share it.
make_unique_key <- function(object, name) {
  key <- paste0(gsub("^[^A-Za-z]+|[^A-Za-z0-9]", "", name, perl = TRUE), "_")
  taken <- c("_", vapply(c(object@assays, object@reductions), SeuratObject::Key, ""))
  while (key %in% taken) key <- paste0("n", key)
  key
}
