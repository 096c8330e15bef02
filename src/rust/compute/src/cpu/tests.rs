use ndarray::{Array2, Axis, s};
use proptest::prelude::*;

use super::*;
use crate::testing::*;

proptest! {
    #![proptest_config(seeded_config!(24))]

    #[test]
    fn products_match_float64(
        (row_count, column_count, depth) in prop_oneof![(1..40usize, 1..40usize, 1..40usize), Just((300, 170, 90)),
            Just((60, 1100, 70)), Just((33, 47, 5000)), Just((140, 130, 300)),
            Just((2500, 30, 96))],
        is_transposed: (bool, bool),
        (mode, out_scale, sign) in prop::sample::select(vec![(WriteMode::Replace, 0.0, 1.0), (WriteMode::Add, 1.0, 1.0),
            (WriteMode::Subtract, 1.0, -1.0)]),
    ) {
        let (left, right, initial) = (draw_noise(1, row_count, depth), draw_noise(2, depth, column_count), draw_noise(3, row_count, column_count));
        let upload = |values: &Array2<f32>, is_transposed| Cpu.upload(if is_transposed { values.t() } else { values.view() }).unwrap();
        let (a, b, mut out) = (upload(&left, is_transposed.0), upload(&right, is_transposed.1), upload_dense(&initial));
        let to_operand = |matrix, is_transposed| if is_transposed { GemmOperand::Transposed(matrix) } else { GemmOperand::Plain(matrix) };
        Cpu.gemm(&mut out, mode, to_operand(&a, is_transposed.0), to_operand(&b, is_transposed.1));
        let product = to_f64(&left).dot(&to_f64(&right));
        assert_close(out.view(), (to_f64(&initial) * out_scale + &product * sign).view(), 1e-5);

        let bias = draw_noise(4, 1, column_count);
        Cpu.linear_forward(&mut out, &upload_dense(&left), &upload_dense(&right), &upload_dense(&bias), Activation::Relu);
        let expected = (product + to_f64(&bias)).mapv(|x| x.max(0.0));
        assert_close(out.view(), expected.view(), 1e-4);
    }

    #[test]
    fn sparse_products_match_dense(row_count in 1..1300usize, inner in prop_oneof![1..30usize, 2000..6500usize], column_count in 1..70usize) {
        let left = draw_noise(1, row_count, inner).mapv(|x| (x - (inner as f32).log10() / 2.0).max(0.0));
        let (right, other) = (draw_noise(2, inner, column_count), draw_noise(3, row_count, column_count));
        let mut out = upload_dense(&other);
        Cpu.spmm(&mut out, GemmOperand::Plain(&upload_sparse(&left)), &upload_dense(&right));
        assert_close(out.view(), to_f64(&left).dot(&to_f64(&right)).view(), 1e-5);
        let mut out = upload_dense(&right);
        Cpu.spmm(&mut out, GemmOperand::Transposed(&upload_sparse(&left)), &upload_dense(&other));
        assert_close(out.view(), to_f64(&left).t().dot(&to_f64(&other)).view(), 1e-5);
    }

    #[test]
    fn top_k_search_matches_a_sort(queries in 1..200usize, points in 4..900u32, k in 1..40usize) {
        let (q, p) = (draw_noise(1, queries, 7), draw_noise(2, points as usize, 7));
        let list_offsets = [0, points / 4, points / 4, points / 2, points];
        let probes = Array2::from_shape_fn((queries, 2), |(query, rank)| ((query + 3 * rank) % 4) as u32);
        let lists = &KnnResult { indices: probes.clone(), distances: Array2::zeros(probes.dim()) };
        let actual = Cpu.search_top_k(&upload_dense(&q), &upload_dense(&p), Some(Probes { list_offsets: &list_offsets, lists }), k).unwrap();
        let scores = to_f64(&q).dot(&to_f64(&p).t());
        for query in 0..queries {
            let members = |&list: &u32| list_offsets[list as usize]..list_offsets[list as usize + 1];
            let mut expected: Vec<u32> = probes.row(query).iter().flat_map(members).collect();
            if expected.len() < k {
                expected = (0..points).collect();
            }
            expected.sort_by(|&a, &b| scores[[query, a as usize]].total_cmp(&scores[[query, b as usize]]));
            expected.resize(k, NO_NEIGHBOR);
            prop_assert_eq!(actual.indices.row(query).to_vec(), expected);
        }
    }
}

#[test]
fn squared_error_excludes_columns_of_zero_weight() {
    let (values, mut weights) = (draw_noise(1, 6, 11).mapv(|x| x.max(0.0)), draw_noise(2, 2, 11).abs());
    weights.slice_mut(s![1, 3..]).fill(0.0);
    let (cells, panels, prediction) = ([5, 0, 2], vec![0, 0, 1, 0, 0, 1], draw_noise(3, 3, 11));
    let difference = to_f64(&(&prediction - values.select(Axis(0), &cells)));
    let weighted = &difference * to_f64(&weights.select(Axis(0), &[1, 0, 1]));
    for values in
        [LossTargetValues::Dense(upload_dense(&values)), LossTargetValues::Sparse(upload_sparse(&values))]
    {
        let target =
            LossTarget { values, weights: upload_dense(&weights), weight_row_of_cell: panels.clone() };
        let (mut gradient, mut errors) = (upload_dense(&prediction), Matrix::zeros(6, 1));
        Cpu.compute_squared_error(&mut gradient, &mut errors, &target, &vec![5, 0, 2], 0.5);
        assert_close(gradient.view(), weighted.view(), 1e-6);
        let expected = (&weighted * &difference).sum_axis(Axis(1)).insert_axis(Axis(1));
        assert_close(errors.view().select(Axis(0), &cells).view(), expected.view(), 1e-6);
    }
}

#[test]
fn gemm_is_independent_of_the_thread_count() {
    let (left, right) = (upload_dense(&draw_noise(1, 9000, 70)), upload_dense(&draw_noise(2, 9000, 60)));
    let run = || {
        let mut out = Matrix::zeros(70, 60);
        Cpu.gemm(&mut out, WriteMode::Replace, GemmOperand::Transposed(&left), GemmOperand::Plain(&right));
        out.view().to_owned()
    };
    assert_eq!(with_threads(1, run), with_threads(3, run));
}

#[test]
fn top_k_search_keeps_the_first_of_tied_points() {
    let (query, points) = (upload_dense(&Array2::ones((1, 2))), upload_dense(&Array2::ones((200, 2))));
    let knn = Cpu.search_top_k(&query, &points, None, 5).unwrap();
    assert_eq!(knn.indices.row(0).to_vec(), [0, 1, 2, 3, 4]);
}

#[test]
fn sort_by_bucket_is_stable() {
    let (order, offsets) = crate::rows::sort_by_bucket([2, 0, 2, 3, 0].into_iter(), 5);
    assert_eq!((order, offsets), (vec![1, 4, 0, 2, 3], vec![0, 2, 2, 4, 5, 5]));
}
