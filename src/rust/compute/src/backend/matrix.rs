//! Device memory, and dense and sparse linear algebra.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ndarray::{Array2, CowArray, Ix2};

use crate::{CsrMatrix, GemmOperand, Progress, Result, WriteMode};

/// A row-major float32 matrix in a device's memory.
pub trait DeviceMatrix: Send + Sync {
    fn nrows(&self) -> usize;
    fn ncols(&self) -> usize;
    /// Uses only the first `row_count` allocated rows, so that one workspace fits every batch size.
    fn set_nrows(&mut self, row_count: usize);
}

pub trait MatrixBackend: Sized + Sync {
    type Matrix: DeviceMatrix;
    type Indices: Send + Sync;
    /// A clone shares its values.
    type Sparse: Clone + Send + Sync;
    type Gram: Send + Sync;

    /// Blocks of cells are this many times the size that suits a CPU's cache.
    const BLOCK_SCALE: usize;

    fn zeros(&self, row_count: usize, column_count: usize) -> Result<Self::Matrix>;
    /// The CPU takes an owned array without a copy.
    fn upload<'a>(&self, values: impl Into<CowArray<'a, f32, Ix2>>) -> Result<Self::Matrix>;
    fn download(&self, matrix: &Self::Matrix) -> Result<Array2<f32>>;
    /// The CPU returns the matrix without a copy.
    fn download_owned(&self, matrix: Self::Matrix) -> Result<Array2<f32>>;
    fn upload_sparse(&self, matrix: &Arc<CsrMatrix>) -> Result<Self::Sparse>;
    fn download_sparse(&self, matrix: Self::Sparse) -> Result<Arc<CsrMatrix>>;
    fn get_sparse_shape(matrix: &Self::Sparse) -> (usize, usize);
    fn zero_indices(&self, count: usize) -> Result<Self::Indices>;
    fn upload_indices(&self, indices: &[u32]) -> Result<Self::Indices>;
    fn download_indices(&self, indices: Self::Indices) -> Result<Vec<u32>>;

    /// Runs two independent tasks, concurrently if the backend benefits.
    fn join(&self, first: impl FnOnce() + Send, second: impl FnOnce() + Send);

    /// Sets every value to zero.
    fn clear(&self, out: &mut Self::Matrix);

    /// `out[i] = scale * source[rows[i]]`
    fn gather_rows(&self, out: &mut Self::Matrix, source: &Self::Matrix, rows: &Self::Indices, scale: f32);

    /// `out[rows[i]] += scale * source[i]`, for distinct rows.
    fn scatter_add_rows(
        &self,
        out: &mut Self::Matrix,
        source: &Self::Matrix,
        rows: &Self::Indices,
        scale: f32,
    );

    /// Writes, adds or subtracts `left * right`.
    fn gemm(
        &self,
        out: &mut Self::Matrix,
        mode: WriteMode,
        left: GemmOperand<Self::Matrix>,
        right: GemmOperand<Self::Matrix>,
    );

    /// A zero Gram matrix for panels of columns with these `widths`.
    fn create_gram(&self, widths: &[usize]) -> Result<Self::Gram>;

    /// Adds `panels[i]' * panels[j]` to block `(i, j)`, for `j <= i` and `i > 0`. Panel zero holds a regression's
    /// targets, whose own block is not needed. A GPU uses TF32 for a wide matrix.
    fn accumulate_gram(
        &self,
        gram: &mut Self::Gram,
        panels: &[&Self::Matrix],
        progress: &Progress,
    ) -> Result<()>;

    /// A copy of one accumulated block. The upper triangle of a diagonal block is unspecified.
    fn copy_gram_block(&self, gram: &Self::Gram, row: usize, column: usize) -> Result<Self::Matrix>;

    /// `out = out_scale * out + source_scale * source`. If `out_scale` is zero, `out` is not read.
    fn axpby(&self, out: &mut Self::Matrix, out_scale: f32, source: &Self::Matrix, source_scale: f32);

    /// `out = left * right`
    fn spmm(&self, out: &mut Self::Matrix, left: GemmOperand<Self::Sparse>, right: &Self::Matrix);
}

/// Calls `task` on every item, concurrently if the backend benefits.
pub fn for_each_concurrent<T: Send>(
    backend: &impl MatrixBackend,
    items: &mut [T],
    task: &(impl Fn(&mut T) + Sync),
) {
    if items.len() < 2 {
        return items.iter_mut().for_each(task);
    }
    let (first, second) = items.split_at_mut(items.len() / 2);
    backend.join(|| for_each_concurrent(backend, first, task), || for_each_concurrent(backend, second, task));
}

/// The results of `task` on every item, concurrently if the backend benefits, or an error if any fails.
pub fn map_concurrent<T: Send, R: Send>(
    backend: &impl MatrixBackend,
    items: Vec<T>,
    task: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut slots = Vec::from_iter(items.into_iter().map(|item| (Some(item), None)));
    let has_failed = AtomicBool::new(false);
    for_each_concurrent(backend, &mut slots, &|(item, result)| {
        if !has_failed.load(Ordering::Relaxed) {
            *result =
                item.take().map(|item| task(item).inspect_err(|_| has_failed.store(true, Ordering::Relaxed)));
        }
    });
    slots.into_iter().filter_map(|(_, result)| result).collect()
}
