//! Helpers for this crate's tests.

pub use compute::testing::*;
use ndarray::{Array2, Axis};
use rand_distr::{Distribution, Poisson};

use crate::assay::{Assay, MatrixView};
use crate::encoder::{EncoderOptions, ModalityKind};
use crate::preprocess::Normalization;

pub const TYPE_COUNT: usize = 4;
pub const FEATURE_COUNT: usize = 300;

pub fn make_encoder_options(normalization: Normalization, rank: usize) -> EncoderOptions {
    EncoderOptions { kind: ModalityKind::Other, normalization, features: None, max_feature_count: 2000, rank }
}

/// Cells x features Poisson counts, in which cell `i` has type `i % TYPE_COUNT` and about `get_depth(i)` counts.
pub fn simulate_typed_counts(cell_count: usize, get_depth: impl Fn(usize) -> f64, seed: u64) -> Array2<f64> {
    let rates =
        to_f64(&(draw_noise(1, TYPE_COUNT, FEATURE_COUNT) * 0.8 + draw_noise(2, 1, FEATURE_COUNT))).exp();
    let (totals, rng) = (rates.sum_axis(Axis(1)), &mut compute::random::create_rng(seed, 0));
    Array2::from_shape_fn((cell_count, FEATURE_COUNT), |(cell, feature)| {
        let cell_type = cell % TYPE_COUNT;
        Poisson::new(get_depth(cell) * rates[[cell_type, feature]] / totals[cell_type]).unwrap().sample(rng)
    })
}

/// An assay that borrows a cells x features matrix.
pub fn make_assay(values: &Array2<f64>) -> Assay<'_> {
    let (cell_count, rows) = values.dim();
    Assay::from_matrix(MatrixView::Dense { rows, values: values.as_slice().unwrap() }, rows, cell_count)
}
