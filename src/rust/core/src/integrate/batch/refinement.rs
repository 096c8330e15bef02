//! What the common offsets leave: a local offset in each soft cluster, and a gain, for each merge of the tree.

use compute::cpu::multiply_matrices;
use compute::{AffineMap, Context, Cpu, Result, SoftClusters};
use ndarray::{Array1, Array2, Zip, s};

use super::clusters::{ClusterSums, assign_cells, normalize_cells};
use super::contrast::Contrast;
use super::gain::fit_gains;
use super::hierarchy::Hierarchy;
use super::pairs::MutualPairs;
use super::tree::MAX_NODE_ROW_COUNT;
use crate::ablation::is_enabled;
use crate::integrate::Components;

/// A merge that may compare fewer cells than this gets neither pairs nor a gain. Higher values save time with many
/// small batches.
const MIN_CELL_COUNT: usize = 250;
/// A merge whose smaller side has fewer cells than this gets no local offsets. Higher values fit less noise.
const MIN_LOCAL_CELL_COUNT: usize = 40;

/// A large common offset allows large local ones only up to this multiple of the variance that the clusters showed
/// around it. Higher values merge more related types that are each on one side only.
const MAX_RESIDUAL_RATIO: f32 = 4.0;

/// What to add to the cells of one group.
#[derive(Clone)]
pub struct Correction {
    /// Clusters x columns.
    pub offsets: Array2<f32>,
    /// For each modality, the map from a cell's leading components to their change. It may be empty.
    pub gains: Vec<AffineMap>,
}

impl Correction {
    fn add(mut self, other: &Self) -> Self {
        self.offsets += &other.offsets;
        if self.gains.is_empty() {
            self.gains = other.gains.clone();
            return self;
        }
        for (gain, AffineMap { matrix, offset }) in self.gains.iter_mut().zip(&other.gains) {
            gain.offset += offset;
            gain.matrix = [gain.matrix.take(), matrix.clone()].into_iter().flatten().reduce(|a, b| a + b);
        }
        self
    }
}

/// One round, on the sample's `cells`. Each function returns a correction for each group.
pub struct Refinement<'a> {
    pub context: Context<'a, Cpu>,
    pub hierarchy: &'a Hierarchy,
    pub cells: &'a Components,
    pub clusters: &'a SoftClusters,
}

impl Refinement<'_> {
    /// From mutual nearest neighbors by cosine, which reach across the gaps that clusters do not span.
    pub fn match_pairs(&self) -> Result<Vec<Correction>> {
        self.distribute(|index| {
            let merge = &self.hierarchy.tree.merges[index];
            let count = merge.scale_count(MAX_NODE_ROW_COUNT);
            if count < MIN_CELL_COUNT || !is_enabled("batch_pairs") {
                return Ok(None);
            }
            let sides = merge.select_sides(self.cells, count);
            let pairs = MutualPairs::find(self.context, sides.clone().map(normalize_cells).each_ref())?;
            let memberships = sides.each_ref().map(|cells| assign_cells(self.clusters, cells));
            let contrast =
                Contrast::new(pairs.sum_clusters(sides.each_ref(), memberships.each_ref()).each_ref());
            let inlier_weights = self.compute_inlier_weights(index, &contrast);
            let offsets = contrast.shrink(&inlier_weights);
            Ok(Some(merge.get_steps().map(|step| Correction { offsets: &offsets * step, gains: Vec::new() })))
        })
    }

    /// From the means and covariances of the clusters' cells, which are less noisy than pairs.
    pub fn match_moments(&self, rows_of_group: &[Vec<usize>]) -> Result<Vec<Correction>> {
        let sums = ClusterSums::sum_groups(self.clusters, self.cells, None, rows_of_group);
        let sums = self.hierarchy.tree.accumulate(sums, ClusterSums::add);
        self.distribute(|index| {
            let merge = &self.hierarchy.tree.merges[index];
            let sides = merge.children.map(|child| &sums[child]);
            let mut contrast = Contrast::new(sides);
            let (inlier_weights, mut gains) = (self.compute_inlier_weights(index, &contrast), Vec::new());
            let count = merge.scale_count(MAX_NODE_ROW_COUNT);
            if merge.rows.iter().all(|rows| rows.len().min(count) >= MIN_CELL_COUNT)
                && is_enabled("batch_gain")
            {
                let cells = merge.select_sides(self.cells, count);
                gains = fit_gains(cells.each_ref(), self.clusters, &inlier_weights)?;
                let means = sums[rows_of_group.len() + index].compute_means();
                for (modality, AffineMap { matrix, offset }) in gains.iter().enumerate() {
                    let (Some(matrix), start) = (matrix, self.cells.columns(modality).start) else {
                        continue;
                    };
                    let columns = s![.., start..start + offset.len()];
                    let explained = multiply_matrices(means.slice(columns), matrix.view()) + offset;
                    contrast.differences.slice_mut(columns).scaled_add(-1.0, &explained);
                }
            }
            let (offsets, steps) =
                (split_offsets(contrast.shrink(&inlier_weights), sides), merge.get_steps());
            let scale_gains = |step: f32| {
                let scale = |AffineMap { matrix, offset }: &AffineMap| AffineMap {
                    matrix: matrix.as_ref().map(|matrix| matrix * step),
                    offset: offset * step,
                };
                gains.iter().map(scale).collect()
            };
            let [first, second] = offsets;
            Ok(Some(
                [(first, steps[0]), (second, steps[1])]
                    .map(|(offsets, step)| Correction { offsets, gains: scale_gains(step) }),
            ))
        })
    }

    fn compute_inlier_weights(&self, merge_index: usize, contrast: &Contrast) -> Array1<f32> {
        let translation = &self.hierarchy.translations[merge_index];
        let common_size = translation.compute_size().min(MAX_RESIDUAL_RATIO * translation.residual);
        contrast.compute_inlier_weights(common_size, translation.scatter)
    }

    /// Sums the corrections of the merges that have a batch effect.
    fn distribute(
        &self,
        fit_merge: impl Fn(usize) -> Result<Option<[Correction; 2]>> + Sync,
    ) -> Result<Vec<Correction>> {
        let zero = Correction { offsets: Array2::zeros(self.clusters.centroids.dim()), gains: Vec::new() };
        let compute_terms = |index: usize| {
            self.context.progress.check()?;
            let has_enough_cells =
                self.hierarchy.tree.merges[index].rows.iter().all(|rows| rows.len() >= MIN_LOCAL_CELL_COUNT);
            if has_enough_cells && self.hierarchy.translations[index].has_batch_effect() {
                fit_merge(index)
            } else {
                Ok(None)
            }
        };
        self.hierarchy.tree.distribute(zero, compute_terms, Correction::add)
    }
}

/// What to add to each side so that `differences`, clusters x columns, vanish and no cluster's mean moves.
pub fn split_offsets(differences: Array2<f32>, [first, second]: [&ClusterSums; 2]) -> [Array2<f32>; 2] {
    let step = Zip::from(&differences).and(&first.counts).and(&second.counts);
    let step = step.map_collect(|difference, a, b| difference * b / (a + b + 1e-20));
    let remainder = -differences + &step;
    [step, remainder]
}
