//! Compares one modality of a cell with that of its neighbors, in what normalization discards: the length of its
//! scores, its sampling noise and its counts in rare features.

use compute::KnnResult;
use compute::cpu::average_neighbors;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Zip};

use crate::embedding::CellSignal;
use crate::encoder::Encoder;

const MIN_GAIN: f32 = 0.05;
/// Added to observed and expected rare counts.
const RARE_PSEUDOCOUNT: f32 = 2.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct SignalComparison {
    /// The log of the cell's length along its neighbors' mean, relative to theirs, and at most zero.
    pub log_gain: f32,
    /// The log of observed over expected counts in the features that the reference hardly expresses.
    pub log_rare_ratio: f32,
    /// What the cell's sampling noise adds to its squared distances, beyond that of its neighbors.
    pub extra_noise: f32,
}

pub struct SignalModel {
    /// Reference cells x 3: length, fraction of rare counts, and fraction of the squared length that is noise.
    summaries: Array2<f32>,
    mean_rare_rate: f32,
    /// The total sampling variance of the scores of a single count, or zero if the modality has no counts.
    count_variance: f32,
    shrinkage: f32,
    /// In few dimensions a typical cell can lie at the origin, so lengths count only beyond this.
    length_floor: f32,
}

impl SignalModel {
    pub fn new(encoder: &Encoder, signals: ArrayView1<CellSignal>) -> Self {
        let count_variance =
            if encoder.rare_weights.is_empty() { 0.0 } else { encoder.component_scales.pow2().sum() };
        let measured = Vec::from_iter(signals.iter().filter(|signal| signal.counts.total > 0.0));
        let rates = measured.iter().map(|signal| signal.counts.rare / signal.counts.total);
        let mean_rare_rate = rates.sum::<f32>() / measured.len().max(1) as f32;
        let summarize = |&CellSignal { length, counts }: &CellSignal| match counts.total {
            0.0 => [length, mean_rare_rate, 0.0],
            total => [length, counts.rare / total, compute_noise_fraction(count_variance / total, length)],
        };
        let summaries = Array2::from(Vec::from_iter(signals.iter().map(summarize)));
        Self {
            summaries,
            mean_rare_rate,
            count_variance,
            shrinkage: encoder.shrinkage,
            length_floor: encoder.length_offset.sqrt(),
        }
    }

    /// `means` are the means of the normalized components of the cells' neighbors, which are `knn`.
    pub fn compare(
        &self,
        scores: ArrayView2<f32>,
        signals: ArrayView1<CellSignal>,
        means: ArrayView2<f32>,
        knn: &KnnResult,
    ) -> Array1<SignalComparison> {
        let summaries = average_neighbors(self.summaries.view(), knn);
        let cells = Zip::from(scores.rows()).and(signals).and(means.rows()).and(summaries.rows());
        cells.par_map_collect(|scores, &CellSignal { length, counts }, mean, summary| {
            let (mean_length, total) = (mean.dot(&mean).sqrt().max(1e-12), counts.total.max(1.0));
            let (projection, expected) =
                (scores.dot(&mean) / mean_length, self.shrinkage * summary[0] * mean_length);
            let gain = (projection + self.length_floor) / (expected + self.length_floor);
            let log_gain = gain.clamp(MIN_GAIN, 1.0).ln();
            let expected_rare = total * 0.5 * (summary[1] + self.mean_rare_rate);
            // A cell of an unknown type is short too, which must not pass for noise.
            let noise_fraction = compute_noise_fraction(self.count_variance / total, length.max(summary[0]));
            SignalComparison {
                log_gain,
                log_rare_ratio: ((counts.rare + RARE_PSEUDOCOUNT) / (expected_rare + RARE_PSEUDOCOUNT)).ln(),
                extra_noise: (noise_fraction - summary[2]).max(0.0),
            }
        })
    }
}

/// The part of a cell's squared `length` that the `variance` of sampling explains.
fn compute_noise_fraction(variance: f32, length: f32) -> f32 {
    variance / variance.max(length * length).max(f32::MIN_POSITIVE)
}
