//! How a model's reference cells vote on a query's labels. A model stores these, so that its labels stay the same.

#[derive(Clone, Copy, Debug)]
pub struct VoteOptions {
    /// Neighbors' votes are divided by this power of the class's frequency. At zero, large classes absorb the cells at
    /// the edge of small ones. At one, the reverse.
    pub frequency_exponent: f32,
    /// The part of the neighbors' vote that goes by the discriminant metric.
    pub discriminant_weight: f32,
    /// The weight of the vote by class centroids, which sees further than the neighbors do. Higher values lower the
    /// confidence at the border between classes, and mislabel more of a class that has several parts.
    pub centroid_weight: f32,
    /// With batches, the part of a cell's vote that comes from its neighbors in the query.
    pub query_neighbor_weight: f32,
}

impl Default for VoteOptions {
    fn default() -> Self {
        Self {
            frequency_exponent: 0.25,
            discriminant_weight: 0.5,
            centroid_weight: 0.25,
            query_neighbor_weight: 0.5,
        }
    }
}
