//! The linear layer from a modality's last hidden activations to all of its features, by least squares.

use compute::GemmOperand::{Plain, Transposed};
use compute::cpu::multiply_matrices;
use compute::rows::{build_rows, gather_rows, scatter_rows};
use compute::{Backend, Context, Result, WriteMode};
use ml::cluster::partition_by_bisection;
use ml::linalg::{compute_symmetric_eigen, solve_positive_definite};
use ml::nn::Sequential;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, Zip, aview_mut1, s};
use rayon::prelude::*;

use super::DecoderWeights;
use super::batch_effects::{BatchSample, count_groups_per_chunk};
use crate::assay::LoadedCells;
use crate::integrate::Design;
use crate::preprocess::Normalizer;

/// Functions of a few coordinates are nearly collinear, so this many principal components span them.
const MAX_PREDICTOR_COUNT: usize = 63;
/// The whitening is fitted on at most this many cells.
const WHITENING_CELL_COUNT: usize = 8192;
/// Components under this fraction of the largest variance are dropped as ill-conditioned.
const MIN_VARIANCE_FRACTION: f64 = 1e-6;
/// With fewer cells for each predictor, the layer would overfit.
const MIN_CELLS_PER_PREDICTOR: usize = 8;
/// The ridge penalty for each cell that lacks a feature. It keeps the feature near its mean in regions of the
/// embedding that hold only such cells.
const MISSING_CELL_PENALTY: f64 = 0.05;
/// For each dimension of the embedding. More groups resolve finer variation, and take longer.
const GROUPS_PER_DIMENSION: usize = 256;
const CELLS_PER_BLOCK: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct FeatureReadout {
    /// `hidden * basis + offset` gives the predictors: a constant, then uncorrelated values of unit variance,
    /// on which the solution is accurate in float32.
    pub basis: Array2<f32>,
    pub offset: Array1<f32>,
    /// Each predictor's range in the training cells. It is clamped to this, to limit extrapolation.
    pub ranges: Vec<(f32, f32)>,
    /// Normalized features x predictors.
    pub weights: Array2<f32>,
    /// Batches x normalized features: mean residuals, for the levels of each batch column in turn.
    pub batch_offsets: Array2<f32>,
}

/// Points x units: the last hidden layer of a modality's head.
pub fn compute_hidden_activations<B: Backend>(
    backend: &B,
    decoder: &DecoderWeights,
    modality: usize,
    coordinates: ArrayView2<f32>,
) -> Result<Array2<f32>> {
    let block_size = coordinates.nrows().min(CELLS_PER_BLOCK);
    let mut layers = Sequential::new(backend, &decoder.hidden_path(modality), block_size)?;
    let width = decoder.heads[modality].last().expect("a head ends in a linear layer").weights.nrows();
    let mut activations = Array2::zeros((coordinates.nrows(), width));
    let blocks = coordinates.axis_chunks_iter(Axis(0), CELLS_PER_BLOCK);
    for (block, mut out) in blocks.zip(activations.axis_chunks_iter_mut(Axis(0), CELLS_PER_BLOCK)) {
        let input = backend.upload(&block * decoder.input_scale)?;
        out.assign(&backend.download(layers.forward(backend, &input))?);
    }
    Ok(activations)
}

/// The features that a set of cells was measured on, and the Gram matrix of those cells' predictors.
struct PanelGram {
    measured: Vec<bool>,
    gram: Array2<f64>,
}

impl FeatureReadout {
    /// `coordinates` and `hidden` have a row for each of `cells`. Each feature is fitted on the cells in which it
    /// was measured. Its values are first averaged within small groups of adjacent cells, which reads each value
    /// once and not once for each predictor.
    pub fn fit<B: Backend>(
        Context { backend, progress }: Context<B>,
        cells: &LoadedCells<B>,
        normalizer: &Normalizer,
        design: &Design,
        coordinates: ArrayView2<f32>,
        hidden: ArrayView2<f32>,
    ) -> Result<Self> {
        let (mut readout, predictors) = Self::fit_whitening(hidden)?;
        let (assay, cell_count, width) = (cells.assay, cells.cells.len(), predictors.ncols());
        let transform = &normalizer.build_transform(&assay.layers, &normalizer.list_features(), None);
        let panels = cells.find_panels(&transform.features);
        let get_panel = |&row: &usize| panels.panel_of_cell[row];
        let mut partition = partition_by_bisection(coordinates, GROUPS_PER_DIMENSION * coordinates.ncols());
        partition.iter_mut().for_each(|rows| rows.sort_by_key(get_panel));
        let groups = Vec::from_iter(
            partition.iter().flat_map(|rows| rows.chunk_by(|a, b| get_panel(a) == get_panel(b))),
        );

        let mut moments = backend.zeros(assay.feature_count, width)?;
        let (chunk_size, group_count) = (count_groups_per_chunk(assay), groups.len());
        for (index, groups) in groups.chunks(chunk_size).enumerate() {
            progress.report("Fitting the output layer", index * chunk_size, group_count)?;
            let means = build_rows((groups.len(), width), |group, mean: &mut [f32]| {
                let (mut mean, rows) = (aview_mut1(mean), groups[group]);
                rows.iter()
                    .for_each(|&row| mean.scaled_add((rows.len() as f32).recip(), &predictors.row(row)));
            });
            let (sums, means) =
                (backend.sum_cell_groups(&cells.counts, transform, groups)?, backend.upload(means)?);
            backend.gemm(&mut moments, WriteMode::Add, Transposed(&sums), Plain(&means));
        }
        let compute_gram = |(panel, measured): (u32, ArrayView1<bool>)| {
            let rows = Vec::from_iter((0..cell_count).filter(|row| get_panel(row) == panel));
            let predictors = gather_rows(predictors.view(), &rows);
            let gram = multiply_matrices(predictors.t(), predictors.view()).mapv(f64::from);
            PanelGram { measured: measured.to_vec(), gram }
        };
        let panel_grams = Vec::from_iter((0..).zip(panels.measured.rows()).map(compute_gram));
        readout.weights = solve_by_panel(backend.download_owned(moments)?, &panel_grams, cell_count);
        let sample = BatchSample { cells, transform, predictors: predictors.view() };
        readout.batch_offsets = sample.compute_mean_residuals(progress, design, readout.weights.view())?;
        Ok(readout)
    }

    /// Cells x predictors.
    pub fn whiten(&self, hidden: ArrayView2<f32>) -> Array2<f32> {
        let mut predictors = multiply_matrices(hidden, self.basis.view());
        Zip::from(predictors.rows_mut()).par_for_each(|mut row| {
            row += &self.offset;
            row.iter_mut().zip(&self.ranges).for_each(|(x, &(min, max))| *x = x.clamp(min, max));
        });
        predictors
    }

    /// Also returns the predictors of `hidden`.
    fn fit_whitening(hidden: ArrayView2<f32>) -> Result<(Self, Array2<f32>)> {
        let sample = hidden.slice(s![..;hidden.nrows().div_ceil(WHITENING_CELL_COUNT), ..]).mapv(f64::from);
        let mean = sample.mean_axis(Axis(0)).expect("there are cells");
        let centered = sample - &mean;
        let chunks = centered.axis_chunks_iter(Axis(0), 2048).into_par_iter();
        let grams: Vec<_> = chunks.map(|chunk| chunk.t().dot(&chunk)).collect();
        let covariance =
            grams.into_iter().reduce(|a, b| a + b).expect("there are cells") / centered.nrows() as f64;
        let (variances, axes) = compute_symmetric_eigen(covariance.view())?;
        let min_variance = MIN_VARIANCE_FRACTION * variances[0].max(1e-4 * mean.dot(&mean));
        let max_rank = MAX_PREDICTOR_COUNT.min(hidden.nrows().div_ceil(MIN_CELLS_PER_PREDICTOR));
        let rank = variances.iter().take(max_rank).take_while(|&&variance| variance > min_variance).count();
        let mut basis = Array2::zeros((hidden.ncols(), rank + 1));
        basis
            .slice_mut(s![.., 1..])
            .assign(&(&axes.slice(s![.., ..rank]) / &variances.slice(s![..rank]).sqrt()));
        let mut offset = -mean.dot(&basis);
        offset[0] = 1.0;
        let mut readout =
            Self { basis: basis.mapv(|x| x as f32), offset: offset.mapv(|x| x as f32), ..Self::default() };
        let predictors = readout.whiten(hidden);
        readout.ranges = vec![(f32::MAX, f32::MIN); rank + 1];
        for row in predictors.rows() {
            readout
                .ranges
                .iter_mut()
                .zip(row)
                .for_each(|((min, max), &x)| (*min, *max) = (min.min(x), max.max(x)));
        }
        Ok((readout, predictors))
    }
}

/// Turns the features x predictors `moments` into ridge weights. Features of the same panels share a solve.
fn solve_by_panel(mut moments: Array2<f32>, panels: &[PanelGram], cell_count: usize) -> Array2<f32> {
    let width = moments.ncols();
    let get_pattern = |feature: usize| panels.iter().map(move |panel| panel.measured[feature]);
    let mut features = Vec::from_iter(0..moments.nrows());
    features.sort_by(|&a, &b| get_pattern(a).cmp(get_pattern(b)));
    for group in features.chunk_by(|&a, &b| get_pattern(a).eq(get_pattern(b))) {
        let mut gram = Array2::zeros((width, width));
        panels.iter().filter(|panel| panel.measured[group[0]]).for_each(|panel| gram += &panel.gram);
        let measured_count = gram[[0, 0]];
        let ridge = MISSING_CELL_PENALTY * (cell_count as f64 - measured_count).max(0.0)
            + 1e-4 * measured_count
            + 1e-9;
        gram.diag_mut().iter_mut().enumerate().for_each(|(i, x)| *x += if i == 0 { 1e-9 } else { ridge });
        let inverse = solve_positive_definite(gram.view(), Array2::eye(width).view()).mapv(|x| x as f32);
        let weights = multiply_matrices(gather_rows(moments.view(), group).view(), inverse.view());
        scatter_rows(&mut moments, group, weights.view());
    }
    moments
}
