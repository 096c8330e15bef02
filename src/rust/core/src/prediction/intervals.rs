//! The bounds of prediction intervals.

use std::sync::Arc;

use compute::{Progress, Result};
use ml::model_selection::conformal::{Calibration, Recalibration};
use rayon::prelude::*;

/// How one target's intervals differ from those of cells like the training cells.
#[derive(Clone)]
pub enum Adjustment {
    /// The half-width of the variation between experiments.
    Allowance(f64),
    /// From cells of the same experiment whose target was measured.
    Recalibration(Recalibration),
}

/// The intervals of some cells and features.
#[derive(Clone)]
pub struct IntervalPart {
    pub cells: Vec<u32>,
    /// For each target of the calibration, its feature, or `u32::MAX` if it was not requested.
    pub features: Vec<u32>,
    /// `None` for cells with no input, whose interval is the range of the measured values.
    pub relative_distances: Option<Vec<f32>>,
    pub calibration: Arc<Calibration>,
    /// For each target, or empty for cells like the training cells.
    pub adjustments: Vec<Adjustment>,
}

impl IntervalPart {
    pub fn select_rows(&self, rows: &[usize], adjustments: Vec<Adjustment>) -> Self {
        let select_distances = |distances: &Vec<f32>| rows.iter().map(|&row| distances[row]).collect();
        Self {
            cells: rows.iter().map(|&row| self.cells[row]).collect(),
            features: self.features.clone(),
            relative_distances: self.relative_distances.as_ref().map(select_distances),
            calibration: self.calibration.clone(),
            adjustments,
        }
    }

    pub fn get_row_scale(&self, row: usize) -> Option<f32> {
        self.relative_distances.as_ref().map(|distances| self.calibration.get_row_scale(distances[row]))
    }

    pub fn compute_bounds(
        &self,
        target: usize,
        value: f64,
        row_scale: Option<f32>,
        coverage: f64,
    ) -> (f64, f64) {
        let calibration = &self.calibration.targets[target];
        let (min, max) = calibration.value_range;
        match (self.adjustments.get(target), row_scale) {
            (_, None) => (value.min(min.into()), value.max(max.into())),
            (Some(Adjustment::Recalibration(recalibration)), _) => {
                recalibration.compute_bounds(value, coverage)
            }
            (Some(&Adjustment::Allowance(allowance)), Some(row_scale)) => {
                calibration.compute_bounds(value, row_scale, allowance, coverage)
            }
            (None, Some(row_scale)) => calibration.compute_bounds(value, row_scale, 0.0, coverage),
        }
    }

    /// In `values` and both bounds, each cell's `feature_count` features are contiguous.
    pub fn write_bounds(
        &self,
        coverage: f64,
        feature_count: usize,
        values: &[f64],
        (lower, upper): (&mut [f64], &mut [f64]),
        progress: &Progress,
    ) -> Result<()> {
        if self.cells.is_empty() || self.features.iter().all(|&feature| feature == u32::MAX) {
            return Ok(());
        }
        self.calibration.check_coverage(coverage)?;
        let mut row_of_cell = vec![None; values.len() / feature_count];
        self.cells.iter().enumerate().for_each(|(row, &cell)| row_of_cell[cell as usize] = Some(row));
        let columns = (
            values.par_chunks(feature_count),
            lower.par_chunks_mut(feature_count),
            upper.par_chunks_mut(feature_count),
            row_of_cell,
        );
        columns.into_par_iter().try_for_each(|(values, lower, upper, row)| {
            let Some(row) = row else { return Ok(()) };
            let row_scale = self.get_row_scale(row);
            for (target, feature) in self.features.iter().map(|&feature| feature as usize).enumerate() {
                let Some(&value) = values.get(feature) else { continue };
                (lower[feature], upper[feature]) = self.compute_bounds(target, value, row_scale, coverage);
            }
            progress.check()
        })
    }
}
