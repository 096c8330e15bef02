//! Whether the offset between two sets of cells is a batch effect.
//!
//! Mutual nearest neighbors exist between any two sets, so they alone show nothing. Sizes are squared Euclidean
//! norms, in units of the scatter within a cluster.

use compute::cpu::multiply_matrices;
use ndarray::{Array1, Array2, Axis, Zip};

/// Two clusters are distinct if their squared distance exceeds this. Higher values keep more related types apart
/// whose subtypes are alike, and leave more batches with few types uncorrected.
const MIN_DISTINCT_SIZE: f32 = 2.5;
/// Distinct clusters agree if the cosine between their differences on the two sides exceeds this. Higher values
/// reject larger gains.
const MIN_COSINE: f32 = 0.5;
/// A larger offset needs more clusters: this much distinctness for each unit of size, from that of two clusters with
/// 80% and 20% of the pairs to that of three equal ones. Higher values reject more offsets.
const DISTINCTNESS_PER_SIZE: f32 = 0.15;
const DISTINCTNESS_RANGE: [f32; 2] = [0.32, 0.65];
/// The clusters' differences may vary by this fraction of the offset's size, beyond sampling. Higher values take
/// unrelated differences between neighboring types for one offset.
const MAX_DISTINCT_RESIDUAL_FRACTION: f32 = 0.5;
/// The threshold on coverage x directness. Both are low where the sides hold neighboring types, and only touch. Higher
/// values also reject batches with few shared cells.
const MIN_CONTACT: f32 = 0.06;
/// Within a single type, the subclusters of both sides must agree up to this fraction of their variance. Higher values
/// join more replicates of a sorted type, and then also related types.
const MAX_MISMATCH: f32 = 0.08;
/// That agreement needs this coverage. Higher values reject more sides that only touch.
const MIN_COVERAGE: f32 = 0.2;
/// It supports an offset up to this size. Higher values also join related types whose subtypes are alike.
const MAX_SINGLE_TYPE_SIZE: f32 = 4.0;
/// An offset is always accepted below this size plus this multiple of its sampling variance. Higher values merge the
/// stages of a time course.
const NEGLIGIBLE_SIZE: f32 = 0.05;
const NEGLIGIBLE_VARIANCE_RATIO: f32 = 4.0;
/// Without shared structure, an offset is accepted up to the first size, or up to the second if offsets that large were
/// supported within the two sides. Higher values merge closer types.
const SMALL_SIZES: [f32; 2] = [1.25, 3.5];
/// Such an offset needs this directness. Higher values reject more offsets that lie along a trajectory.
const MIN_DIRECTNESS: f32 = 0.6;
/// It may leave this fraction of its size as differences between clusters. Higher values merge closer types.
const MAX_RESIDUAL_FRACTION: f32 = 0.07;

#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    pub size: f32,
    /// The sampling variance of the offset.
    pub variance: f32,
    /// The size of the first round's offset over that of the last. It is high if there is a gap between the sides, and
    /// low if they touch and then slide along each other.
    pub directness: f32,
    /// The number of pairs, over the most that the smaller side could have.
    pub coverage: f32,
    /// The probability that two random pairs are in distinct clusters, which differ in the same way on both sides.
    pub distinctness: f32,
    /// The variance of the clusters' differences.
    pub residual: f32,
    /// That variance, over the summed variances of the clusters' means on each side.
    pub mismatch: f32,
}

/// The paired cells, by cluster.
pub struct PairedClusters {
    /// For each side, clusters x columns, in units of the square root of the scatter.
    pub means: [Array2<f32>; 2],
    pub sizes: Array1<f32>,
    /// Each cluster's weight in the offset, for each of its pairs.
    pub inlier_weights: Array1<f32>,
}

impl Evidence {
    pub fn new(clusters: &PairedClusters, [first_size, size, variance]: [f32; 3], coverage: f32) -> Self {
        let normalize = |weights: Array1<f32>| &weights / (weights.sum() + 1e-20);
        let (fractions, weights) =
            (normalize(clusters.sizes.clone()), normalize(&clusters.sizes * &clusters.inlier_weights));
        let [first, second] = clusters.means.each_ref().map(|means| means - &weights.dot(means));
        let differences = &second - &first;
        let lengths = (multiply_edges(&first, &first) * multiply_edges(&second, &second)).sqrt();
        let is_distinct =
            Zip::from(&lengths).and(&multiply_edges(&first, &second)).map_collect(|&length, &product| {
                f32::from(length > MIN_DISTINCT_SIZE && product > MIN_COSINE * length)
            });
        let compute_variance = |values: &Array2<f32>| weights.dot(&values.pow2().sum_axis(Axis(1)));
        let residual = compute_variance(&differences);
        Self {
            size,
            variance,
            directness: (first_size / (size + 1e-20)).min(1.0),
            coverage,
            distinctness: fractions.dot(&is_distinct).dot(&fractions),
            residual,
            mismatch: (residual + 1e-6) / (compute_variance(&first) + compute_variance(&second) + 1e-6),
        }
    }

    fn compute_negligible_size(&self) -> f32 {
        NEGLIGIBLE_SIZE + NEGLIGIBLE_VARIANCE_RATIO * self.variance
    }

    /// Whether the offset aligns structure that both sides have. A `leniency` above one lowers the thresholds.
    pub fn aligns_structure(&self, leniency: f32) -> bool {
        let min_distinctness =
            (DISTINCTNESS_PER_SIZE * self.size).clamp(DISTINCTNESS_RANGE[0], DISTINCTNESS_RANGE[1]);
        leniency * self.distinctness > min_distinctness
            && self.residual
                < leniency * MAX_DISTINCT_RESIDUAL_FRACTION * self.size + self.compute_negligible_size()
            && leniency * self.coverage * self.directness > MIN_CONTACT
            || self.mismatch < leniency * MAX_MISMATCH
                && leniency * self.coverage > MIN_COVERAGE
                && self.size < leniency * MAX_SINGLE_TYPE_SIZE
    }

    /// Whether the offset is too small and too uniform to be a difference between types. `known_size` is that of the
    /// largest offset within the sides that aligned structure.
    pub fn is_small(&self, known_size: f32, leniency: f32) -> bool {
        let max_size = leniency * (2.0 * known_size).clamp(SMALL_SIZES[0], SMALL_SIZES[1]);
        self.size < self.compute_negligible_size()
            || self.size < max_size
                && leniency * self.directness > MIN_DIRECTNESS
                && self.residual < leniency * MAX_RESIDUAL_FRACTION * self.size + self.variance
    }
}

/// Entry `(k, l)` is `(a_k - a_l) . (b_k - b_l)`, for the rows of `a` and `b`.
fn multiply_edges(a: &Array2<f32>, b: &Array2<f32>) -> Array2<f32> {
    let products = multiply_matrices(a.view(), b.t());
    Array2::from_shape_fn(products.dim(), |(k, l)| {
        products[[k, k]] + products[[l, l]] - products[[k, l]] - products[[l, k]]
    })
}
