//! The input modalities as components and scaled features. Nothing here depends on a target.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use compute::random::{self, Rng};
use compute::rows::{build_rows, hstack};
use compute::{Backend, Context, CsrMatrix, Result};
use ml::linalg::Moments;
use ndarray::{Array1, Array2};

use super::batches::TrainingBatches;
use super::{Job, stream};
use crate::assay::{Assay, LoadedCells};
use crate::encoder::{Encoder, EncoderOptions, Purpose};
use crate::integrate::Components;
use crate::preprocess::{FeatureStatistics, NormalizedMatrix};

/// Markers and target bases are learned from at most this many cells and nonzero values.
pub const MAX_SAMPLE_CELL_COUNT: usize = 20_000;
pub const MAX_SAMPLE_ENTRY_COUNT: usize = 30_000_000;
/// The fewest cells that a model can be cross-validated on.
pub const MIN_CELL_COUNT: usize = 3;

pub struct Input<'a> {
    pub assay: &'a Assay<'a>,
    pub encoder: EncoderOptions,
}

pub fn sample_cells(assay: &Assay, cells: &[u32], rng: &mut Rng) -> Vec<u32> {
    assay.sample_among(cells, (MAX_SAMPLE_CELL_COUNT, MAX_SAMPLE_ENTRY_COUNT), rng)
}

/// The inputs of every cell of a job.
pub struct Inputs<'a> {
    pub modalities: Vec<(&'a Assay<'a>, Cow<'a, Encoder>)>,
    /// Each modality has a total variance of about one. A cell that lacks it has zeros.
    pub components: Array2<f32>,
    /// In training with several batches.
    pub batches: Option<TrainingBatches<'a>>,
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
    /// Selects features and fits the encoders on the included cells, and transforms all. A modality that too few
    /// included cells have is fitted on all its cells.
    pub fn fit<B: Backend>(
        context: Context<B>,
        job: &'a Job,
        purpose: Purpose,
        is_included: impl Fn(u32) -> bool,
    ) -> Result<(Self, Vec<FeatureSample<B>>)> {
        let rng = &mut random::create_rng(job.seed, stream::INPUTS);
        let (mut modalities, mut scores, mut samples) = (Vec::new(), Vec::new(), Vec::new());
        for &Input { assay, encoder: ref options } in &job.inputs {
            let mut cells = assay.list_present_cells();
            if cells.iter().filter(|&&cell| is_included(cell)).count() >= MIN_CELL_COUNT {
                cells.retain(|&cell| is_included(cell));
            }
            let sample = random::sample_items(rng, &cells, assay.count_sampled_cells());
            let sample = Arc::new(LoadedCells::new(context.backend, assay, &sample)?);
            let statistics = FeatureStatistics::compute(&sample)?;
            let (encoder, encoded) = Encoder::fit(context, sample, &statistics, options, purpose, rng)?;
            samples.push(FeatureSample::read(
                context.backend,
                assay,
                &encoder,
                sample_cells(assay, &cells, rng),
            )?);
            modalities.push((assay, Cow::Owned(encoder)));
            scores.push(encoded);
        }
        let components = Components::new(context.backend, scores)?;
        let encoders = modalities.iter().map(|(_, encoder): &(_, Cow<Encoder>)| encoder.as_ref());
        let batches = TrainingBatches::fit(context, &components, encoders, job.design, rng)?;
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
        models: &'a [Encoder],
    ) -> Result<Self> {
        let modalities: Vec<_> = assays.iter().zip(models.iter().map(Cow::Borrowed)).collect();
        let scores = modalities.iter().map(|(assay, encoder)| {
            context.backend.download_owned(encoder.transform(context, assay)?.scores)
        });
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
        let start = self.modalities[..modality].iter().map(|(_, encoder)| encoder.rank()).sum();
        start..start + self.modalities[modality].1.rank()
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
    fn read(backend: &B, assay: &Assay, encoder: &Encoder, cells: Vec<u32>) -> Result<Self> {
        let NormalizedMatrix { rows, panels } = encoder.scale_features(&assay.load(&cells)?);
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
