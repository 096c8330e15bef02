//! Normalization, feature selection and scaling, which all keep a matrix sparse.

mod feature_statistics;
mod normalization;
mod scaling;
#[cfg(test)]
mod tests;
mod variable_features;

pub use compute::counts::Normalization;
pub use feature_statistics::FeatureStatistics;
pub use normalization::{NormalizedMatrix, Normalizer};
pub use scaling::{Scaler, Scaling};
pub use variable_features::select_variable_features;
