//! The mapping score: the product of three logistic factors, for a known cell type, a singlet, and enough counts.

use compute::KnnResult;
use compute::cpu::average_neighbors;
use compute::cpu::multiply_matrices;
use compute::rows::hstack;
use ndarray::{Array1, Array2, Zip, s};
use rayon::prelude::*;

use super::ScoreOptions;
use super::space::{LocatedCells, PanelSpace, normalize_vector};

/// The logits of the three factors.
pub type Logits = [f32; 3];

/// What the score of one cell is computed from. The fields from `log_gain_deficit` on come from RNA and ATAC
/// counts only.
#[derive(Debug, Default)]
struct ScoreFeatures {
    /// The log mean squared distance to the neighbors.
    log_distance: f32,
    /// One less the sum of the squared modality weights. Neighbors in several modalities at once are farther.
    multimodality: f32,
    /// The highest partial cosine similarity to a cluster of another type, given the neighbors' direction.
    second_similarity: f32,
    /// The log factor by which the cell falls short of its neighbors, along their direction. Doublets and ambient
    /// RNA lie between types.
    log_gain_deficit: f32,
    /// The log of observed over expected counts in the features that the reference hardly expresses.
    log_rare_ratio: f32,
    /// The log sampling variance of the cell's direction, which explains some of its distance.
    log_noise: f32,
    depth: Option<f32>,
}

impl ScoreFeatures {
    fn compute_logits(&self, options: &ScoreOptions) -> Logits {
        let known_type = options.known_type_intercept
            + options.log_distance * self.log_distance
            + options.known_type_multimodality * self.multimodality
            + options.log_rare_ratio * self.log_rare_ratio
            + options.log_noise * self.log_noise;
        let singlet = options.singlet_intercept
            + options.singlet_multimodality * self.multimodality
            + options.second_similarity * self.second_similarity
            + options.log_gain_deficit * self.log_gain_deficit;
        let depth = self
            .depth
            .map_or(f32::INFINITY, |depth| options.depth_intercept + options.log_depth * depth.ln_1p());
        [known_type, singlet, depth]
    }
}

/// The means over each cell's neighbors in one space.
struct Neighborhoods {
    scores: Array2<f32>,
    rare_rates: Array1<f32>,
    directions: Array2<f32>,
    /// Cells x clusters: the cosine similarities of `directions` to the centroids.
    similarities: Array2<f32>,
}

impl Neighborhoods {
    fn new(space: &PanelSpace, knn: &KnnResult) -> Self {
        let (means, rank) = (average_neighbors(space.summaries.view(), knn), space.rank());
        let mut directions = hstack(&[means.slice(s![.., ..=rank])]);
        Zip::from(directions.rows_mut()).par_for_each(normalize_vector);
        Self {
            scores: hstack(&[means.slice(s![.., rank + 1..2 * rank + 1])]),
            rare_rates: means.column(2 * rank + 1).to_owned(),
            similarities: multiply_matrices(directions.view(), space.centroids.t()),
            directions,
        }
    }
}

pub fn compute_logits(
    spaces: &[PanelSpace],
    cells: &LocatedCells,
    knn: &KnnResult,
    options: &ScoreOptions,
) -> Vec<Logits> {
    let neighborhoods = Vec::from_iter(spaces.iter().map(|space| Neighborhoods::new(space, knn)));
    let compute_features = |cell: usize| {
        let weights = cells.weights.row(cell);
        let count_weight: f32 =
            spaces.iter().zip(weights).map(|(space, weight)| f32::from(space.has_counts) * weight).sum();
        let mut features = ScoreFeatures {
            log_distance: (knn.distances.row(cell).mean().unwrap_or(0.0) + options.distance_floor).ln(),
            multimodality: 1.0 - weights.dot(&weights),
            ..ScoreFeatures::default()
        };
        for (index, (space, neighbors)) in spaces.iter().zip(&neighborhoods).enumerate() {
            let first_similarity = cells.points[index].row(cell).dot(&neighbors.directions.row(cell));
            let similarities =
                cells.similarities[index].row(cell).into_iter().zip(neighbors.similarities.row(cell));
            let second_similarity = similarities
                .filter(|(_, overlap)| **overlap < options.max_second_similarity)
                .map(|(similarity, overlap)| {
                    (similarity - first_similarity * overlap) / (1.0 - overlap * overlap).max(1e-3).sqrt()
                })
                .fold(0.0, f32::max);
            features.second_similarity += weights[index] * second_similarity;
            if !space.has_counts {
                continue;
            }
            let (encoded, weight) =
                (&cells.cells[index], weights[index] / count_weight.max(f32::MIN_POSITIVE));
            let (scores, expected, depth) =
                (encoded.scores.row(cell), neighbors.scores.row(cell), encoded.depths[cell]);
            let gain = scores.dot(&expected) / expected.dot(&expected).max(1e-30);
            features.log_gain_deficit -= weight * gain.clamp(options.min_gain, 1.0).ln();
            let exposure = (depth + 1.0) * space.rare_coverage;
            let expected_rate = 0.5 * (neighbors.rare_rates[cell] + space.mean_rare_rate);
            features.log_rare_ratio +=
                weight * ((encoded.rare_rates[cell] * exposure).ln_1p() - (expected_rate * exposure).ln_1p());
            let noise = 1.0 / ((depth + 1.0) * scores.dot(&scores) + 1.0);
            features.log_noise += weight * ((noise + options.noise_floor) / options.typical_noise).ln();
            *features.depth.get_or_insert(0.0) += depth;
        }
        features
    };
    (0..cells.weights.nrows())
        .into_par_iter()
        .map(|cell| compute_features(cell).compute_logits(options))
        .collect()
}

/// What to add to each logit so that the reference's own held-out cells score high. It is zero unless the
/// reference is shallow, noisy or has little structure, where the fitted intercepts would reject good cells.
pub fn calibrate_intercepts(held_out: &[Logits], options: &ScoreOptions) -> Logits {
    std::array::from_fn(|factor| {
        let mut logits = Vec::from_iter(held_out.iter().map(|logits| logits[factor]));
        logits.sort_by(f32::total_cmp);
        let quantile = logits.get((options.calibration_quantile * logits.len() as f32) as usize);
        quantile.map_or(0.0, |quantile| (options.calibration_logit - quantile).max(0.0))
    })
}

pub fn compute_score(logits: Logits, intercepts: Logits) -> f32 {
    logits.iter().zip(intercepts).map(|(logit, intercept)| 1.0 / (1.0 + (-logit - intercept).exp())).product()
}
