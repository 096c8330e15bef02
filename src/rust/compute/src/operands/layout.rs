//! The operands of the layout gradient.

use crate::MatrixBackend;

/// The fixed pairs of points that the layout loss sums over.
pub struct LayoutPairs<B: MatrixBackend> {
    /// Moving points x fixed points: the edge weights.
    pub graph: B::Sparse,
    /// Indices of fixed points.
    pub anchors: B::Indices,
    /// Anchors x moving points: the target distances.
    pub anchor_distances: B::Matrix,
}

/// This many consecutive points share their negative samples, which are then loaded once.
pub const LAYOUT_GROUP_SIZE: usize = 16;
/// Added to the squared distance from an anchor, so that the gradient is defined at zero.
pub const ANCHOR_EPSILON: f32 = 1e-2;

/// With `v` the vector from the other point and `q` its squared length, a point's gradient is the sum of
/// - `edge_weight * v * (1 / (1 + q) + wide_attraction / (1 + q * wide_precision))` over its neighbors with
///   `q >= min_squared_distance`,
/// - `-repulsion * v / ((1 + q) * (repulsion_epsilon + q))` over its negative samples, and
/// - `stress * v * (1 - anchor_distance / sqrt(q + ANCHOR_EPSILON))` over the anchors.
#[derive(Clone, Copy, Debug, Default)]
pub struct LayoutLossWeights {
    pub wide_attraction: f32,
    pub wide_precision: f32,
    pub min_squared_distance: f32,
    pub repulsion: f32,
    pub repulsion_epsilon: f32,
    pub stress: f32,
    pub sample_count: u32,
    /// Negative sample `s` of group `g` is row `hash_counter(key, g * sample_count + s) * row_count >> 32`.
    pub key: u32,
}
