use compute::{CountBackend, Cpu, MatrixBackend};
use ndarray::{Array2, Axis, s};
use proptest::prelude::*;

use super::*;
use crate::assay::*;
use crate::testing::*;

fn simulate_counts(seed: u64, cell_count: usize, feature_count: usize) -> Array2<f64> {
    to_f64(&draw_noise(seed, cell_count, feature_count)).mapv(|x| (1.5 * x).exp().floor())
}

fn normalize_assay(assay: &Assay, normalization: Normalization) -> Array2<f32> {
    let cells = assay.load(&assay.list_present_cells()).unwrap();
    let features: Vec<u32> = (0..assay.feature_count as u32).collect();
    to_dense(&fit_normalizer(assay, normalization).normalize(&cells, &features).rows)
}

fn fit_normalizer(assay: &Assay, normalization: Normalization) -> Normalizer {
    Normalizer::fit(assay, &assay.list_present_cells(), normalization).unwrap()
}

proptest! {
    #![proptest_config(seeded_config!(24))]

    #[test]
    fn normalizations_follow_their_formulas(cells in 1..300usize, features in 1..90usize, seed: u64) {
        let x = simulate_counts(seed, cells, features);
        let sum_rows = |values: Array2<f64>| values.sum_axis(Axis(1)).insert_axis(Axis(1));
        let depth = &x / sum_rows(x.clone()).mapv(|total| total.max(1.0)) * 1e4;
        let expected = [
            (Normalization::TfIdf, &depth / x.mean_axis(Axis(0)).unwrap().mapv(|mean| mean.max(1e-9))),
            (Normalization::LogNormalize, depth),
            (Normalization::Clr, &x / (sum_rows(x.mapv(f64::ln_1p)) / features as f64).exp()),
            (Normalization::Log, x.clone()),
        ];
        for (normalization, ratio) in expected {
            assert_close(normalize_assay(&make_assay(&x), normalization).view(), ratio.mapv(f64::ln_1p).view(), 1e-5);
        }
    }

    #[test]
    fn group_sums_add_the_normalized_rows(cell_count in 1..60usize, feature_count in 2..90usize, has_shared_rows: bool, seed: u64) {
        let counts = simulate_counts(seed, cell_count, feature_count);
        let mut assay = make_assay(&counts);
        assay.layers[0].feature_of_row[0] = if has_shared_rows { 1 } else { UNUSED };
        let cells = assay.load(&assay.list_present_cells()).unwrap();
        let groups = [0, 1, 2].map(|first| Vec::from_iter((first..cell_count).step_by(3)));
        for normalization in [Normalization::LogNormalize, Normalization::TfIdf, Normalization::Clr, Normalization::Identity] {
            let (values, normalizer) = (to_f64(&normalize_assay(&assay, normalization)), fit_normalizer(&assay, normalization));
            let transform = normalizer.build_transform(&assay.layers, &normalizer.list_features(), None);
            let sums = Cpu.download(&Cpu.sum_cell_groups(&cells, &transform, &groups.each_ref().map(Vec::as_slice)).unwrap()).unwrap();
            let expected = Array2::from_shape_fn(sums.dim(), |(group, feature)| groups[group].iter().map(|&cell| values[[cell, feature]]).sum::<f64>());
            assert_close(sums.view(), expected.view(), 1e-5);
        }
    }

    #[test]
    fn a_column_summary_matches_a_plain_loop(values in prop::collection::vec(prop_oneof![Just(0.0), Just(-0.0), Just(3.0), -9.0..9.0f64], 1..70)) {
        let summary = validate_matrix(MatrixView::Dense { rows: values.len(), values: &values }, values.len(), 1).unwrap()[0];
        prop_assert_eq!(summary.minimum, values.iter().fold(0.0, |min, x| x.min(min)));
        prop_assert_eq!(summary.maximum, values.iter().fold(0.0, |max, x| x.max(max)));
        prop_assert_eq!(summary.nonzero_count as usize, values.iter().filter(|&&x| x != 0.0).count());
        prop_assert_eq!(summary.is_fractional, values.iter().any(|x| x.fract() != 0.0));
        prop_assert!((summary.total - values.iter().map(|x| x.abs()).sum::<f64>()).abs() < 1e-10);
    }

    #[test]
    fn a_corrupt_sparse_matrix_is_rejected(index in 0..9usize, value in prop_oneof![i32::MIN..0, 6..i32::MAX]) {
        let mut indices = [0, 2, 2, 5, 0, 3, 0, 1, 2];
        let check = |indices: &[i32]| validate_matrix(MatrixView::Sparse { indptr: &indices[..4], rows: &indices[4..], values: &[1.0; 5] }, 4, 3);
        prop_assert_eq!(check(&indices).unwrap().iter().map(|column| column.total).collect::<Vec<_>>(), [2.0, 0.0, 3.0]);
        indices[index] = value;
        prop_assert_eq!(check(&indices).unwrap_err(), ValidationError::Structure);
    }
}

#[test]
fn validation_reports_the_first_invalid_value() {
    let values = [1.0, 2.5, 0.0, f64::NAN, f64::INFINITY, 1.0];
    let error = validate_matrix(MatrixView::Dense { rows: 2, values: &values }, 2, 3).unwrap_err();
    assert_eq!(error, ValidationError::Value { row: 1, column: 1 });
    let actual = validate_matrix(MatrixView::Dense { rows: 2, values: &values[..2] }, 2, 1).unwrap();
    assert_eq!((actual[0].is_fractional, actual[0].minimum, actual[0].maximum), (true, 0.0, 2.5));
}

#[test]
fn variable_features_exceed_the_variance_trend() {
    let means = (0..400).map(|f| (f as f64 / 100.0).exp()).collect::<ndarray::Array1<f64>>();
    let mut x = (to_f64(&draw_noise(1, 500, 400)) * means.sqrt() + &means).mapv(|x| x.round().max(0.0));
    x.slice_mut(s![..250, ..;40]).mapv_inplace(|x| 4.0 * x);
    let assay = make_assay(&x);
    let cells = LoadedCells::new(&Cpu, &assay, &assay.list_present_cells()).unwrap();
    let statistics = FeatureStatistics::compute(&cells).unwrap();
    let selected = select_variable_features(&cells, &statistics, Normalization::LogNormalize, 10).unwrap();
    assert_eq!(selected, (0..400).step_by(40).collect::<Vec<u32>>());
}
