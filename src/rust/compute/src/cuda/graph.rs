//! `GraphBackend` as kernel launches.

use std::ops::Range;

use super::Cuda;
use super::launch::*;
use super::memory::Matrix;
use super::neighbors::Knn;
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
