//! Adjusts the intervals of a query to its experiment.
//!
//! A batch that is like the training cells keeps the model's intervals. In any other, a target is calibrated again on
//! the batch's measured cells, or else gets an allowance for the variation between experiments.

use std::f64::consts::PI;

use compute::cpu::multiply_matrices;
use compute::{Error, Progress, Result};
use ml::model_selection::conformal::{Recalibration, get_min_row_count};
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;

use super::intervals::{Adjustment, IntervalPart};
use super::model::Model;
use super::output::Prediction;
use super::shift::{TestedBatches, group_by_key};

/// The fewest measured cells that test or calibrate a target.
const MIN_MEASURED_CELL_COUNT: usize = 15;
/// Above this coverage the allowance fell short on real data.
const MAX_ALLOWANCE_COVERAGE: f64 = 0.95;
/// Measured cells reject the model's intervals if the coverage of all targets, or of one, is this many standard errors
/// too low.
const MAX_POOLED_Z_SCORE: f64 = 2.5;
const MAX_TARGET_Z_SCORE: f64 = 5.0;
/// The coverage of one standard deviation around a normal mean.
const DEVIATION_COVERAGE: f64 = 0.68;

pub struct IntervalOptions {
    pub coverage: f64,
    /// The standard deviation between experiments, over that of the training values.
    pub experiment_variation: f64,
    /// Whether the training values of all features are pooled, as for antibodies, whose background has one scale.
    pub pools_features: bool,
}

pub struct MeasuredCells {
    /// Sorted.
    pub cells: Vec<u32>,
    /// Cells x the model's features, with NaN where a feature was not measured.
    pub values: Array2<f32>,
}

pub struct Query<'a> {
    pub batches: &'a TestedBatches,
    pub measured: &'a MeasuredCells,
    /// The features whose intervals are needed.
    pub features: &'a [u32],
}

/// For each cell, how some of its intervals were adjusted.
pub struct IntervalSummary {
    pub has_allowance: Vec<bool>,
    pub is_recalibrated: Vec<bool>,
}

pub fn adjust_intervals(
    model: &Model,
    prediction: &mut Prediction,
    query: &Query,
    options: &IntervalOptions,
    progress: &Progress,
) -> Result<IntervalSummary> {
    let flags = vec![false; prediction.relative_distances.len()];
    let mut summary = IntervalSummary { has_allowance: flags.clone(), is_recalibrated: flags };
    let get_batch = |cell: u32| query.batches.batch_of_cell[cell as usize];
    let mut is_requested = vec![false; prediction.feature_count];
    query.features.iter().for_each(|&feature| is_requested[feature as usize] = true);
    let adjuster = Adjuster {
        measured: query.measured,
        predicted: prediction.expand_cells(&query.measured.cells),
        allowances: compute_allowances(model, prediction.feature_count, options),
        coverage: options.coverage,
    };
    for part in std::mem::take(&mut prediction.intervals) {
        if part.relative_distances.is_none() {
            prediction.intervals.push(part);
            continue;
        }
        for (batch, rows) in group_by_key(0..part.cells.len(), |row| get_batch(part.cells[row])) {
            progress.check()?;
            for adjusted in adjuster.adjust_batch(&part, &rows, query.batches.is_shifted(batch)) {
                summary.record_part(&adjusted, &is_requested);
                prediction.intervals.push(adjusted);
            }
        }
    }
    if options.coverage > MAX_ALLOWANCE_COVERAGE && summary.has_allowance.contains(&true) {
        return Err(Error::Input(format!(
            "Intervals cannot cover `interval = {}` in a query from another experiment than the training cells. Pass \
             `interval = {MAX_ALLOWANCE_COVERAGE}` or less, or a query in which at least {} cells of each batch have \
             measured values of the `features`.",
            options.coverage,
            2 * adjuster.get_min_cell_count()
        )));
    }
    Ok(summary)
}

impl IntervalSummary {
    fn record_part(&mut self, part: &IntervalPart, is_requested: &[bool]) {
        let requested = || {
            let adjustments = part.adjustments.iter().zip(&part.features);
            adjustments
                .filter(|&(_, &feature)| is_requested[feature as usize])
                .map(|(adjustment, _)| adjustment)
        };
        let has_allowance = requested().any(|adjustment| matches!(adjustment, Adjustment::Allowance(_)));
        let is_recalibrated =
            requested().any(|adjustment| matches!(adjustment, Adjustment::Recalibration(_)));
        for &cell in &part.cells {
            self.has_allowance[cell as usize] |= has_allowance;
            self.is_recalibrated[cell as usize] |= is_recalibrated;
        }
    }
}

/// For each feature, the half-width of a logistic distribution of the differences between experiments.
fn compute_allowances(model: &Model, feature_count: usize, options: &IntervalOptions) -> Array1<f64> {
    let [mut means, mut variances] = [(); 2].map(|()| Array1::<f64>::zeros(feature_count));
    // The training values are taken as a mixture of the prototypes, each with its held-out error.
    for head in model.list_panels().map(|heads| &heads[0]) {
        let (Some(calibration), Some(member)) = (&head.calibration, head.members.last()) else { continue };
        let (smoother, basis) = (&head.prototypes.smoother, &member.basis);
        let values =
            (multiply_matrices(smoother.targets.view(), basis.axes.t()) + &basis.mean).mapv(f64::from);
        let fractions = smoother.fractions.mapv(f64::from);
        for ((&feature, target), values) in
            head.features.iter().zip(&calibration.targets).zip(values.columns())
        {
            let mean = values.dot(&fractions);
            let squares = values
                .mapv(|x| (x - mean).powi(2) + target.compute_half_width(x, DEVIATION_COVERAGE).powi(2));
            (means[feature as usize], variances[feature as usize]) = (mean, squares.dot(&fractions));
        }
    }
    if options.pools_features {
        variances = Array1::from_elem(feature_count, variances.sum() / feature_count as f64 + means.var(0.0));
    }
    let quantile = 3f64.sqrt() / PI * ((1.0 + options.coverage) / (1.0 - options.coverage)).ln();
    variances.sqrt() * options.experiment_variation * quantile
}

struct Adjuster<'a> {
    measured: &'a MeasuredCells,
    /// In the shape of `measured.values`.
    predicted: Array2<f32>,
    allowances: Array1<f64>,
    coverage: f64,
}

/// A measured cell's row in an `IntervalPart`, and its row in `MeasuredCells`.
type MeasuredRow = (usize, usize);

impl Adjuster<'_> {
    fn get_min_cell_count(&self) -> usize {
        get_min_row_count(self.coverage).max(MIN_MEASURED_CELL_COUNT)
    }

    /// Each half of the measured cells is adjusted with the other half, and the remaining cells with both.
    fn adjust_batch(&self, part: &IntervalPart, rows: &[usize], is_shifted: bool) -> Vec<IntervalPart> {
        let locate = |row: usize| self.measured.cells.binary_search(&part.cells[row]).ok();
        let measured = Vec::from_iter(rows.iter().filter_map(|&row| Some((row, locate(row)?))));
        let remaining = Vec::from_iter(rows.iter().copied().filter(|&row| locate(row).is_none()));
        let halves = [0, 1].map(|half| Vec::from_iter(measured.iter().copied().skip(half).step_by(2)));
        let list_rows = |half: usize| Vec::from_iter(halves[half].iter().map(|&(row, _)| row));
        let groups = [(remaining, &measured), (list_rows(0), &halves[1]), (list_rows(1), &halves[0])];
        let adjust_group = |(rows, others): (Vec<usize>, &Vec<MeasuredRow>)| {
            let is_adjusted = is_shifted || self.is_undercovered(part, others);
            part.select_rows(&rows, if is_adjusted { self.fit_adjustments(part, others) } else { Vec::new() })
        };
        groups.into_iter().filter(|(rows, _)| !rows.is_empty()).map(adjust_group).collect()
    }

    fn fit_adjustments(&self, part: &IntervalPart, rows: &[MeasuredRow]) -> Vec<Adjustment> {
        let fit_adjustment = |&feature: &u32| {
            let columns =
                [&self.predicted, &self.measured.values].map(|values| values.column(feature as usize));
            let rows =
                Vec::from_iter(rows.iter().map(|&(_, row)| row).filter(|&row| !columns[1][row].is_nan()));
            if rows.len() < self.get_min_cell_count() {
                return Adjustment::Allowance(self.allowances[feature as usize]);
            }
            let [predicted, measured] = columns.map(|column| column.select(Axis(0), &rows));
            Adjustment::Recalibration(Recalibration::fit(predicted.view(), measured.view()))
        };
        part.features.par_iter().map(fit_adjustment).collect()
    }

    /// Whether the model's intervals miss the measured values more often than chance explains.
    fn is_undercovered(&self, part: &IntervalPart, rows: &[MeasuredRow]) -> bool {
        // For each target, the number of measured cells and of misses.
        let mut by_target = vec![[0.0; 2]; part.features.len()];
        let mut miss_rates = Vec::new();
        for &(part_row, row) in rows {
            let (row_scale, mut by_cell) = (part.get_row_scale(part_row), [0.0; 2]);
            for (target, &feature) in part.features.iter().enumerate() {
                let [value, measured] = [&self.predicted, &self.measured.values]
                    .map(|values| f64::from(values[[row, feature as usize]]));
                let (lower, upper) = part.compute_bounds(target, value, row_scale, self.coverage);
                let terms = [!measured.is_nan(), measured < lower || measured > upper].map(f64::from);
                compute::csr::add(&mut by_target[target], terms);
                compute::csr::add(&mut by_cell, terms);
            }
            miss_rates.extend((by_cell[0] > 0.0).then(|| by_cell[1] / by_cell[0]));
        }
        let is_too_high = |miss_rate: f64, variance: f64, count: f64, max_z_score: f64| {
            let standard_error = (variance * (1.0 / count + 1.0 / part.calibration.row_count as f64)).sqrt();
            count >= MIN_MEASURED_CELL_COUNT as f64
                && miss_rate - (1.0 - self.coverage) > max_z_score * standard_error
        };
        let (miss_rates, variance) = (Array1::from(miss_rates), self.coverage * (1.0 - self.coverage));
        let is_pooled_too_high =
            |mean| is_too_high(mean, miss_rates.var(0.0), miss_rates.len() as f64, MAX_POOLED_Z_SCORE);
        miss_rates.mean().is_some_and(is_pooled_too_high)
            || by_target
                .iter()
                .any(|&[count, misses]| is_too_high(misses / count, variance, count, MAX_TARGET_Z_SCORE))
    }
}
