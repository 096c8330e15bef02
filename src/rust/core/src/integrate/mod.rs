//! Stages that join modalities and batches. Each takes `Components` and returns a plain result.

mod batch;
mod batch_transfer;
mod components;
mod graph;
#[cfg(test)]
mod graph_tests;
mod imputation;
mod metric;
mod neighbors;
mod panel_imputation;
mod query_alignment;
mod reliability;
mod sketch;
mod sketch_neighbors;
mod weights;

pub use batch::{BatchMatching, BatchReport, Design, correct_batches};
pub use batch_transfer::subtract_neighbor_offsets;
pub use components::Components;
pub use graph::{build_snn_graph, symmetrize_graph};
pub use imputation::impute_missing_modalities;
pub use metric::{Metric, MetricOptions};
pub use neighbors::{JointIndex, JointNeighbors, NeighborOptions, find_joint_neighbors};
pub use panel_imputation::{IncompletePanel, impute_panels};
pub use query_alignment::{AlignmentOptions, ClusterAssignments};
pub use sketch::select_sketch;
pub use sketch_neighbors::SketchSearch;
