use ndarray::{Array2, ArrayView1};
use proptest::prelude::*;

use super::*;
use crate::random::hash_counter;
use crate::testing::*;

const WEIGHTS: LayoutLossWeights = LayoutLossWeights {
    wide_attraction: 0.5,
    wide_precision: 0.25,
    min_squared_distance: 0.75,
    repulsion: 0.3,
    repulsion_epsilon: 0.4,
    stress: 0.2,
    sample_count: 5,
    key: 9,
};

proptest! {
    #![proptest_config(seeded_config!(24))]

    #[test]
    fn layout_gradient_matches_finite_differences(cell_count in prop_oneof![3 => 1..40usize, 1 => 510..530usize], dimension_count in 1..11usize) {
        let (moving, fixed) = (draw_noise(1, cell_count, dimension_count), draw_noise(2, 25, dimension_count));
        let graph = draw_noise(3, cell_count, 25).mapv(|x| x.max(0.0));
        let (anchors, distances) = (vec![4, 0, 17], draw_noise(4, cell_count, 3).abs());
        // The loss under `WEIGHTS`, in float64.
        let compute_loss = |cell: usize, point: ArrayView1<f64>| {
            let compute_squared_distance = |row: usize| (&point - &fixed.row(row).mapv(f64::from)).pow2().sum();
            let attraction = (0..25).map(|row| {
                let clipped = compute_squared_distance(row).max(0.75);
                f64::from(graph[[cell, row]]) * (0.5 * clipped.ln_1p() + (0.25 * clipped).ln_1p())
            });
            let repulsion = (0..5).map(|sample| {
                let hash = hash_counter(WEIGHTS.key, (cell / LAYOUT_GROUP_SIZE * 5 + sample) as u32);
                let squared_distance = compute_squared_distance(((u64::from(hash) * 25) >> 32) as usize);
                0.25 * ((1.0 + squared_distance) / (0.4 + squared_distance)).ln()
            });
            let stress = anchors.iter().enumerate().map(|(i, &anchor)| {
                let distance = (compute_squared_distance(anchor as usize) + f64::from(ANCHOR_EPSILON)).sqrt();
                0.1 * (distance - f64::from(distances[[cell, i]])).powi(2)
            });
            attraction.chain(repulsion).chain(stress).sum::<f64>()
        };
        let expected = Array2::from_shape_fn(moving.dim(), |(cell, dimension)| {
            let compute_shifted_loss = |shift| {
                let mut point = moving.row(cell).mapv(f64::from);
                point[dimension] += shift;
                compute_loss(cell, point.view())
            };
            (compute_shifted_loss(1e-6) - compute_shifted_loss(-1e-6)) / 2e-6
        });
        let (graph, anchor_distances) = (upload_sparse(&graph), upload_dense(&distances.t().to_owned()));
        let pairs = LayoutPairs { graph, anchors, anchor_distances };
        let mut actual = upload_dense(&moving);
        Cpu.compute_layout_gradient(&mut actual, &upload_dense(&moving), &upload_dense(&fixed), &pairs, WEIGHTS);
        assert_close(actual.view(), expected.view(), 1e-4);
    }
}
