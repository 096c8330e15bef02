use compute::cpu::multiply_matrices;
use compute::random::{self, create_rng};
use compute::rows::*;
use compute::testing::*;
use compute::{Context, Cpu, MatrixBackend, Progress};
use ndarray::{Array1, Array2, Axis, s};
use proptest::prelude::*;

use super::*;
use crate::neighbors::IvfIndex;

proptest! {
    #![proptest_config(seeded_config!(12))]

    #[test]
    fn randomized_svd_matches_a_dense_svd(cell_count in 2..200usize, feature_count in 1..150usize, seed: u64) {
        let scales = Array1::from_shape_fn(8, |i| 0.8f32.powi(i as i32));
        let values = (draw_noise(seed, cell_count, 8) * scales).dot(&draw_noise(1, 8, feature_count)).mapv(|x| x.max(-0.2) + 0.2);
        let center = values.mean_axis(Axis(0)).unwrap();
        let centered = to_f64(&(&values - &center));
        prop_assume!(centered.pow2().sum() > 1e-3);
        let rng = &mut create_rng(seed, 0);
        let (axes, variances) = compute_randomized_svd(Context::new(&Cpu, &Progress::default()), &Cpu.upload_sparse(&to_csr(&values)).unwrap(), center.view(), 5, rng).unwrap();
        let exact = faer::Mat::from_fn(cell_count, feature_count, |i, j| centered[[i, j]]).singular_values().unwrap();
        let expected = Array1::from_iter(exact.iter().take(variances.len()).map(|x| x * x / cell_count as f64));
        assert_close(variances.view().insert_axis(Axis(0)), expected.view().insert_axis(Axis(0)), 1e-3);
        let scores = centered.dot(&to_f64(&axes));
        let covariance = (scores.t().dot(&scores) / cell_count as f64).mapv(|x| x as f32);
        assert_close(covariance.view(), Array2::from_diag(&expected).view(), 1e-3);
        assert_close(axes.t().dot(&axes).view(), Array2::<f64>::eye(variances.len()).view(), 1e-2);
        prop_assert!(axes.columns().into_iter().all(|axis| axis.powi(3).sum() > -1e-6));
    }

    /// Wide matrices take the Lanczos path. Few cells exhaust its Krylov space, and a fast decay makes its blocks
    /// ill-conditioned.
    #[test]
    fn lanczos_iteration_matches_a_dense_svd(
        cell_count in 3..250usize, feature_count in 300..400usize, rank in 1..48usize, decay in 0.3..0.95f32,
        exponent in -12..12i32, seed: u64,
    ) {
        let scales = Array1::from_shape_fn(100, |i| 10f32.powi(exponent) * decay.powi(i as i32));
        let values = (draw_noise(seed, cell_count, 100) * scales).dot(&draw_noise(1, 100, feature_count));
        let (center, rng) = (values.mean_axis(Axis(0)).unwrap(), &mut create_rng(seed, 0));
        let centered = to_f64(&(&values - &center));
        let (axes, variances) = compute_randomized_svd(Context::new(&Cpu, &Progress::default()), &Cpu.upload_sparse(&to_csr(&values)).unwrap(), center.view(), rank, rng).unwrap();
        let exact = faer::Mat::from_fn(cell_count, feature_count, |i, j| centered[[i, j]]).singular_values().unwrap();
        let expected = Vec::from_iter(exact.iter().map(|x| x * x / cell_count as f64));
        let resolved_count = expected.iter().take(rank).filter(|&&variance| variance > 1e-4 * expected[0]).count();
        prop_assert!((resolved_count..=rank).contains(&variances.len()));
        let captured = centered.dot(&to_f64(&axes)).pow2().mean_axis(Axis(0)).unwrap();
        for i in 0..resolved_count {
            prop_assert!((f64::from(variances[i]) / expected[i] - 1.0).abs() < 1e-2);
            prop_assert!((captured[i] / expected[i] - 1.0).abs() < 1e-2);
        }
        assert_close(axes.t().dot(&axes).view(), Array2::<f64>::eye(variances.len()).view(), 1e-3);
    }

    #[test]
    fn tiled_ridge_agrees_with_a_direct_solve(
        widths in prop::collection::vec(1usize..300, 1..4), cell_count in 2usize..400, penalty in 1.0f32..50.0, seed: u64,
    ) {
        let (rng, progress) = (&mut create_rng(seed, 0), &Progress::default());
        // Every other panel is mostly zeros, which takes another path.
        let floors = [0.0, -9.0].into_iter().cycle();
        let panel = |(&width, floor)| (random::draw_normal(rng, (cell_count, width), 1.0) - 0.6).mapv(|x| x.max(floor));
        let panels: Vec<_> = widths.iter().zip(floors).map(panel).collect();
        let targets = random::draw_normal(rng, (cell_count, 3), 1.0);
        let mut equations = NormalEquations::new(&Cpu, &widths, 3).unwrap();
        for rows in [0..cell_count / 2, cell_count / 2..cell_count] {
            let block = |values: &Array2<f32>| upload_dense(&values.slice(s![rows.clone(), ..]).to_owned());
            equations.add(Context::new(&Cpu, progress), &panels.iter().map(block).collect::<Vec<_>>(), &block(&targets)).unwrap();
        }
        let join = |axis, parts: &[Array2<f32>]| {
            ndarray::concatenate(Axis(axis), &parts.iter().map(|part| part.view()).collect::<Vec<_>>()).unwrap()
        };
        let actual: Vec<_> = equations.solve(Context::new(&Cpu, progress), penalty).unwrap().unwrap().iter().map(download_dense).collect();
        let inputs = join(1, &panels).mapv(f64::from);
        let gram = inputs.t().dot(&inputs) + Array2::<f64>::eye(inputs.ncols()) * f64::from(penalty);
        let expected = solve_positive_definite(gram.view(), inputs.t().dot(&targets.mapv(f64::from)).view());
        assert_close(join(0, &actual).view(), expected.view(), 2e-3);
        assert!(equations.solve(Context::new(&Cpu, progress), -1e6).unwrap().is_none());
    }

    #[test]
    fn row_operations_match_ndarray(rows in prop::collection::vec(0..50usize, 0..900), column_count in 0..90usize, is_transposed: bool) {
        let (plain, transposed) = (draw_noise(1, 50, column_count), draw_noise(1, column_count, 50));
        let matrix = if is_transposed { transposed.t() } else { plain.view() };
        let gathered = gather_rows(matrix, &rows);
        prop_assert_eq!(&gathered, &matrix.select(Axis(0), &rows));
        prop_assert_eq!(hstack(&[matrix, plain.view()]), ndarray::concatenate![Axis(1), matrix, plain]);
        let mut scattered = Array2::zeros(matrix.dim());
        scatter_rows(&mut scattered, &rows, gathered.view());
        prop_assert_eq!(gather_rows(scattered.view(), &rows), gathered);
        let right = draw_noise(2, column_count, 7);
        let part = matrix.slice(s![..;2, ..]);
        assert_close(multiply_matrices(part, right.view()).view(), part.dot(&right).view(), 1e-5);
    }
}

/// The fraction of the true ten nearest points that the index finds, under random weights.
fn measure_recall(cell_count: usize, probe_count: usize) -> f64 {
    let (points, weights) = (draw_noise(1, cell_count, 7), draw_noise(2, 60, 2).abs() + 0.3);
    let (queries, progress) = (draw_noise(3, 60, 7), Progress::default());
    let index = IvfIndex::new(
        Context::new(&Cpu, &progress),
        points.view(),
        &[3, 4],
        None,
        &Default::default(),
        &mut create_rng(1, 0),
    )
    .unwrap();
    let actual = index
        .search(Context::new(&Cpu, &progress), queries.view(), Some(weights.view()), 10, probe_count)
        .unwrap();
    let mut hits = 0;
    for (q, query) in queries.rows().into_iter().enumerate() {
        let squares = (&points - &query).pow2();
        let part =
            |columns, block| squares.slice_axis(Axis(1), columns).sum_axis(Axis(1)) * weights[[q, block]];
        let distances = part((..3).into(), 0) + part((3..).into(), 1);
        let mut sorted = distances.to_vec();
        sorted.sort_by(f32::total_cmp);
        for (&point, &score) in actual.indices.slice(s![q, ..]).iter().zip(actual.distances.row(q)) {
            assert!((distances[point as usize] - score).abs() < 1e-3);
            hits += usize::from(distances[point as usize] <= sorted[9]);
        }
    }
    hits as f64 / 600.0
}

#[test]
fn small_searches_are_exact_and_large_ones_have_high_recall() {
    assert_eq!(measure_recall(500, 1), 1.0);
    assert!(measure_recall(12_000, 16) > 0.97);
}

#[test]
fn duplicate_points_get_k_neighbors() {
    let (mut points, progress) = (Array2::zeros((5000, 2)), Progress::default());
    points[[0, 0]] = 50.0;
    let index = IvfIndex::new(
        Context::new(&Cpu, &progress),
        points.view(),
        &[2],
        None,
        &Default::default(),
        &mut create_rng(1, 0),
    )
    .unwrap();
    let actual = index.search(Context::new(&Cpu, &progress), points.slice(s![..3, ..]), None, 20, 1).unwrap();
    assert_eq!(actual.indices[[0, 0]], 0);
    assert!(actual.distances.iter().all(|score| score.is_finite()));
}
