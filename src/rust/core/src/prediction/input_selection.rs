//! The inputs of a regressor: the components that predict the targets, and a few single features (markers)
//! that explain the residuals.

use compute::cpu::multiply_matrices;
use compute::rows::{gather_rows, scatter_rows};
use compute::{Backend, CsrMatrix, GemmOperand, Progress, Result};
use ml::linalg::solve_positive_definite;
use ndarray::{Array1, Array2, ArrayView2, ArrayViewMut2, Axis, Zip, s};

use super::inputs::{FeatureSample, Inputs, gather_columns};
use super::{PredictionOptions, Weighting};
use crate::preprocess::NormalizedMatrix;

/// The ridge penalty on standardized components, which are collinear between modalities.
const RIDGE_LAMBDA: f64 = 0.02;
/// A marker explains this many standard deviations more of the residuals than a random feature would.
const MIN_MARKER_Z_SCORE: f32 = 10.0;
/// A marker's standard deviation, where the components have a total variance of one.
const MARKER_DEVIATION: f32 = 0.3;

#[derive(Clone, Debug)]
pub struct SelectedFeature {
    pub modality: usize,
    /// An index into the features of the modality's `Encoder`.
    pub feature: usize,
    pub scale: f32,
}

#[derive(Clone, Debug)]
pub struct InputSelector {
    /// Each selected column of `Inputs::components`, with its multiplier.
    pub components: Vec<(usize, f32)>,
    /// Sorted by modality and feature.
    pub markers: Vec<SelectedFeature>,
}

impl InputSelector {
    /// `targets` has a row for each of `cells`, which are sorted and have all the `modalities`.
    pub fn fit<B: Backend>(
        backend: &B,
        inputs: &Inputs,
        samples: &[FeatureSample<B>],
        modalities: &[usize],
        cells: &[u32],
        targets: ArrayView2<f32>,
        options: &PredictionOptions,
    ) -> Result<Self> {
        let columns = inputs.list_columns(modalities);
        let scores = gather_columns(&inputs.components, cells, &columns, columns.len());
        let (scales, residuals) = weight_columns(scores, targets, options.weighting);
        let components = columns
            .into_iter()
            .map(|(column, _)| column)
            .zip(scales)
            .filter(|&(_, scale)| scale > 0.0)
            .collect();
        let mut candidates = Vec::new();
        for &modality in modalities.iter().filter(|_| options.max_marker_count > 0) {
            let z_scores = score_markers(backend, &samples[modality], cells, &residuals)?;
            for (feature, z_score) in
                z_scores.into_iter().enumerate().filter(|&(_, z)| z > MIN_MARKER_Z_SCORE)
            {
                let scale = MARKER_DEVIATION / samples[modality].deviations[feature];
                candidates.push((z_score, SelectedFeature { modality, feature, scale }));
            }
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut markers =
            Vec::from_iter(candidates.into_iter().take(options.max_marker_count).map(|(_, marker)| marker));
        markers.sort_by_key(|marker| (marker.modality, marker.feature));
        Ok(Self { components, markers })
    }

    pub fn get_width(&self) -> usize {
        self.components.len() + self.markers.len()
    }

    /// The markers of one modality, each with its input column.
    pub fn get_markers(&self, modality: usize) -> impl Iterator<Item = (usize, &SelectedFeature)> {
        (self.components.len()..).zip(&self.markers).filter(move |(_, marker)| marker.modality == modality)
    }

    /// Fills the marker columns of `out` from scaled features. `centers` has a row for each panel.
    pub fn write_markers(
        &self,
        mut out: ArrayViewMut2<f32>,
        modality: usize,
        rows: &CsrMatrix,
        centers: &Array2<f32>,
        panel_of_row: &[u32],
    ) {
        let markers: Vec<_> = self.get_markers(modality).collect();
        if markers.is_empty() {
            return;
        }
        let mut marker_of_feature = vec![u32::MAX; rows.ncols()];
        (0..).zip(&markers).for_each(|(index, (_, marker))| marker_of_feature[marker.feature] = index);
        Zip::indexed(out.rows_mut()).par_for_each(|row, mut out| {
            let centers = centers.row(panel_of_row[row] as usize);
            markers
                .iter()
                .for_each(|&(column, marker)| out[column] = -marker.scale * centers[marker.feature]);
            for (feature, value) in rows.entries(row) {
                if let Some(&(column, marker)) = markers.get(marker_of_feature[feature] as usize) {
                    out[column] = marker.scale * (value - centers[feature]);
                }
            }
        });
    }
}

/// The regression inputs of `cells` under each selector. Reads each assay once.
pub fn select_inputs(
    inputs: &Inputs,
    progress: &Progress,
    selectors: &[&InputSelector],
    cells: &[u32],
) -> Result<Vec<Array2<f32>>> {
    let select_components = |selector: &&InputSelector| {
        gather_columns(&inputs.components, cells, &selector.components, selector.get_width())
    };
    let mut selected = Vec::from_iter(selectors.iter().map(select_components));
    for (modality, (assay, encoder)) in inputs.modalities.iter().enumerate() {
        if selectors.iter().all(|selector| selector.get_markers(modality).next().is_none()) {
            continue;
        }
        let block_size = assay.block_size();
        for (start, cells) in (0..).step_by(block_size).zip(cells.chunks(block_size)) {
            progress.check()?;
            let NormalizedMatrix { rows, panels } = encoder.scale_features(&assay.load(cells)?);
            // An unmeasured feature is at its mean, so nothing is subtracted from its zero.
            let centers = panels.mask() * &encoder.scaler.center;
            let range = start..start + cells.len();
            for (selector, out) in selectors.iter().zip(&mut selected) {
                selector.write_markers(
                    out.slice_mut(s![range.clone(), ..]),
                    modality,
                    &rows,
                    &centers,
                    &panels.panel_of_cell,
                );
            }
        }
    }
    Ok(selected)
}

/// Multipliers that give the columns of `scores` a total variance of one, and the residuals of a ridge
/// regression of `targets` on them.
pub fn weight_columns(
    scores: Array2<f32>,
    targets: ArrayView2<f32>,
    weighting: Weighting,
) -> (Array1<f32>, Array2<f32>) {
    let row_count = scores.nrows() as f32;
    let (mut standardized, targets) = (center_columns(scores), center_columns(targets.to_owned()));
    let deviations = sum_column_squares(&standardized).mapv(|squares| (squares / row_count).sqrt().max(1e-6));
    standardized /= &deviations;
    let gram = multiply_matrices(standardized.t(), standardized.view()).mapv(f64::from);
    let identity = Array2::eye(gram.nrows());
    let penalized = &gram + &identity * (RIDGE_LAMBDA * f64::from(row_count));
    let inverse = solve_positive_definite(penalized.view(), identity.view()).mapv(|x| x as f32);
    let slopes =
        multiply_matrices(inverse.view(), multiply_matrices(standardized.t(), targets.view()).view());
    let residuals = targets - multiply_matrices(standardized.view(), slopes.view());
    let noise_variance =
        sum_column_squares(&residuals).sum() / (row_count - gram.nrows() as f32).max(0.5 * row_count);
    let mut weights = match weighting {
        Weighting::Relevance => {
            let explained_variances = slopes.pow2().sum_axis(Axis(1)) - &inverse.diag() * noise_variance;
            explained_variances.mapv(|variance| variance.max(0.0).sqrt())
        }
        Weighting::Variance => deviations.clone(),
        Weighting::Equal => Array1::ones(deviations.len()),
    };
    if !weights.dot(&weights).is_normal() {
        weights.assign(&deviations);
    }
    (&weights / weights.dot(&weights).sqrt() / deviations, residuals)
}

fn center_columns(matrix: Array2<f32>) -> Array2<f32> {
    let means = matrix.mean_axis(Axis(0)).expect("there are rows");
    matrix - means
}

fn sum_column_squares(matrix: &Array2<f32>) -> Array1<f32> {
    let mut sums = Array1::zeros(matrix.ncols());
    matrix.rows().into_iter().for_each(|row| sums.zip_mut_with(&row, |sum, x| *sum += x * x));
    sums
}

/// For each feature, a z-score of its squared covariances with the residuals.
fn score_markers<B: Backend>(
    backend: &B,
    sample: &FeatureSample<B>,
    cells: &[u32],
    residuals: &Array2<f32>,
) -> Result<Vec<f32>> {
    let (sample_rows, residual_rows) = sample.intersect(cells);
    if sample_rows.len() < 2 {
        return Ok(Vec::new());
    }
    // Sampled cells outside the training set have zero residuals, and so add nothing.
    let residuals = center_columns(gather_rows(residuals.view(), &residual_rows));
    let mut padded = Array2::zeros((sample.cells.len(), residuals.ncols()));
    scatter_rows(&mut padded, &sample_rows, residuals.view());
    let mut products = backend.zeros(sample.deviations.len(), residuals.ncols())?;
    backend.spmm(&mut products, GemmOperand::Transposed(&sample.device_rows), &backend.upload(padded)?);
    let squares = sum_column_squares(&residuals);
    let (null_mean, null_deviation) = (squares.sum(), (2.0 * squares.dot(&squares)).sqrt());
    let z_scores = Zip::from(backend.download(&products)?.rows()).and(&sample.deviations).map_collect(
        |products, &deviation| {
            let z_score = (products.dot(&products) / deviation.powi(2) - null_mean) / null_deviation;
            if z_score.is_finite() { z_score } else { 0.0 }
        },
    );
    Ok(z_scores.to_vec())
}
