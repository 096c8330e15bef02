//! The operands of operations on rows.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2};

/// Marks a row that an operation leaves unchanged.
pub const NO_GROUP: u32 = u32::MAX;
/// Smaller memberships are skipped when cluster offsets are added.
pub const MIN_MEMBERSHIP: f32 = 1e-3;
/// The floor of a log membership, relative to the largest. It keeps products out of the slow subnormal range.
pub const MIN_LOG_MEMBERSHIP: f32 = -30.0;

#[derive(Clone)]
pub enum RowSelection<'a> {
    Range(Range<usize>),
    Indices(&'a [usize]),
}

impl RowSelection<'_> {
    pub fn count_rows(&self) -> usize {
        match self {
            Self::Range(rows) => rows.len(),
            Self::Indices(rows) => rows.len(),
        }
    }
}

/// Maps a row to `row * matrix + offset`.
#[derive(Clone)]
pub struct AffineMap {
    /// `None` for the identity.
    pub matrix: Option<Array2<f32>>,
    pub offset: Array1<f32>,
}

/// A row's memberships are a softmax of its cosines with the centroids, over the blocks that it has.
pub struct SoftClusters {
    /// Clusters x columns.
    pub centroids: Array2<f32>,
    /// Blocks x clusters: the squared norm of each block of each centroid.
    pub block_norms: Array2<f32>,
    /// The fall in cosine similarity that divides a membership by e.
    pub temperature: f32,
}

pub struct ClusterOffsets<'a> {
    pub clusters: &'a SoftClusters,
    /// For each group, clusters x columns.
    pub offsets: &'a [Array2<f32>],
    /// `NO_GROUP` for a row that has no offsets.
    pub group_of_row: &'a [u32],
    pub block_widths: &'a [usize],
    /// Rows x blocks.
    pub present: ArrayView2<'a, bool>,
}

/// The columns of adjacent blocks, from column zero.
pub fn list_block_columns(block_widths: &[usize]) -> impl Iterator<Item = Range<usize>> {
    block_widths.iter().scan(0, |end, &width| {
        *end += width;
        Some(*end - width..*end)
    })
}
