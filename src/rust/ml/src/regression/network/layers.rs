//! The attention network on a device: its forward and backward passes.
//!
//! ```text
//! input -> 1 -> 2 -> 3 -> 4 ------> + -> 5 -> 6 -> linear
//!          |    '-> attention -.    |
//!          '------> attention -+-> attention
//! ```
//! Layers 1 to 4 have dropout, and layers 4 to 6 batch normalization.

use compute::random::{Rng, hash_counter};
use compute::{AdamStep, Backend, DeviceMatrix, Result, WriteMode, for_each_concurrent};

use crate::nn::{BatchNorm, BatchNormWeights, Dense, DenseWeights};

const HIDDEN_LAYER_COUNT: usize = 6;
const FIRST_BATCH_NORM_LAYER: usize = 3;
/// The layer that takes the attention's output. Those before it have dropout.
const MERGED_INPUT_LAYER: usize = 4;

#[derive(Clone, Debug)]
pub struct Weights {
    pub layers: Vec<(DenseWeights, Option<BatchNormWeights>)>,
}

impl Weights {
    pub fn random(rng: &mut Rng, inputs: usize, width: usize, outputs: usize) -> Self {
        let hidden = |layer| {
            let dense = DenseWeights::draw_he_uniform(rng, if layer == 0 { inputs } else { width }, width);
            (dense, (layer >= FIRST_BATCH_NORM_LAYER).then(|| BatchNormWeights::identity(width)))
        };
        let mut layers: Vec<_> = (0..HIDDEN_LAYER_COUNT).map(hidden).collect();
        let mut last = DenseWeights::draw_glorot_uniform(rng, width, outputs);
        // Small output weights make the initial prediction close to the mean.
        last.weights *= 0.1;
        layers.push((last, None));
        Self { layers }
    }

    pub fn outputs(&self) -> usize {
        self.layers[HIDDEN_LAYER_COUNT].0.outputs()
    }
}

/// The dropout mask of one training step.
#[derive(Clone, Copy)]
pub struct Dropout {
    pub rate: f32,
    pub key: u32,
}

impl Dropout {
    fn apply<B: Backend>(self, backend: &B, values: &mut B::Matrix, layer: usize) {
        if layer < MERGED_INPUT_LAYER && self.rate > 0.0 {
            backend.apply_dropout(values, self.rate, hash_counter(self.key, layer as u32));
        }
    }
}

pub struct HiddenLayer<B: Backend> {
    pub dense: Dense<B>,
    pub norm: Option<BatchNorm<B>>,
}

impl<B: Backend> HiddenLayer<B> {
    fn output(&mut self) -> (&mut B::Matrix, &mut B::Matrix) {
        let output = self.norm.as_mut().map_or(&mut self.dense.output, |norm| &mut norm.output);
        (output, &mut self.dense.output_gradient)
    }
}

pub struct Layers<B: Backend> {
    pub layers: Vec<HiddenLayer<B>>,
    /// The self-attention of the first two layers.
    attended: [B::Matrix; 2],
    attended_gradients: [B::Matrix; 2],
    merged: B::Matrix,
}

impl<B: Backend> Layers<B> {
    pub fn new(backend: &B, weights: &Weights, batch: usize) -> Result<Self> {
        let layer = |(dense, norm): &(DenseWeights, Option<BatchNormWeights>)| {
            let norm = norm.as_ref().map(|norm| BatchNorm::new(backend, norm, batch)).transpose()?;
            Ok(HiddenLayer { dense: Dense::new(backend, dense, batch)?, norm })
        };
        let zeros = || backend.zeros(batch, weights.layers[0].0.outputs());
        Ok(Self {
            layers: weights.layers.iter().map(layer).collect::<Result<_>>()?,
            attended: [zeros()?, zeros()?],
            attended_gradients: [zeros()?, zeros()?],
            merged: zeros()?,
        })
    }

    pub fn store(&self, backend: &B) -> Result<Weights> {
        let layer = |HiddenLayer { dense, norm }: &HiddenLayer<B>| {
            Ok((dense.store(backend)?, norm.as_ref().map(|norm| norm.store(backend)).transpose()?))
        };
        Ok(Weights { layers: self.layers.iter().map(layer).collect::<Result<_>>()? })
    }

    /// The prediction. `dropout` is given in training, and only then.
    pub fn forward(&mut self, backend: &B, input: &B::Matrix, dropout: Option<Dropout>) -> &mut B::Matrix {
        let workspace =
            self.attended.iter_mut().chain(&mut self.attended_gradients).chain([&mut self.merged]);
        workspace.for_each(|matrix| matrix.set_nrows(input.nrows()));
        for i in 0..self.layers.len() {
            let (earlier, rest) = self.layers.split_at_mut(i);
            let (mut input, layer) =
                (earlier.last_mut().map_or(input, |layer| layer.output().0), &mut rest[0]);
            if i == MERGED_INPUT_LAYER {
                backend.attention_forward(&mut self.merged, &self.attended[0], &self.attended[1]);
                backend.axpby(&mut self.merged, 1.0, input, 1.0);
                input = &self.merged;
            }
            layer.dense.forward(backend, input);
            if let Some(norm) = &mut layer.norm {
                norm.forward(backend, &layer.dense.output, dropout.is_some());
            }
            let output = layer.output().0;
            if let Some(dropout) = dropout {
                dropout.apply(backend, output, i);
            }
            if let Some(attended) = self.attended.get_mut(i) {
                backend.attention_forward(attended, output, output);
            }
        }
        self.layers[HIDDEN_LAYER_COUNT].output().0
    }

    /// Backpropagates, after the loss has replaced the prediction by its gradient.
    pub fn backward(&mut self, backend: &B, input: &B::Matrix, dropout: Dropout) {
        self.layers[HIDDEN_LAYER_COUNT].dense.adopt_output_as_gradient();
        for i in (0..self.layers.len()).rev() {
            let (earlier, rest) = self.layers.split_at_mut(i);
            let (output, gradient) = rest[0].output();
            if i + 1 == MERGED_INPUT_LAYER {
                let ([first, second], [grad_first, grad_second]) =
                    (&self.attended, &mut self.attended_gradients);
                backend.clear(grad_first);
                backend.clear(grad_second);
                backend.attention_backward(grad_first, Some(grad_second), gradient, first, second);
            }
            if let Some(grad_attended) = self.attended_gradients.get(i) {
                backend.attention_backward(gradient, None, grad_attended, output, output);
            }
            dropout.apply(backend, gradient, i);
            let HiddenLayer { dense, norm } = &mut rest[0];
            if let Some(norm) = norm {
                norm.backward(backend, &mut dense.output_gradient, &dense.output);
            }
            match earlier.last_mut().map(HiddenLayer::output) {
                None => dense.backward(backend, input, None, 0.0),
                Some((input, gradient)) => {
                    let input = if i == MERGED_INPUT_LAYER { &self.merged } else { input };
                    dense.backward(backend, input, Some((gradient, WriteMode::Replace)), 0.0);
                }
            }
        }
    }

    pub fn update(&mut self, backend: &B, step: AdamStep) {
        for_each_concurrent(backend, &mut self.layers, &|HiddenLayer { dense, norm }| {
            dense.update(backend, step);
            norm.iter_mut().for_each(|norm| norm.update(backend, step));
        });
    }
}
