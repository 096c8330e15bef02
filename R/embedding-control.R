#' Advanced options of the embedding
#'
#' An option that is left `NULL` keeps the value of the preset. Both presets use one trainer.
#'
#' | Option | `"default"` | `"paper"` |
#' |---|---|---|
#' | `shared.layers` | 24 | 64 |
#' | `modality.layers` | 96 | 128 |
#' | `epochs`, `patience` | 400 steps, none | 500, 10 |
#' | `batch.size` | 1/96 of the cells, or 128 | 128 |
#' | `learning.rate`, `latent.learning.rate` | 0.01 and 1.2, with cosine decay | 0.001 |
#' | `activity.penalty`, `weight.penalty` | 0 | 0 |
#' | `neighbours` | 20 | 20, for the graph only |
#' | `neighbour.weight`, `global.weight` | 1, 1 | 0, unused |
#' | `sketch` | 100,000 | all cells |
#' | `batch.strength` | 1 | 1 |
#' | `min.dist` | 0.3 | unused |
#'
#' @param shared.layers The widths of the hidden layers that all modalities share.
#' @param modality.layers The widths of each modality's own hidden layers: one vector, or a list by modality.
#' @param rank The number of components: one number for all modalities, one for each in their order (assays, then
#'   reductions), or numbers named by modality.
#' @param epochs The maximum number of passes over the cells.
#' @param patience Training stops after this many epochs with no new minimum of the loss.
#' @param batch.size The number of cells in the decoder's mini-batch.
#' @param learning.rate,latent.learning.rate Adam's learning rates for the decoder and for the coordinates. The
#'   second defaults to the first when `neighbour.weight` is 0.
#' @param activity.penalty,weight.penalty The paper's alpha and beta: L2 penalties on the hidden activations and on
#'   the hidden weights. Both include the coordinates.
#' @param neighbours The number of joint neighbors of each cell, in the layout and in the graph. Higher values give
#'   fewer clusters at one resolution.
#' @param neighbour.weight The weight of the layout loss. At 0 the reconstruction loss alone sets the coordinates.
#' @param global.weight The weight of the term that preserves long distances.
#' @param sketch The maximum number of training cells. The sample favors rare types, and the other cells are projected.
#' @param batch.strength The strength of the batch correction, from 0 (none) to 2. Below 1, it is the fraction
#'   that is applied. Above 1, weaker evidence of shared cells is accepted, and related types may merge.
#' @param min.dist From 0 to 2. As in UMAP, lower values give tighter clusters, and higher values spread cells more
#'   evenly. It does not change the graph.
#'
#' @return A list for the `control` argument of [RunNeuroMDAVIS()].
#' @references Maitra, Seal, Das and De (2026). \doi{10.1177/15578666261423965}
#' @examples
#' control <- NeuroMDAVISControl(modality.layers = list(RNA = 128, ADT = 16), epochs = 5)
#' RunNeuroMDAVIS(SimulateMultimodal(200, as = "list"), preset = "paper", control = control)
#' @export
NeuroMDAVISControl <- function(shared.layers = NULL, modality.layers = NULL, rank = NULL, epochs = NULL,
                               patience = NULL, batch.size = NULL, learning.rate = NULL,
                               latent.learning.rate = NULL, activity.penalty = NULL, weight.penalty = NULL,
                               neighbours = NULL, neighbour.weight = NULL, global.weight = NULL,
                               sketch = NULL, batch.strength = NULL, min.dist = NULL) {
  check_widths <- function(x, name) {
    if (length(x) > LIMITS$layers) abort_invalid_argument(name, paste("at most", LIMITS$layers, "widths"))
    check_numbers(x, name, 1, LIMITS$width, whole = TRUE)
  }
  checks <- list(
    shared.layers = check_widths,
    modality.layers = function(x, name) if (is.list(x)) lapply(x, check_widths, name) else check_widths(x, name),
    rank = function(x, name) check_numbers(if (length(x)) unlist(x) else NA, name, 1, LIMITS$rank, whole = TRUE),
    epochs = make_integer_validator(1, LIMITS$epochs), patience = make_integer_validator(1, LIMITS$epochs),
    batch.size = make_integer_validator(1, LIMITS$cells),
    learning.rate = make_number_validator(1e-8, 100), latent.learning.rate = make_number_validator(1e-8, 100),
    activity.penalty = make_number_validator(0, 1000), weight.penalty = make_number_validator(0, 1000),
    neighbours = make_integer_validator(2, 200), neighbour.weight = make_number_validator(0, 1000),
    global.weight = make_number_validator(0, 1000),
    sketch = make_integer_validator(100, LIMITS$cells),
    batch.strength = make_number_validator(0, 2), min.dist = make_number_validator(0, 2)
  )
  new_control(checks, "neuromdavis_control")
}

# The core's options: the values of `preset`, overridden by `control`.
resolve_embedding_settings <- function(preset, control, dimensions) {
  settings <- call_core("get_embedding_preset", preset = preset)
  changes <- control[!names(control) %in% c("modality.layers", "rank")]
  core_names <- c(neighbours = "neighbor_count", neighbour.weight = "neighbor_weight", sketch = "sketch_size",
                  min.dist = "min_distance")
  is_renamed <- names(changes) %in% names(core_names)
  settings[ifelse(is_renamed, core_names[names(changes)], chartr(".", "_", names(changes)))] <- changes
  if (settings$neighbor_weight == 0 && is.null(control$latent.learning.rate)) {
    settings$latent_learning_rate <- settings$learning_rate
  }
  settings$shared_layers <- as.list(unname(settings$shared_layers))
  settings$dimension_count <- dimensions
  settings
}
