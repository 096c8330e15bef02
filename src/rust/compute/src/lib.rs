//! Arrays, SIMD helpers, errors, progress and random streams, and the backend traits with their CPU and
//! CUDA implementations.
//!
//! Matrices are row-major, with one cell per row. Work is partitioned by its shape, never by the thread
//! count, and partial sums are added in a fixed order, so one seed gives one result.

#[macro_use]
pub mod simd;

mod backend;
mod context;
pub mod counts;
pub mod cpu;
pub mod csr;
pub mod cuda;
mod error;
mod operands;
mod progress;
pub mod random;
pub mod rows;
pub mod testing;

pub use backend::*;
pub use context::Context;
pub use cpu::Cpu;
pub use csr::CsrMatrix;
pub use cuda::Cuda;
pub use error::{Error, Result};
pub use operands::*;
pub use progress::Progress;
