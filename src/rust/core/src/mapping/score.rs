//! The mapping score: the product of two logistic factors, for a cell that is like some reference cells, and for one
//! that is more than ambient counts. Every statistic is relative to what the reference's own cells show.

use compute::cpu::average_neighbors;
use compute::{Backend, KnnResult, Result};
use ndarray::{Array1, Array2, ArrayView2, Axis, Zip, s};

use super::ambient::AmbientModel;
use super::signal::SignalModel;
use super::space::{Points, ReferenceSpace};
use crate::ablation::get_weight;

/// The weight of the labels' uncertainty, beside log ratios. A type that the reference lacks falls between classes.
const UNCERTAINTY_WEIGHT: f32 = 3.0;
/// The weight of the log of the gain. Doublets and unknown types fall short of their neighbors.
const GAIN_WEIGHT: f32 = 0.25;
/// The weight of the log ratio of counts in features that the neighbors rarely have.
const RARE_FEATURE_WEIGHT: f32 = 1.2;
/// A cell is novel if it exceeds this quantile of the reference's own cells by a margin.
const NOVELTY_QUANTILE: f32 = 0.95;
/// Another platform can raise the mean squared distance to the neighbors to this, however close the reference's cells
/// are to each other. It sets the margin. Higher values keep more cells, also of unknown types.
pub const PLATFORM_DISTANCE: f32 = 0.75;
const MIN_NOVELTY_MARGIN: f32 = 0.3;
/// Added to squared distances, which duplicated cells would make zero.
pub const DISTANCE_FLOOR: f32 = 0.01;
/// The log prior odds of a droplet against a cell. Higher values reject more cells that have too few counts to tell.
const AMBIENT_LOG_ODDS: f32 = 0.8;
/// A deep droplet's scores are not exactly zero, but its gain stays below this. Cells of other platforms have 0.5.
const AMBIENT_GAIN: f32 = 0.3;
/// The logit falls by this for each factor of e that the gain falls by.
const GAIN_SLOPE: f32 = 10.0;
const NOVELTY_SLOPE: f32 = 4.0;

/// What the score of a cell is computed from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// A sum of log ratios, each of which is about zero for a typical reference cell.
    pub novelty: f32,
    /// The mean squared distance to the neighbors.
    pub distance: f32,
    /// The log odds of a cell against ambient counts, in the modality where they are highest.
    pub cell_logit: f32,
}

/// The reference's typical values, in the query's modalities.
pub struct ScoreModel {
    mean_distance: f32,
    /// For each of the space's modalities.
    signals: Vec<(SignalModel, Option<AmbientModel>)>,
    novelty_threshold: f32,
}

impl ScoreModel {
    /// `knn` has the neighbors of a sample of reference cells among the others.
    pub fn fit<B: Backend>(space: &ReferenceSpace<B>, knn: &KnnResult) -> Result<Self> {
        let fit_modality = |&modality: &usize| {
            let signal = SignalModel::new(space.get_encoder(modality), space.points.signals.column(modality));
            Ok((signal, AmbientModel::fit(space, modality)?))
        };
        Ok(Self {
            mean_distance: knn.distances.mean().unwrap_or(1.0) + DISTANCE_FLOOR,
            signals: space.modalities.iter().map(fit_modality).collect::<Result<_>>()?,
            novelty_threshold: 0.0,
        })
    }

    /// Sets the threshold from the `evidence` of a sample of reference cells.
    pub fn calibrate(&mut self, evidence: &[Evidence], platform_distance: f32) {
        let margin = (platform_distance / self.mean_distance).ln().max(MIN_NOVELTY_MARGIN);
        let novelties = evidence.iter().map(|evidence| evidence.novelty).collect();
        self.novelty_threshold = compute_quantile(novelties, NOVELTY_QUANTILE) + margin;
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
        let compare = |(&modality, (signal, ambient)): (&usize, &(SignalModel, Option<AmbientModel>))| {
            let scores = cells.compute_scores(modality, space.get_encoder(modality));
            let (means, signals) =
                (means.slice(s![.., cells.components.columns(modality)]), cells.signals.column(modality));
            let log_ratios =
                ambient.as_ref().map(|ambient| ambient.compute_log_ratios(scores.view(), signals));
            (signal.compare(scores.view(), signals, means, knn), log_ratios)
        };
        let comparisons = Vec::from_iter(space.modalities.iter().zip(&self.signals).map(compare));
        let spacings = space.model.reference_cells.relative_spacings.view().insert_axis(Axis(1));
        let spacings: Array2<f32> = average_neighbors(spacings, knn);
        let [distance_weight, gain_weight, rare_weight, uncertainty_weight, noise_weight] = [
            get_weight("score_distance", 1.0),
            get_weight("score_gain", GAIN_WEIGHT),
            get_weight("score_rare_features", RARE_FEATURE_WEIGHT),
            get_weight("score_uncertainty", UNCERTAINTY_WEIGHT),
            get_weight("score_noise", 1.0),
        ];
        let evidence = Zip::indexed(knn.distances.rows()).par_map_collect(|cell, distances| {
            let distance = distances.sum() / distances.len() as f32 + DISTANCE_FLOOR;
            // Halfway, on a log scale, between the reference's mean distance and its local value.
            let mut expected = self.mean_distance * spacings[[cell, 0]].sqrt();
            let (mut novelty, mut cell_logit) = (uncertainty_weight * uncertainties[cell], f32::MIN);
            for (&modality, (comparisons, log_ratios)) in space.modalities.iter().zip(&comparisons) {
                let (weight, comparison) = (weights[[cell, modality]], comparisons[cell]);
                novelty +=
                    weight * (rare_weight * comparison.log_rare_ratio - gain_weight * comparison.log_gain);
                expected += weight * noise_weight * comparison.extra_noise;
                let logit =
                    log_ratios.as_ref().map_or(f32::MAX, |log_ratios| log_ratios[cell] - AMBIENT_LOG_ODDS);
                cell_logit =
                    cell_logit.max(logit.min(GAIN_SLOPE * (comparison.log_gain - AMBIENT_GAIN.ln())));
            }
            Evidence { novelty: novelty + distance_weight * (distance / expected).ln(), distance, cell_logit }
        });
        evidence.to_vec()
    }

    pub fn compute_score(&self, Evidence { novelty, cell_logit, .. }: Evidence) -> f32 {
        let apply_logistic = |x: f32| 1.0 / (1.0 + (-x).exp());
        apply_logistic(NOVELTY_SLOPE * (self.novelty_threshold - novelty)) * apply_logistic(cell_logit)
    }
}

/// Zero if there are no `values`.
pub fn compute_quantile(mut values: Vec<f32>, level: f32) -> f32 {
    let index = (level * values.len() as f32) as usize;
    if values.is_empty() { 0.0 } else { *values.select_nth_unstable_by(index, f32::total_cmp).1 }
}
