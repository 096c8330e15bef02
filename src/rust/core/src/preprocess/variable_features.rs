//! Selection of variable features, as in Seurat's "vst" method.

use compute::counts::FeatureTerms;
use compute::{Backend, Result};
use ml::linalg::solve_positive_definite;
use ndarray::{Array2, Axis, arr1};
use rayon::prelude::*;

use super::Normalization;
use super::feature_statistics::FeatureStatistics;
use crate::assay::LoadedCells;

/// LOESS's span: the fraction of the features that each local fit uses.
const LOESS_SPAN: f64 = 0.3;
/// The trend is fitted at the ends of this many intervals, and interpolated within them.
const INTERVAL_COUNT: usize = 48;

/// At most `max_count` non-constant features, in increasing order. Counts are ranked by their variance over
/// the mean-variance trend, and other values by their variance.
pub fn select_variable_features<B: Backend>(
    cells: &LoadedCells<B>,
    FeatureStatistics { means, variances, cell_counts }: &FeatureStatistics,
    normalization: Normalization,
    max_count: usize,
) -> Result<Vec<u32>> {
    let feature_count = means.len();
    let mut features = Vec::from_iter((0..feature_count as u32).filter(|&i| variances[i as usize] > 0.0));
    if features.len() <= max_count {
        return Ok(features);
    }
    let scores = if normalization == Normalization::Identity {
        variances.clone()
    } else {
        let expected = fit_variance_trend(&features, means, variances);
        // Standardized values are clipped at the square root of the cell count, so that one extreme cell cannot
        // make a feature variable.
        let compute_limit = |i: usize| (means[i] + (cell_counts[i] * expected[i]).sqrt()) as f32;
        let limits: Vec<f32> = (0..feature_count).map(compute_limit).collect();
        let excess_squares = cells.sum_features(FeatureTerms::ExcessSquares { means, limits: &limits })?;
        let compute_score = |i: usize| (variances[i] - excess_squares[i][0] / cell_counts[i]) / expected[i];
        (0..feature_count).map(compute_score).collect()
    };
    features.sort_by(|&a, &b| scores[b as usize].total_cmp(&scores[a as usize]));
    features.truncate(max_count);
    features.sort_unstable();
    Ok(features)
}

/// The expected variance at each mean: a LOESS fit of log variance on log mean over `features`.
fn fit_variance_trend(features: &[u32], means: &[f64], variances: &[f64]) -> Vec<f64> {
    let points: Vec<(f64, f64)> = features
        .iter()
        .map(|&feature| (means[feature as usize].ln(), variances[feature as usize].ln()))
        .collect();
    let (min, max) = (points.iter())
        .fold((f64::INFINITY, f64::NEG_INFINITY), |(min, max), point| (min.min(point.0), max.max(point.0)));
    let step = ((max - min) / INTERVAL_COUNT as f64).max(1e-9);
    let knots: Vec<f64> = (0..=INTERVAL_COUNT)
        .into_par_iter()
        .map(|knot| fit_loess_at(&points, min + step * knot as f64))
        .collect();
    let interpolate = |mean: &f64| {
        let position = ((mean.max(1e-300).ln() - min) / step).clamp(0.0, INTERVAL_COUNT as f64);
        let knot = (position as usize).min(INTERVAL_COUNT - 1);
        (knots[knot] + (position - knot as f64) * (knots[knot + 1] - knots[knot])).exp()
    };
    means.iter().map(interpolate).collect()
}

/// A local quadratic regression with tricube weights, evaluated at `center`.
fn fit_loess_at(points: &[(f64, f64)], center: f64) -> f64 {
    let mut distances: Vec<f64> = points.iter().map(|point| (point.0 - center).abs()).collect();
    let span_count = (LOESS_SPAN * points.len() as f64) as usize;
    let radius = *distances.select_nth_unstable_by(span_count, f64::total_cmp).1 * 1.001 + 1e-9;
    let (mut power_sums, mut moments) = ([0.0; 5], [0.0; 3]);
    for &(x, y) in points.iter().filter(|point| (point.0 - center).abs() < radius) {
        let offset = (x - center) / radius;
        let mut term = (1.0 - offset.abs().powi(3)).powi(3);
        for (degree, power_sum) in power_sums.iter_mut().enumerate() {
            *power_sum += term;
            if let Some(moment) = moments.get_mut(degree) {
                *moment += term * y;
            }
            term *= offset;
        }
    }
    // A small ridge determines the slope and curvature where all means are equal.
    let get_ridge = |i, j| if i == j && i > 0 { 1e-8 * power_sums[0] } else { 0.0 };
    let gram = Array2::from_shape_fn((3, 3), |(i, j)| power_sums[i + j] + get_ridge(i, j));
    solve_positive_definite(gram.view(), arr1(&moments).insert_axis(Axis(1)).view())[[0, 0]]
}
