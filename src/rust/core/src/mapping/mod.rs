//! Reference mapping: a query's neighbors among the reference cells give its coordinates, labels and mapping score.

mod alignment;
mod ambient;
mod discriminant;
mod labels;
mod mosaic;
mod query;
mod score;
mod signal;
mod smoothing;
mod space;
#[cfg(test)]
mod tests;
mod translation;

pub use labels::{LabelColumn, LabelPredictions, UNLABELED};
pub use mosaic::extend_labels;
pub use query::{Query, QueryResult, map_query};
pub use translation::{Bridge, GeneLinks, LinearMap, SourceWeights, Translation, map_translated_query};
