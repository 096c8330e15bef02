//! Launches the layout kernel.

use super::Cuda;
use super::launch::*;
use super::memory::Matrix;
use super::source::*;
use crate::*;

impl Cuda {
    pub(super) fn launch_layout_gradient(
        &self,
        gradient: &mut Matrix,
        moving: &Matrix,
        fixed: &Matrix,
        pairs: &LayoutPairs<Self>,
        weights: LayoutLossWeights,
    ) {
        let LayoutPairs { graph, anchors, anchor_distances } = pairs;
        let (row_count, column_count) = moving.dim();
        assert_eq!([gradient.dim(), anchor_distances.dim()], [moving.dim(), (anchors.count, row_count)]);
        assert_eq!((row_count, fixed.dim()), (graph.row_count, (graph.column_count, column_count)));
        // In the order of the kernel's struct.
        let step_parameters = [
            weights.wide_attraction.to_bits(),
            weights.wide_precision.to_bits(),
            weights.min_squared_distance.to_bits(),
            weights.repulsion.to_bits(),
            weights.repulsion_epsilon.to_bits(),
            weights.stress.to_bits(),
            weights.sample_count,
            weights.key,
        ];
        self.defer_error(|| {
            check_limit(column_count, LAYOUT_DIMENSIONS, "embedding dimensions")?;
            launch!(
                self,
                compute_layout_gradient[blocks_for_threads(row_count)](
                    gradient,
                    moving,
                    fixed,
                    &*graph.ranges,
                    &*graph.entries,
                    anchors,
                    anchor_distances,
                    row_count,
                    fixed.nrows(),
                    column_count,
                    anchors.count
                ),
                &step_parameters
            );
            Ok(())
        });
    }
}
