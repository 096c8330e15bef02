//! The operations that models are written in. Each device implements them once.
//!
//! Operations that return nothing may execute asynchronously. A device stores its first error, and the next
//! call that returns a `Result` reports it.

mod counts;
mod graph;
mod matrix;
mod neighbors;
mod neural;
mod rows;

pub use counts::CountBackend;
pub use graph::GraphBackend;
pub use matrix::{DeviceMatrix, MatrixBackend, for_each_concurrent, map_concurrent};
pub use neighbors::NeighborBackend;
pub use neural::NeuralBackend;
pub(crate) use neural::compute_unfused_linear_backward;
pub use rows::RowBackend;

/// A device that implements every operation.
pub trait Backend: CountBackend + RowBackend + NeuralBackend + GraphBackend {}

impl<B: CountBackend + RowBackend + NeuralBackend + GraphBackend> Backend for B {}
