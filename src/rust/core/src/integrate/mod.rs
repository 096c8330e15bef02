//! Stages that join modalities and batches. Each takes `Components` and returns a plain result.

mod batch;
mod components;
mod graph;
#[cfg(test)]
mod graph_tests;
mod imputation;
mod neighbors;
mod panel_imputation;
mod reliability;
mod sketch;
mod sketch_neighbors;
mod weights;

pub use batch::{BatchMatching, BatchReport, Design, QueryAlignment, correct_batches};
pub use components::Components;
pub use graph::{build_snn_graph, symmetrize_graph};
pub use imputation::impute_missing_modalities;
pub use neighbors::{JointIndex, JointNeighbors, NeighborOptions, find_joint_neighbors};
pub use panel_imputation::{IncompletePanel, impute_panels};
pub use sketch::select_sketch;
pub use sketch_neighbors::SketchSearch;
pub use weights::compute_prior_weight;
