//! Calibrates prediction intervals on the test cells of the folds.

use std::sync::Arc;

use compute::{Progress, Result};
use ml::model_selection::conformal::Calibration;
use ndarray::{Array2, s};

use super::cross_validation::FoldResult;
use super::intervals::IntervalPart;
use super::take_evenly;
use super::targets::Targets;

const MIN_CALIBRATION_CELL_COUNT: usize = 1000;
const MAX_CALIBRATION_CELL_COUNT: usize = 10_000;
const MAX_CALIBRATION_VALUE_COUNT: usize = 4_000_000;

pub fn get_max_calibration_cell_count(feature_count: usize) -> usize {
    (MAX_CALIBRATION_VALUE_COUNT / feature_count)
        .clamp(MIN_CALIBRATION_CELL_COUNT, MAX_CALIBRATION_CELL_COUNT)
}

/// Calibrates on the test cells whose row in their fold satisfies `is_included`. Their distances are divided by
/// `distance_ratio`, as are those of the cells that get the intervals.
pub fn calibrate(
    results: &[FoldResult],
    targets: &Targets,
    is_included: impl Fn(u32) -> bool,
    distance_ratio: f32,
    progress: &Progress,
) -> Result<Calibration> {
    let list_rows = |(fold, result): (usize, &FoldResult)| {
        (0..result.part.cells.len() as u32).filter(|&row| is_included(row)).map(move |row| (fold, row))
    };
    let rows = Vec::from_iter(results.iter().enumerate().flat_map(list_rows));
    let rows = take_evenly(&rows, get_max_calibration_cell_count(targets.columns.len()));
    let [mut predicted, mut measured] = [(); 2].map(|()| Array2::zeros((targets.columns.len(), rows.len())));
    let mut distances = Vec::new();
    for rows in rows.chunk_by(|a, b| a.0 == b.0).flat_map(|rows| rows.chunks(128)) {
        progress.check()?;
        let (result, start) = (&results[rows[0].0], distances.len());
        let rows = Vec::from_iter(rows.iter().map(|&(_, row)| row));
        let (cells, values) = result.part.expand_rows(&rows);
        predicted.slice_mut(s![.., start..start + rows.len()]).assign(&values.t());
        let values = targets.read(&cells)?;
        for row in 0..rows.len() {
            values.entries(row).for_each(|(feature, value)| measured[[feature, start + row]] = value);
        }
        distances.extend(rows.iter().map(|&row| result.relative_distances[row as usize] / distance_ratio));
    }
    Ok(Calibration::fit(predicted.view(), measured.view(), &distances))
}

/// Intervals for the test cells that are among the sorted `cells`. Each half is calibrated on the other.
pub fn calibrate_out_of_fold(
    results: &[FoldResult],
    targets: &Targets,
    cells: &[u32],
    progress: &Progress,
) -> Result<Vec<IntervalPart>> {
    let calibrate_half = |half: usize| {
        let calibration =
            Arc::new(calibrate(results, targets, |row| row as usize % 2 != half, 1.0, progress)?);
        let tested = results.iter().flat_map(|result| {
            result.part.cells.iter().zip(&result.relative_distances).skip(half).step_by(2)
        });
        let (cells, distances) = tested.filter(|(cell, _)| cells.binary_search(cell).is_ok()).unzip();
        Ok(IntervalPart {
            cells,
            features: targets.columns.clone(),
            relative_distances: Some(distances),
            calibration,
            adjustments: Vec::new(),
        })
    };
    (0..2).map(calibrate_half).collect()
}
