//! Split-half reliability: how much of a modality's variance is structure that cells share, and not noise.

use std::f32::consts::PI;

use compute::cpu::multiply_matrices;
use compute::cpu::{average_neighbors, remove_self_neighbors};
use compute::random::{Rng, sample_items};
use compute::{Backend, Context, Result};
use ndarray::{Array1, Array2, Axis, s};
use rand::seq::SliceRandom;

use super::{Components, NeighborOptions};

const REFERENCE_CELL_COUNT: usize = 2000;
const QUERY_CELL_COUNT: usize = 1000;
/// Keeps every weight positive. Estimates for pure noise are below it.
const MIN_RELIABILITY: f32 = 0.02;
/// A modality of one component cannot be split, so it is given this value.
const SINGLE_COMPONENT_RELIABILITY: f32 = 0.25;

/// For each modality, the variance of the median cell that is predicted by its neighbors, when those are found
/// without the predicted half of the dimensions. The median discounts components that describe a few outliers,
/// as those of a nearly empty assay do.
pub fn estimate_reliabilities<B: Backend>(
    context: Context<B>,
    components: &Components,
    options: &NeighborOptions,
    rng: &mut Rng,
) -> Result<Array1<f32>> {
    let mut cells = sample_items(rng, &Vec::from_iter(0..components.cell_count()), REFERENCE_CELL_COUNT);
    cells.shuffle(rng);
    let mut sample = components.select(&cells);
    // The rotation spreads a difference that lies in one component over both halves.
    for modality in components.modalities() {
        let rotation = build_cosine_transform(components.widths[modality]);
        let rotated = multiply_matrices(sample.block(modality), rotation.view());
        sample.values.slice_mut(s![.., components.columns(modality)]).assign(&rotated);
    }
    let query_rows = Vec::from_iter(0..cells.len().min(QUERY_CELL_COUNT));
    let targets = sample.values.slice(s![..query_rows.len(), ..]);
    let mut predictions = Array2::zeros(targets.dim());
    for half in 0..2 {
        let held_out = s![.., half..;2];
        let mut masked = sample.clone();
        masked.values.slice_mut(held_out).fill(0.0);
        let knn = options.find_unweighted_neighbors(context, &masked, &masked.select(&query_rows), rng)?;
        let averages = average_neighbors(sample.values.view(), &remove_self_neighbors(knn));
        predictions.slice_mut(held_out).assign(&averages.slice(held_out));
    }
    let explained = targets.pow2() - (&targets - predictions).pow2();
    let estimate_reliability = |modality: usize| {
        let sums = explained.slice(s![.., components.columns(modality)]).sum_axis(Axis(1));
        let measured_rows = query_rows.iter().filter(|&&row| sample.present[[row, modality]]);
        let mut variances: Vec<f32> = measured_rows.map(|&row| sums[row]).collect();
        variances.sort_unstable_by(f32::total_cmp);
        let median = variances.get(variances.len() / 2).copied().unwrap_or(0.0);
        median.max(if components.widths[modality] > 1 {
            MIN_RELIABILITY
        } else {
            SINGLE_COMPONENT_RELIABILITY
        })
    };
    Ok(components.modalities().map(estimate_reliability).collect())
}

/// The orthonormal DCT-IV matrix.
fn build_cosine_transform(size: usize) -> Array2<f32> {
    let length = size as f32;
    Array2::from_shape_fn((size, size), |(row, column)| {
        (2.0 / length).sqrt() * (PI / length * (row as f32 + 0.5) * (column as f32 + 0.5)).cos()
    })
}
