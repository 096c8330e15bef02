//! A map that paired cells give: canonical correlation analysis between their two modalities' components.

use compute::cpu::multiply_matrices;
use compute::rows::gather_rows;
use compute::{Backend, Context, Result};
use ml::linalg::compute_symmetric_eigen;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::linear_map::{CrossSpectrum, LinearMap, convert_to_f32};
use super::query::{fit_encoder, normalize_scores};
use crate::assay::Assay;
use crate::encoder::{Encoder, EncoderOptions};

/// The map reads at most one component for this many paired cells.
const MIN_CELLS_PER_COMPONENT: usize = 8;
/// This multiple of the mean variance is added to each covariance matrix.
const RIDGE: f64 = 1e-3;
/// Allows for the sampling variation of the largest correlation between independent modalities.
const NOISE_EDGE_MARGIN: f64 = 1.1;
/// A direction is scaled by this power of its correlation. One is regression, which blurs rare types, and zero is a
/// rotation, which keeps noise.
const CORRELATION_EXPONENT: f64 = 0.5;

#[derive(Clone, Debug)]
pub struct Bridge {
    /// Of the modality that the reference lacks.
    pub encoder: Encoder,
    /// From that encoder's normalized scores.
    pub map: LinearMap,
    pub intercept: Array1<f32>,
    /// The root mean square distance of the paired cells' results from their mean.
    pub spread: f32,
}

impl Bridge {
    /// Each of `cells` of the `assay` has a row of `targets`, its normalized components in the reference. Returns
    /// `None` if the two are no more correlated than by chance.
    pub fn fit<B: Backend>(
        context: Context<B>,
        (assay, options): (&Assay, &EncoderOptions),
        (cells, targets): (&[u32], ArrayView2<f32>),
        seed: u64,
    ) -> Result<Option<Self>> {
        let (encoder, scores) = fit_encoder(context, assay, options, seed)?;
        let sources = gather_rows(normalize_scores(&scores, &encoder).view(), cells);
        let (cell_count, rank) = (cells.len(), encoder.rank().min(cells.len() / MIN_CELLS_PER_COMPONENT));
        let center = |rows: ArrayView2<f32>| {
            let mean = rows.mapv(f64::from).sum_axis(Axis(0)).mapv(|sum| (sum / cell_count as f64) as f32);
            (&rows - &mean, mean)
        };
        let ((sources, source_mean), (targets, target_mean)) =
            (center(sources.slice(s![.., ..rank])), center(targets));
        let compute_covariance = |left: &Array2<f32>, right: &Array2<f32>| {
            multiply_matrices(left.t(), right.view()).mapv(f64::from) / cell_count as f64
        };
        let (source_whitening, _) = compute_roots(compute_covariance(&sources, &sources))?;
        let (target_whitening, target_root) = compute_roots(compute_covariance(&targets, &targets))?;
        let cross = source_whitening.dot(&compute_covariance(&sources, &targets)).dot(&target_whitening);
        let spectrum = CrossSpectrum::new(cross)?;

        // The largest canonical correlation of independent data (Wachter 1980).
        let [a, b] = [rank, targets.ncols()].map(|count| (count as f64 / cell_count as f64).min(0.5));
        let edge = (NOISE_EDGE_MARGIN * ((a * (1.0 - b)).sqrt() + (b * (1.0 - a)).sqrt())).min(0.999);
        let squares =
            spectrum.values.mapv(|value| (value * value - edge * edge).max(0.0) / (1.0 - edge * edge));
        if squares.sum() == 0.0 {
            return Ok(None);
        }
        let (rotation, recovery) = spectrum.replace_values(&squares.sqrt().powf(CORRELATION_EXPONENT));
        let used_weights = convert_to_f32(source_whitening.dot(&rotation).dot(&target_root));
        let recovery = convert_to_f32(target_whitening.dot(&recovery).dot(&target_root));
        let mut weights = Array2::zeros((encoder.rank(), targets.ncols()));
        weights.slice_mut(s![..rank, ..]).assign(&used_weights);
        let results = multiply_matrices(sources.view(), used_weights.view());
        Ok(Some(Self {
            intercept: target_mean.dot(&recovery) - source_mean.dot(&used_weights),
            spread: compute_covariance(&results, &results).diag().sum().sqrt() as f32,
            map: LinearMap { weights, recovery, information: squares.sum() as f32 },
            encoder,
        }))
    }

    /// `scores` are the result of `encoder`.
    pub(super) fn translate(&self, scores: &Array2<f32>) -> Array2<f32> {
        multiply_matrices(normalize_scores(scores, &self.encoder).view(), self.map.weights.view())
            + &self.intercept
    }
}

/// The inverse square root and the square root of a regularized covariance matrix.
fn compute_roots(covariance: Array2<f64>) -> Result<(Array2<f64>, Array2<f64>)> {
    let (variances, axes) = compute_symmetric_eigen(covariance.view())?;
    let ridge = RIDGE * variances.sum() / variances.len() as f64 + 1e-20;
    let deviations = variances.mapv(|variance| (variance.max(0.0) + ridge).sqrt());
    Ok(((&axes / &deviations).dot(&axes.t()), (&axes * &deviations).dot(&axes.t())))
}
