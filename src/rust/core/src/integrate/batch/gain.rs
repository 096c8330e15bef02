//! The linear map between the covariances of two sets of cells, over the clusters that they share.
//!
//! It corrects gains, such as those of antibodies. Both sides are reweighted to the same cluster frequencies, so a
//! difference in composition is not taken for a gain.

use compute::cpu::multiply_matrices;
use compute::{AffineMap, Result, SoftClusters};
use ml::linalg::compute_symmetric_eigen;
use ndarray::{Array1, Array2, ArrayView2, Axis, Zip, s};

use super::clusters::assign_cells;
use crate::integrate::Components;

/// Only this many leading components of a modality are mapped. The cost is cubic in their number.
const MAX_RANK: usize = 50;
/// A gain is only fitted on at least this many shared cells of each side. Higher values fit less noise.
const MIN_CELL_COUNT: f32 = 120.0;
/// This fraction of the mean variance is added to each eigenvalue. Higher values leave weak directions unchanged.
const RIDGE_FRACTION: f64 = 0.1;

/// For each modality, the map from a cell to the second side's gain minus the first's, on `MAX_RANK` components. It
/// has no matrix where the sides share too few cells.
pub fn fit_gains(
    sides: [&Components; 2],
    clusters: &SoftClusters,
    inlier_weights: &Array1<f32>,
) -> Result<Vec<AffineMap>> {
    let memberships = sides.map(|cells| assign_cells(clusters, cells));
    let fit_modality = |modality: usize| {
        let present = sides.map(|cells| cells.present.column(modality).mapv(f32::from));
        let counts = [0, 1].map(|side| present[side].dot(&memberships[side]) + 1e-6);
        let [first_count, second_count] = counts.each_ref().map(|counts| counts.sum());
        // The lesser of the two cluster frequencies, discounted by their ratio, in cells of the smaller side.
        let shared_counts = Zip::from(&counts[0]).and(&counts[1]).map_collect(|first, second| {
            let (first, second) = (first / first_count, second / second_count);
            first.min(second).powi(2) / first.max(second) * first_count.min(second_count)
        }) * inlier_weights;
        let rank = sides[0].widths[modality].min(MAX_RANK);
        if shared_counts.sum() < MIN_CELL_COUNT {
            return Ok(AffineMap { matrix: None, offset: Array1::zeros(rank) });
        }
        let [(first_mean, first), (second_mean, second)] = [0, 1].map(|side| {
            let weights = memberships[side].dot(&(&shared_counts / &counts[side])) * &present[side];
            compute_moments(sides[side].block(modality).slice(s![.., ..rank]), &weights)
        });
        let matrix = solve_transport(&first, &second, shared_counts.sum().into())?.mapv(|x| x as f32);
        Ok(AffineMap { offset: matrix.dot(&(first_mean + second_mean)) * -0.5, matrix: Some(matrix) })
    };
    sides[0].modalities().map(fit_modality).collect()
}

/// The map that adds `change` to the leading components of a modality with `width` components.
pub fn build_gain_map(change: Option<&AffineMap>, width: usize) -> AffineMap {
    let rank = width.min(MAX_RANK);
    AffineMap {
        matrix: change
            .and_then(|change| change.matrix.as_ref())
            .map(|matrix| matrix + Array2::<f32>::eye(rank)),
        offset: change.map_or_else(|| Array1::zeros(rank), |change| change.offset.clone()),
    }
}

/// The weighted mean and covariance of the rows.
fn compute_moments(values: ArrayView2<f32>, weights: &Array1<f32>) -> (Array1<f32>, Array2<f64>) {
    let weights = weights / weights.sum();
    let mean = weights.dot(&values);
    let scaled = (&values - &mean) * weights.sqrt().insert_axis(Axis(1));
    (mean, multiply_matrices(scaled.t(), scaled.view()).mapv(f64::from))
}

/// The symmetric `D` with `C D + D C = second - first`, for the mean covariance `C`. To first order, `I + D` is the
/// optimal transport between the two Gaussians. `D` is shrunk by the fraction of it that sampling `cell_count` cells
/// would explain.
fn solve_transport(first: &Array2<f64>, second: &Array2<f64>, cell_count: f64) -> Result<Array2<f64>> {
    let (variances, axes) = compute_symmetric_eigen(((first + second) / 2.0).view())?;
    let ridge = 2.0 * RIDGE_FRACTION * variances.mean().unwrap_or(0.0) + 1e-12;
    let (mut solution, mut noise) = (axes.t().dot(&(second - first)).dot(&axes), 0.0);
    for ((i, j), value) in solution.indexed_iter_mut() {
        let scale = variances[i] + variances[j] + ridge;
        *value /= scale;
        noise += 2.0 * variances[i] * variances[j] / (cell_count * scale * scale);
    }
    let shrinkage = (1.0 - noise / (solution.pow2().sum() + 1e-30)).max(0.0);
    Ok(axes.dot(&solution).dot(&axes.t()) * shrinkage)
}
