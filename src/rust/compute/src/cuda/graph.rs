//! `GraphBackend` as kernel launches.

use std::ops::Range;

use super::Cuda;
use super::launch::*;
use super::memory::Matrix;
use super::neighbors::Knn;
use super::sparse::Sparse;
use crate::*;

impl GraphBackend for Cuda {
    fn compute_layout_gradient(
        &self,
        out: &mut Matrix,
        moving: &Matrix,
        fixed: &Matrix,
        pairs: &LayoutPairs<Self>,
        weights: LayoutLossWeights,
    ) {
        self.launch_layout_gradient(out, moving, fixed, pairs, weights);
    }

    fn build_neighbor_graph(
        &self,
        Knn { indices, distances }: &Knn,
        rows: Range<usize>,
        point_count: usize,
    ) -> Result<Sparse> {
        assert!(rows.end <= distances.row_count);
        let (row_count, k) = (rows.len(), distances.column_count);
        let mut graph = Sparse::allocate_with_ranges(&self.queue, (row_count, point_count), row_count * k)?;
        let [ranges, edges] = graph.get_outputs();
        launch!(
            self,
            build_neighbor_graph[blocks_for_threads(row_count)](
                ranges, edges, indices, distances, row_count, rows.start, k
            )
        );
        Ok(graph)
    }

    fn shift_to_modes(
        &self,
        coordinates: &Matrix,
        Knn { indices, distances }: &Knn,
        rows: Range<usize>,
        bandwidth: f32,
    ) -> Result<Matrix> {
        assert!(rows.end <= distances.row_count);
        let (row_count, k, width) = (rows.len(), distances.column_count, coordinates.column_count);
        let (mut out, precision) = (self.zeros(row_count, width)?, (bandwidth * bandwidth + 1e-20).recip());
        launch!(
            self,
            shift_to_modes[blocks_for_threads(row_count)](
                &mut out,
                coordinates,
                indices,
                distances,
                row_count,
                rows.start,
                k,
                width,
                precision
            )
        );
        Ok(out)
    }
}
