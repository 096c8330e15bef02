//! The CPU backend. It runs on the caller's rayon pool.

mod attention;
mod candidates;
mod cell_reader;
mod clusters;
mod counts;
mod elementwise;
mod gemm;
mod gram;
#[cfg(test)]
mod layer_tests;
mod layout;
#[cfg(test)]
mod layout_tests;
mod matrix;
mod neighbor_weights;
mod neighbors;
mod regularize;
mod reservoir;
#[cfg(test)]
mod row_tests;
mod rows;
mod sliced_rows;
mod spmm;
#[cfg(test)]
mod tests;
mod top_k;

use std::sync::Arc;

pub use clusters::compute_memberships;
pub use counts::normalize_counts;
pub use gemm::multiply_matrices;
pub use matrix::Matrix;
use ndarray::{Array2, CowArray, Ix2};
pub use neighbor_weights::{
    average_neighbors, compute_kernel_weights, compute_neighbor_weights, remove_self_neighbors,
};
pub use spmm::Sparse;

use crate::rows::hstack;
use crate::*;

#[derive(Clone, Copy, Default)]
pub struct Cpu;

impl Cpu {
    /// The SIMD instruction set that the kernels use on this processor.
    pub fn get_instruction_set() -> &'static str {
        match pulp::Arch::new() {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4(_) => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3(_) => "AVX2",
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon(_) => "NEON",
            _ => "none",
        }
    }
}

impl MatrixBackend for Cpu {
    type Matrix = Matrix;
    type Indices = Vec<u32>;
    type Sparse = Sparse;
    type Gram = gram::Gram;

    const BLOCK_SCALE: usize = 1;

    fn zeros(&self, row_count: usize, column_count: usize) -> Result<Matrix> {
        Ok(Matrix::zeros(row_count, column_count))
    }

    fn upload<'a>(&self, values: impl Into<CowArray<'a, f32, Ix2>>) -> Result<Matrix> {
        Ok(Matrix::from(values.into()))
    }

    fn download(&self, matrix: &Matrix) -> Result<Array2<f32>> {
        Ok(hstack(&[matrix.view()]))
    }

    fn download_owned(&self, matrix: Matrix) -> Result<Array2<f32>> {
        Ok(matrix.into_array())
    }

    fn upload_sparse(&self, matrix: &Arc<CsrMatrix>) -> Result<Sparse> {
        Ok(Sparse::new(matrix.clone()))
    }

    fn download_sparse(&self, matrix: Sparse) -> Result<Arc<CsrMatrix>> {
        Ok(matrix.into_rows())
    }

    fn get_sparse_shape(matrix: &Sparse) -> (usize, usize) {
        (matrix.nrows(), matrix.ncols())
    }

    fn zero_indices(&self, count: usize) -> Result<Vec<u32>> {
        Ok(vec![0; count])
    }

    fn upload_indices(&self, indices: &[u32]) -> Result<Vec<u32>> {
        Ok(indices.to_vec())
    }

    fn download_indices(&self, indices: Vec<u32>) -> Result<Vec<u32>> {
        Ok(indices)
    }

    fn join(&self, first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
        rayon::join(first, second);
    }

    fn clear(&self, out: &mut Matrix) {
        out.values_mut().fill(0.0);
    }

    fn gather_rows(&self, out: &mut Matrix, source: &Matrix, rows: &Vec<u32>, scale: f32) {
        for (i, &row) in rows.iter().enumerate() {
            for (out, value) in out.row_mut(i).iter_mut().zip(source.row(row as usize)) {
                *out = scale * value;
            }
        }
    }

    fn scatter_add_rows(&self, out: &mut Matrix, source: &Matrix, rows: &Vec<u32>, scale: f32) {
        for (i, &row) in rows.iter().enumerate() {
            for (out, value) in out.row_mut(row as usize).iter_mut().zip(source.row(i)) {
                *out += scale * value;
            }
        }
    }

    fn gemm(&self, out: &mut Matrix, mode: WriteMode, left: GemmOperand<Matrix>, right: GemmOperand<Matrix>) {
        gemm::gemm(out, mode, left, right);
    }

    fn create_gram(&self, widths: &[usize]) -> Result<gram::Gram> {
        Ok(gram::Gram::new(widths))
    }

    fn accumulate_gram(&self, gram: &mut gram::Gram, panels: &[&Matrix], progress: &Progress) -> Result<()> {
        gram.accumulate(panels, progress)
    }

    fn copy_gram_block(&self, gram: &gram::Gram, row: usize, column: usize) -> Result<Matrix> {
        self.upload(gram.get_block(row, column).view())
    }

    fn axpby(&self, out: &mut Matrix, out_scale: f32, source: &Matrix, scale: f32) {
        let pairs = out.values_mut().iter_mut().zip(source.values());
        vectorized!(if out_scale == 0.0 {
            pairs.for_each(|(out, x)| *out = scale * x);
        } else {
            pairs.for_each(|(out, x)| *out = out_scale * *out + scale * x);
        });
    }

    fn spmm(&self, out: &mut Matrix, left: GemmOperand<Sparse>, right: &Matrix) {
        match left {
            GemmOperand::Plain(left) => spmm::spmm(out, left, right),
            GemmOperand::Transposed(left) => spmm::spmm_transposed(out, left, right),
        }
    }
}

impl NeuralBackend for Cpu {
    fn begin_step(&self, out: &mut Vec<u32>, indices: &[u32]) {
        indices.clone_into(out);
    }

    fn linear_forward(
        &self,
        out: &mut Matrix,
        input: &Matrix,
        weights: &Matrix,
        bias: &Matrix,
        activation: Activation,
    ) {
        gemm::linear_forward(out, input, weights, bias.values(), activation);
    }

    fn activation_backward(
        &self,
        gradient: &mut Matrix,
        grad_bias: &mut Matrix,
        output: &Matrix,
        activation: Activation,
        activity: f32,
    ) {
        elementwise::activation_backward(gradient, grad_bias, output, activation, activity);
    }

    fn compute_squared_error(
        &self,
        prediction: &mut Matrix,
        errors: &mut Matrix,
        target: &LossTarget<Self>,
        cells: &Vec<u32>,
        scale: f32,
    ) {
        elementwise::compute_squared_error(prediction, errors, target, cells, scale);
    }

    fn apply_adam(&self, parameter: &mut Parameter<Self>, step: AdamStep) {
        elementwise::apply_adam(parameter, step);
    }

    fn apply_dropout(&self, values: &mut Matrix, rate: f32, key: u32) {
        regularize::apply_dropout(values.values_mut(), rate, key);
    }

    fn compute_column_moments(&self, moments: &mut Matrix, input: &Matrix) {
        regularize::compute_column_moments(moments, input);
    }

    fn batch_norm_forward(&self, out: &mut Matrix, input: &Matrix, moments: &Matrix, affine: &Matrix) {
        regularize::batch_norm_forward(out, input, moments, affine);
    }

    fn batch_norm_backward(
        &self,
        gradient: &mut Matrix,
        affine: &mut Parameter<Self>,
        input: &Matrix,
        moments: &Matrix,
    ) {
        regularize::batch_norm_backward(gradient, affine, input, moments);
    }

    fn attention_forward(&self, out: &mut Matrix, queries: &Matrix, context: &Matrix) {
        attention::forward(out, queries, context);
    }

    fn attention_backward(
        &self,
        grad_queries: &mut Matrix,
        grad_context: Option<&mut Matrix>,
        gradient: &Matrix,
        queries: &Matrix,
        context: &Matrix,
    ) {
        attention::backward(grad_queries, grad_context, gradient, queries, context);
    }

    fn update_reservoir_states(&self, rows: &mut Matrix, recurrent: &Sparse, steps: usize, leak: f32) {
        reservoir::update_states(rows, recurrent, steps, leak);
    }

    fn update_gated_states(
        &self,
        out: &mut Matrix,
        projections: &Matrix,
        recurrent: &Sparse,
        cell: GatedCell,
        step_count: usize,
        leak: f32,
    ) {
        reservoir::update_gated_states(out, projections, recurrent, cell, step_count, leak);
    }
}
