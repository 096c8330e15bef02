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
use crate::integrate::{Components, JointNeighbors, Metric, MetricOptions, find_joint_neighbors};

const GRAPH_STREAM: u64 = 0x5c1e_77a9;
const RANDOM_INIT_DEVIATION: f32 = 0.05;
/// The root mean square radius of the decoder's input.
const DECODER_INPUT_RADIUS: f32 = 1.5;

pub struct TrainedEmbedding {
    pub decoder: DecoderWeights,
    pub cells: CellEmbedding,
    pub metric: Metric,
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
    let prior_weights: Array1<f32> = (modalities.iter().zip(&components.widths))
        .map(|(modality, &rank)| modality.weight * MetricOptions::default().compute_dimension_weight(rank))
        .collect();
    let mut metric = Metric::fit(context, components, prior_weights.view(), rng)?;
    let (layout, weighted, weights, neighbors) = if options.neighbor_weight > 0.0 {
        let neighbors = find_joint_neighbors(context, components, &mut metric, options.neighbor_count, rng)?;
        let weighted = scale_components(components, neighbors.compute_column_scales(components));
        let layout = LayoutLoss::for_training(context, components, &weighted, &neighbors.knn, options, rng)?;
        (Some(layout), weighted, neighbors.weights.clone(), options.return_graph.then_some(neighbors))
    } else {
        // The embedding does not use these neighbors, so they get their own metric and random stream.
        let rng = &mut create_rng(job.seed, GRAPH_STREAM);
        let neighbors = (options.return_graph)
            .then(|| {
                find_joint_neighbors(context, components, &mut metric.clone(), options.neighbor_count, rng)
            })
            .transpose()?;
        let scales = components.expand_to_columns(prior_weights.sqrt().insert_axis(Axis(0)).view());
        let weights = components.present.mapv(f32::from) * &prior_weights;
        let weights = &weights / &weights.sum_axis(Axis(1)).insert_axis(Axis(1));
        (None, scale_components(components, scales.remove_axis(Axis(0))), weights, neighbors)
    };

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
        cells: CellEmbedding {
            coordinates,
            weights,
            errors: subset.convert_to_feature_errors(errors, modalities),
        },
        metric,
        neighbors,
        losses: Array2::from_shape_vec(loss_shape, objective.losses.concat())
            .expect("each epoch has every modality"),
    })
}

/// `column_scales` is constant within each modality.
fn scale_components(components: &Components, column_scales: Array1<f32>) -> Components {
    let first_columns = components.modalities().map(|modality| components.columns(modality).start);
    let variance_scales = Array1::from_iter(first_columns.map(|column| column_scales[column].powi(2)));
    Components {
        values: scale_columns(components.values.view(), column_scales.view()),
        widths: components.widths.clone(),
        present: components.present.clone(),
        imputation_variance: &components.imputation_variance * &variance_scales,
        residuals: components.residuals.clone(),
    }
}

fn initialize_decoder(job: &EmbeddingJob, modalities: &[ModalityModel], rng: &mut Rng) -> DecoderWeights {
    let options = &job.options;
    let shapes = job.modalities.iter().zip(modalities).map(|(input, modality)| {
        let hidden_layers = input.hidden_layers.as_ref().unwrap_or(&options.modality_layers);
        let pca = &modality.pca;
        (&hidden_layers[..], if modality.reconstructs_features { pca.features.len() } else { pca.rank() })
    });
    let shapes: Vec<_> = shapes.collect();
    let mut decoder = DecoderWeights::random(rng, options.dimension_count, &options.shared_layers, &shapes);
    for (head, modality) in decoder.heads.iter_mut().zip(modalities) {
        if modality.reconstructs_features {
            head.last_mut().expect("a head ends in a linear layer").bias += &modality.pca.scaler.center;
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
