//! `NeuralBackend` as kernel launches.

use super::device::Argument;
use super::launch::*;
use super::memory::{Indices, Matrix};
use super::source::*;
use super::sparse::Sparse;
use super::{Cuda, MAX_STEP_PARAMETERS};
use crate::*;

impl NeuralBackend for Cuda {
    fn begin_step(&self, batch: &mut Indices, indices: &[u32]) {
        assert!(batch.buffer.has_capacity::<u32>(indices.len()));
        batch.count = indices.len();
        self.queue.lock().begin_step();
        if indices.len() <= MAX_STEP_PARAMETERS {
            launch!(
                self,
                copy_indices[blocks_for_threads(batch.count)](&mut batch.buffer, batch.count),
                indices
            );
        } else {
            self.defer_error(|| batch.buffer.upload(&[indices]));
        }
    }

    fn linear_forward(
        &self,
        out: &mut Matrix,
        input: &Matrix,
        weights: &Matrix,
        bias: &Matrix,
        activation: Activation,
    ) {
        self.launch_linear_forward(out, input, weights, bias, activation);
    }

    fn linear_backward(
        &self,
        layer: LinearLayer<Self>,
        input: &Matrix,
        grad_input: Option<(&mut Matrix, WriteMode)>,
    ) {
        self.launch_linear_backward(layer, input, grad_input);
    }

    fn activation_backward(
        &self,
        gradient: &mut Matrix,
        grad_bias: &mut Matrix,
        output: &Matrix,
        activation: Activation,
        activity: f32,
    ) {
        let ((row_count, column_count), is_relu) = (gradient.dim(), activation == Activation::Relu);
        assert_eq!((output.dim(), grad_bias.count()), ((row_count, column_count), column_count));
        launch!(
            self,
            activation_backward[column_count.div_ceil(STRIP)](
                gradient,
                grad_bias,
                output,
                row_count,
                column_count,
                is_relu,
                activity
            )
        );
    }

    fn compute_squared_error(
        &self,
        prediction: &mut Matrix,
        errors: &mut Matrix,
        target: &LossTarget<Self>,
        cells: &Indices,
        scale: f32,
    ) {
        let (LossTarget { values, weights, weight_row_of_cell: weight_rows }, column_count) =
            (target, prediction.column_count);
        let (shape, dense, ranges, entries) = match values {
            LossTargetValues::Dense(values) => (values.dim(), values.into(), NULL_POINTER, NULL_POINTER),
            LossTargetValues::Sparse(values) => {
                (values.dim(), NULL_POINTER, (&*values.ranges).into(), (&*values.entries).into())
            }
        };
        assert_eq!(
            (shape, weight_rows.count, weights.column_count),
            ((errors.count(), column_count), shape.0, column_count)
        );
        assert!(cells.count <= prediction.row_count);
        let (out, block_count) = (prediction, cells.count);
        launch!(
            self,
            compute_squared_error[block_count](
                out,
                errors,
                dense,
                ranges,
                entries,
                weights,
                weight_rows,
                cells,
                column_count,
                scale
            )
        );
    }

    /// Consecutive calls share one launch.
    fn apply_adam(&self, parameter: &mut Parameter<Self>, AdamStep { rate, decay }: AdamStep) {
        let Parameter { value, gradient, first_moment, second_moment } = parameter;
        assert_eq!([gradient.dim(), first_moment.dim(), second_moment.dim()], [value.dim(); 3]);
        let count = value.count();
        let block_count = blocks_for_threads(count.div_ceil(ADAM_VALUES_PER_THREAD)) as u32;
        let buffers = [value.into(), first_moment.into(), second_moment.into(), (&*gradient).into()];
        let parameters = [count as u32, rate.to_bits(), decay.to_bits()];
        self.queue.lock().launch_batched("apply_adam", block_count, &buffers, &parameters);
    }

    fn apply_dropout(&self, values: &mut Matrix, rate: f32, key: u32) {
        let (count, threshold) = (values.count(), (rate * 2f32.powi(32)) as u32);
        launch!(
            self,
            apply_dropout[blocks_for_threads(count)](values, count, threshold, 1.0 / (1.0 - rate)),
            &[key]
        );
    }

    fn compute_column_moments(&self, moments: &mut Matrix, input: &Matrix) {
        assert_eq!(moments.dim(), (2, input.column_count));
        launch!(
            self,
            compute_column_moments[input.column_count.div_ceil(STRIP)](
                moments,
                input,
                input.row_count,
                input.column_count
            )
        );
    }

    fn batch_norm_forward(&self, out: &mut Matrix, input: &Matrix, moments: &Matrix, affine: &Matrix) {
        let (count, column_count) = (input.count(), input.column_count);
        assert_eq!(
            [out.dim(), moments.dim(), affine.dim()],
            [input.dim(), (2, column_count), (2, column_count)]
        );
        launch!(
            self,
            batch_norm_forward[blocks_for_threads(count)](out, input, moments, affine, count, column_count)
        );
    }

    fn batch_norm_backward(
        &self,
        gradient: &mut Matrix,
        affine: &mut Parameter<Self>,
        input: &Matrix,
        moments: &Matrix,
    ) {
        let ((row_count, column_count), grad_affine, affine) =
            (input.dim(), &mut affine.gradient, &affine.value);
        assert_eq!(
            [gradient.dim(), moments.dim(), affine.dim()],
            [input.dim(), (2, column_count), (2, column_count)]
        );
        let block_count = column_count.div_ceil(STRIP);
        launch!(
            self,
            batch_norm_backward[block_count](
                gradient,
                grad_affine,
                affine,
                input,
                moments,
                row_count,
                column_count
            )
        );
    }

    fn attention_forward(&self, out: &mut Matrix, queries: &Matrix, context: &Matrix) {
        let (row_count, column_count) = out.dim();
        assert_eq!(
            ([queries.dim(), context.dim()], column_count % WARP),
            ([(row_count, column_count); 2], 0)
        );
        launch!(
            self,
            attention_forward[blocks_for_warps(row_count)](out, queries, context, row_count, column_count)
        );
    }

    fn attention_backward(
        &self,
        grad_queries: &mut Matrix,
        grad_context: Option<&mut Matrix>,
        gradient: &Matrix,
        queries: &Matrix,
        context: &Matrix,
    ) {
        let (row_count, column_count) = gradient.dim();
        let shapes = [grad_queries, grad_context.as_deref().unwrap_or(gradient), queries, context];
        assert_eq!((shapes.map(Matrix::dim), column_count % WARP), ([(row_count, column_count); 4], 0));
        let first = Argument::from(grad_queries);
        let second = grad_context.map_or(first, Argument::from);
        launch!(
            self,
            attention_backward[blocks_for_warps(row_count)](
                first,
                second,
                gradient,
                queries,
                context,
                row_count,
                column_count
            )
        );
    }

    fn update_reservoir_states(&self, rows: &mut Matrix, recurrent: &Sparse, step_count: usize, leak: f32) {
        self.launch_reservoir(rows, recurrent, step_count, leak);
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
        self.launch_gated_reservoir(out, projections, recurrent, cell, step_count, leak);
    }
}
