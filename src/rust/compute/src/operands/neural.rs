//! The operands of `NeuralBackend`.

use ndarray::ArrayView2;

use crate::{DeviceMatrix, MatrixBackend, Result};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Activation {
    Linear,
    Relu,
}

/// Trainable values with their gradient and Adam's two moments.
pub struct Parameter<B: MatrixBackend> {
    pub value: B::Matrix,
    pub gradient: B::Matrix,
    pub first_moment: B::Matrix,
    pub second_moment: B::Matrix,
}

impl<B: MatrixBackend> Parameter<B> {
    pub fn new(backend: &B, value: ArrayView2<f32>) -> Result<Self> {
        Self::from_matrix(backend, backend.upload(value)?)
    }

    pub fn from_matrix(backend: &B, value: B::Matrix) -> Result<Self> {
        let allocate_zeros = || backend.zeros(value.nrows(), value.ncols());
        Ok(Self {
            gradient: allocate_zeros()?,
            first_moment: allocate_zeros()?,
            second_moment: allocate_zeros()?,
            value,
        })
    }
}

/// A dense layer after its forward pass.
pub struct LinearLayer<'a, B: MatrixBackend> {
    pub weights: &'a mut Parameter<B>,
    pub bias: &'a mut Parameter<B>,
    /// Whether the gradients of `weights` and `bias` may be skipped.
    pub is_frozen: bool,
    pub activation: Activation,
    /// The loss includes `activity / 2` times the sum of the squared outputs.
    pub activity: f32,
    pub output: &'a B::Matrix,
    /// The loss's gradient with respect to `output`. The backward pass may overwrite it.
    pub grad_output: &'a mut B::Matrix,
}

pub const ADAM_BETA1: f32 = 0.9;
pub const ADAM_BETA2: f32 = 0.999;
pub const ADAM_EPSILON: f32 = 1e-7;

/// The moments are updated with `gradient + decay * value`, and then
/// `value -= rate * first_moment / (sqrt(second_moment) + ADAM_EPSILON)`.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    /// The learning rate, including Adam's bias correction.
    pub rate: f32,
    /// The L2 weight decay.
    pub decay: f32,
}

/// Added to the variance in batch normalization.
pub const NORM_EPSILON: f32 = 1e-3;

pub const ATTENTION_TOKENS: usize = 4;
/// Heads are adjacent in a row, so that they fill a SIMD register.
pub const ATTENTION_HEADS: usize = 8;

pub enum LossTargetValues<B: MatrixBackend> {
    Dense(B::Matrix),
    /// No row has a column twice.
    Sparse(B::Sparse),
}

/// The values that a network reconstructs, one row per cell.
pub struct LossTarget<B: MatrixBackend> {
    pub values: LossTargetValues<B>,
    /// Rows of column weights. A weight of zero excludes the column from the loss.
    pub weights: B::Matrix,
    /// The row of `weights` that each cell uses.
    pub weight_row_of_cell: B::Indices,
}

/// The unit of a gated reservoir. With `x[g]` the input projection of gate `g`, `h[g]` its recurrent input and
/// `a[g] = x[g] + h[g]`, each step computes `next`, then `state += leak * (next - state)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GatedCell {
    /// `next = state + sigmoid(a[1]) * (tanh(x[0] + sigmoid(a[2]) * h[0]) - state)`
    Gru,
    /// `memory = sigmoid(a[2]) * memory + sigmoid(a[1]) * tanh(a[0])`, and `next = sigmoid(a[3]) * tanh(memory)`
    Lstm,
}

impl GatedCell {
    /// The number of weighted sums per unit, the candidate state included.
    pub fn gate_count(self) -> usize {
        match self {
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }
}
