use std::sync::Arc;

use compute::random::create_rng;
use compute::{CountBackend, Cpu, MatrixBackend};
use ml::linalg::compute_correlation;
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

fn fit_within_batches(
    assay: &Assay,
    options: &PreprocessingOptions,
    batches: Option<&BatchGroups>,
) -> PcaModel {
    // The last cell is outside the sample, and so is read after it.
    let cells = assay.list_present_cells();
    let sample = Arc::new(LoadedCells::new(&Cpu, assay, &cells[..cells.len() - 1]).unwrap());
    let (pca, result) =
        PcaModel::fit(get_cpu_context(), sample, options, batches, &mut create_rng(1, 0)).unwrap();
    assert_eq!(Cpu.download(&result.scores).unwrap(), compute_scores(&pca, assay));
    pca
}

fn fit_pca(assay: &Assay, options: &PreprocessingOptions) -> PcaModel {
    fit_within_batches(assay, options, None)
}

fn compute_scores(pca: &PcaModel, assay: &Assay) -> Array2<f32> {
    Cpu.download(&pca.transform(get_cpu_context(), assay).unwrap().scores).unwrap()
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
    fn the_order_of_rows_changes_no_bit(order in Just((0..70).collect::<Vec<usize>>()).prop_shuffle()) {
        let x = simulate_counts(1, 120, 70);
        let shuffled = x.select(Axis(1), &order).as_standard_layout().into_owned();
        let mut other = make_assay(&shuffled);
        other.layers[0].feature_of_row = order.iter().map(|&feature| feature as u32).collect();
        let preprocessing = PreprocessingOptions { max_feature_count: 40, ..make_preprocessing(Normalization::LogNormalize, 5) };
        prop_assert_eq!(fit_pca(&make_assay(&x), &preprocessing).loadings, fit_pca(&other, &preprocessing).loadings);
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
    let selected =
        select_variable_features(&assay, &assay.list_present_cells(), Normalization::LogNormalize, 10)
            .unwrap();
    assert_eq!(selected, (0..400).step_by(40).collect::<Vec<u32>>());
}

#[test]
fn unmeasured_features_are_estimated_and_never_read_as_zero() {
    let x = to_f64(&(draw_noise(1, 400, 3).dot(&draw_noise(2, 3, 30)) + draw_noise(3, 400, 30) * 0.2 + 10.0));
    let preprocessing = make_preprocessing(Normalization::Identity, 3);
    let mut mosaic = make_assay(&x);
    let feature_of_row = (0..30).map(|f| if f < 12 { UNUSED } else { f }).collect();
    mosaic.layers.push(Layer {
        source: mosaic.layers[0].source,
        feature_of_row,
        unmeasured: (0..12).collect(),
    });
    mosaic.columns.iter_mut().flatten().step_by(2).for_each(|at| at.layer = 1);
    let [expected, actual] =
        [make_assay(&x), mosaic].map(|assay| compute_scores(&fit_pca(&assay, &preprocessing), &assay));
    let squares = |scores: &Array2<f32>| scores.pow2().sum_axis(Axis(1));
    assert!(compute_correlation(squares(&actual).view(), squares(&expected).view()) > 0.99);
}

#[test]
fn features_and_components_that_only_separate_batches_are_left_out() {
    // Features 0 to 4 differ between batches, 5 to 9 between conditions, and 10 to 14 between cell types.
    let get_effect = |cell: usize, feature: usize| {
        [8.0 * (cell % 2) as f64, 4.0 * (cell / 2 % 2) as f64, 3.0 * (cell / 4 % 2) as f64, 0.0][feature / 5]
    };
    let values = to_f64(&draw_noise(1, 400, 20))
        + Array2::from_shape_fn((400, 20), |(cell, feature)| get_effect(cell, feature));
    let batches = BatchGroups {
        group_of_cell: (0..400).map(|cell| cell % 4).collect(),
        condition_of_group: vec![0, 0, 1, 1],
    };
    let fit_model = |max_feature_count: usize| {
        let options =
            PreprocessingOptions { max_feature_count, ..make_preprocessing(Normalization::Identity, 2) };
        fit_within_batches(&make_assay(&values), &options, Some(&batches))
    };
    assert_eq!(fit_model(10).features, Vec::from_iter(5..15));
    assert!(fit_model(20).compute_variance_fractions().slice(s![5..15]).sum() > 0.97);
}

#[test]
fn the_recovery_matrix_gives_the_scores_of_a_partial_panel() {
    let values = to_f64(&(draw_noise(1, 200, 3).dot(&draw_noise(2, 3, 12)) + 10.0));
    let model = fit_pca(&make_assay(&values), &make_preprocessing(Normalization::Identity, 3));
    let mut partial = make_assay(&values);
    partial.layers[0].feature_of_row[2..].fill(UNUSED);
    partial.layers[0].unmeasured = (2..12).collect();
    let [complete, actual] = [&make_assay(&values), &partial].map(|assay| compute_scores(&model, assay));
    let mask = ndarray::Array1::from_shape_fn(12, |feature| f32::from(feature < 2));
    assert_close(actual.view(), complete.dot(&model.compute_recovery_matrix(mask.view())).view(), 1e-2);
}
