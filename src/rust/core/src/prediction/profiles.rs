//! The inputs of the prototype smoother: the combinations of components that predict the targets.

use compute::Result;
use compute::cpu::multiply_matrices;
use compute::rows::{gather_rows, scatter_rows};
use ml::linalg::compute_symmetric_eigen;
use ndarray::{Array2, Axis};

use super::inputs::{MAX_SAMPLE_CELL_COUNT, gather_columns};
use super::take_evenly;
use crate::ablation::get_weight;

/// This multiple of their mean variance is added to the components' covariance before they are whitened.
const WHITENING_RIDGE: f64 = 0.1;
/// A direction is multiplied by this power of the target variance that it explains. At 0.5, distances would be those
/// between linear predictions, which lose what only a nonlinear one uses.
const RELEVANCE_EXPONENT: f32 = 1.0 / 6.0;

/// All components x profile dimensions, by reduced-rank regression. Only the rows of `columns` are not zero, and the
/// profiles have a total variance of one. `targets` has a row for each of `cells`.
pub fn fit_projection(
    components: &Array2<f32>,
    columns: &[(usize, f32)],
    cells: &[u32],
    targets: &Array2<f32>,
) -> Result<Array2<f32>> {
    let rows = take_evenly(&Vec::from_iter(0..cells.len()), MAX_SAMPLE_CELL_COUNT);
    let cells = Vec::from_iter(rows.iter().map(|&row| cells[row]));
    let mut scores = gather_columns(components, &cells, columns, columns.len());
    scores -= &scores.mean_axis(Axis(0)).expect("there are cells");
    let [covariance, cross_covariance] = [&scores, &gather_rows(targets.view(), &rows)]
        .map(|right| multiply_matrices(scores.t(), right.view()).mapv(f64::from) / rows.len() as f64);
    let (variances, axes) = compute_symmetric_eigen(covariance.view())?;
    let ridge = WHITENING_RIDGE * variances.sum() / variances.len() as f64 + 1e-20;
    let whitening = axes / (variances + ridge).sqrt();
    let slopes = whitening.t().dot(&cross_covariance);
    let (explained, axes) = compute_symmetric_eigen(slopes.dot(&slopes.t()).view())?;
    let exponent = f64::from(get_weight("smoother_relevance", RELEVANCE_EXPONENT));
    let map = whitening.dot(&(axes * explained.mapv(|variance| (variance.max(0.0) + 1e-30).powf(exponent))));
    let total_variance = map.t().dot(&covariance).dot(&map).diag().sum();
    let map = map.mapv(|x| (x / (total_variance + 1e-30).sqrt()) as f32);
    let mut projection = Array2::zeros((components.ncols(), columns.len()));
    scatter_rows(&mut projection, &Vec::from_iter(columns.iter().map(|column| column.0)), map.view());
    Ok(projection)
}
