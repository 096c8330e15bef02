use compute::random::create_rng;
use compute::{Cpu, KnnResult, MatrixBackend};
use ndarray::{Array1, Array2, ArrayView2, Axis, s};
use proptest::prelude::*;

use super::*;
use crate::testing::*;

/// Each query's nearest rows of `points` by brute force, under the query's `weights` for two modalities.
fn search_exactly(
    points: ArrayView2<f32>,
    queries: ArrayView2<f32>,
    weights: ArrayView2<f32>,
    first_width: usize,
    neighbor_count: usize,
) -> Array2<u32> {
    let mut neighbors = Array2::zeros((queries.nrows(), neighbor_count));
    for (query, mut output) in neighbors.rows_mut().into_iter().enumerate() {
        let scales = Array1::from_shape_fn(points.ncols(), |column| {
            weights[[query, usize::from(column >= first_width)]]
        });
        let distances = (&points - &queries.row(query)).pow2().dot(&scales);
        let mut order = Vec::from_iter(0..points.nrows() as u32);
        order.sort_by(|&a, &b| distances[a as usize].total_cmp(&distances[b as usize]));
        output.assign(&ndarray::aview1(&order[..neighbor_count]));
    }
    neighbors
}

fn compute_recall(actual: ArrayView2<u32>, expected: ArrayView2<u32>) -> f32 {
    let hits =
        expected.indexed_iter().filter(|&((row, _), cell)| actual.row(row).iter().any(|other| other == cell));
    hits.count() as f32 / expected.len() as f32
}

/// Twelve clusters in 30 + 18 dimensions, with a decaying spectrum of noise, as principal components have.
fn simulate_components(cell_count: usize) -> Components {
    let (centers, noise) = (draw_noise(1, 12, 48), draw_noise(2, cell_count, 48));
    let values = Array2::from_shape_fn((cell_count, 48), |(cell, column)| {
        (0.3 * centers[[cell % 12, column]] + 0.2 * noise[[cell, column]])
            / (1.0 + (column % 30) as f32).sqrt()
    });
    let zeros = Array2::zeros((cell_count, 2));
    let present = zeros.mapv(|_: f32| true);
    Components { values, widths: vec![30, 18], present, imputation_variance: zeros }
}

#[test]
fn joint_search_has_high_recall_at_default_dimensions_and_probes() {
    let (components, context, rng) = (simulate_components(20_000), get_cpu_context(), &mut create_rng(1, 0));
    let JointNeighbors { knn, weights, .. } =
        find_joint_neighbors(context, &components, Array1::ones(2).view(), 20, rng).unwrap();
    let points = &components.values;
    let expected = search_exactly(points.view(), points.slice(s![..100, ..]), weights.view(), 30, 21);
    let recall = compute_recall(knn.indices.view(), expected.slice(s![.., 1..]));
    assert!(recall > 0.9, "recall = {recall}");
}

#[test]
fn sketch_search_finds_neighbors_outside_the_sketch() {
    let (points, weights) = (simulate_components(1500).values, draw_noise(3, 1500, 2).abs() + 0.5);
    let probes = search_exactly(points.slice(s![..300, ..]), points.view(), weights.view(), 30, 20);
    let find_neighbors = || {
        let sketch = [&points, &weights].map(|values| values.slice(s![..300, ..]));
        let mut search = SketchSearch::new(&Cpu, sketch, probes.slice(s![..300, 1..]), 1500, 20).unwrap();
        let [points, weights] =
            [&points, &weights].map(|values| Cpu.upload(values.slice(s![300.., ..])).unwrap());
        let knn = KnnResult {
            indices: probes.slice(s![300.., ..]).to_owned(),
            distances: Array2::zeros((1200, 20)),
        };
        search.append_rows(&points, &weights, &knn).unwrap();
        search.find_neighbors(get_cpu_context(), &[30, 18], &Vec::from_iter(0..1500)).unwrap().0.indices
    };
    let expected = search_exactly(points.view(), points.view(), weights.view(), 30, 20);
    let recall = compute_recall(find_neighbors().view(), expected.slice(s![.., 1..]));
    assert!(recall > 0.9, "recall = {recall}");
    assert_eq!(with_threads(1, find_neighbors), with_threads(3, find_neighbors));
}

proptest! {
    #![proptest_config(seeded_config!(24))]

    #[test]
    fn snn_graph_matches_dense_jaccard_indices(cell_count in 2..150usize, set_size in 2..12usize, seed in 0..99u64) {
        let (points, set_size) = (draw_noise(seed, cell_count, 3), set_size.min(cell_count));
        let weights = Array2::ones((cell_count, 2));
        let neighbors = search_exactly(points.view(), points.view(), weights.view(), 1, set_size);
        let mut adjacency = Array2::<f32>::zeros((cell_count, cell_count));
        neighbors.indexed_iter().for_each(|((cell, _), &neighbor)| adjacency[[cell, neighbor as usize]] = 1.0);
        let graph = build_snn_graph(neighbors.view());
        for (cell, shared_counts) in adjacency.dot(&adjacency.t()).axis_iter(Axis(0)).enumerate() {
            let joined = (0..cell_count).filter(|&other| adjacency[[cell, other]] + adjacency[[other, cell]] > 0.0);
            let expected = joined.map(|other| {
                (other as u32, shared_counts[other] / (2.0 * set_size as f32 - shared_counts[other]))
            });
            prop_assert_eq!(graph.row(cell), expected.collect::<Vec<_>>());
        }
    }
}
