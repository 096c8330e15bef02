//! Counts, and the sparse matrices that normalization makes of them.

use super::MatrixBackend;
use crate::Result;
use crate::counts::{CellBlock, CountTransform, FeatureTerms, SparseScaling};

pub trait CountBackend: MatrixBackend {
    /// Cells x features.
    type Counts<'a>: Send + Sync;

    fn upload_counts<'a>(&self, cells: CellBlock<'a>) -> Result<Self::Counts<'a>>;

    /// For each feature, the sums of its `terms` over the cells `rows`.
    fn sum_features(
        &self,
        counts: &Self::Counts<'_>,
        rows: &[usize],
        terms: FeatureTerms,
    ) -> Result<Vec<[f64; 2]>>;

    /// Cells x 1: the sizes that `transform` normalizes by.
    fn compute_cell_sizes(
        &self,
        counts: &Self::Counts<'_>,
        transform: &CountTransform,
    ) -> Result<Self::Matrix>;

    fn normalize_counts(&self, counts: &Self::Counts<'_>, transform: &CountTransform)
    -> Result<Self::Sparse>;

    /// Groups x columns: the sum of each group's rows of `normalize_counts`.
    fn sum_cell_groups(
        &self,
        counts: &Self::Counts<'_>,
        transform: &CountTransform,
        groups: &[&[usize]],
    ) -> Result<Self::Matrix>;

    /// For each column, the sum of its values and of their squares. No row may have a column twice.
    fn sum_sparse_columns(&self, sparse: &Self::Sparse) -> Result<Vec<[f64; 2]>>;

    fn scale_sparse(&self, sparse: Self::Sparse, scaling: SparseScaling) -> Result<Self::Sparse>;
}
