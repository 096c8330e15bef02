//! Label transfer by a kernel-weighted vote of each cell's reference neighbors.

use compute::cpu::{average_neighbors, compute_kernel_weights, multiply_matrices};
use compute::{Backend, KnnResult, Result};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, aview1, s};
use rayon::prelude::*;

use super::discriminant::Discriminant;
use super::space::ReferenceSpace;
use crate::ablation::get_weight;
use crate::embedding::VoteOptions;

/// The label of a cell that has none.
pub const UNLABELED: u32 = u32::MAX;
/// The bandwidth of the vote by class centroids, as a multiple of the cell's distance from the nearest one.
const CENTROID_BANDWIDTH: f32 = 0.4;
const MIN_CENTROID_DISTANCE: f32 = 0.02;
/// Smaller votes by centroids are dropped, which keeps the votes sparse.
const MIN_CENTROID_VOTE: f32 = 1e-3;
/// The labeled cells from which the usual fraction of labeled neighbors is estimated.
const MAX_SAMPLE_SIZE: usize = 300;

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

    pub(super) fn assign(&mut self, cell: usize, votes: &Votes) {
        (self.labels[cell], self.scores[cell]) = votes.find_argmax();
        for &(label, probability) in &votes.0 {
            if let Some(output) = self.probabilities.get_mut([cell, label as usize]) {
                *output = probability;
            }
        }
    }
}

/// A sparse distribution over labels.
#[derive(Clone, Default)]
pub struct Votes(Vec<(u32, f32)>);

impl Votes {
    fn add(&mut self, label: u32, weight: f32) {
        match self.0.iter_mut().find(|vote| vote.0 == label) {
            Some(vote) => vote.1 += weight,
            None => self.0.push((label, weight)),
        }
    }

    fn sum(&self) -> f32 {
        self.0.iter().map(|vote| vote.1).sum()
    }

    fn rescale(&mut self, total: f32) {
        let scale = total / self.sum().max(f32::MIN_POSITIVE);
        self.0.iter_mut().for_each(|vote| vote.1 *= scale);
    }

    pub fn find_argmax(&self) -> (u32, f32) {
        self.0.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1)).expect("every cell has neighbors")
    }

    /// Adds `factor` times the `other` votes.
    pub fn add_scaled(&mut self, factor: f32, other: &Self) {
        other.0.iter().for_each(|&(label, weight)| self.add(label, factor * weight));
    }
}

pub struct LabelClassifier<'a> {
    labels: &'a [u32],
    /// The factor on each class's votes by neighbors.
    class_weights: Array1<f32>,
    /// The factor on each class's vote by its centroid.
    class_priors: Array1<f32>,
    /// The fraction of cells that have a label, around a cell that has one.
    labeled_fraction: f32,
    discriminant: Discriminant,
    /// The reference cells under `discriminant`.
    points: Array2<f32>,
    /// The number of neighbors that vote under each metric.
    voter_count: usize,
    options: VoteOptions,
}

impl<'a> LabelClassifier<'a> {
    /// `points` are the result of `ReferenceSpace::join_modalities` on the reference cells.
    pub fn fit<B: Backend>(
        space: &ReferenceSpace<B>,
        points: ArrayView2<f32>,
        column: &'a LabelColumn,
        voter_count: usize,
    ) -> Result<Self> {
        let labels = &column.labels[..];
        let labeled = Vec::from_iter((0..labels.len()).filter(|&cell| labels[cell] != UNLABELED));
        let mut sizes = Array1::<f32>::zeros(column.class_count);
        labeled.iter().for_each(|&cell| sizes[labels[cell] as usize] += 1.0);
        let mut labeled_fraction = 1.0;
        if !labeled.is_empty() && labeled.len() < labels.len() {
            let sample =
                Vec::from_iter(labeled.iter().copied().step_by(labeled.len().div_ceil(MAX_SAMPLE_SIZE)));
            let is_labeled = aview1(labels).mapv(|label| f32::from(label != UNLABELED)).insert_axis(Axis(1));
            let fractions =
                average_neighbors(is_labeled.view(), &space.search_reference(&sample, voter_count)?.knn);
            labeled_fraction = fractions.mean().unwrap_or(1.0).max(1e-3);
        }
        let exponent = get_weight("class_frequencies", space.model.votes.frequency_exponent);
        let discriminant = Discriminant::fit(points, column)?;
        Ok(Self {
            class_weights: sizes.mapv(|size| size.max(1.0).powf(-exponent)),
            class_priors: sizes.sqrt(),
            points: discriminant.transform(points),
            labels,
            labeled_fraction,
            discriminant,
            voter_count,
            options: space.model.votes,
        })
    }

    /// Each cell's probabilities. Its nearest `candidates` vote, then those that are nearest under the
    /// discriminant metric, and then the centroids.
    pub fn predict(&self, points: ArrayView2<f32>, candidates: &KnnResult) -> Vec<Votes> {
        let (points, count) =
            (self.discriminant.transform(points), self.voter_count.min(candidates.indices.ncols()));
        let discriminant_fraction = get_weight("discriminant", self.options.discriminant_weight);
        let similarities = multiply_matrices(points.view(), self.discriminant.centroids.t());
        let centroid_weight =
            get_weight("class_centroids", self.options.centroid_weight) * self.discriminant.reliability;
        let predict_cell = |ranking: &mut Vec<(f32, u32)>, cell: usize| {
            let (neighbors, point, mut votes) =
                (candidates.indices.row(cell), points.row(cell), Votes::default());
            let nearest = neighbors.iter().copied();
            self.add_votes(
                &mut votes,
                nearest,
                candidates.distances.slice(s![cell, ..count]),
                1.0 - discriminant_fraction,
            );
            let compute_distance = |other: ArrayView1<f32>| other.dot(&other) - 2.0 * other.dot(&point);
            ranking.clear();
            ranking.extend(
                neighbors.iter().map(|&other| (compute_distance(self.points.row(other as usize)), other)),
            );
            ranking.sort_by(|a, b| a.0.total_cmp(&b.0));
            let distances = Array1::from_iter(ranking[..count].iter().map(|entry| entry.0));
            self.add_votes(
                &mut votes,
                ranking.iter().map(|entry| entry.1),
                distances.view(),
                discriminant_fraction,
            );
            self.convert_to_probabilities(votes, similarities.row(cell), centroid_weight)
        };
        (0..points.nrows()).into_par_iter().map_init(Vec::new, predict_cell).collect()
    }

    /// Shares `total` among the leading `neighbors`, which are at these `distances`.
    fn add_votes(
        &self,
        votes: &mut Votes,
        neighbors: impl Iterator<Item = u32>,
        distances: ArrayView1<f32>,
        total: f32,
    ) {
        let scale = total / compute_kernel_weights(distances).sum::<f32>();
        for (neighbor, weight) in neighbors.zip(compute_kernel_weights(distances)) {
            votes.add(self.labels[neighbor as usize], scale * weight);
        }
    }

    /// Unlabeled neighbors vote for `UNLABELED` as far as they exceed the fraction that is usual around labeled
    /// cells. So an unlabeled type gets no label, while labels that are missing at random cost none.
    fn convert_to_probabilities(
        &self,
        mut votes: Votes,
        similarities: ArrayView1<f32>,
        centroid_weight: f32,
    ) -> Votes {
        let unlabeled: f32 = votes.0.extract_if(.., |vote| vote.0 == UNLABELED).map(|vote| vote.1).sum();
        let labeled = if unlabeled > 0.0 { (votes.sum() / self.labeled_fraction).min(1.0) } else { 1.0 };
        votes.0.iter_mut().for_each(|(label, weight)| *weight *= self.class_weights[*label as usize]);
        votes.rescale(1.0 - centroid_weight);
        let nearest = similarities.fold(-1.0f32, |max, &similarity| similarity.max(max));
        let bandwidth = CENTROID_BANDWIDTH * (1.0 - nearest).max(MIN_CENTROID_DISTANCE);
        let weights =
            similarities.mapv(|similarity| ((similarity - nearest) / bandwidth).exp()) * &self.class_priors;
        let scale = centroid_weight / weights.sum().max(f32::MIN_POSITIVE);
        for (label, weight) in (0..).zip(weights).filter(|(_, weight)| scale * weight > MIN_CENTROID_VOTE) {
            votes.add(label, scale * weight);
        }
        votes.rescale(labeled);
        if labeled < 1.0 {
            votes.add(UNLABELED, 1.0 - labeled);
        }
        votes
    }
}

/// Cells x columns: the kernel-weighted mean of the neighbors' `values` that are not NaN, or NaN if none is.
pub fn transfer_values(values: ArrayView2<f32>, knn: &KnnResult) -> Array2<f32> {
    let sums = average_neighbors(values.mapv(|x| if x.is_nan() { 0.0 } else { x }).view(), knn);
    sums / average_neighbors(values.mapv(|x| f32::from(!x.is_nan())).view(), knn)
}
