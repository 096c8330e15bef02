//! Tests pairs of a gene and a peak for association across cells.
//!
//! The statistic is their partial correlation given the depths of both assays. Its null distribution is that of the
//! same gene with other peaks of similar accessibility, so cell types and depth raise no false links.

use std::sync::Arc;

use compute::random::{self, Rng};
use compute::{Backend, Context, CsrMatrix, GemmOperand, Result};
use ndarray::{Array1, Array2, ArrayView1, Axis};
use rayon::prelude::*;

use super::inputs::sample_cells;
use super::{stream, take_evenly};
use crate::assay::{Assay, Panels};
use crate::encoder::orthonormalize_columns;
use crate::preprocess::{Normalization, NormalizedMatrix, Normalizer};

const MAX_BACKGROUND_PEAK_COUNT: usize = 8000;
/// A peak is compared with one in this many background peaks, but with at least `MIN_MATCHED_PEAK_COUNT`.
const STRATUM_COUNT: usize = 8;
const MIN_MATCHED_PEAK_COUNT: usize = 200;
/// With fewer features, the number that a cell detects is no measure of its depth.
const MIN_DEPTH_FEATURE_COUNT: usize = 100;
const BLOCK_GENE_COUNT: usize = 128;

#[derive(Clone, Copy)]
pub struct LinkAssay<'a> {
    pub assay: &'a Assay<'a>,
    pub normalization: Normalization,
}

pub struct LinkScore {
    pub correlation: f32,
    /// Two-sided.
    pub p_value: f32,
}

/// One assay's normalized values in the sampled cells.
struct Sample {
    /// Features x cells.
    values: CsrMatrix,
    panels: Panels,
    /// The logarithm of each cell's number of detected features, centered. Zero if there are few features.
    depths: Array1<f32>,
}

impl Sample {
    fn read(LinkAssay { assay, normalization }: LinkAssay, cells: &[u32], rng: &mut Rng) -> Result<Self> {
        let normalizer = Normalizer::fit(assay, &assay.sample_cells(rng), normalization)?;
        let NormalizedMatrix { rows, panels } =
            normalizer.normalize(&assay.load(cells)?, &normalizer.list_features());
        let has_depth = f32::from(assay.feature_count >= MIN_DEPTH_FEATURE_COUNT);
        let depths =
            Array1::from_shape_fn(cells.len(), |cell| has_depth * (rows.row(cell).len() as f32).ln_1p());
        Ok(Self { values: rows.transpose(), panels, depths: &depths - depths.mean().unwrap_or(0.0) })
    }

    /// A feature's residuals with unit length, or zeros if it has none. A cell that did not measure it gets its mean.
    fn compute_residuals(&self, feature: usize, covariates: &Array2<f32>) -> Array1<f32> {
        let is_measured = |&panel: &u32| f32::from(self.panels.measured[[panel as usize, feature]]);
        let mask = Array1::from_iter(self.panels.panel_of_cell.iter().map(is_measured));
        let mut values = Array1::zeros(mask.len());
        self.values.entries(feature).for_each(|(cell, value)| values[cell] = value);
        let total_squares = values.dot(&values);
        let mean = values.sum() / mask.sum().max(1.0);
        values.scaled_add(-mean, &mask);
        values -= &covariates.t().dot(&covariates.dot(&values));
        let scale = invert_length(values.dot(&values).into(), total_squares.into());
        values * scale
    }

    /// The reciprocal of the length of a feature's residuals.
    fn compute_scale(&self, feature: usize, covariates: &Array2<f32>) -> f32 {
        let squares = self.values.entries(feature).map(|(_, x)| f64::from(x).powi(2)).sum::<f64>();
        let products = covariates.rows().into_iter().map(|covariate| self.multiply(feature, covariate));
        invert_length(squares - products.map(|x| f64::from(x).powi(2)).sum::<f64>(), squares)
    }

    fn multiply(&self, feature: usize, vector: ArrayView1<f32>) -> f32 {
        self.values.entries(feature).map(|(cell, x)| x * vector[cell]).sum()
    }
}

/// Zero for residuals that are only rounding errors.
fn invert_length(residual_squares: f64, total_squares: f64) -> f32 {
    if residual_squares > 1e-5 * total_squares { residual_squares.sqrt().recip() as f32 } else { 0.0 }
}

/// `pairs` are `(gene, peak)`, with those of a gene adjacent. A gene's own peaks are left out of its background.
pub fn score_links<B: Backend>(
    Context { backend, progress }: Context<B>,
    genes: LinkAssay,
    peaks: LinkAssay,
    pairs: &[(u32, u32)],
    seed: u64,
) -> Result<Vec<LinkScore>> {
    let rng = &mut random::create_rng(seed, stream::LINKS);
    let mut cells = genes.assay.list_present_cells();
    cells.retain(|&cell| peaks.assay.has_cell(cell));
    let cells = sample_cells(peaks.assay, &sample_cells(genes.assay, &cells, rng), rng);
    let (genes, peaks) = (Sample::read(genes, &cells, rng)?, Sample::read(peaks, &cells, rng)?);
    let (a, b) = (&genes.depths, &peaks.depths);
    let covariates = ndarray::stack![Axis(1), Array1::ones(cells.len()), *a, *b, a * a, b * b];
    let covariates = orthonormalize_columns(&covariates).t().as_standard_layout().into_owned();
    let scales: Vec<f32> = (0..peaks.values.nrows())
        .into_par_iter()
        .map(|peak| peaks.compute_scale(peak, &covariates))
        .collect();

    // Peaks are ordered by accessibility: by the number of cells that detect them.
    let get_order = |peak: usize| (peaks.values.row(peak).len(), peak);
    let mut background = Vec::from_iter((0..scales.len()).filter(|&peak| scales[peak] > 0.0));
    background.sort_unstable_by_key(|&peak| get_order(peak));
    let background = take_evenly(&background, MAX_BACKGROUND_PEAK_COUNT);
    let matched_count = (background.len() / STRATUM_COUNT).max(MIN_MATCHED_PEAK_COUNT);
    let background_rows =
        backend.upload_sparse(&Arc::new(CsrMatrix::from_rows(background.len(), cells.len(), |row| {
            let scale = scales[background[row]];
            peaks.values.row(background[row]).iter().map(move |&(cell, x)| (cell, scale * x))
        })))?;

    let (by_gene, mut scores) = (Vec::from_iter(pairs.chunk_by(|a, b| a.0 == b.0)), Vec::new());
    for block in by_gene.chunks(BLOCK_GENE_COUNT) {
        progress.report("Linking peaks to genes", scores.len(), pairs.len())?;
        let residuals = compute::rows::build_rows((block.len(), cells.len()), |row, out| {
            let residuals = genes.compute_residuals(block[row][0].0 as usize, &covariates);
            out.iter_mut().zip(residuals).for_each(|(out, x)| *out = x);
        });
        let mut null = backend.zeros(background.len(), block.len())?;
        let by_cell = backend.upload(residuals.t().as_standard_layout().into_owned())?;
        backend.spmm(&mut null, GemmOperand::Plain(&background_rows), &by_cell);
        let null = backend.download_owned(null)?;
        let score_gene = |(row, pairs): (usize, &&[(u32, u32)])| {
            let mut own_peaks = Vec::from_iter(pairs.iter().map(|&(_, peak)| peak as usize));
            own_peaks.sort_unstable();
            let (others, null): (Vec<usize>, Vec<f32>) = (background.iter().zip(null.column(row)))
                .filter_map(|(peak, x)| own_peaks.binary_search(peak).is_err().then_some((*peak, x.abs())))
                .unzip();
            let count = matched_count.min(others.len());
            let score_pair = |&(_, peak): &(u32, u32)| {
                let peak = peak as usize;
                let correlation = scales[peak] * peaks.multiply(peak, residuals.row(row));
                let position = others.partition_point(|&other| get_order(other) < get_order(peak));
                let first = position.saturating_sub(count / 2).min(others.len() - count);
                // The tolerance counts ties, which sparse values have, whatever the order of summation.
                let threshold = 0.9999 * correlation.abs();
                let exceeding_count = null[first..first + count].iter().filter(|&&x| x >= threshold).count();
                LinkScore { correlation, p_value: (exceeding_count + 1) as f32 / (count + 1) as f32 }
            };
            Vec::from_iter(pairs.iter().map(score_pair))
        };
        scores.extend(block.par_iter().enumerate().map(score_gene).collect::<Vec<_>>().into_iter().flatten());
    }
    Ok(scores)
}
