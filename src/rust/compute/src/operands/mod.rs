//! The argument and result types of the backend's operations.

mod layout;
mod neighbors;
mod neural;
mod rows;

pub use layout::*;
pub use neighbors::*;
pub use neural::*;
pub use rows::*;

/// One operand of a matrix product.
pub enum GemmOperand<'a, M> {
    Plain(&'a M),
    Transposed(&'a M),
}

/// How a product is combined with the existing values of its output.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum WriteMode {
    Replace,
    Add,
    Subtract,
}

impl WriteMode {
    /// BLAS's `alpha` and `beta`.
    pub(crate) fn to_blas_scales(self) -> (f32, f32) {
        match self {
            Self::Replace => (1.0, 0.0),
            Self::Add => (1.0, 1.0),
            Self::Subtract => (-1.0, 1.0),
        }
    }
}
