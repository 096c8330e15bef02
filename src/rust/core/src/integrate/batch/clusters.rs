//! Soft spherical k-means, and sums of values over clusters.

use compute::cpu::{compute_memberships, multiply_matrices};
use compute::random::Rng;
use compute::{Context, Cpu, Result, SoftClusters};
use ml::cluster::{KmeansOptions, fit_centroids};
use ndarray::{Array1, Array2, ArrayView2, Axis, Zip, s};
use rayon::prelude::*;

use crate::integrate::Components;

/// Higher values give small data sets fewer, less noisy clusters.
const MIN_CELLS_PER_CLUSTER: usize = 30;

#[derive(Clone, Copy)]
pub struct ClusterOptions {
    /// Higher values let offsets vary between closer types.
    pub max_count: usize,
    /// The fall in cosine similarity that divides a membership by e. Higher values make offsets smoother.
    pub temperature: f32,
}

/// Scales each cell to a squared norm of one for each of its modalities, which gives cosine distance.
pub fn normalize_cells(mut cells: Components) -> Components {
    Zip::from(cells.values.rows_mut()).and(cells.present.rows()).for_each(|mut row, present| {
        let modality_count = present.iter().filter(|&&present| present).count();
        row *= (modality_count as f32 / (row.dot(&row) + 1e-12)).sqrt();
    });
    cells
}

pub fn fit_clusters(
    context: Context<Cpu>,
    cells: &Components,
    options: ClusterOptions,
    rng: &mut Rng,
) -> Result<SoftClusters> {
    let count = (cells.cell_count() / MIN_CELLS_PER_CLUSTER).clamp(1, options.max_count);
    let gather_sample = |rows: &[usize]| Ok(normalize_cells(cells.select(rows)).values);
    let centroids =
        fit_centroids(context, (cells.cell_count(), gather_sample), count, &KmeansOptions::default(), rng)?;
    let block_norms = Array2::from_shape_fn((cells.widths.len(), count), |(modality, cluster)| {
        centroids.slice(s![cluster, cells.columns(modality)]).pow2().sum()
    });
    Ok(SoftClusters { centroids, block_norms, temperature: options.temperature })
}

/// Cells x clusters, with rows that sum to one.
pub fn assign_cells(clusters: &SoftClusters, cells: &Components) -> Array2<f32> {
    compute_memberships(clusters, cells.values.view(), cells.present.view())
}

/// Clusters x columns: weighted sums of values, and the sums of their weights. A cell that lacks a modality has no
/// weight in its columns.
#[derive(Clone)]
pub struct ClusterSums {
    pub sums: Array2<f32>,
    pub counts: Array2<f32>,
}

impl ClusterSums {
    pub fn zeros(shape: (usize, usize)) -> Self {
        Self { sums: Array2::zeros(shape), counts: Array2::zeros(shape) }
    }

    /// `memberships` are cells x clusters.
    pub fn new(cells: &Components, memberships: ArrayView2<f32>) -> Self {
        let counts = multiply_matrices(memberships.t(), cells.present.mapv(f32::from).view());
        Self {
            sums: multiply_matrices(memberships.t(), cells.values.view()),
            counts: cells.expand_to_columns(counts.view()),
        }
    }

    /// The sums of each group's rows of `values`, with memberships from the same rows of `cells`.
    pub fn sum_groups(
        clusters: &SoftClusters,
        cells: &Components,
        values: Option<&Components>,
        rows_of_group: &[Vec<usize>],
    ) -> Vec<Self> {
        let sum_group = |rows: &Vec<usize>| {
            let (cells, values) = (cells.select(rows), values.map(|values| values.select(rows)));
            Self::new(values.as_ref().unwrap_or(&cells), assign_cells(clusters, &cells).view())
        };
        rows_of_group.par_iter().map(sum_group).collect()
    }

    pub fn add(&self, other: &Self) -> Self {
        Self { sums: &self.sums + &other.sums, counts: &self.counts + &other.counts }
    }

    pub fn compute_means(&self) -> Array2<f32> {
        Zip::from(&self.sums).and(&self.counts).map_collect(|sum, count| sum / (count + 1e-20))
    }

    /// The number of cells in each cluster.
    pub fn compute_sizes(&self) -> Array1<f32> {
        compute_row_maxima(&self.counts)
    }
}

pub fn compute_row_maxima(values: &Array2<f32>) -> Array1<f32> {
    values.map_axis(Axis(1), |row| row.fold(0.0, |max, &value| if value > max { value } else { max }))
}
