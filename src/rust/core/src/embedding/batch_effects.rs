//! Each batch's mean residual under the output layer, which decoding in that batch adds back.

use std::collections::BTreeMap;

use compute::counts::CountTransform;
use compute::{Backend, Progress, Result};
use ndarray::{Array1, Array2, ArrayView2, Axis};

use crate::assay::{Assay, LoadedCells};
use crate::integrate::Design;

/// The number of values in the group sums that are in memory at one time.
const CHUNK_VALUE_COUNT: usize = 1 << 22;
const MIN_GROUPS_PER_CHUNK: usize = 64;
/// A batch is summed in groups of this many cells, in parallel.
const CELLS_PER_GROUP: usize = 256;

pub fn count_groups_per_chunk(assay: &Assay) -> usize {
    (CHUNK_VALUE_COUNT / assay.feature_count).max(MIN_GROUPS_PER_CHUNK)
}

/// The cells that an output layer was fitted on.
pub struct BatchSample<'a, 'b, B: Backend> {
    pub cells: &'a LoadedCells<'b, B>,
    /// To all features.
    pub transform: &'a CountTransform<'a>,
    /// A row for each of `cells`.
    pub predictors: ArrayView2<'a, f32>,
}

impl<B: Backend> BatchSample<'_, '_, B> {
    /// Batches x features, for features x predictors `weights`. The levels of all batch columns are numbered in one
    /// sequence. The residual is zero where a batch did not measure a feature.
    pub fn compute_mean_residuals(
        &self,
        progress: &Progress,
        design: &Design,
        weights: ArrayView2<f32>,
    ) -> Result<Array2<f32>> {
        let LoadedCells { backend, assay, cells, counts } = self.cells;
        let mut rows_of_batch = Vec::new();
        for levels in &design.batches {
            let first_batch = rows_of_batch.len();
            rows_of_batch.resize(first_batch + Design::count_levels(levels), Vec::new());
            for (row, &cell) in cells.iter().enumerate() {
                rows_of_batch[first_batch + levels[cell as usize] as usize].push(row);
            }
        }
        let mut residuals = Array2::zeros((rows_of_batch.len(), assay.feature_count));
        let (batches, groups): (Vec<usize>, Vec<&[usize]>) = (rows_of_batch.iter().enumerate())
            .flat_map(|(batch, rows)| rows.chunks(CELLS_PER_GROUP).map(move |group| (batch, group)))
            .unzip();
        let chunk_size = count_groups_per_chunk(assay);
        for (batches, groups) in batches.chunks(chunk_size).zip(groups.chunks(chunk_size)) {
            progress.check()?;
            let sums = backend.download_owned(backend.sum_cell_groups(counts, self.transform, groups)?)?;
            for (&batch, sums) in batches.iter().zip(sums.rows()) {
                residuals.row_mut(batch).scaled_add(1.0, &sums);
            }
        }
        for (mut sums, rows) in residuals.rows_mut().into_iter().zip(&rows_of_batch) {
            let mut cell_counts = Array1::<f32>::zeros(sums.len());
            for (layer, predictor_sums) in self.sum_predictors_by_layer(rows) {
                let is_measured =
                    Array1::from(assay.layers[layer].build_measured_mask(sums.len())).mapv(f32::from);
                sums -= &(weights.dot(&predictor_sums) * &is_measured);
                // The first predictor is constant, so its sum is the cell count.
                cell_counts.scaled_add(predictor_sums[0], &is_measured);
            }
            sums /= &cell_counts.mapv_into(|count| count.max(1.0));
        }
        Ok(residuals)
    }

    /// A layer's cells share their unmeasured features.
    fn sum_predictors_by_layer(&self, rows: &[usize]) -> BTreeMap<usize, Array1<f32>> {
        let mut sums = BTreeMap::new();
        for &row in rows {
            let location = self.cells.assay.columns[self.cells.cells[row] as usize];
            let layer = location.expect("a sampled cell has the modality").layer as usize;
            *sums.entry(layer).or_insert_with(|| Array1::zeros(self.predictors.len_of(Axis(1)))) +=
                &self.predictors.row(row);
        }
        sums
    }
}
