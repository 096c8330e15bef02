//! Feature scaling that keeps a matrix sparse: the center is stored, and subtracted inside the products.

use compute::counts::{ColumnScaling, SparseScaling};
use compute::{Backend, Result};
use ml::linalg::Moments;
use ndarray::Array1;

use crate::assay::Panels;

/// Values are clipped at this z-score, so that a rare gene cannot make a component of a few cells.
const MAX_Z_SCORE: f64 = 10.0;
/// Poisson scaling adds this fraction of the average feature mean to each mean, to damp rare features.
const POISSON_REGULARIZATION: f64 = 0.03;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scaling {
    /// Only constant features are changed, to zero.
    CenterOnly,
    /// Divides by the standard deviation.
    UnitVariance,
    /// Divides by the square root of the standard deviation.
    Pareto,
    /// Divides by the square root of the regularized mean, as correspondence analysis does. Values are not
    /// clipped, since clipping would bias shallow cells. They must not be negative.
    Poisson,
}

#[derive(Clone, Debug)]
pub struct Scaler {
    /// Zero for a constant feature.
    pub multiplier: Vec<f32>,
    pub clip_max: Vec<f32>,
    /// Each feature's mean after scaling.
    pub center: Array1<f32>,
}

impl Scaler {
    /// Fits the scaler on `rows`, and returns them scaled.
    pub fn fit_apply<B: Backend>(
        backend: &B,
        rows: B::Sparse,
        panels: &Panels,
        scaling: Scaling,
    ) -> Result<(Self, B::Sparse)> {
        let (cell_counts, sums) = (panels.count_cells_per_feature(), backend.sum_sparse_columns(&rows)?);
        let means = sums.iter().zip(&cell_counts).map(|([sum, _], cell_count)| sum / cell_count.max(1.0));
        let mean_offset = POISSON_REGULARIZATION * means.sum::<f64>() / sums.len() as f64;
        let fit_feature = |(&sums, &cell_count): (&[f64; 2], &f64)| {
            let Moments { mean, variance } = Moments::new(sums, cell_count);
            let deviation = variance.sqrt();
            let multiplier = match scaling {
                _ if variance == 0.0 => return (0.0, f32::MAX),
                Scaling::CenterOnly => return (1.0, f32::MAX),
                Scaling::Poisson => return ((mean + mean_offset).sqrt().recip() as f32, f32::MAX),
                Scaling::UnitVariance => deviation.recip(),
                Scaling::Pareto => deviation.sqrt().recip(),
            };
            (multiplier as f32, ((mean + MAX_Z_SCORE * deviation) * multiplier) as f32)
        };
        let (multiplier, clip_max) = sums.iter().zip(&cell_counts).map(fit_feature).unzip();
        let mut scaler = Self { multiplier, clip_max, center: Array1::zeros(0) };
        let rows = backend.scale_sparse(rows, SparseScaling::Columns(scaler.as_scaling()))?;
        let sums = backend.sum_sparse_columns(&rows)?.into_iter().zip(cell_counts);
        scaler.center = sums.map(|([sum, _], cell_count)| (sum / cell_count.max(1.0)) as f32).collect();
        Ok((scaler, rows))
    }

    pub fn as_scaling(&self) -> ColumnScaling<'_> {
        ColumnScaling { multipliers: &self.multiplier, limits: &self.clip_max }
    }
}
