//! Neighbor search, and averages over its results. `cpu::compute_kernel_weights` defines the neighbors' weights.

use std::ops::Range;

use ndarray::ArrayView2;

use super::MatrixBackend;
use crate::{CandidateSearch, KnnResult, Probes, Progress, Queries, Result};

pub trait NeighborBackend: MatrixBackend {
    /// A `KnnResult` in the device's memory.
    type Knn: Send + Sync;

    fn zero_knn(&self, query_count: usize, k: usize) -> Result<Self::Knn>;
    fn upload_knn(&self, knn: KnnResult) -> Result<Self::Knn>;
    fn download_knn(&self, knn: Self::Knn) -> Result<KnnResult>;

    /// For the `rows` of `queries`, with blocks `q_b` and weights `w_b`: the rows `(-2 w_b q_b, w_b)`, and a column
    /// of `sum_b w_b |q_b|^2`.
    fn augment_queries(&self, queries: Queries<Self>, rows: Range<usize>) -> Result<[Self::Matrix; 2]>;

    /// For each query, the `k` points with the smallest inner product, in increasing order. A query searches only
    /// the lists of its `probes`, unless they hold fewer than `k` points. A result with fewer than `k` points is
    /// padded with `NO_NEIGHBOR` and infinity.
    fn search_top_k(
        &self,
        queries: &Self::Matrix,
        points: &Self::Matrix,
        probes: Option<Probes<Self>>,
        k: usize,
    ) -> Result<Self::Knn>;

    /// Writes the results `found`, which have no padding, to `out` from `first_row`. Each point is replaced by its
    /// label, and each product by `max(product + constant, 0)` with the query's constant.
    fn store_neighbors(
        &self,
        out: &mut Self::Knn,
        first_row: usize,
        found: &Self::Knn,
        labels: &Self::Indices,
        constants: &Self::Matrix,
    );

    /// Removes each cell from its own neighbors. A cell that is not among them loses its farthest neighbor.
    fn remove_self_neighbors(&self, knn: Self::Knn) -> Result<Self::Knn>;

    /// Writes the first `width` neighbors of each query to the rows of `out` from `first_row`.
    fn copy_neighbor_indices(&self, out: &mut Self::Indices, first_row: usize, knn: &Self::Knn, width: usize);

    /// For each query, the weighted mean of its neighbors' `values`.
    fn average_neighbors(&self, values: &Self::Matrix, knn: &Self::Knn) -> Result<Self::Matrix>;

    /// Queries x modalities, with rows that sum to one: the geometric mean of the weights of each query's neighbors
    /// in every modality that it has. `modality_knn` has a search for each modality, or is empty. `log_weights` and
    /// `presence`, which is one or zero, are points x modalities.
    fn smooth_modality_weights(
        &self,
        modality_knn: &[Self::Knn],
        query_present: ArrayView2<bool>,
        log_weights: &Self::Matrix,
        presence: &Self::Matrix,
    ) -> Result<Self::Matrix>;

    /// Each cell's nearest other cells among its candidates, by squared distance under its own weights.
    fn search_candidates(&self, search: &CandidateSearch<Self>, progress: &Progress) -> Result<KnnResult>;
}
