//! Borrowed views of the caller's matrices, block readers, validation and feature masks.

mod detection;
mod loaded_cells;
mod panels;
#[cfg(test)]
mod tests;
mod transposed_cache;
mod validation;
mod view;

pub use compute::counts::{
    Block, BlockReader, CellBlock, CellLocation, Layer, LayerSource, MatrixView, UNUSED,
};
pub use detection::{count_detections, gather_entries};
pub use loaded_cells::LoadedCells;
pub use panels::Panels;
pub use transposed_cache::TransposedCache;
pub use validation::{
    ColumnSummary, ValidationError, has_valid_structure, validate_matrix, validate_unsorted_matrix,
};
pub use view::Assay;
