//! The operands and results of neighbor search.

use ndarray::{Array2, ArrayView2};

use crate::{MatrixBackend, NeighborBackend};

/// A cell of a `CandidateSearch` has at most this many candidates. Higher values raise recall where lists are long.
pub const MAX_CANDIDATE_COUNT: usize = 512;

/// Pads the row of a query that has fewer than `k` candidates.
pub const NO_NEIGHBOR: u32 = u32::MAX;

/// Queries x `k`: each query's nearest points, in order of increasing distance.
#[derive(Clone, Debug)]
pub struct KnnResult {
    pub indices: Array2<u32>,
    pub distances: Array2<f32>,
}

/// Adjacent blocks of the columns of `values`.
pub struct Queries<'a, B: MatrixBackend> {
    pub values: &'a B::Matrix,
    pub first_column: usize,
    pub block_widths: &'a [usize],
    /// Rows x blocks: the weights of the squared distances, or `None` for ones.
    pub weights: Option<&'a B::Matrix>,
}

// A derive would require `B: Copy`.
impl<B: MatrixBackend> Copy for Queries<'_, B> {}

impl<B: MatrixBackend> Clone for Queries<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

/// The inverted lists that each query searches.
pub struct Probes<'a, B: NeighborBackend> {
    /// List `l` is the points `list_offsets[l]..list_offsets[l + 1]`.
    pub list_offsets: &'a [u32],
    /// Each query's nearest lists.
    pub lists: &'a B::Knn,
}

/// A search among cells that are themselves in inverted lists, none of them empty. A cell's candidates are the
/// cells of the lists that it probes.
pub struct CandidateSearch<'a, B: MatrixBackend> {
    /// Rows x dimensions.
    pub points: &'a B::Matrix,
    pub block_widths: &'a [usize],
    /// Rows x blocks: the weights of the squared distances from each row.
    pub weights: &'a B::Matrix,
    /// Rows x `probe_count`: each row's nearest lists, of which the first is its own.
    pub probes: &'a B::Indices,
    pub probe_count: usize,
    /// For each list, its nearest other lists. The result has as many columns, and a cell with fewer candidates
    /// takes more from the neighbors of its own list.
    pub list_neighbors: ArrayView2<'a, u32>,
    /// List `l` is the entries `list_offsets[l]..list_offsets[l + 1]` of `cells` and `rows`.
    pub list_offsets: &'a [u32],
    /// Each entry's cell, which is its row and its index in the result.
    pub cells: &'a [u32],
    /// Each entry's row of `points`, `weights` and `probes`.
    pub rows: &'a [u32],
}
