//! Trains the coordinates and the decoder on corrected components.

use compute::cpu::multiply_matrices;
use compute::random::{self, Rng, create_rng};
use compute::rows::{gather_rows, scale_columns, scatter_rows};
use compute::{Backend, Context, Error, Result};
use ml::linalg::compute_symmetric_eigen;
use ml::nn::train;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::layout::{LayoutLoss, compute_embedding_radius};
use super::objective::{Objective, OptimizerOptions};
use super::{CellEmbedding, CellSubset, DecoderWeights, EmbeddingJob, ModalityModel};
use crate::integrate::{Components, JointNeighbors, compute_prior_weight, find_joint_neighbors};

const GRAPH_STREAM: u64 = 0x5c1e_77a9;
const RANDOM_INIT_DEVIATION: f32 = 0.05;
/// The root mean square radius of the decoder's input.
const DECODER_INPUT_RADIUS: f32 = 1.5;

pub struct TrainedEmbedding {
    pub decoder: DecoderWeights,
    pub cells: CellEmbedding,
    /// See `JointNeighbors::log_weights`.
    pub log_modality_weights: Array2<f32>,
    pub mean_weights: Array1<f32>,
    /// See `ReferenceCells::relative_spacings`.
    pub relative_spacings: Array1<f32>,
    /// `None` unless the options ask for the graph.
    pub neighbors: Option<JointNeighbors>,
    /// Epochs x modalities.
    pub losses: Array2<f32>,
}

pub fn train_embedding<B: Backend>(
    context: Context<B>,
    job: &EmbeddingJob,
    modalities: &[ModalityModel],
    subset: &CellSubset,
    rng: &mut Rng,
) -> Result<TrainedEmbedding> {
    let (backend, options, components) = (context.backend, &job.options, subset.components);
    let cell_count = components.cell_count();
    let prior_weights: Array1<f32> =
        modalities.iter().map(|modality| compute_prior_weight(modality.weight, &modality.encoder)).collect();
    // Without a layout loss, the coordinates must not depend on whether the graph is computed.
    let graph_rng = &mut create_rng(job.seed, GRAPH_STREAM);
    let has_layout = options.neighbor_weight > 0.0;
    let neighbors = (has_layout || options.return_graph)
        .then(|| {
            find_joint_neighbors(context, components, prior_weights.view(), options.neighbor_count, graph_rng)
        })
        .transpose()?;
    let (log_modality_weights, weights) = match neighbors.as_ref().filter(|_| has_layout) {
        Some(neighbors) => (neighbors.log_weights.clone(), neighbors.weights.clone()),
        None => {
            let weights = components.present.mapv(f32::from) * &prior_weights;
            (
                Array2::zeros(weights.dim()) + prior_weights.ln(),
                &weights / &weights.sum_axis(Axis(1)).insert_axis(Axis(1)),
            )
        }
    };
    let mean_weights =
        components.average_measured(neighbors.as_ref().map_or(&weights, |neighbors| &neighbors.weights));
    let spacings = (neighbors.as_ref().filter(|_| has_layout))
        .and_then(|neighbors| neighbors.knn.distances.mean_axis(Axis(1)))
        .map_or_else(|| Array1::ones(cell_count), |spacings| spacings + 1e-6);
    let relative_spacings = &spacings / spacings.mean().unwrap_or(1.0);
    let weighted = weight_modalities(components, &components.average_measured(&weights));
    let layout = (neighbors.as_ref().filter(|_| has_layout))
        .map(|neighbors| LayoutLoss::new(context, &weighted, &neighbors.knn, options, rng))
        .transpose()?;

    let (layout, order) = layout.unzip();
    let order = order.unwrap_or_else(|| Vec::from_iter(0..cell_count));
    let mut decoder = initialize_decoder(job, modalities, rng);
    let radius = if layout.is_some() { compute_embedding_radius(cell_count) } else { DECODER_INPUT_RADIUS };
    let initial = if options.random_init {
        random::draw_normal(rng, (cell_count, options.dimension_count), RANDOM_INIT_DEVIATION)
    } else {
        gather_rows(initialize_by_pca(weighted.values.view(), options.dimension_count, rng)?.view(), &order)
            * radius
    };
    drop(weighted);
    decoder.input_scale = DECODER_INPUT_RADIUS / radius;
    let cells = Vec::from_iter(order.iter().map(|&row| subset.cells[row]));
    let targets = CellSubset {
        components: &components.select(&order).upload(backend)?,
        assays: subset.assays,
        cells: &cells,
    }
    .build_targets(backend, modalities)?;
    let schedule = options.build_schedule(cell_count);
    let optimizer = OptimizerOptions::for_training(options);
    let mut objective = Objective::new(
        backend,
        optimizer,
        backend.upload(initial)?,
        &decoder,
        targets,
        layout,
        schedule.batch_size,
    )?;
    train(&mut objective, &Vec::from_iter(0..cell_count as u32), &schedule, rng, context.progress)?;

    let restore_order = |values: Array2<f32>| {
        let mut restored = Array2::zeros(values.dim());
        scatter_rows(&mut restored, &order, values.view());
        restored
    };
    let errors = restore_order(objective.compute_errors(schedule.batch_size)?);
    if errors.iter().any(|error| !error.is_finite()) {
        return Err(Error::Diverged);
    }
    let coordinates = restore_order(backend.download(&objective.coordinates.value)?);
    let loss_shape = (objective.losses.len(), modalities.len());
    Ok(TrainedEmbedding {
        decoder: objective.decoder.store(backend)?,
        cells: CellEmbedding { coordinates, weights, errors: subset.mask_errors(errors) },
        log_modality_weights,
        mean_weights,
        relative_spacings,
        neighbors: neighbors.filter(|_| options.return_graph),
        losses: Array2::from_shape_vec(loss_shape, objective.losses.concat())
            .expect("each epoch has every modality"),
    })
}

/// Multiplies the squared distances in each modality by its weight.
fn weight_modalities(components: &Components, weights: &Array1<f32>) -> Components {
    Components {
        values: scale_columns(
            components.values.view(),
            components.repeat_for_columns(weights.sqrt().view()).view(),
        ),
        widths: components.widths.clone(),
        present: components.present.clone(),
        imputation_variance: &components.imputation_variance * weights,
    }
}

fn initialize_decoder(job: &EmbeddingJob, modalities: &[ModalityModel], rng: &mut Rng) -> DecoderWeights {
    let options = &job.options;
    let shapes = job.modalities.iter().zip(modalities).map(|(input, modality)| {
        let hidden_layers = input.hidden_layers.as_ref().unwrap_or(&options.modality_layers);
        let encoder = &modality.encoder;
        (
            &hidden_layers[..],
            if modality.feature_target.is_some() { encoder.features.len() } else { encoder.rank() },
        )
    });
    let shapes: Vec<_> = shapes.collect();
    let mut decoder = DecoderWeights::random(rng, options.dimension_count, &options.shared_layers, &shapes);
    for (head, modality) in decoder.heads.iter_mut().zip(modalities) {
        if let Some(target) = &modality.feature_target {
            head.last_mut().expect("a head ends in a linear layer").bias += &target.scaler.center;
        }
    }
    // The initial coordinates are spread out, so the first layer's ReLU thresholds must be too.
    if let (false, Some(layer)) = (options.random_init, decoder.shared.first_mut()) {
        layer.bias = random::draw_normal(rng, layer.bias.dim(), 1.0);
    }
    decoder
}

/// The leading principal components, at a root mean square radius of one.
fn initialize_by_pca(space: ArrayView2<f32>, dimension_count: usize, rng: &mut Rng) -> Result<Array2<f32>> {
    let (_, axes) = compute_symmetric_eigen(multiply_matrices(space.t(), space).mapv(f64::from).view())?;
    let rank = dimension_count.min(space.ncols());
    let scores = multiply_matrices(space, axes.slice(s![.., ..rank]).mapv(|x| x as f32).view());
    let radius = (scores.pow2().sum() / space.nrows() as f32).sqrt();
    // Jitter separates equal cells, and fills dimensions beyond the data's rank.
    let mut coordinates = random::draw_normal(rng, (space.nrows(), dimension_count), 1e-3);
    coordinates.slice_mut(s![.., ..rank]).scaled_add(1.0 / radius.max(1e-12), &scores);
    Ok(coordinates)
}
