//! The target modality as components, read a block of cells at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use compute::random::{self, Rng};
use compute::rows::hstack;
use compute::{Backend, Context, CsrMatrix, DeviceMatrix, GemmOperand, Result};
use ml::linalg::{Moments, compute_randomized_svd};
use ndarray::{Array1, Array2, Zip, s};

use super::inputs::sample_cells;
use super::splits::Split;
use super::{find_indices, stream};
use crate::assay::{Assay, Panels};
use crate::preprocess::{Normalization, Normalizer};

/// Up to this many features keep all their components.
const MAX_FULL_RANK: usize = 256;
const REDUCED_RANK: usize = 48;

pub fn choose_rank(feature_count: usize, requested: Option<usize>) -> usize {
    requested.unwrap_or(if feature_count <= MAX_FULL_RANK { feature_count } else { REDUCED_RANK })
}

pub struct TargetAssay<'a> {
    pub assay: &'a Assay<'a>,
    pub normalization: Normalization,
    pub features: &'a [u32],
}

/// The features that were measured in the same cells.
#[derive(Clone)]
pub struct Targets<'a> {
    pub assay: &'a Assay<'a>,
    pub normalizer: &'a Normalizer,
    pub features: Vec<u32>,
    /// The indices of `features` among all that are predicted.
    pub columns: Vec<u32>,
    pub cells: Vec<u32>,
}

/// The targets' mean and principal axes.
#[derive(Clone, Debug)]
pub struct TargetBasis {
    pub mean: Array1<f32>,
    /// Features x components.
    pub axes: Array2<f32>,
}

impl<'a> Targets<'a> {
    /// Splits the features by panel, so that no unmeasured value is ever read as zero.
    pub fn split_by_panel(
        target: &TargetAssay<'a>,
        normalizer: &'a Normalizer,
        cells: &[u32],
    ) -> Result<Vec<Self>> {
        // A layer's cells share a panel, so one cell of each is all that must be read.
        let layer = |cell: u32| target.assay.columns[cell as usize].map(|location| location.layer);
        let cell_of_layer: BTreeMap<_, u32> = cells.iter().map(|&cell| (layer(cell), cell)).collect();
        let representatives: Vec<u32> = cell_of_layer.values().copied().collect();
        let panels = Panels::from_cells(&target.assay.load(&representatives)?, target.features);
        let panel_of_layer: BTreeMap<_, u32> = cell_of_layer.into_keys().zip(panels.panel_of_cell).collect();
        let mut columns_by_pattern = BTreeMap::<Vec<bool>, Vec<u32>>::new();
        for (column, measured) in panels.measured.columns().into_iter().enumerate() {
            columns_by_pattern.entry(measured.to_vec()).or_default().push(column as u32);
        }
        let build_targets = |(measured, columns): (Vec<bool>, Vec<u32>)| {
            let cells = cells.iter().filter(|&&cell| measured[panel_of_layer[&layer(cell)] as usize]);
            Self {
                assay: target.assay,
                normalizer,
                features: columns.iter().map(|&column| target.features[column as usize]).collect(),
                columns,
                cells: cells.copied().collect(),
            }
        };
        Ok(columns_by_pattern.into_iter().map(build_targets).collect())
    }

    pub fn read(&self, cells: &[u32]) -> Result<CsrMatrix> {
        Ok(self.normalizer.normalize(&self.assay.load(cells)?, &self.features).rows)
    }

    /// A basis for each split, from its training cells alone.
    pub fn fit_bases<B: Backend>(
        &self,
        context: Context<B>,
        splits: &[Split],
        rank: Option<usize>,
        seed: u64,
    ) -> Result<Vec<TargetBasis>> {
        let (width, rng) = (self.features.len(), &mut random::create_rng(seed, stream::TARGETS));
        let sample = sample_cells(self.assay, &self.cells, rng);
        let values = self.read(&sample)?;
        let fit_basis = |Split { train: cells, .. }: &Split| {
            let rows = find_indices(cells, &sample);
            let rows = if 4 * rows.len() < sample.len() {
                self.read(&sample_cells(self.assay, cells, rng))?
            } else {
                CsrMatrix::from_rows(rows.len(), width, |i| values.row(rows[i] as usize).iter().copied())
            };
            TargetBasis::fit(context, Arc::new(rows), choose_rank(width, rank), rng)
        };
        splits.iter().map(fit_basis).collect()
    }

    /// The components of all the cells in each basis, from one pass over the assay.
    pub fn project<B: Backend>(
        &self,
        context: Context<B>,
        bases: &[TargetBasis],
    ) -> Result<Vec<Array2<f32>>> {
        let axes: Vec<_> = bases.iter().map(|basis| basis.axes.view()).collect();
        let axes = context.backend.upload(hstack(&axes))?;
        let offsets: Vec<_> = bases.iter().map(|basis| basis.mean.dot(&basis.axes)).collect();
        let mut scores: Vec<_> =
            bases.iter().map(|basis| Array2::zeros((self.cells.len(), basis.rank()))).collect();
        let block_size = self.assay.block_size();
        for (block, cells) in self.cells.chunks(block_size).enumerate() {
            context.progress.report("Reducing the target", block * block_size, self.cells.len())?;
            let mut products = context.backend.zeros(cells.len(), axes.ncols())?;
            let rows = context.backend.upload_sparse(&Arc::new(self.read(cells)?))?;
            context.backend.spmm(&mut products, GemmOperand::Plain(&rows), &axes);
            let (products, mut first) = (context.backend.download(&products)?, 0);
            for (scores, offset) in scores.iter_mut().zip(&offsets) {
                Zip::from(scores.slice_mut(s![block * block_size..block * block_size + cells.len(), ..]))
                    .and(products.slice(s![.., first..first + offset.len()]))
                    .and_broadcast(offset)
                    .par_for_each(|out, product, offset| *out = product - offset);
                first += offset.len();
            }
        }
        Ok(scores)
    }
}

impl TargetBasis {
    fn fit<B: Backend>(
        context: Context<B>,
        rows: Arc<CsrMatrix>,
        rank: usize,
        rng: &mut Rng,
    ) -> Result<Self> {
        let (sums, count) = (rows.sum_columns(|_, x| [x, x * x]), rows.nrows() as f64);
        let moments = sums.into_iter().map(|sums| Moments::new(sums, count));
        let (mean, varies): (Vec<f32>, Vec<bool>) =
            moments.map(|moments| (moments.mean as f32, moments.variance > 0.0)).unzip();
        let mean = Array1::from(mean);
        if !varies.contains(&true) {
            return Ok(Self { axes: Array2::zeros((mean.len(), 1)), mean });
        }
        let (mut axes, _) =
            compute_randomized_svd(context, &context.backend.upload_sparse(&rows)?, mean.view(), rank, rng)?;
        for (mut axes, _) in axes.rows_mut().into_iter().zip(varies).filter(|(_, varies)| !varies) {
            axes.fill(0.0);
        }
        Ok(Self { mean, axes })
    }

    pub fn rank(&self) -> usize {
        self.axes.ncols()
    }
}
