//! The mapping score: the product of two logistic factors, for a cell that is like some reference cells, and for one
//! that is more than ambient counts. Every statistic is relative to what the reference's own cells show.

use compute::cpu::average_neighbors;
use compute::{Backend, KnnResult};
use ndarray::{Array1, Array2, ArrayView2, Axis, Zip};

use super::space::{Points, ReferenceSpace};
use crate::ablation::{get_weight, knob};

/// The weight of the labels' uncertainty, beside log ratios. A type that the reference lacks falls between classes.
const UNCERTAINTY_WEIGHT: f32 = 3.0;
/// A cell is novel if it exceeds this quantile of the reference's own cells by `NOVELTY_MARGIN`.
const NOVELTY_QUANTILE: f32 = 0.95;
/// Allows for other platforms. Higher values keep more cells of distant experiments, and more unknown types.
const NOVELTY_MARGIN: f32 = 1.0;
/// Noise reaches this many standard deviations along the best of a few hundred directions.
const NOISE_DEVIATION_COUNT: f32 = 2.8;
/// Ambient counts reach this fraction of their neighbors' length, beyond their noise.
const AMBIENT_GAIN: f32 = 0.25;
/// The bounds of a cell's length along its neighbors' direction, relative to theirs.
const GAIN_RANGE: (f32, f32) = (0.05, 1.5);
/// Added to observed and expected rare counts.
const RARE_PSEUDOCOUNT: f32 = 2.0;
/// Added to squared distances, which duplicated cells would make zero.
const DISTANCE_FLOOR: f32 = 0.01;
const LOGIT_SLOPE: f32 = 2.0;

/// What the score of a cell is computed from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// A sum of log ratios, each of which is about zero for a typical reference cell.
    pub novelty: f32,
    /// The length beyond what ambient counts would have, in standard deviations. Infinite without counts.
    pub excess_length: f32,
}

/// The reference's typical values, in the query's modalities.
pub struct ScoreModel {
    mean_distance: f32,
    /// For each modality: the fraction of counts in rare features.
    rare_rates: Array1<f32>,
    /// Reference cells x 3 for each modality: length, rare rate and noise fraction.
    summaries: Array2<f32>,
    /// For each modality: the standard deviations of noise that are subtracted from a length.
    noise_deviation_counts: Array1<f32>,
    novelty_threshold: f32,
}

impl ScoreModel {
    /// `knn` has the neighbors of a sample of reference cells among the others.
    pub fn new<B: Backend>(space: &ReferenceSpace<B>, knn: &KnnResult) -> Self {
        let (signals, modality_count) = (&space.points.signals, space.points.signals.ncols());
        let mut summaries = Array2::zeros((signals.nrows(), 3 * modality_count));
        let (mut rare_rates, mut noise_deviation_counts) =
            (Array1::zeros(modality_count), Array1::zeros(modality_count));
        for &modality in &space.modalities {
            let (encoder, signals) = (space.get_encoder(modality), signals.column(modality));
            let measured = || signals.iter().filter(|signal| signal.counts.total > 0.0);
            let measured_count = measured().count().max(1) as f32;
            let rate = measured().map(|signal| signal.counts.rare / signal.counts.total).sum::<f32>()
                / measured_count;
            let noise = encoder.component_scales.pow2().sum();
            for (signal, mut summary) in signals.iter().zip(summaries.rows_mut()) {
                let (total, length) = (signal.counts.total, signal.length);
                let values = if total > 0.0 {
                    [length, signal.counts.rare / total, compute_noise_fraction(noise / total, length)]
                } else {
                    [length, rate, 0.0]
                };
                (0..3).for_each(|index| summary[3 * modality + index] = values[index]);
            }
            // Where the reference's own cells hardly differ from their mean, a cell cannot be told from ambient counts.
            let ratios = measured()
                .map(|signal| signal.length * (signal.counts.total * encoder.rank() as f32 / noise).sqrt());
            let typical_ratio = encoder.estimate_shrinkage() * compute_quantile(ratios.collect(), 0.5);
            noise_deviation_counts[modality] =
                knob("NDC", NOISE_DEVIATION_COUNT).min(typical_ratio / knob("NDR", 1.5));
            rare_rates[modality] = rate;
        }
        let mean_distance = knn.distances.mean().unwrap_or(1.0) + knob("DFL", DISTANCE_FLOOR);
        Self { mean_distance, rare_rates, summaries, noise_deviation_counts, novelty_threshold: 0.0 }
    }

    /// Sets the threshold from the `evidence` of a sample of reference cells.
    pub fn calibrate(&mut self, evidence: &[Evidence]) {
        let novelties = evidence.iter().map(|evidence| evidence.novelty).collect();
        self.novelty_threshold =
            compute_quantile(novelties, NOVELTY_QUANTILE) + knob("MARGIN", NOVELTY_MARGIN);
    }

    /// `weights` are cells x modalities, and `uncertainties` one less the probabilities of the cells' labels.
    pub fn compute_evidence<B: Backend>(
        &self,
        space: &ReferenceSpace<B>,
        cells: &Points,
        (knn, weights): (&KnnResult, ArrayView2<f32>),
        uncertainties: &Array1<f32>,
    ) -> Vec<Evidence> {
        let means = average_neighbors(space.points.components.values.view(), knn);
        let summaries = average_neighbors(self.summaries.view(), knn);
        let mut evidence =
            Array1::from_elem(means.nrows(), Evidence { novelty: 0.0, excess_length: f32::NEG_INFINITY });
        let mut extra_noise = Array1::<f32>::zeros(means.nrows());
        let (gain_weight, rare_weight) =
            (get_weight("score_gain", knob("GW", 1.0)), get_weight("score_rare_features", knob("RW", 1.0)));
        let (ambient_gain, max_gain) = (knob("AG", AMBIENT_GAIN), knob("MAXG", GAIN_RANGE.1));
        for &modality in &space.modalities {
            let (encoder, columns) = (space.get_encoder(modality), cells.components.columns(modality));
            let (noise, shrinkage) = (encoder.component_scales.pow2().sum(), encoder.estimate_shrinkage());
            let scores = cells.compute_scores(modality, encoder);
            Zip::indexed(&mut evidence).and(&mut extra_noise).par_for_each(|cell, evidence, extra_noise| {
                let (signal, weight) = (cells.signals[[cell, modality]], weights[[cell, modality]]);
                let mean = means.slice(ndarray::s![cell, columns.clone()]);
                let [length, rare_rate, noise_fraction] =
                    std::array::from_fn(|index| summaries[[cell, 3 * modality + index]]);
                let projection = scores.row(cell).dot(&mean) / mean.dot(&mean).sqrt().max(1e-12);
                // In few dimensions a typical cell can lie at the origin, so lengths count only beyond this.
                let (expected, floor) = (shrinkage * length, encoder.length_offset.sqrt());
                let gain = (projection + floor) / (expected + floor);
                evidence.novelty -= gain_weight * weight * gain.clamp(GAIN_RANGE.0, max_gain).ln();
                if encoder.rare_weights.is_empty() {
                    return;
                }
                let total = signal.counts.total.max(1.0);
                let expected_rare = total * 0.5 * (rare_rate + self.rare_rates[modality]);
                let rare_ratio = (signal.counts.rare + RARE_PSEUDOCOUNT) / (expected_rare + RARE_PSEUDOCOUNT);
                evidence.novelty += rare_weight * weight * rare_ratio.ln();
                *extra_noise +=
                    weight * (compute_noise_fraction(noise / total, signal.length) - noise_fraction).max(0.0);
                let deviation = (noise / total / encoder.rank() as f32).sqrt();
                let excess =
                    projection - self.noise_deviation_counts[modality] * deviation - ambient_gain * expected;
                evidence.excess_length = evidence
                    .excess_length
                    .max(excess / (0.5 * deviation).hypot(0.2 * ambient_gain * expected));
            });
        }
        let noise_weight = knob("NW", 1.0);
        let distances =
            knn.distances.mean_axis(Axis(1)).expect("there are neighbors") + knob("DFL", DISTANCE_FLOOR);
        let (uncertainty_weight, distance_weight) = (
            get_weight("score_uncertainty", knob("UW", UNCERTAINTY_WEIGHT)),
            get_weight("score_distance", 1.0),
        );
        Zip::from(&evidence)
            .and(&distances)
            .and(&extra_noise)
            .and(uncertainties)
            .map_collect(|evidence, distance, noise, uncertainty| Evidence {
                novelty: evidence.novelty
                    + distance_weight * (distance / (self.mean_distance + noise_weight * noise)).ln()
                    + uncertainty_weight * uncertainty,
                excess_length: if evidence.excess_length.is_finite() {
                    evidence.excess_length
                } else {
                    f32::INFINITY
                },
            })
            .to_vec()
    }

    pub fn compute_score(&self, Evidence { novelty, excess_length }: Evidence) -> f32 {
        let apply_logistic = |x: f32| 1.0 / (1.0 + (-LOGIT_SLOPE * x).exp());
        apply_logistic(self.novelty_threshold - novelty) * apply_logistic(excess_length)
    }
}

/// The part of a cell's squared `length` that the `variance` of sampling explains.
fn compute_noise_fraction(variance: f32, length: f32) -> f32 {
    variance / variance.max(length * length)
}

fn compute_quantile(mut values: Vec<f32>, level: f32) -> f32 {
    let index = (level * values.len() as f32) as usize;
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(index, f32::total_cmp).1 }
}
