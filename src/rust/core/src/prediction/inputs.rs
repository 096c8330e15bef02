//! The input modalities as principal components and scaled features. Nothing here depends on a target.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use compute::cpu::multiply_matrices;
use compute::random::{self, Rng};
use compute::rows::{build_rows, hstack};
use compute::{Backend, Context, CsrMatrix, GemmOperand, Result};
use ml::linalg::Moments;
use ndarray::{Array1, Array2, Zip, s};

use super::batches::TrainingBatches;
use super::input_selection::InputSelector;
use super::profile_axes::ProfileAxes;
use super::{Job, stream};
use crate::assay::{Assay, LoadedCells};
use crate::integrate::Components;
use crate::preprocess::{NormalizedMatrix, PcaModel, PreprocessingOptions};

/// Markers, profile axes and target bases are learned from at most this many cells and nonzero values.
pub const MAX_SAMPLE_CELL_COUNT: usize = 20_000;
pub const MAX_SAMPLE_ENTRY_COUNT: usize = 30_000_000;
/// The fewest cells that a model can be cross-validated on.
pub const MIN_CELL_COUNT: usize = 3;

pub struct Input<'a> {
    pub assay: &'a Assay<'a>,
    pub preprocessing: PreprocessingOptions,
}

pub fn sample_cells(assay: &Assay, cells: &[u32], rng: &mut Rng) -> Vec<u32> {
    assay.sample_among(cells, (MAX_SAMPLE_CELL_COUNT, MAX_SAMPLE_ENTRY_COUNT), rng)
}

/// The inputs of every cell of a job.
pub struct Inputs<'a> {
    pub modalities: Vec<(&'a Assay<'a>, Cow<'a, PcaModel>)>,
    /// Each modality has a total variance of about one. A cell that lacks it has zeros.
    pub components: Array2<f32>,
    /// In training with several batches.
    pub batches: Option<TrainingBatches<'a>>,
}

/// For some cells, the regression inputs under each selector, and the scores on each set of profile axes.
pub struct EncodedCells {
    pub inputs: Vec<Array2<f32>>,
    pub profiles: Vec<Array2<f32>>,
}

/// The `(column, multiplier)` pairs of some rows of `values`, padded with zeros to `width` columns.
pub fn gather_columns(
    values: &Array2<f32>,
    rows: &[u32],
    columns: &[(usize, f32)],
    width: usize,
) -> Array2<f32> {
    build_rows((rows.len(), width), |row, out| {
        let values = values.row(rows[row] as usize);
        out.iter_mut().zip(columns).for_each(|(out, &(column, scale))| *out = scale * values[column]);
    })
}

impl<'a> Inputs<'a> {
    /// Selects features and fits the PCA on the included cells, and transforms all. A modality that too few
    /// included cells have is fitted on all its cells.
    pub fn fit<B: Backend>(
        context: Context<B>,
        job: &'a Job,
        is_included: impl Fn(u32) -> bool,
    ) -> Result<(Self, Vec<FeatureSample<B>>)> {
        let rng = &mut random::create_rng(job.seed, stream::INPUTS);
        let (mut modalities, mut scores, mut samples) = (Vec::new(), Vec::new(), Vec::new());
        for &Input { assay, ref preprocessing } in &job.inputs {
            let mut cells = assay.list_present_cells();
            if cells.iter().filter(|&&cell| is_included(cell)).count() >= MIN_CELL_COUNT {
                cells.retain(|&cell| is_included(cell));
            }
            let sample = random::sample_items(rng, &cells, assay.count_sampled_cells());
            let (pca, pca_scores) = PcaModel::fit(
                context,
                Arc::new(LoadedCells::new(context.backend, assay, &sample)?),
                preprocessing,
                None,
                rng,
            )?;
            samples.push(FeatureSample::read(
                context.backend,
                assay,
                &pca,
                sample_cells(assay, &cells, rng),
            )?);
            modalities.push((assay, Cow::Owned(pca)));
            scores.push(pca_scores);
        }
        let components = Components::new(context.backend, scores)?;
        let batches = TrainingBatches::fit(context, &components, job.design, rng)?;
        Ok((
            Self { modalities, components: context.backend.download_owned(components.values)?, batches },
            samples,
        ))
    }

    /// The columns of some modalities in `components`, each with the multiplier one.
    pub fn list_columns(&self, modalities: &[usize]) -> Vec<(usize, f32)> {
        modalities
            .iter()
            .flat_map(|&modality| self.get_columns(modality))
            .map(|column| (column, 1.0))
            .collect()
    }

    pub fn transform<B: Backend>(
        context: Context<B>,
        assays: &'a [Assay<'a>],
        models: &'a [PcaModel],
    ) -> Result<Self> {
        let modalities: Vec<_> = assays.iter().zip(models.iter().map(Cow::Borrowed)).collect();
        let scores = modalities
            .iter()
            .map(|(assay, pca)| context.backend.download_owned(pca.transform(context, assay)?.scores));
        let scores: Vec<Array2<f32>> = scores.collect::<Result<_>>()?;
        Ok(Self {
            modalities,
            batches: None,
            components: hstack(&Vec::from_iter(scores.iter().map(|scores| scores.view()))),
        })
    }

    /// Whether the cell has all of `modalities`, and at least one input.
    pub fn has_all(&self, cell: u32, modalities: &[usize]) -> bool {
        modalities.iter().all(|&modality| self.modalities[modality].0.has_cell(cell))
            && self.modalities.iter().any(|(assay, _)| assay.has_cell(cell))
    }

    /// A modality's columns in `components`.
    fn get_columns(&self, modality: usize) -> Range<usize> {
        let start = self.modalities[..modality].iter().map(|(_, pca)| pca.rank()).sum();
        start..start + self.modalities[modality].1.rank()
    }

    /// Reads each assay once, for all the selectors and axes.
    pub fn encode<B: Backend>(
        &self,
        context: Context<B>,
        selectors: &[&InputSelector],
        axes: &[&ProfileAxes],
        cells: &[u32],
    ) -> Result<EncodedCells> {
        let select_components = |selector: &&InputSelector| {
            gather_columns(&self.components, cells, &selector.components, selector.get_width())
        };
        let mut encoded = EncodedCells {
            inputs: selectors.iter().map(select_components).collect(),
            profiles: axes.iter().map(|axes| Array2::zeros((cells.len(), axes.get_width()))).collect(),
        };
        for (modality, (assay, pca)) in self.modalities.iter().enumerate() {
            let has_axes = axes.iter().any(|axes| axes.get_block(modality).is_some());
            let has_markers =
                selectors.iter().any(|selector| selector.get_markers(modality).next().is_some());
            if !has_axes && !has_markers {
                continue;
            }
            let block_size = assay.block_size();
            for (start, cells) in (0..).step_by(block_size).zip(cells.chunks(block_size)) {
                context.progress.check()?;
                let NormalizedMatrix { rows, panels } = pca.scale_features(&assay.load(cells)?);
                // An unmeasured feature is at its mean, so nothing is subtracted from its zero.
                let (rows, centers) = (Arc::new(rows), panels.mask() * &pca.scaler.center);
                let range = start..start + cells.len();
                for (selector, out) in selectors.iter().zip(&mut encoded.inputs) {
                    selector.write_markers(
                        out.slice_mut(s![range.clone(), ..]),
                        modality,
                        &rows,
                        &centers,
                        &panels.panel_of_cell,
                    );
                }
                let sparse = context.backend.upload_sparse(&rows)?;
                for (axes, out) in axes.iter().zip(&mut encoded.profiles) {
                    let Some((columns, axes)) = axes.get_block(modality) else { continue };
                    let mut products = context.backend.zeros(cells.len(), columns.len())?;
                    context.backend.spmm(
                        &mut products,
                        GemmOperand::Plain(&sparse),
                        &context.backend.upload(axes.view())?,
                    );
                    let offsets = multiply_matrices(centers.view(), axes.view());
                    Zip::from(out.slice_mut(s![range.clone(), columns]).rows_mut())
                        .and(context.backend.download(&products)?.rows())
                        .and(&panels.panel_of_cell)
                        .par_for_each(|out, products, &panel| {
                            Zip::from(out)
                                .and(products)
                                .and(offsets.row(panel as usize))
                                .for_each(|out, x, offset| *out = x - offset);
                        });
                }
            }
        }
        Ok(encoded)
    }
}

/// One modality's scaled features in a sample of the cells.
pub struct FeatureSample<B: Backend> {
    pub cells: Vec<u32>,
    pub rows: Arc<CsrMatrix>,
    pub device_rows: B::Sparse,
    /// Zero for a feature that is constant, or that some cells did not measure.
    pub deviations: Array1<f32>,
}

impl<B: Backend> FeatureSample<B> {
    fn read(backend: &B, assay: &Assay, pca: &PcaModel, cells: Vec<u32>) -> Result<Self> {
        let NormalizedMatrix { rows, panels } = pca.scale_features(&assay.load(&cells)?);
        let cell_count = cells.len() as f64;
        let compute_deviation = |(sums, measured_count)| {
            if measured_count == cell_count {
                Moments::new(sums, cell_count).variance.sqrt() as f32
            } else {
                0.0
            }
        };
        let sums = rows.sum_columns(|_, x| [x, x * x]);
        let deviations =
            sums.into_iter().zip(panels.count_cells_per_feature()).map(compute_deviation).collect();
        let rows = Arc::new(rows);
        Ok(Self { cells, device_rows: backend.upload_sparse(&rows)?, rows, deviations })
    }

    /// For each sampled cell that is among the sorted `cells`, its row in the sample and its index in `cells`.
    pub fn intersect(&self, cells: &[u32]) -> (Vec<usize>, Vec<usize>) {
        (self.cells.iter().enumerate())
            .filter_map(|(row, cell)| Some((row, cells.binary_search(cell).ok()?)))
            .unzip()
    }
}
