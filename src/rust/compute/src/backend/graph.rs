//! Graph layout.

use std::ops::Range;

use super::NeighborBackend;
use crate::{LayoutLossWeights, LayoutPairs, Result};

pub trait GraphBackend: NeighborBackend {
    /// Overwrites `gradient` with the layout loss's gradient at each of the `moving` points. Neighbors,
    /// negative samples and anchors are rows of `fixed`.
    fn compute_layout_gradient(
        &self,
        gradient: &mut Self::Matrix,
        moving: &Self::Matrix,
        fixed: &Self::Matrix,
        pairs: &LayoutPairs<Self>,
        weights: LayoutLossWeights,
    );

    /// For the `rows` of `knn`: one mean-shift step among their neighbors' `coordinates`, from the densest of the
    /// nearer half. The plain mean of the neighbors could lie between two clusters.
    fn shift_to_modes(
        &self,
        coordinates: &Self::Matrix,
        knn: &Self::Knn,
        rows: Range<usize>,
        bandwidth: f32,
    ) -> Result<Self::Matrix>;
}
