//! Label transfer by a kernel-weighted vote of each cell's reference neighbors.

use compute::KnnResult;
use compute::cpu::compute_neighbor_weights;
use ndarray::{Array2, ArrayView1};
use rayon::prelude::*;

/// The label of a cell that has none.
pub const UNLABELED: u32 = u32::MAX;

pub struct LabelColumn {
    /// For each reference cell, its class or `UNLABELED`.
    pub labels: Vec<u32>,
    pub class_count: usize,
}

pub struct LabelPredictions {
    /// Each cell's most probable class, or `UNLABELED`.
    pub labels: Vec<u32>,
    /// The probability of that label.
    pub scores: Vec<f32>,
    /// Cells x classes, or no columns if they were not requested. What a row lacks of one is for `UNLABELED`.
    pub probabilities: Array2<f32>,
}

impl LabelPredictions {
    pub(super) fn new(cell_count: usize, column_count: usize) -> Self {
        Self {
            labels: vec![UNLABELED; cell_count],
            scores: vec![0.0; cell_count],
            probabilities: Array2::zeros((cell_count, column_count)),
        }
    }
}

/// A sparse distribution over labels.
type Votes = Vec<(u32, f32)>;

pub struct LabelClassifier<'a> {
    labels: &'a [u32],
    /// The fraction of cells that have a label, around a cell that has one.
    labeled_fraction: f32,
    /// The inverse temperature.
    exponent: f32,
}

impl<'a> LabelClassifier<'a> {
    pub fn new(column: &'a LabelColumn, clusters: &[u32], cluster_count: usize) -> Self {
        let mut counts = vec![(0.0, 0.0); cluster_count];
        for (&label, &cluster) in column.labels.iter().zip(clusters) {
            let (labeled_count, size) = &mut counts[cluster as usize];
            (*labeled_count, *size) = (*labeled_count + f64::from(label != UNLABELED), *size + 1.0);
        }
        let labeled_total: f64 = counts.iter().map(|count| count.0).sum();
        let weighted_sum: f64 =
            counts.iter().map(|(labeled, size)| labeled * labeled / f64::max(*size, 1.0)).sum();
        let labeled_fraction = if labeled_total > 0.0 { weighted_sum / labeled_total } else { 1.0 };
        Self { labels: &column.labels, labeled_fraction: labeled_fraction as f32, exponent: 1.0 }
    }

    /// Temperature scaling: takes the one of `exponents` with the lowest penalized Brier score on the reference `cells`,
    /// whose neighbors are `knn`.
    pub fn calibrate(self, cells: &[usize], knn: &KnnResult, exponents: &[f32], penalty: f32) -> Self {
        let votes = self.count_all_votes(knn);
        let compute_brier_score = |exponent: f32| -> f32 {
            let labeled = votes.iter().zip(cells).filter(|(_, cell)| self.labels[**cell] != UNLABELED);
            let compute_error = |(votes, &cell): (&Votes, &usize)| {
                let (label, probability) = find_argmax(&apply_exponent(votes.clone(), exponent));
                (probability - f32::from(label == self.labels[cell])).powi(2)
            };
            labeled.map(compute_error).sum()
        };
        let candidates = exponents
            .iter()
            .map(|&exponent| (exponent, compute_brier_score(exponent) + penalty * exponent.ln().powi(2)));
        Self { exponent: candidates.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(1.0, |best| best.0), ..self }
    }

    /// Writes the prediction for row `i` of `knn` to row `rows[i]` of `output`.
    pub fn predict(&self, knn: &KnnResult, rows: &[usize], output: &mut LabelPredictions) {
        for (votes, &row) in self.count_all_votes(knn).into_iter().zip(rows) {
            let probabilities = apply_exponent(votes, self.exponent);
            (output.labels[row], output.scores[row]) = find_argmax(&probabilities);
            for (label, probability) in probabilities {
                if let Some(output) = output.probabilities.get_mut([row, label as usize]) {
                    *output = probability;
                }
            }
        }
    }

    fn count_all_votes(&self, knn: &KnnResult) -> Vec<Votes> {
        let weights = compute_neighbor_weights(knn);
        (0..weights.nrows())
            .into_par_iter()
            .map(|row| self.count_votes(knn.indices.row(row), weights.row(row)))
            .collect()
    }

    /// Unlabeled neighbors vote for `UNLABELED` as far as they exceed the fraction that is usual around labeled
    /// cells. So an unlabeled type gets no label, while labels that are missing at random cost none.
    fn count_votes(&self, neighbors: ArrayView1<u32>, weights: ArrayView1<f32>) -> Votes {
        let mut votes = Votes::new();
        let labels = neighbors.iter().map(|&cell| self.labels[cell as usize]);
        for (label, &weight) in labels.zip(weights).filter(|vote| vote.0 != UNLABELED) {
            match votes.iter_mut().find(|vote| vote.0 == label) {
                Some(vote) => vote.1 += weight,
                None => votes.push((label, weight)),
            }
        }
        let deficit = self.labeled_fraction - votes.iter().map(|vote| vote.1).sum::<f32>();
        if deficit > 0.0 && neighbors.iter().any(|&cell| self.labels[cell as usize] == UNLABELED) {
            votes.push((UNLABELED, deficit));
        }
        votes
    }
}

/// Raises the votes to `exponent`, and normalizes them to probabilities.
fn apply_exponent(mut votes: Votes, exponent: f32) -> Votes {
    votes.iter_mut().for_each(|vote| vote.1 = vote.1.powf(exponent));
    let total: f32 = votes.iter().map(|vote| vote.1).sum();
    votes.iter_mut().for_each(|vote| vote.1 /= total);
    votes
}

fn find_argmax(votes: &Votes) -> (u32, f32) {
    votes.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1)).expect("every cell has neighbors")
}
