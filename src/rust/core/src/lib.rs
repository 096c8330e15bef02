//! Single-cell pipelines: joint embedding, reference mapping and cross-modal prediction. Nothing here
//! depends on R.
//!
//! Modules import in one direction:
//! `format -> {mapping, prediction, evaluation} -> embedding -> integrate -> encoder -> preprocess -> assay`.

mod ablation;
pub mod assay;
pub mod embedding;
pub mod encoder;
pub mod evaluation;
pub mod format;
pub mod integrate;
pub mod mapping;
pub mod prediction;
pub mod preprocess;
#[cfg(test)]
mod testing;
