//! Per-cell modality weights. A modality's weight is a product of its prior, its reliability, and the local
//! variance that no other modality explains.

use compute::{Backend, Result};
use ndarray::{Array2, ArrayView1};

use super::Components;
use crate::ablation::get_weight;
use crate::encoder::Encoder;

const RELIABILITY_EXPONENT: f32 = 1.5;
/// Higher values make the weights vary more between cell types.
const UNIQUE_VARIANCE_EXPONENT: f32 = 1.0;
/// Added to the unique variance, so that reliability alone decides where the modalities agree.
const UNIQUE_VARIANCE_EPSILON: f32 = 0.02;

/// A modality with fewer components is downweighted, since few dimensions make all neighbors close.
const FULL_WEIGHT_RANK: f32 = 8.0;

/// Keeps the weight of a modality of pure noise positive.
const MIN_SHRINKAGE: f32 = 0.01;

/// The prior weight of a modality to which the user gave this `weight`. Components that fit only the noise of the
/// training cells count little.
pub fn compute_prior_weight(weight: f32, encoder: &Encoder) -> f32 {
    weight * (encoder.rank() as f32 / FULL_WEIGHT_RANK).min(1.0) * encoder.shrinkage.max(MIN_SHRINKAGE)
}

/// Cells x modalities: the log of the factor by which the data changes each prior weight. `points` are
/// the values of `components`, and `modality_knn` their neighbors within each modality.
pub fn estimate_log_weights<B: Backend>(
    backend: &B,
    components: &Components,
    points: &B::Matrix,
    modality_knn: &[B::Knn],
    reliabilities: ArrayView1<f32>,
) -> Result<Array2<f32>> {
    let mut log_weights = Array2::from_elem(components.present.dim(), f32::INFINITY);
    for (modality, own_knn) in modality_knn.iter().enumerate() {
        // Two diffusion steps remove the noise that made a cell's own neighbors close to it.
        let block = backend.select_columns(points, components.columns(modality), 1.0)?;
        let denoised = backend.average_neighbors(&backend.average_neighbors(&block, own_knn)?, own_knn)?;
        let mut column = log_weights.column_mut(modality);
        for (_, knn) in modality_knn.iter().enumerate().filter(|&(other, _)| other != modality) {
            let errors = backend
                .compute_row_distances(&backend.average_neighbors(&denoised, knn)?, Some(&denoised))?;
            column.zip_mut_with(&backend.download_owned(errors)?.column(0), |min, &error| {
                *min = min.min(error)
            });
        }
        let reliability_term = get_weight("reliability", RELIABILITY_EXPONENT) * reliabilities[modality].ln();
        let exponent = get_weight("unique_variance", UNIQUE_VARIANCE_EXPONENT);
        column.mapv_inplace(|unique_variance| {
            reliability_term + exponent * (unique_variance + UNIQUE_VARIANCE_EPSILON).ln()
        });
    }
    Ok(log_weights)
}
