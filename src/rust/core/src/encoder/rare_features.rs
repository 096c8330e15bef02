//! The features that the training cells hardly express. A cell of a type that they lack has counts in them.

use crate::preprocess::FeatureStatistics;

/// The rare features hold this fraction of the counts. Higher values lower the sampling noise of a cell's count, and
/// dilute the markers of a missing type.
const RARE_COUNT_FRACTION: f64 = 0.01;
const BISECTION_STEP_COUNT: usize = 16;

/// For each of the assay's features: `1 / (1 + mean / cutoff)` if it is among `features`, and zero otherwise. The
/// weighted means sum to `RARE_COUNT_FRACTION` of the total.
pub fn compute_rare_weights(
    FeatureStatistics { means, .. }: &FeatureStatistics,
    features: &[u32],
) -> Vec<f32> {
    let selected_means = Vec::from_iter(features.iter().map(|&feature| means[feature as usize]));
    let total: f64 = selected_means.iter().sum();
    let (mut low, mut high) = (1e-12 * total + 1e-20, total + 1e-20);
    for _ in 0..BISECTION_STEP_COUNT {
        let cutoff = (low * high).sqrt();
        let rare_total: f64 = selected_means.iter().map(|mean| mean * cutoff / (cutoff + mean)).sum();
        *(if rare_total < RARE_COUNT_FRACTION * total { &mut low } else { &mut high }) = cutoff;
    }
    let mut weights = vec![0.0; means.len()];
    for (&feature, mean) in features.iter().zip(selected_means) {
        weights[feature as usize] = (low / (low + mean)) as f32;
    }
    weights
}
