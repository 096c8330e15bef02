//! Linear algebra that several models share.

mod host;
mod moments;
mod ridge;
mod svd;
#[cfg(test)]
mod tests;

pub use host::{compute_correlation, compute_symmetric_eigen, solve_positive_definite};
pub use moments::Moments;
pub use ridge::NormalEquations;
pub use svd::{compute_deflated_svd, compute_randomized_svd, count_basis_columns};
