//! Clustering.

mod bisection;
mod kmeans;

pub use bisection::partition_by_bisection;
pub use kmeans::{KmeansOptions, fit_centroids, fit_kmeans};
