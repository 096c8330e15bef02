//! The linear map from one modality's features to a few components, which embedding, mapping and prediction share.
//! Directions along which depth moves a cell are projected out before the components are found.

mod fit;
mod memory;
mod model;
mod nuisance;
mod options;
mod panel;
mod rare_features;
#[cfg(test)]
mod tests;

pub use memory::EncoderShape;
pub use model::{CellCounts, EncodedCells, Encoder};
pub use nuisance::orthonormalize_columns;
pub use options::{EncoderOptions, ModalityKind, Purpose};
