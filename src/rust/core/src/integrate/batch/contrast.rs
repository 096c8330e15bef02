//! The difference between two sets of cells in each cluster, and the part of it that is a batch effect.
//!
//! The model is `difference = common offset + local offset + noise`. A cluster whose difference is an outlier under
//! that model holds different types on the two sides. Sizes are squared Euclidean norms, and `scatter` is the
//! variance of the cells within a cluster, summed over columns.

use ndarray::{Array1, Array2, Axis, Zip};

use super::clusters::{ClusterSums, compute_row_maxima};
use crate::ablation::get_weight;

/// The typical size of a local offset is this quantile of the clusters' sizes, so most clusters may be outliers.
/// Higher values follow larger local offsets, and need more shared types.
const TYPICAL_QUANTILE: f32 = 0.3;
/// The size beyond which a local offset is an outlier is the sum of these multiples of the typical size, the common
/// offset's size, the scatter and the sampling variance. Higher values mix further, and merge more related types
/// that are each on one side only.
const LIMIT_PER_TYPICAL_SIZE: f32 = 4.0;
const LIMIT_PER_COMMON_SIZE: f32 = 1.0;
const LIMIT_PER_SCATTER: f32 = 0.05;
const LIMIT_PER_SAMPLING_VARIANCE: f32 = 2.0;
/// Higher values bring the reweighted common offset closer to convergence.
const REWEIGHTING_ROUND_COUNT: usize = 3;
/// A local offset is shrunk by half when it rests on this many cells. Higher values fit less noise, and mix less.
const PRIOR_CELL_COUNT: f32 = 2.5;

/// Clusters x columns.
pub struct Contrast {
    /// The second side's mean minus the first's.
    pub differences: Array2<f32>,
    /// The number of cells whose mean is as precise as that difference.
    pub counts: Array2<f32>,
}

impl Contrast {
    pub fn new([first, second]: [&ClusterSums; 2]) -> Self {
        let counts = Zip::from(&first.counts).and(&second.counts).map_collect(|a, b| a * b / (a + b + 1e-20));
        let differences = (Zip::from(&first.sums).and(&first.counts).and(&second.sums).and(&second.counts))
            .map_collect(|&sum_a, &a, &sum_b, &b| if a * b > 0.0 { sum_b / b - sum_a / a } else { 0.0 });
        Self { differences, counts }
    }

    pub fn compute_sizes(&self) -> Array1<f32> {
        compute_row_maxima(&self.counts)
    }

    /// Each cluster's squared distance from `offset`, in the columns that it has.
    pub fn compute_residuals(&self, offset: &Array1<f32>) -> Array1<f32> {
        Zip::from(self.differences.rows()).and(self.counts.rows()).map_collect(|differences, counts| {
            (Zip::from(differences).and(counts).and(offset)).fold(0.0, |sum, x, &count, offset| {
                sum + if count > 0.0 { (x - offset).powi(2) } else { 0.0 }
            })
        })
    }

    /// The mean difference, with the clusters' counts multiplied by `weights`.
    pub fn compute_mean(&self, weights: &Array1<f32>) -> Array1<f32> {
        weights.dot(&(&self.differences * &self.counts)) / (weights.dot(&self.counts) + 1e-20)
    }

    /// A robust mean difference, reweighted from `offset`, and each cluster's weight in it. From a start at zero,
    /// clusters that coincide outweigh all others.
    pub fn fit_common_offset(&self, mut offset: Array1<f32>, scatter: f32) -> (Array1<f32>, Array1<f32>) {
        let (sizes, mut weights) = (self.compute_sizes(), Array1::zeros(0));
        for _ in 0..REWEIGHTING_ROUND_COUNT {
            let residuals = self.compute_residuals(&offset);
            let limit = compute_limit(find_typical_size(&residuals, &sizes), offset.dot(&offset), scatter);
            weights = residuals.mapv(|residual| (1.0 + 2.0 * residual / limit).powi(-2));
            offset = self.compute_mean(&weights);
        }
        (offset, weights)
    }

    /// For differences from which a common offset of `common_size` was subtracted: near one for each cluster that
    /// fits the model, and near zero for an outlier.
    pub fn compute_inlier_weights(&self, common_size: f32, scatter: f32) -> Array1<f32> {
        let (sizes, residuals) =
            (self.compute_sizes(), self.compute_residuals(&Array1::zeros(self.counts.ncols())));
        let variances = sizes.mapv(|size| scatter / size.max(1.0));
        let typical_size = find_typical_size(&(&residuals - &variances), &sizes).max(0.0);
        let limits =
            variances * LIMIT_PER_SAMPLING_VARIANCE + compute_limit(typical_size, common_size, scatter);
        let weight = get_weight("batch_outliers", 1.0);
        (residuals / limits).mapv(|ratio| 1.0 / (1.0 + weight * ratio.powi(4)))
    }

    /// The ridge estimate of each cluster's local offset. It is zero where one side has no cells.
    pub fn shrink(mut self, inlier_weights: &Array1<f32>) -> Array2<f32> {
        Zip::from(&mut self.differences)
            .and(&self.counts)
            .and_broadcast(inlier_weights.view().insert_axis(Axis(1)))
            .for_each(|x, count, weight| *x *= weight * count / (count + PRIOR_CELL_COUNT));
        self.differences
    }
}

fn compute_limit(typical_size: f32, common_size: f32, scatter: f32) -> f32 {
    LIMIT_PER_TYPICAL_SIZE * typical_size
        + LIMIT_PER_COMMON_SIZE * common_size
        + LIMIT_PER_SCATTER * scatter
        + 1e-12
}

/// The `TYPICAL_QUANTILE` of `values` under `weights`.
fn find_typical_size(values: &Array1<f32>, weights: &Array1<f32>) -> f32 {
    let mut entries = Vec::from_iter(values.iter().zip(weights));
    entries.sort_by(|a, b| a.0.total_cmp(b.0));
    let mut remainder = TYPICAL_QUANTILE * weights.sum();
    let is_reached = |(_, weight): &(&f32, &f32)| {
        remainder -= *weight;
        remainder < 0.0
    };
    entries.into_iter().find(is_reached).map_or(0.0, |(&value, _)| value)
}
