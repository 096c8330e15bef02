//! Counts as the caller holds them, and the parameters of the backend's operations on them.

mod block;
mod row_buffer;
mod transform;
mod view;

pub use block::CellBlock;
pub(crate) use row_buffer::RowBuffer;
pub use transform::*;
pub use view::*;
