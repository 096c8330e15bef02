//! The common offset between two sets of cells, by iterative closest points from an offset of zero.

use compute::random::Rng;
use compute::{Context, Cpu, Result};
use ml::cluster::{KmeansOptions, fit_kmeans};
use ndarray::{Array1, Array2, Axis, s};

use super::contrast::Contrast;
use super::evidence::{Evidence, PairedClusters};
use super::pairs::{MutualPairs, NEIGHBOR_COUNT};
use crate::ablation::is_enabled;
use crate::integrate::Components;

/// A translation has few parameters, and so needs few cells of each side. Higher values find smaller shared types.
pub const MAX_CELL_COUNT: usize = 500;
/// Higher values reach larger offsets, and slide further along a trajectory.
const MAX_ROUND_COUNT: usize = 5;
/// The rounds stop at a squared step below this fraction of the scatter, plus the sampling variance.
/// Higher values save time.
const TOLERANCE: f32 = 0.01;
/// Each side is split into this many clusters, of at least `MIN_CLUSTER_SIZE` cells on average. More clusters lower
/// the scatter, which is the unit of the evidence.
const MAX_CLUSTER_COUNT: usize = 10;
const MIN_CLUSTER_SIZE: usize = 10;
/// The sides coincide if the first squared offset is below this multiple of its sampling variance. Higher values
/// leave larger batch effects in place.
pub const MIN_VARIANCE_RATIO: f32 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    /// Cells of both sides already coincide, so there is no batch effect.
    Coincident,
    /// The offset aligns structure that both sides have.
    Aligned,
    /// The offset is small against the scatter within a type.
    Close,
    /// Nothing shows that the sides share a type.
    Disjoint,
}

pub struct Translation {
    pub relation: Relation,
    /// The second side minus the first. It is zero unless a batch effect was accepted.
    pub offset: Array1<f32>,
    /// The variance of the paired cells within their clusters, summed over columns.
    pub scatter: f32,
    /// The variance of the clusters' differences around the offset.
    pub residual: f32,
    /// The first round's squared offset over its sampling variance, or infinity if the sides have no pairs.
    pub variance_ratio: f32,
}

impl Translation {
    pub fn has_batch_effect(&self) -> bool {
        matches!(self.relation, Relation::Aligned | Relation::Close)
    }

    pub fn compute_size(&self) -> f32 {
        self.offset.dot(&self.offset)
    }

    /// `known_size` is the squared norm of the largest `Aligned` offset within either side. A `leniency` above one
    /// accepts weaker evidence.
    pub fn fit(
        context: Context<Cpu>,
        sides: [&Components; 2],
        known_size: f32,
        leniency: f32,
        rng: &mut Rng,
    ) -> Result<Self> {
        let mut offset = Array1::zeros(sides[0].values.ncols());
        let mut result = Self {
            relation: Relation::Disjoint,
            offset: offset.clone(),
            scatter: 0.0,
            residual: 0.0,
            variance_ratio: f32::INFINITY,
        };
        let smaller_count = sides[0].cell_count().min(sides[1].cell_count());
        if smaller_count == 0 {
            return Ok(result);
        }
        let partitions =
            [Partition::fit(context, sides[0], 0, rng)?, Partition::fit(context, sides[1], 1, rng)?];
        let (mut shifted, mut first_size) = (sides[0].clone(), 0.0);
        for round in 1.. {
            let pairs = MutualPairs::find(context, [&shifted, sides[1]])?;
            if pairs.0.is_empty() {
                break;
            }
            let sums =
                pairs.sum_clusters(sides, partitions.each_ref().map(|partition| &partition.memberships));
            let (contrast, scatter) =
                (Contrast::new(sums.each_ref()), compute_scatter(sides, &partitions, &pairs));
            let (next_offset, inlier_weights) = contrast.fit_common_offset(offset.clone(), scatter);
            let (step, size) = (&next_offset - &offset, next_offset.dot(&next_offset));
            let variance = [0, 1].map(|side| scatter / pairs.count_cells(side) as f32).iter().sum::<f32>();
            if round == 1 {
                (first_size, result.variance_ratio) = (size, size / variance);
            }
            if result.variance_ratio < MIN_VARIANCE_RATIO {
                return Ok(Self { relation: Relation::Coincident, scatter, ..result });
            }
            offset = next_offset;
            if round < MAX_ROUND_COUNT && step.dot(&step) > TOLERANCE * scatter + variance {
                shift_cells(&mut shifted, &step, None);
                continue;
            }
            let means = sums.each_ref().map(|sums| sums.compute_means() / scatter.sqrt());
            let evidence = Evidence::new(
                &PairedClusters { means, sizes: contrast.compute_sizes(), inlier_weights },
                [first_size, size, variance].map(|size| size / scatter),
                pairs.0.len() as f32 / (NEIGHBOR_COUNT * smaller_count) as f32,
            );
            result.residual = evidence.residual * scatter;
            if evidence.aligns_structure(leniency) || !is_enabled("batch_evidence") {
                return Ok(Self { relation: Relation::Aligned, offset, scatter, ..result });
            }
            if evidence.is_small(known_size / scatter, leniency) {
                return Ok(Self { relation: Relation::Close, offset, scatter, ..result });
            }
            break;
        }
        Ok(result)
    }
}

/// Adds `offset` to the modalities that each cell has, in the `rows` or in all.
pub fn shift_cells(cells: &mut Components, offset: &Array1<f32>, rows: Option<&[usize]>) {
    for modality in cells.modalities() {
        let columns = cells.columns(modality);
        let (offset, mut block) =
            (offset.slice(s![columns.clone()]), cells.values.slice_mut(s![.., columns]));
        for index in 0..rows.map_or(block.nrows(), <[usize]>::len) {
            let row = rows.map_or(index, |rows| rows[index]);
            if cells.present[[row, modality]] {
                block.row_mut(row).scaled_add(1.0, &offset);
            }
        }
    }
}

/// The k-means clusters of one side.
struct Partition {
    /// Cells x the clusters of both sides, as indicators.
    memberships: Array2<f32>,
    /// Cells x modalities: the squared distance to the cluster's mean, corrected for the means that were fitted.
    residuals: Array2<f32>,
}

impl Partition {
    fn fit(context: Context<Cpu>, cells: &Components, side: usize, rng: &mut Rng) -> Result<Self> {
        let cell_count = cells.cell_count();
        let cluster_count = (cell_count / MIN_CLUSTER_SIZE).clamp(1, MAX_CLUSTER_COUNT);
        let options = KmeansOptions { iteration_count: 3, points_per_centroid: 30 };
        let (centroids, labels) = fit_kmeans(context, cells.values.view(), cluster_count, &options, rng)?;
        let (mut memberships, mut squares) =
            (Array2::zeros((cell_count, 2 * MAX_CLUSTER_COUNT)), cells.values.clone());
        for (cell, &label) in labels.iter().enumerate() {
            memberships[[cell, side * MAX_CLUSTER_COUNT + label as usize]] = 1.0;
            squares
                .row_mut(cell)
                .zip_mut_with(&centroids.row(label as usize), |x, mean| *x = (*x - mean).powi(2));
        }
        let mut residuals = Array2::zeros(cells.present.dim());
        for modality in cells.modalities() {
            residuals
                .column_mut(modality)
                .assign(&squares.slice(s![.., cells.columns(modality)]).sum_axis(Axis(1)));
        }
        let correction = cell_count as f32 / (cell_count - cluster_count).max(1) as f32;
        Ok(Self { memberships, residuals: residuals * correction })
    }
}

/// The mean residual of the paired cells, in the modalities that both cells of a pair have.
fn compute_scatter(sides: [&Components; 2], partitions: &[Partition; 2], pairs: &MutualPairs) -> f32 {
    let sum_pair = |&[first, second]: &[usize; 2]| -> f32 {
        (sides[0].modalities())
            .filter(|&m| sides[0].present[[first, m]] && sides[1].present[[second, m]])
            .map(|m| partitions[0].residuals[[first, m]] + partitions[1].residuals[[second, m]])
            .sum()
    };
    pairs.0.iter().map(sum_pair).sum::<f32>() / (2 * pairs.0.len()) as f32 + 1e-12
}
