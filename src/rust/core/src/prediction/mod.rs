//! Cross-modal prediction: from assays to regression problems, through nested cross-validation, and back to
//! features.
//!
//! Everything that is learned from targets (markers, component weights, the target basis,
//! hyperparameters and stacking weights) is learned for each fold without that fold's cells.

mod attribution;
mod batches;
pub(crate) mod blend;
mod calibration;
mod cross_validation;
mod final_fit;
mod fold;
pub(crate) mod input_selection;
mod inputs;
mod intervals;
mod links;
mod memory;
pub(crate) mod model;
mod options;
mod output;
mod profiles;
mod query_batches;
mod query_intervals;
mod score;
mod shift;
mod splits;
pub(crate) mod targets;
#[cfg(test)]
mod tests;
mod train;

pub use attribution::{Attribution, CellGroups, explain_predictions};
pub use final_fit::ModelSummary;
pub use inputs::Input;
pub use links::{LinkAssay, LinkScore, score_links};
pub use memory::estimate_memory;
pub use model::Model;
pub use options::{PredictionOptions, Weighting};
pub use output::{Part, Prediction};
pub use query_intervals::{IntervalOptions, IntervalSummary, MeasuredCells, Query, adjust_intervals};
pub use score::Scores;
pub use shift::TestedBatches;
pub use targets::TargetAssay;
pub use train::{Goal, Job, TrainingResult, train_predictor};

/// The random streams of a job's seed. A regressor's streams start at `FIRST_REGRESSOR * (1 + its number)`.
mod stream {
    pub const INPUTS: u64 = 0x9f53_f6e6;
    pub const TARGETS: u64 = 1;
    pub const SPLITS: u64 = 2;
    pub const CLUSTERS: u64 = 3;
    pub const ATTRIBUTION: u64 = 4;
    pub const LINKS: u64 = 5;
    pub const FIRST_REGRESSOR: u64 = 1000;
}

/// The index in `sorted` of each of `items` that it contains.
fn find_indices(items: &[u32], sorted: &[u32]) -> Vec<u32> {
    items.iter().filter_map(|item| Some(sorted.binary_search(item).ok()? as u32)).collect()
}

/// At most `max_count` evenly spaced items.
fn take_evenly<T: Copy>(items: &[T], max_count: usize) -> Vec<T> {
    let count = max_count.min(items.len());
    (0..count).map(|index| items[index * items.len() / count]).collect()
}
