//! Predictions in low-rank form, which are made dense one block of cells at a time.

use compute::cpu::multiply_matrices;
use compute::rows::gather_rows;
use compute::{Error, Progress, Result};
use ndarray::{Array2, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::find_indices;
use super::intervals::IntervalPart;
use super::targets::TargetBasis;

const BLOCK_VALUE_COUNT: usize = 1 << 21;

/// One term of a prediction: `scores * loadings`, for some cells and features.
pub struct Part {
    /// Sorted.
    pub cells: Vec<u32>,
    pub features: Vec<u32>,
    /// Cells x components. The last component is the mean.
    pub scores: Array2<f32>,
    /// Components x features.
    pub loadings: Array2<f32>,
}

/// The sum of its parts.
pub struct Prediction {
    pub feature_count: usize,
    pub parts: Vec<Part>,
    pub(super) intervals: Vec<IntervalPart>,
    /// Each cell's distance from the training cells, over the median of held-out cells. NaN where unknown.
    pub relative_distances: Vec<f32>,
}

/// The number of cells in a dense block.
pub(super) fn get_block_size(feature_count: usize) -> usize {
    (BLOCK_VALUE_COUNT / feature_count).clamp(64, 4096)
}

impl Part {
    /// The basis's mean times the column `mean_weights`, plus `scores` along its axes.
    pub(super) fn new(
        cells: &[u32],
        features: &[u32],
        scores: ArrayView2<f32>,
        basis: &TargetBasis,
        mean_weights: ArrayView2<f32>,
    ) -> Self {
        let rank = basis.rank();
        let mut padded = Array2::zeros((cells.len(), rank + 1));
        padded.slice_mut(s![.., ..rank]).assign(&scores);
        padded.slice_mut(s![.., rank..]).assign(&mean_weights);
        let mut loadings = Array2::zeros((rank + 1, features.len()));
        loadings.slice_mut(s![..rank, ..]).assign(&basis.axes.t());
        loadings.row_mut(rank).assign(&basis.mean);
        Self { cells: cells.to_vec(), features: features.to_vec(), scores: padded, loadings }
    }

    pub(super) fn select_rows(self, rows: &[u32]) -> Self {
        let cells = rows.iter().map(|&row| self.cells[row as usize]).collect();
        Self { cells, scores: gather_rows(self.scores.view(), rows), ..self }
    }

    /// The cells in some rows, and their dense values.
    pub(super) fn expand_rows(&self, rows: &[u32]) -> (Vec<u32>, Array2<f32>) {
        let values = multiply_matrices(gather_rows(self.scores.view(), rows).view(), self.loadings.view());
        (rows.iter().map(|&row| self.cells[row as usize]).collect(), values)
    }
}

impl Prediction {
    pub(super) fn new(cell_count: usize, feature_count: usize) -> Self {
        Self {
            feature_count,
            parts: Vec::new(),
            intervals: Vec::new(),
            relative_distances: vec![f32::NAN; cell_count],
        }
    }

    /// A cell keeps its first distance, which is from the panel with the most features.
    pub(super) fn record_distances(&mut self, cells: &[u32], distances: impl Iterator<Item = f32>) {
        for (&cell, distance) in cells.iter().zip(distances) {
            if self.relative_distances[cell as usize].is_nan() {
                self.relative_distances[cell as usize] = distance;
            }
        }
    }

    /// Keeps the `features`, in that order, and moves cell `i` to the index `index_of_cell[i]`.
    pub fn arrange(self, features: &[u32], index_of_cell: &[u32]) -> Self {
        let mut index_of_feature = vec![u32::MAX; self.feature_count];
        (0..).zip(features).for_each(|(index, &feature)| index_of_feature[feature as usize] = index);
        let renumber =
            |items: &[u32], indices: &[u32]| Vec::from_iter(items.iter().map(|&item| indices[item as usize]));
        let arrange_part = |part: Part| {
            let (cells, features) =
                (renumber(&part.cells, index_of_cell), renumber(&part.features, &index_of_feature));
            let mut rows = Vec::from_iter(0..cells.len() as u32);
            rows.sort_unstable_by_key(|&row| cells[row as usize]);
            let (columns, features): (Vec<usize>, Vec<u32>) =
                features.into_iter().enumerate().filter(|&(_, index)| index != u32::MAX).unzip();
            let loadings = part.loadings.select(Axis(1), &columns);
            (!features.is_empty()).then(|| Part { cells, features, loadings, ..part }.select_rows(&rows))
        };
        let arrange_intervals = |part: IntervalPart| IntervalPart {
            cells: renumber(&part.cells, index_of_cell),
            features: renumber(&part.features, &index_of_feature),
            ..part
        };
        let mut relative_distances = vec![f32::NAN; index_of_cell.len()];
        index_of_cell
            .iter()
            .zip(self.relative_distances)
            .for_each(|(&index, x)| relative_distances[index as usize] = x);
        Self {
            feature_count: features.len(),
            parts: self.parts.into_iter().filter_map(arrange_part).collect(),
            intervals: self.intervals.into_iter().map(arrange_intervals).collect(),
            relative_distances,
        }
    }

    /// The dense values of the sorted `cells`.
    pub(super) fn expand_cells(&self, cells: &[u32]) -> Array2<f32> {
        let mut out = Array2::zeros((cells.len(), self.feature_count));
        for part in self.parts.iter().filter(|_| !cells.is_empty()) {
            let (part_cells, values) = part.expand_rows(&find_indices(cells, &part.cells));
            for (row, values) in find_indices(&part_cells, cells).into_iter().zip(values.rows()) {
                (part.features.iter().zip(values))
                    .for_each(|(&feature, x)| out[[row as usize, feature as usize]] += x);
            }
        }
        out
    }

    /// Writes the bounds around `values`, which are the result of `write_values`.
    pub fn write_bounds(
        &self,
        coverage: f64,
        values: &[f64],
        lower: &mut [f64],
        upper: &mut [f64],
        progress: &Progress,
    ) -> Result<()> {
        if self.intervals.is_empty() && !values.is_empty() {
            return Err(Error::Input(
                "A model saved by version 0.1.1 does not support `interval`. Train it again.".into(),
            ));
        }
        (self.intervals.iter()).try_for_each(|part| {
            part.write_bounds(coverage, self.feature_count, values, (lower, upper), progress)
        })
    }

    /// Writes the prediction to `out`, in which each cell's features are contiguous.
    pub fn write_values(&self, out: &mut [f64], progress: &Progress) -> Result<()> {
        let block_size = get_block_size(self.feature_count);
        out.par_chunks_mut(block_size * self.feature_count).enumerate().try_for_each(|(block, out)| {
            out.fill(0.0);
            let first = block * block_size;
            for part in &self.parts {
                let find_row =
                    |cell: usize| part.cells.partition_point(|&other| (other as usize) < cell) as u32;
                let rows = Vec::from_iter(find_row(first)..find_row(first + block_size));
                if rows.is_empty() {
                    continue;
                }
                let (cells, values) = part.expand_rows(&rows);
                for (cell, values) in cells.into_iter().zip(values.rows()) {
                    let out = &mut out[(cell as usize - first) * self.feature_count..];
                    (part.features.iter().zip(values))
                        .for_each(|(&feature, &x)| out[feature as usize] += f64::from(x));
                }
            }
            progress.check()
        })
    }
}
