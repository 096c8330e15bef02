//! NeuroMDAVIS: a latent coordinate for each cell, and a decoder that reconstructs each modality from it.

mod batch_effects;
mod decoder;
mod fit;
mod graph;
mod layout;
mod layout_pairs;
mod memory;
mod model;
mod objective;
mod options;
mod projection;
mod readout;
mod targets;
#[cfg(test)]
mod tests;
mod train;
mod votes;

pub use decoder::DecoderWeights;
pub use fit::{EmbeddingJob, EmbeddingResult, ModalityInput, fit_embedding};
pub use graph::CellGraph;
pub use memory::estimate_memory;
pub use model::{CellEmbedding, CellSignal, EmbeddingModel, FeatureTarget, ModalityModel, ReferenceCells};
pub use options::{EmbeddingOptions, EmbeddingPreset};
pub use projection::{ProjectionOptions, optimize_coordinates, project_cells};
pub use readout::FeatureReadout;
pub use targets::CellSubset;
pub use votes::VoteOptions;
