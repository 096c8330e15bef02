//! The loss terms that act on the coordinates directly: attraction between neighbors, repulsion from negative
//! samples, and stress against anchor cells.

use std::sync::Arc;

use compute::random::{Rng, hash_counter};
use compute::{Backend, Context, KnnResult, LayoutLossWeights, LayoutPairs, Result, map_concurrent};
use ml::nn::Step;
use ndarray::s;

use super::EmbeddingOptions;
use super::layout_pairs::{Anchors, PHASE_COUNT, build_attraction_graph, sample_edges, select_anchors};
use crate::ablation::{get_weight, is_enabled};
use crate::integrate::Components;

/// The weight of each cell's reconstruction loss, relative to its attraction.
const DECODER_WEIGHT: f32 = 0.2;
pub const DEFAULT_MIN_DISTANCE: f32 = 0.3;

/// For each cell and step.
const NEGATIVE_SAMPLE_COUNT: u32 = 96;
/// The radius and the repulsion are given for this many cells, and grow as powers of the cell count.
const BASE_CELL_COUNT: f32 = 1000.0;
const BASE_RADIUS: f32 = 17.0;
const RADIUS_EXPONENT: f32 = 0.2;
/// Higher values resolve finer neighborhoods, and split clusters more.
const BASE_REPULSION: f32 = 21.0;
const REPULSION_EXPONENT: f32 = 0.6;
const REPULSION_EPSILON: f32 = 0.8;
/// Repulsion is proportional to `min_distance` plus this offset.
const MIN_DISTANCE_OFFSET: f32 = 0.1;
const STRESS_WEIGHT: f32 = 1.3;
/// Each anchor acts in one of this many steps. It divides `PHASE_COUNT`.
const ANCHOR_PERIOD: usize = 2;
/// The weight of a second, wide attraction kernel, which keeps continua connected across sparse regions. It
/// falls as the radius grows, since more cells leave fewer gaps. Higher values merge fine types.
const WIDE_ATTRACTION: f32 = 0.45;
/// That kernel's scale, as a fraction of the radius. Higher values leave ambiguous cells between clusters.
const WIDE_SCALE: f32 = 0.25;

/// Over this fraction of the steps, three terms move geometrically from the initial factors below to one. With
/// weak repulsion and nearly quadratic attraction, the first steps approximate a spectral embedding.
const WARMUP_FRACTION: f32 = 0.7;
const INITIAL_REPULSION_FACTOR: f32 = 0.2;
const INITIAL_STRESS_FACTOR: f32 = 0.3;
const INITIAL_WIDE_SCALE_FACTOR: f32 = 10.0;
/// The warm-up draws fewer negative samples, since their noise blurs neighborhoods only in the last steps.
const WARMUP_SAMPLE_DIVISOR: u32 = 4;

pub struct LayoutLoss<B: Backend> {
    /// Steps use these in rotation. Their mean gradient is that of all pairs, and Adam's momentum averages them.
    pairs: Vec<LayoutPairs<B>>,
    weights: LayoutLossWeights,
    pub decoder_weight: f32,
}

/// The root mean square distance of the coordinates from their mean, at which the stress is lowest.
pub fn compute_embedding_radius(cell_count: usize) -> f32 {
    BASE_RADIUS * (cell_count as f32 / BASE_CELL_COUNT).powf(RADIUS_EXPONENT)
}

impl<B: Backend> LayoutLoss<B> {
    /// `weighted` has each modality scaled by its mean weight. Also returns the cell that each
    /// row of the coordinates must hold.
    pub fn new(
        context: Context<B>,
        weighted: &Components,
        knn: &KnnResult,
        options: &EmbeddingOptions,
        rng: &mut Rng,
    ) -> Result<(Self, Vec<usize>)> {
        let (backend, cell_count) = (context.backend, weighted.cell_count());
        let radius = compute_embedding_radius(cell_count);
        let Anchors { order, rows: anchors, distances: anchor_distances } =
            select_anchors(context, weighted, rng)?;
        let repulsion = get_weight("repulsion", BASE_REPULSION)
            * (cell_count as f32 / BASE_CELL_COUNT).powf(REPULSION_EXPONENT)
            * ((options.min_distance + MIN_DISTANCE_OFFSET) / (DEFAULT_MIN_DISTANCE + MIN_DISTANCE_OFFSET));
        let weights = LayoutLossWeights {
            wide_attraction: get_weight("wide_attraction", WIDE_ATTRACTION * BASE_RADIUS / radius),
            wide_precision: (WIDE_SCALE * radius).powi(-2),
            min_squared_distance: options.min_distance.powi(2),
            repulsion: repulsion / NEGATIVE_SAMPLE_COUNT as f32,
            repulsion_epsilon: REPULSION_EPSILON,
            stress: options.global_weight * get_weight("anchor_stress", STRESS_WEIGHT)
                / (radius * radius * anchors.len() as f32)
                * ANCHOR_PERIOD as f32,
            sample_count: NEGATIVE_SAMPLE_COUNT,
            key: rand::RngExt::random(rng),
        };
        let anchor_distances = anchor_distances * radius;
        let graph = build_attraction_graph(knn, &order);
        let build_phase = |phase: usize| {
            let phase_anchors = s![.., phase % ANCHOR_PERIOD..;ANCHOR_PERIOD];
            let rows = anchors.iter().copied().skip(phase % ANCHOR_PERIOD).step_by(ANCHOR_PERIOD);
            Ok(LayoutPairs {
                graph: backend.upload_sparse(&Arc::new(sample_edges(&graph, phase)))?,
                anchors: backend.upload_indices(&Vec::from_iter(rows))?,
                anchor_distances: backend.upload(anchor_distances.slice(phase_anchors).t())?,
            })
        };
        let pairs = map_concurrent(backend, Vec::from_iter(0..PHASE_COUNT), build_phase)?;
        let decoder_weight = get_weight("reconstruction", DECODER_WEIGHT) / options.neighbor_weight;
        Ok((Self { pairs, weights, decoder_weight }, order))
    }

    pub fn compute_gradient(
        &self,
        backend: &B,
        gradient: &mut B::Matrix,
        coordinates: &B::Matrix,
        step: Step,
    ) {
        let warmup_exponent =
            (1.0 - step.completed_fraction / WARMUP_FRACTION).max(0.0) * f32::from(is_enabled("warmup"));
        let sample_divisor = if warmup_exponent > 0.0 { WARMUP_SAMPLE_DIVISOR } else { 1 };
        let weights = LayoutLossWeights {
            sample_count: self.weights.sample_count / sample_divisor,
            wide_precision: self.weights.wide_precision
                * INITIAL_WIDE_SCALE_FACTOR.powf(-2.0 * warmup_exponent),
            repulsion: self.weights.repulsion
                * sample_divisor as f32
                * INITIAL_REPULSION_FACTOR.powf(warmup_exponent),
            stress: self.weights.stress * INITIAL_STRESS_FACTOR.powf(warmup_exponent),
            key: hash_counter(self.weights.key, step.index as u32),
            ..self.weights
        };
        backend.compute_layout_gradient(
            gradient,
            coordinates,
            coordinates,
            &self.pairs[step.index % self.pairs.len()],
            weights,
        );
    }
}
