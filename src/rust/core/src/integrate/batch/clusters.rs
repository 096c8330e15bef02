//! Soft spherical k-means, and offsets that vary smoothly over its clusters.

use compute::random::Rng;
use compute::{Backend, ClusterOffsets, Context, Result, SoftClusters};
use ml::cluster::{KmeansOptions, fit_centroids};
use ndarray::{Array2, s};

use super::mnn::normalize_cells;
use super::strata::Strata;
use crate::integrate::Components;

const MIN_CELLS_PER_CLUSTER: usize = 30;

#[derive(Clone, Copy)]
pub struct ClusterOptions {
    pub max_count: usize,
    /// The fall in cosine similarity that divides a membership by e: Harmony's sigma, halved.
    pub temperature: f32,
}

/// Clusters x components: sums of values, and of their weights.
pub struct ClusterSums {
    pub sums: Array2<f32>,
    pub weights: Array2<f32>,
}

impl ClusterSums {
    pub fn add(&mut self, other: &Self) {
        self.sums += &other.sums;
        self.weights += &other.weights;
    }
}

pub fn fit_clusters<B: Backend>(
    context: Context<B>,
    components: &Components<B::Matrix>,
    strata: &Strata,
    options: ClusterOptions,
    rng: &mut Rng,
) -> Result<SoftClusters> {
    let cells = strata.list_cells();
    let count = (cells.len() / MIN_CELLS_PER_CLUSTER).clamp(1, options.max_count);
    let download_sample = |rows: &[usize]| {
        let sample = components
            .download_cells(context.backend, &Vec::from_iter(rows.iter().map(|&row| cells[row])))?;
        Ok(normalize_cells(sample).values)
    };
    let centroids = fit_centroids(
        context.use_cpu(),
        (cells.len(), download_sample),
        count,
        &KmeansOptions::default(),
        rng,
    )?;
    let block_norms = Array2::from_shape_fn((components.widths.len(), count), |(modality, cluster)| {
        centroids.slice(s![cluster, components.columns(modality)]).pow2().sum()
    });
    Ok(SoftClusters { centroids, block_norms, temperature: options.temperature })
}

/// Cells x clusters, with rows that sum to one.
pub fn assign_cells(clusters: &SoftClusters, cells: &Components) -> Array2<f32> {
    compute::cpu::compute_memberships(clusters, cells.values.view(), cells.present.view())
}

/// Adds to every cell its batch's mean offsets, weighted by its memberships. `sums` has an entry for each
/// stratum, and `prior_weight` shrinks the means towards zero.
pub fn add_offsets<B: Backend>(
    backend: &B,
    components: &mut Components<B::Matrix>,
    (strata, clusters): (&Strata, &SoftClusters),
    sums: Vec<ClusterSums>,
    prior_weight: f32,
) -> Result<()> {
    let compute_means = |sums: Option<ClusterSums>| match sums {
        Some(ClusterSums { sums, weights }) => sums / (weights + prior_weight),
        None => Array2::zeros(clusters.centroids.dim()),
    };
    let offsets = ClusterOffsets {
        clusters,
        offsets: &Vec::from_iter(
            strata.sum_by_batch(sums, |sum, term| sum.add(&term)).into_iter().map(compute_means),
        ),
        group_of_row: strata.batch_of_cell,
        block_widths: &components.widths,
        present: components.present.view(),
    };
    backend.add_cluster_offsets(&mut components.values, &offsets)
}
