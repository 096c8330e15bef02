//! `MatrixBackend` as kernel launches and cuBLAS calls.

use std::sync::Arc;

use ndarray::{Array2, CowArray, Ix2};

use super::Cuda;
use super::device::{BlasMatrix, Gemm, Precision};
use super::gram::Gram;
use super::launch::*;
use super::memory::{Indices, Matrix, to_array};
use super::sparse::Sparse;
use crate::*;

/// The operand's shape in the product, and its column-major view, which is its transpose.
fn to_blas_matrix(operand: GemmOperand<Matrix>) -> ((usize, usize), BlasMatrix) {
    let (matrix, shape, is_transposed) = match operand {
        GemmOperand::Plain(matrix) => (matrix, (matrix.row_count, matrix.column_count), false),
        GemmOperand::Transposed(matrix) => (matrix, (matrix.column_count, matrix.row_count), true),
    };
    (
        shape,
        BlasMatrix {
            buffer: matrix.buffer.address,
            offset: 0,
            leading_dimension: matrix.column_count,
            is_transposed,
        },
    )
}

impl Cuda {
    /// cuBLAS is column-major, so it computes `out' = right' * left'`.
    pub(super) fn launch_gemm(
        &self,
        out: &mut Matrix,
        mode: WriteMode,
        left: GemmOperand<Matrix>,
        right: GemmOperand<Matrix>,
        precision: Precision,
    ) {
        let (((n, k), b), ((right_depth, m), a)) = (to_blas_matrix(left), to_blas_matrix(right));
        assert_eq!((out.dim(), k), ((n, m), right_depth));
        if out.count() > 0 && k > 0 {
            let ((alpha, beta), (_, c)) = (mode.to_blas_scales(), to_blas_matrix(GemmOperand::Plain(out)));
            self.queue.lock().push_gemm(Gemm { m, n, k, alpha, a, b, beta, c, precision });
        } else if mode == WriteMode::Replace {
            self.clear(out);
        }
    }
}

impl MatrixBackend for Cuda {
    type Matrix = Matrix;
    type Indices = Indices;
    type Sparse = Sparse;
    type Gram = Gram;

    const BLOCK_SCALE: usize = 8;

    fn zeros(&self, row_count: usize, column_count: usize) -> Result<Matrix> {
        let mut matrix = self.queue.allocate_matrix(row_count, column_count)?;
        self.clear(&mut matrix);
        Ok(matrix)
    }

    fn upload<'a>(&self, values: impl Into<CowArray<'a, f32, Ix2>>) -> Result<Matrix> {
        let values = values.into();
        let values = if values.is_standard_layout() { values } else { rows::hstack(&[values.view()]).into() };
        let matrix = self.queue.allocate_matrix(values.nrows(), values.ncols())?;
        matrix.buffer.upload(&[values.as_slice().expect("the layout is standard")])?;
        Ok(matrix)
    }

    fn download(&self, matrix: &Matrix) -> Result<Array2<f32>> {
        Ok(to_array(matrix.dim(), matrix.buffer.download(matrix.count())?))
    }

    fn download_owned(&self, matrix: Matrix) -> Result<Array2<f32>> {
        self.download(&matrix)
    }

    fn upload_sparse(&self, matrix: &Arc<CsrMatrix>) -> Result<Sparse> {
        Sparse::upload(&self.queue, matrix)
    }

    fn download_sparse(&self, matrix: Sparse) -> Result<Arc<CsrMatrix>> {
        matrix.download(self).map(Arc::new)
    }

    fn get_sparse_shape(matrix: &Sparse) -> (usize, usize) {
        matrix.dim()
    }

    /// The bits of the float zero are those of the integer.
    fn zero_indices(&self, count: usize) -> Result<Indices> {
        Ok(Indices { buffer: self.zeros(count, 1)?.buffer, count })
    }

    fn download_indices(&self, indices: Indices) -> Result<Vec<u32>> {
        indices.buffer.download(indices.count)
    }

    fn upload_indices(&self, indices: &[u32]) -> Result<Indices> {
        Ok(Indices { buffer: self.queue.upload_buffer(indices)?, count: indices.len() })
    }

    /// One thread keeps the order of the commands fixed. In a graph, independent commands run concurrently.
    fn join(&self, first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
        first();
        second();
    }

    fn clear(&self, out: &mut Matrix) {
        let count = out.count();
        launch!(self, clear[blocks_for_threads(count)](out, count));
    }

    fn gather_rows(&self, out: &mut Matrix, source: &Matrix, rows: &Indices, scale: f32) {
        assert!(rows.count <= out.row_count && out.column_count == source.column_count);
        let count = rows.count * out.column_count;
        launch!(
            self,
            gather_rows[blocks_for_threads(count)](out, source, rows, count, source.column_count, scale)
        );
    }

    fn scatter_add_rows(&self, out: &mut Matrix, source: &Matrix, rows: &Indices, scale: f32) {
        assert!(rows.count <= source.row_count && out.column_count == source.column_count);
        let count = rows.count * out.column_count;
        launch!(
            self,
            scatter_add_rows[blocks_for_threads(count)](out, source, rows, count, source.column_count, scale)
        );
    }

    fn gemm(&self, out: &mut Matrix, mode: WriteMode, left: GemmOperand<Matrix>, right: GemmOperand<Matrix>) {
        self.launch_gemm(out, mode, left, right, Precision::Float32);
    }

    fn create_gram(&self, widths: &[usize]) -> Result<Gram> {
        Gram::new(self, widths)
    }

    fn accumulate_gram(&self, gram: &mut Gram, panels: &[&Matrix], progress: &Progress) -> Result<()> {
        progress.check()?;
        gram.accumulate(self, panels)
    }

    fn copy_gram_block(&self, gram: &Gram, row: usize, column: usize) -> Result<Matrix> {
        gram.copy_block(self, row, column)
    }

    fn axpby(&self, out: &mut Matrix, out_scale: f32, source: &Matrix, scale: f32) {
        assert_eq!(out.dim(), source.dim());
        launch!(
            self,
            axpby[blocks_for_threads(source.count())](out, source, source.count(), out_scale, scale)
        );
    }

    fn spmm(&self, out: &mut Matrix, left: GemmOperand<Sparse>, right: &Matrix) {
        self.defer_error(|| self.launch_spmm(out, left, right));
    }
}
