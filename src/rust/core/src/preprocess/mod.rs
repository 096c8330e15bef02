//! From counts to principal components, by a fitted model that can be applied to new cells.

mod batch_groups;
mod feature_statistics;
mod memory;
mod normalization;
mod options;
mod pca;
mod pca_fit;
mod scaling;
#[cfg(test)]
mod tests;
mod variable_features;

pub use batch_groups::BatchGroups;
pub use compute::counts::Normalization;
pub use memory::PreprocessingShape;
pub use normalization::{NormalizedMatrix, Normalizer};
pub use options::PreprocessingOptions;
pub use pca::{PcaModel, PcaScores};
pub use scaling::{Scaler, Scaling};
pub use variable_features::select_variable_features;
