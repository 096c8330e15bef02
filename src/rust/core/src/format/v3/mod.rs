//! Format 3. Parts that an earlier format already had in this shape reuse its structs.
//!
//! The `migrate_*` modules convert format 2, to which format 1 is migrated first.

mod bridge;
mod embedding;
mod encoder;
mod migrate_embedding;
mod migrate_predictor;
mod prediction;

pub use bridge::Bridge;
pub use embedding::EmbeddingModel;
pub use prediction::Predictor;
