//! Normalized split-conformal prediction intervals.
//!
//! A residual is divided by a scale that depends on the predicted value and on the row's distance from the
//! training data. The half-width of an interval is that scale times a quantile of the normalized residuals of
//! held-out rows.

use compute::{Error, Result};
use ndarray::{Array1, ArrayView1, ArrayView2, Zip};
use rayon::prelude::*;

const KNOT_COUNT: usize = 12;
/// Each knot is shrunk towards the mean absolute residual, with the weight of this many rows.
const PRIOR_ROW_COUNT: f32 = 3.0;
const QUANTILE_COUNT: usize = 100;
/// Distances are clamped to this multiple of the typical distance, and to its reciprocal.
const MAX_RELATIVE_DISTANCE: f32 = 10.0;

/// The calibration of one target.
#[derive(Clone, Debug)]
pub struct TargetCalibration {
    /// The predicted values of the first and the last knot.
    pub knot_range: (f32, f32),
    /// The mean absolute residual at evenly spaced knots.
    pub scales: Array1<f32>,
    /// Of the normalized residuals, at the coverages `1/len, 2/len, ..., 1`.
    pub quantiles: Array1<f32>,
    /// The smallest and largest measured values.
    pub value_range: (f32, f32),
}

#[derive(Clone, Debug)]
pub struct Calibration {
    pub targets: Vec<TargetCalibration>,
    /// The scale is proportional to this power of the relative distance.
    pub distance_exponent: f32,
    pub max_relative_distance: f32,
    pub row_count: usize,
}

/// One target's intervals for rows whose values differ from the predictions by an offset and a gain.
#[derive(Clone, Debug)]
pub struct Recalibration {
    intercept: f64,
    slope: f64,
    /// Of the corrected predictions.
    target: TargetCalibration,
}

/// The fewest calibration rows that give a finite interval of this coverage.
pub fn get_min_row_count(coverage: f64) -> usize {
    (coverage / (1.0 - coverage) - 1e-6).ceil() as usize
}

impl Recalibration {
    /// Regresses `measured` on `predicted`, and calibrates on the leave-one-out residuals.
    pub fn fit(predicted: ArrayView1<f32>, measured: ArrayView1<f32>) -> Self {
        let (x, y, count) = (predicted.mapv(f64::from), measured.mapv(f64::from), predicted.len() as f64);
        let (x_mean, y_mean) = (x.sum() / count, y.sum() / count);
        let centered = &x - x_mean;
        // The prior is a slope of one, with the weight of one row.
        let penalty = centered.dot(&centered) / count + 1e-20;
        let squares = centered.dot(&centered) + penalty;
        let slope = (centered.dot(&y) + penalty) / squares;
        let leverages = centered.pow2() / squares + 1.0 / count;
        let corrected = &y - (&y - y_mean - slope * centered) / (1.0 - leverages);
        // Every interval spans the prediction and its correction, so a value between them has no error.
        let outer = Zip::from(&x).and(&y).and(&corrected).map_collect(|&x, &y, &corrected| {
            (if (y - x) * (y - corrected) <= 0.0 { corrected } else { y }) as f32
        });
        let (mut target, scores) =
            TargetCalibration::fit_scales(corrected.mapv(|x| x as f32).view(), outer.view());
        target.value_range = get_range(measured);
        target.fit_quantiles(scores);
        Self { intercept: y_mean - slope * x_mean, slope, target }
    }

    /// The bounds always enclose `predicted`.
    pub fn compute_bounds(&self, predicted: f64, coverage: f64) -> (f64, f64) {
        let corrected = self.intercept + self.slope * predicted;
        let half_width = self.target.compute_half_width(corrected, coverage);
        let lower = (corrected - half_width).max(self.target.get_floor(predicted));
        (lower.min(predicted), (corrected + half_width).max(predicted))
    }
}

fn get_range(values: ArrayView1<f32>) -> (f32, f32) {
    values.fold((f32::MAX, f32::MIN), |(low, high), &value| (low.min(value), high.max(value)))
}

impl Calibration {
    /// `predicted` and `measured` are targets x held-out rows. A typical row has a relative distance of one.
    pub fn fit(predicted: ArrayView2<f32>, measured: ArrayView2<f32>, relative_distances: &[f32]) -> Self {
        let fit_scales = |target| TargetCalibration::fit_scales(predicted.row(target), measured.row(target));
        let (mut targets, scores): (Vec<_>, Vec<_>) =
            (0..predicted.nrows()).into_par_iter().map(fit_scales).unzip();
        let row_count = relative_distances.len();
        let mut calibration = Self {
            targets: Vec::new(),
            distance_exponent: 1.0,
            max_relative_distance: MAX_RELATIVE_DISTANCE,
            row_count,
        };
        let log_distances: Array1<f32> =
            relative_distances.iter().map(|&d| calibration.get_row_scale(d).ln()).collect();
        let log_distances = &log_distances - log_distances.mean().unwrap_or(0.0);
        let score_sums = scores.iter().fold(Array1::zeros(row_count), |sums, scores| sums + scores);
        // The least-squares slope of the relative score approximates that of its logarithm, and has no pole at zero.
        let slope = log_distances.dot(&score_sums)
            / score_sums.mean().unwrap_or(0.0)
            / log_distances.dot(&log_distances);
        calibration.distance_exponent = if slope.is_finite() { slope.clamp(0.0, 1.0) } else { 0.0 };
        let row_scales: Array1<f32> =
            relative_distances.iter().map(|&d| calibration.get_row_scale(d)).collect();
        targets
            .par_iter_mut()
            .zip(&scores)
            .for_each(|(target, scores)| target.fit_quantiles(scores / &row_scales));
        Self { targets, ..calibration }
    }

    pub fn get_row_scale(&self, relative_distance: f32) -> f32 {
        relative_distance
            .clamp(self.max_relative_distance.recip(), self.max_relative_distance)
            .powf(self.distance_exponent)
    }

    /// Fails if the held-out rows are too few for a finite interval of this coverage.
    pub fn check_coverage(&self, coverage: f64) -> Result<()> {
        let min_row_count = get_min_row_count(coverage);
        if self.row_count < min_row_count {
            return Err(Error::Input(format!(
                "To cover `interval = {coverage}` takes at least {min_row_count} calibration cells, but there are \
                 {}. Lower `interval`, or train on more cells.",
                self.row_count
            )));
        }
        Ok(())
    }
}

impl TargetCalibration {
    /// Also returns each absolute residual over its leave-one-out scale.
    fn fit_scales(predicted: ArrayView1<f32>, measured: ArrayView1<f32>) -> (Self, Array1<f32>) {
        let errors = (&predicted - &measured).abs();
        let mean_error = errors.mean().unwrap_or(0.0).max(1e-20);
        let mut calibration = Self {
            knot_range: get_range(predicted),
            scales: Array1::zeros(KNOT_COUNT),
            quantiles: Array1::zeros(0),
            value_range: get_range(measured),
        };
        let positions: Vec<_> = predicted.iter().map(|&value| calibration.locate(value)).collect();
        let (mut sums, mut weights) =
            ([PRIOR_ROW_COUNT * mean_error; KNOT_COUNT], [PRIOR_ROW_COUNT; KNOT_COUNT]);
        for (knots, error) in positions.iter().zip(&errors) {
            for &(knot, weight) in knots {
                sums[knot] += weight * error;
                weights[knot] += weight;
            }
        }
        calibration.scales = sums.iter().zip(weights).map(|(sum, weight)| sum / weight).collect();
        let normalize = |(knots, error): (&[(usize, f32); 2], &f32)| {
            let terms =
                knots.map(|(knot, weight)| weight * (sums[knot] - weight * error) / (weights[knot] - weight));
            error / (terms[0] + terms[1]).max(1e-30)
        };
        let scores = positions.iter().zip(&errors).map(normalize).collect();
        (calibration, scores)
    }

    fn fit_quantiles(&mut self, scores: Array1<f32>) {
        let mut sorted = scores.to_vec();
        sorted.sort_unstable_by_key(|score| score.to_bits());
        let get_quantile = |level: usize| {
            let rank = (level * (sorted.len() + 1)).div_ceil(QUANTILE_COUNT).min(sorted.len());
            rank.checked_sub(1).map_or(0.0, |index| sorted[index])
        };
        self.quantiles = (1..=QUANTILE_COUNT).map(get_quantile).collect();
    }

    /// The two knots around a predicted value, with their interpolation weights.
    fn locate(&self, predicted: f32) -> [(usize, f32); 2] {
        let ((low, high), last) = (self.knot_range, self.scales.len() - 1);
        let position = ((predicted - low) / (high - low).max(1e-20)).clamp(0.0, 1.0) * last as f32;
        let knot = (position as usize).min(last - 1);
        [(knot, 1.0 - (position - knot as f32)), (knot + 1, position - knot as f32)]
    }

    /// For a row at the typical distance.
    pub fn compute_half_width(&self, predicted: f64, coverage: f64) -> f64 {
        let level = ((coverage * self.quantiles.len() as f64 - 1e-9).ceil() as usize).max(1);
        let scale: f32 =
            self.locate(predicted as f32).iter().map(|&(knot, weight)| weight * self.scales[knot]).sum();
        f64::from(self.quantiles[level - 1] * scale)
    }

    /// The lower bound of a target with no negative values is cut at zero.
    fn get_floor(&self, predicted: f64) -> f64 {
        if self.value_range.0 >= 0.0 { predicted.min(0.0) } else { f64::NEG_INFINITY }
    }

    /// The bounds always enclose `predicted`. `allowance` is the half-width of a further, independent error.
    pub fn compute_bounds(
        &self,
        predicted: f64,
        row_scale: f32,
        allowance: f64,
        coverage: f64,
    ) -> (f64, f64) {
        let half_width = self.compute_half_width(predicted, coverage) * f64::from(row_scale);
        let half_width = (half_width * half_width + allowance * allowance).sqrt();
        ((predicted - half_width).max(self.get_floor(predicted)), predicted + half_width)
    }
}

#[cfg(test)]
mod tests {
    use compute::random;

    use super::*;

    #[test]
    fn intervals_cover_at_every_noise_level_and_are_narrower_where_noise_is_low() {
        let rng = &mut random::create_rng(3, 0);
        let mut simulate = || {
            let predicted = random::draw_uniform(rng, (20, 3000), 1.0);
            let distances = random::draw_uniform(rng, (1, 3000), 0.7).exp();
            let noise = random::draw_normal(rng, (20, 3000), 1.0) * (&predicted + 1.2) * distances.sqrt();
            (&predicted + noise, predicted, distances.row(0).to_vec())
        };
        let (measured, predicted, distances) = simulate();
        let calibration = Calibration::fit(predicted.view(), measured.view(), &distances);
        assert!((calibration.distance_exponent - 0.5).abs() < 0.05);
        let (measured, predicted, distances) = simulate();
        for coverage in [0.5, 0.9] {
            // The count, the covered count and the total width, for low and for high predicted values.
            let mut sums = [[0.0; 3]; 2];
            for ((target, row), &value) in predicted.indexed_iter() {
                let row_scale = calibration.get_row_scale(distances[row]);
                let (lower, upper) =
                    calibration.targets[target].compute_bounds(value.into(), row_scale, 0.0, coverage);
                let is_covered = (lower..=upper).contains(&measured[[target, row]].into());
                compute::csr::add(
                    &mut sums[usize::from(value > 0.0)],
                    [1.0, is_covered.into(), upper - lower],
                );
            }
            assert!(
                sums.iter().all(|[count, covered, _]| (covered / count - coverage).abs() < 0.015),
                "{sums:?}"
            );
            assert!(sums[0][2] < 0.5 * sums[1][2]);
        }
        assert!(calibration.check_coverage(0.9999).is_err());
    }

    #[test]
    fn recalibration_on_few_rows_covers_values_with_another_offset_and_gain() {
        let (rng, mut covered_count) = (&mut random::create_rng(3, 0), 0);
        let predicted = random::draw_uniform(rng, (400, 100), 1.0);
        let measured = 2.0 * &predicted + 1.5 + random::draw_normal(rng, (400, 100), 0.5);
        for (predicted, measured) in predicted.rows().into_iter().zip(measured.rows()) {
            let training = ndarray::s![..49];
            let recalibration = Recalibration::fit(predicted.slice(training), measured.slice(training));
            for row in 49..99 {
                let (lower, upper) = recalibration.compute_bounds(predicted[row].into(), 0.9);
                assert!((lower..=upper).contains(&predicted[row].into()));
                covered_count += i32::from((lower..=upper).contains(&measured[row].into()));
            }
        }
        assert!((f64::from(covered_count) / 20_000.0 - 0.9).abs() < 0.015, "{covered_count}");
    }
}
