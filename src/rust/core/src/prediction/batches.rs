//! Training on several batches.
//!
//! Batch correction of the input components finds cells of the same state in different batches, and the differences
//! between those are removed from the targets. The inputs stay uncorrected, so the regressors learn to ignore their
//! batch effects, and a saved model needs no batch label.

use compute::random::Rng;
use compute::{Backend, Context, Result};
use ndarray::Array2;

use crate::encoder::Encoder;
use crate::integrate::{BatchMatching, BatchReport, Components, Design, correct_batches};

pub struct TrainingBatches<'a> {
    design: &'a Design,
    pub matching: BatchMatching,
    pub report: BatchReport,
}

impl<'a> TrainingBatches<'a> {
    /// `None` if the design has no batches.
    pub fn fit<'e, B: Backend>(
        context: Context<B>,
        components: &Components<B::Matrix>,
        encoders: impl IntoIterator<Item = &'e Encoder>,
        design: &'a Design,
        rng: &mut Rng,
    ) -> Result<Option<Self>> {
        if design.batches.is_empty() {
            return Ok(None);
        }
        let cells = Vec::from_iter(0..components.cell_count());
        let mut corrected = components.select_resident(context.backend, &cells)?;
        corrected.normalize(context.backend, encoders)?;
        let model = correct_batches(context, &mut corrected, design, 1.0, rng)?.expect("there are batches");
        let (corrected, report) = (corrected.download(context.backend)?, model.report.clone());
        Ok(Some(Self { design, matching: model.match_cells(&corrected), report }))
    }

    /// Fits the batches' offsets on the `train_rows`, and subtracts them from every row of `targets`. `cells` has the
    /// cell of each row.
    pub fn remove_target_offsets(
        &self,
        targets: &mut Array2<f32>,
        cells: &[u32],
        train_rows: &[u32],
    ) -> Result<()> {
        self.matching.remove_offsets(self.design, targets, cells, train_rows)
    }
}
