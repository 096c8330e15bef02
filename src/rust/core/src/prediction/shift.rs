//! Tests whether cells come from another experiment than the training cells.
//!
//! Cell types move the mean of a set of cells along the components, and depth moves it along the nuisance directions.
//! An experiment captures each feature with its own efficiency, which moves the mean out of both subspaces.

use std::collections::BTreeMap;

use compute::cpu::multiply_matrices;
use compute::rows::hstack;
use compute::{Backend, Context, Progress, Result};
use ml::linalg::solve_positive_definite;
use ndarray::{Array1, Array2, Axis};

use super::inputs::Inputs;
use super::model::Model;
use super::{Job, PredictionOptions, take_evenly};
use crate::assay::Assay;
use crate::encoder::Encoder;
use crate::preprocess::NormalizedMatrix;

const MAX_CELL_COUNT: usize = 2000;
/// The test has no power with fewer cells, or with fewer directions outside the subspaces.
const MIN_CELL_COUNT: usize = 10;
const MIN_FREE_DIRECTION_COUNT: usize = 10;
/// This multiple of the expected sampling error is subtracted from the shift of a query without batches, so that
/// chance gives no positive one. A declared batch gets the unbiased estimate.
const SAMPLING_ERROR_MARGIN: f32 = 2.0;
/// The batch of the training cells among the cells of a job.
const TRAINING_BATCH: u32 = u32::MAX;

pub struct TestedBatches {
    pub batch_of_cell: Vec<u32>,
    /// The largest result of `estimate_shift` over the modalities. A batch that cannot be tested has none.
    pub shifts: BTreeMap<u32, f32>,
    max_shift: f32,
    /// Whether the user named the batches. One that cannot be tested then counts as another experiment.
    are_declared: bool,
}

impl TestedBatches {
    /// Tests each batch of a query. Without `batches` it is one batch.
    pub fn from_query(
        model: &Model,
        assays: &[Assay],
        batches: Option<&[u32]>,
        max_shift: f32,
        progress: &Progress,
    ) -> Result<Self> {
        let batch_of_cell = batches.map_or_else(|| vec![0; assays[0].columns.len()], <[u32]>::to_vec);
        let calibrations = model.heads.iter().flat_map(|head| &head.calibration);
        let training_count = calibrations.map(|calibration| calibration.row_count).max().unwrap_or(1);
        let mut tested =
            Self { batch_of_cell, shifts: BTreeMap::new(), max_shift, are_declared: batches.is_some() };
        for ((assay, encoder), deviations) in
            assays.iter().zip(&model.encoders).zip(&model.feature_deviations)
        {
            tested.add_modality(assay, encoder, (deviations, training_count), progress)?;
        }
        Ok(tested)
    }

    /// Tests the cells of a job that lack the target. The model's encoders were fitted on them too, and so span their
    /// shift: the test fits its own on the other cells.
    pub fn from_job<B: Backend>(
        context: Context<B>,
        job: &Job,
        options: &PredictionOptions,
        max_shift: f32,
    ) -> Result<Self> {
        let target = job.target.assay;
        let (cell_count, training_count) = (target.columns.len(), target.list_present_cells().len());
        let batch_of_cell = vec![TRAINING_BATCH; cell_count];
        let mut tested = Self { batch_of_cell, shifts: BTreeMap::new(), max_shift, are_declared: false };
        if cell_count < training_count + MIN_CELL_COUNT {
            return Ok(tested);
        }
        let (inputs, samples) =
            Inputs::fit(context, job, options.get_purpose(), |cell| target.has_cell(cell))?;
        for (cell, batch) in (0..).zip(&mut tested.batch_of_cell).filter(|(cell, _)| !target.has_cell(*cell))
        {
            *batch = inputs.batches.as_ref().map_or(0, |batches| batches.matching.get_group(cell));
        }
        for ((assay, encoder), sample) in inputs.modalities.iter().zip(&samples) {
            tested.add_modality(assay, encoder, (&sample.deviations, training_count), context.progress)?;
        }
        Ok(tested)
    }

    fn add_modality(
        &mut self,
        assay: &Assay,
        encoder: &Encoder,
        training: (&Array1<f32>, usize),
        progress: &Progress,
    ) -> Result<()> {
        let groups =
            group_by_key(assay.list_present_cells().into_iter(), |cell| self.batch_of_cell[cell as usize]);
        let margin = if self.are_declared { 1.0 } else { SAMPLING_ERROR_MARGIN };
        for (&batch, cells) in groups.range(..TRAINING_BATCH) {
            progress.check()?;
            let Some(shift) = estimate_shift(assay, encoder, training, cells, margin)? else { continue };
            self.shifts.entry(batch).and_modify(|largest| *largest = largest.max(shift)).or_insert(shift);
        }
        Ok(())
    }

    pub fn is_shifted(&self, batch: u32) -> bool {
        self.shifts.get(&batch).map_or(self.are_declared, |&shift| shift > self.max_shift)
    }
}

pub fn group_by_key<T: Copy, K: Ord>(
    items: impl Iterator<Item = T>,
    get_key: impl Fn(T) -> K,
) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    items.for_each(|item| groups.entry(get_key(item)).or_default().push(item));
    groups
}

/// The squared length of the mean residual of `cells`, less `margin` times its expected sampling error, over the
/// total variance of the components.
/// `deviations` are those of the scaled features in at least `training_count` training cells.
fn estimate_shift(
    assay: &Assay,
    encoder: &Encoder,
    (deviations, training_count): (&Array1<f32>, usize),
    cells: &[u32],
    margin: f32,
) -> Result<Option<f32>> {
    if cells.len() < MIN_CELL_COUNT {
        return Ok(None);
    }
    let cells = take_evenly(cells, MAX_CELL_COUNT);
    let NormalizedMatrix { rows, panels } = encoder.scale_features(&assay.load(&cells)?);
    let count = cells.len() as f32;
    let mask = Array1::from(panels.count_cells_per_feature()).mapv(|x| f32::from(x as f32 == count));
    let basis =
        hstack(&[encoder.loadings.view(), encoder.nuisance.view()]) * mask.view().insert_axis(Axis(1));
    if (mask.sum() as usize) < basis.ncols() + MIN_FREE_DIRECTION_COUNT {
        return Ok(None);
    }
    let sums = rows.sum_columns(|_, x| [x, x * x]);
    let [means, squares] =
        [0, 1].map(|power| Array1::from_iter(sums.iter().map(|sums| sums[power] as f32 / count)));
    let differences = ((&means - &encoder.scaler.center) * &mask).insert_axis(Axis(1));
    let [gram, products] =
        [&basis, &differences].map(|x| multiply_matrices(basis.t(), x.view()).mapv(f64::from));
    let gram = gram + Array2::<f64>::eye(basis.ncols()) * 1e-6;
    let residuals =
        differences - basis.dot(&solve_positive_definite(gram.view(), products.view()).mapv(|x| x as f32));
    let sampling_variances =
        (squares - means.pow2()) / (count - 1.0) + deviations.pow2() / training_count as f32;
    let free_fractions = (&mask - basis.pow2().sum_axis(Axis(1))).clamp(0.0, 1.0);
    let excess = residuals.pow2().sum() - margin * sampling_variances.dot(&free_fractions);
    Ok(Some(excess / encoder.loadings.pow2().dot(&encoder.variances).dot(&mask)))
}
