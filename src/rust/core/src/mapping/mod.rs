//! Reference mapping: a query's neighbors among the reference cells give its coordinates, labels and mapping score.

mod alignment;
mod discriminant;
mod labels;
mod query;
mod score;
mod smoothing;
mod space;
#[cfg(test)]
mod tests;

pub use labels::{LabelColumn, LabelPredictions, UNLABELED};
pub use query::{Query, QueryResult, map_query};
