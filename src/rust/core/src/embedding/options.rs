//! The options of an embedding, and their two presets.

use ml::nn::Schedule;
use serde::{Deserialize, Serialize};

use super::layout::DEFAULT_MIN_DISTANCE;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EmbeddingPreset {
    Default,
    Paper,
}

/// The number of steps when `epochs` is `None`.
const DEFAULT_STEP_COUNT: usize = 400;
/// When `batch_size` is `None`, an epoch has at most this many mini-batches, of at least `MIN_BATCH_SIZE` cells.
const MAX_BATCH_COUNT: usize = 96;
const MIN_BATCH_SIZE: usize = 128;

/// The two presets are two values of these options, for one trainer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmbeddingOptions {
    pub dimension_count: usize,
    pub shared_layers: Vec<usize>,
    /// The hidden layer widths of a modality that specifies none.
    pub modality_layers: Vec<usize>,
    /// Whether the decoder is trained on features, not on their leading components.
    pub train_on_features: bool,
    /// Whether the coordinates start at random, not at the joint principal components.
    pub random_init: bool,
    pub epochs: Option<usize>,
    pub batch_size: Option<usize>,
    pub patience: Option<usize>,
    pub learning_rate: f32,
    pub latent_learning_rate: f32,
    /// The final learning rates, as a fraction of the initial ones.
    pub final_rate: f32,
    pub activity_penalty: f32,
    pub weight_penalty: f32,
    pub neighbor_count: usize,
    /// The weight of the layout loss relative to the reconstruction loss. Zero disables it.
    pub neighbor_weight: f32,
    /// The weight of the anchor stress within the layout loss.
    pub global_weight: f32,
    /// Neighbors closer than this do not attract. Higher values also raise the repulsion, and loosen clusters.
    pub min_distance: f32,
    /// The maximum number of training cells. The others are projected.
    pub sketch_size: Option<usize>,
    /// Under one, the fraction of the batch correction that is applied. Above one, it adds MNN rounds.
    pub batch_strength: f32,
    /// Whether the result has the joint neighbors and latent components of every cell.
    pub return_graph: bool,
}

impl EmbeddingOptions {
    pub fn from_preset(preset: EmbeddingPreset) -> Self {
        let default = Self {
            dimension_count: 2,
            shared_layers: vec![24],
            modality_layers: vec![96],
            train_on_features: false,
            random_init: false,
            epochs: None,
            batch_size: None,
            patience: None,
            learning_rate: 0.01,
            latent_learning_rate: 1.2,
            final_rate: 0.02,
            activity_penalty: 0.0,
            weight_penalty: 0.0,
            neighbor_count: 20,
            neighbor_weight: 1.0,
            global_weight: 1.0,
            min_distance: DEFAULT_MIN_DISTANCE,
            sketch_size: Some(100_000),
            batch_strength: 1.0,
            return_graph: true,
        };
        match preset {
            EmbeddingPreset::Default => default,
            EmbeddingPreset::Paper => Self {
                shared_layers: vec![64],
                modality_layers: vec![128],
                train_on_features: true,
                random_init: true,
                epochs: Some(500),
                batch_size: Some(128),
                patience: Some(10),
                learning_rate: 0.001,
                latent_learning_rate: 0.001,
                final_rate: 1.0,
                neighbor_weight: 0.0,
                sketch_size: None,
                ..default
            },
        }
    }

    pub(super) fn build_schedule(&self, cell_count: usize) -> Schedule {
        let batch_size = self
            .batch_size
            .unwrap_or(cell_count.div_ceil(MAX_BATCH_COUNT).max(MIN_BATCH_SIZE))
            .min(cell_count);
        Schedule {
            epochs: self.epochs.unwrap_or(DEFAULT_STEP_COUNT.div_ceil(cell_count.div_ceil(batch_size))),
            batch_size,
            patience: self.patience,
            final_rate: self.final_rate,
        }
    }
}
