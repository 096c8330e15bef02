//! One step of training: the decoder on a batch of cells, and the layout terms on all of them.

use compute::{Backend, DeviceMatrix, Parameter, Result};
use ml::nn::{Step, Trainable};
use ndarray::{Array2, ArrayView1};

use super::EmbeddingOptions;
use super::decoder::{Decoder, DecoderWeights, ReconstructionTarget};
use super::layout::LayoutLoss;

#[derive(Clone, Copy)]
pub struct OptimizerOptions {
    /// `None` freezes the decoder, so that each cell's coordinates follow its own loss alone.
    pub decoder_learning_rate: Option<f32>,
    pub latent_learning_rate: f32,
    pub activity_penalty: f32,
    pub weight_penalty: f32,
}

impl OptimizerOptions {
    pub fn for_training(options: &EmbeddingOptions) -> Self {
        let EmbeddingOptions {
            learning_rate, latent_learning_rate, activity_penalty, weight_penalty, ..
        } = *options;
        Self {
            decoder_learning_rate: Some(learning_rate),
            latent_learning_rate,
            activity_penalty,
            weight_penalty,
        }
    }
}

pub struct Objective<'a, B: Backend> {
    backend: &'a B,
    options: OptimizerOptions,
    pub coordinates: Parameter<B>,
    pub decoder: Decoder<B>,
    targets: Vec<Option<ReconstructionTarget<B>>>,
    layout: Option<LayoutLoss<B>>,
    cells: B::Indices,
    /// For each epoch, each modality's mean error.
    pub losses: Vec<Vec<f32>>,
}

impl<'a, B: Backend> Objective<'a, B> {
    pub fn new(
        backend: &'a B,
        options: OptimizerOptions,
        initial_coordinates: B::Matrix,
        weights: &DecoderWeights,
        targets: Vec<Option<ReconstructionTarget<B>>>,
        layout: Option<LayoutLoss<B>>,
        batch_size: usize,
    ) -> Result<Self> {
        Ok(Self {
            backend,
            options,
            decoder: Decoder::new(backend, weights, initial_coordinates.ncols(), batch_size)?,
            coordinates: Parameter::from_matrix(backend, initial_coordinates)?,
            targets,
            layout,
            cells: backend.upload_indices(&vec![0; batch_size])?,
            losses: Vec::new(),
        })
    }

    /// Computes every gradient but the weight penalty's, which Adam adds.
    pub fn compute_gradients(&mut self, cells: &[u32], step: Step) {
        let Self { backend, options, coordinates, decoder, targets, layout, .. } = self;
        let frozen = options.decoder_learning_rate.is_none();
        let (backend, batch_indices) = (*backend, &mut self.cells);
        backend.begin_step(batch_indices, cells);
        backend.join(
            || {
                decoder.forward(backend, &coordinates.value, batch_indices, cells.len(), targets);
                decoder.backward(backend, targets, options.activity_penalty, !frozen);
            },
            || match layout {
                Some(layout) => {
                    layout.compute_gradient(backend, &mut coordinates.gradient, &coordinates.value, step)
                }
                None => backend.clear(&mut coordinates.gradient),
            },
        );
        // The decoder's loss is a mean over cells. The layout terms, and a frozen decoder's, are sums.
        let cell_count = if frozen || layout.is_some() { coordinates.value.nrows() as f32 } else { 1.0 };
        let scale =
            cell_count * layout.as_ref().map_or(1.0, |layout| layout.decoder_weight) * decoder.input_scale;
        backend.scatter_add_rows(&mut coordinates.gradient, &decoder.input_gradient, batch_indices, scale);
        if options.activity_penalty > 0.0 {
            let activity = 2.0 * options.activity_penalty / cells.len() as f32;
            backend.scatter_add_rows(
                &mut coordinates.gradient,
                decoder.input(),
                batch_indices,
                scale * activity,
            );
        }
    }

    /// Cells x modalities: each cell's error at its current coordinates.
    pub fn compute_errors(&mut self, batch_size: usize) -> Result<Array2<f32>> {
        let all_cells: Vec<u32> = (0..self.coordinates.value.nrows() as u32).collect();
        for cells in all_cells.chunks(batch_size) {
            self.backend.begin_step(&mut self.cells, cells);
            self.decoder.forward(
                self.backend,
                &self.coordinates.value,
                &self.cells,
                cells.len(),
                &mut self.targets,
            );
        }
        self.download_errors()
    }

    fn download_errors(&self) -> Result<Array2<f32>> {
        let mut errors = Array2::zeros((self.coordinates.value.nrows(), self.targets.len()));
        for (mut column, target) in errors.columns_mut().into_iter().zip(&self.targets) {
            if let Some(target) = target {
                column.assign(&self.backend.download(&target.errors)?.column(0));
            }
        }
        Ok(errors)
    }
}

impl<B: Backend> Trainable for Objective<'_, B> {
    fn step(&mut self, cells: &[u32], step: Step) {
        self.compute_gradients(cells, step);
        let OptimizerOptions { decoder_learning_rate, latent_learning_rate, weight_penalty, .. } =
            self.options;
        if let Some(learning_rate) = decoder_learning_rate {
            self.decoder.update(self.backend, step, learning_rate, weight_penalty);
        }
        let penalty = weight_penalty * self.decoder.input_scale.powi(2);
        self.backend.apply_adam(&mut self.coordinates, step.to_adam_step(latent_learning_rate, penalty));
    }

    fn finish_epoch(&mut self) -> Result<f32> {
        // Only a cell that lacks the modality has no error.
        let compute_mean = |errors: ArrayView1<f32>| {
            let measured_count = errors.iter().filter(|&&error| error != 0.0).count();
            (errors.iter().map(|&error| f64::from(error)).sum::<f64>() / measured_count.max(1) as f64) as f32
        };
        let losses: Vec<f32> = self.download_errors()?.columns().into_iter().map(compute_mean).collect();
        let weighted = losses
            .iter()
            .zip(&self.targets)
            .filter_map(|(loss, target)| Some(loss * target.as_ref()?.weight));
        let total = weighted.sum();
        self.losses.push(losses);
        Ok(total)
    }
}
