//! Mutual nearest neighbors (MNN, Haghverdi et al. 2018) between two sets of cells.

use compute::cpu::multiply_matrices;
use compute::random::create_rng;
use compute::{Context, Cpu, Result};
use ndarray::{Array2, Axis, s};

use super::clusters::ClusterSums;
use crate::integrate::{Components, NeighborOptions};

/// Higher values mix batches further, and pair more cells of a type that only one side has.
pub const NEIGHBOR_COUNT: usize = 8;

/// Each pair's row in the first side, and in the second.
pub struct MutualPairs(pub Vec<[usize; 2]>);

impl MutualPairs {
    /// By Euclidean distance. The cells of a pair have a modality in common.
    pub fn find(context: Context<Cpu>, [first, second]: [&Components; 2]) -> Result<Self> {
        let options =
            NeighborOptions { unweighted_neighbor_count: NEIGHBOR_COUNT, ..NeighborOptions::default() };
        // The sides are small enough for an exact search, which draws no random number.
        let search = |reference, query| {
            options
                .find_unweighted_neighbors(context, reference, query, &mut create_rng(0, 0))
                .map(|knn| knn.indices)
        };
        let (forward, backward) = rayon::join(|| search(second, first), || search(first, second));
        let (forward, backward) = (forward?, backward?);
        let is_mutual = |&[row, other]: &[usize; 2]| {
            backward.row(other).iter().any(|&neighbor| neighbor as usize == row)
                && first.modalities().any(|m| first.present[[row, m]] && second.present[[other, m]])
        };
        Ok(Self(
            forward
                .indexed_iter()
                .map(|((row, _), &other)| [row, other as usize])
                .filter(is_mutual)
                .collect(),
        ))
    }

    /// The number of distinct cells of one side that have a partner.
    pub fn count_cells(&self, side: usize) -> usize {
        let mut rows = Vec::from_iter(self.0.iter().map(|pair| pair[side]));
        rows.sort_unstable();
        rows.dedup();
        rows.len()
    }

    /// For each side, the sums of the paired cells in the modalities that both cells of a pair have. A pair has
    /// the mean of its two cells' `memberships`, which are cells x clusters.
    pub fn sum_clusters(&self, sides: [&Components; 2], memberships: [&Array2<f32>; 2]) -> [ClusterSums; 2] {
        let cluster_count = memberships[0].ncols();
        [0, 1].map(|side| {
            let mut result = ClusterSums::zeros((cluster_count, sides[side].values.ncols()));
            let mut weights = Array2::zeros(memberships[side].dim());
            let mut previous_pairs = None;
            for modality in sides[side].modalities() {
                let has_modality = |pair: &&[usize; 2]| (0..2).all(|i| sides[i].present[[pair[i], modality]]);
                let pairs = Vec::from_iter(self.0.iter().filter(has_modality));
                if previous_pairs.as_ref() != Some(&pairs) {
                    weights.fill(0.0);
                    for pair in &pairs {
                        let [first, second] = [0, 1].map(|i| memberships[i].row(pair[i]));
                        ndarray::azip!((sum in weights.row_mut(pair[side]), a in first, b in second) *sum += 0.5 * (a + b));
                    }
                }
                let columns = s![.., sides[side].columns(modality)];
                result.sums.slice_mut(columns).assign(&multiply_matrices(weights.t(), sides[side].block(modality)));
                result.counts.slice_mut(columns).assign(&weights.sum_axis(Axis(0)).insert_axis(Axis(1)));
                previous_pairs = Some(pairs);
            }
            result
        })
    }
}
