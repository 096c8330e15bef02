use std::sync::Arc;

use compute::random::create_rng;
use compute::{Cpu, MatrixBackend};
use ml::linalg::{compute_correlation, compute_symmetric_eigen};
use ndarray::{Array1, Array2, Axis, s};
use proptest::prelude::*;

use super::*;
use crate::assay::*;
use crate::preprocess::{FeatureStatistics, Normalization};
use crate::testing::*;

fn fit_encoder(assay: &Assay, options: &EncoderOptions) -> Encoder {
    // The last cell is outside the sample, and so is read after it.
    let cells = assay.list_present_cells();
    let sample = Arc::new(LoadedCells::new(&Cpu, assay, &cells[..cells.len() - 1]).unwrap());
    let (statistics, rng) = (FeatureStatistics::compute(&sample).unwrap(), &mut create_rng(1, 0));
    let (encoder, encoded) =
        Encoder::fit(get_cpu_context(), sample, &statistics, options, Purpose::Neighbors, rng).unwrap();
    let expected = encoder.transform(get_cpu_context(), assay).unwrap();
    assert_eq!(Cpu.download(&encoded.scores).unwrap(), Cpu.download(&expected.scores).unwrap());
    assert_eq!(encoded.counts, expected.counts);
    encoder
}

fn compute_scores(encoder: &Encoder, assay: &Assay) -> Array2<f32> {
    Cpu.download(&encoder.transform(get_cpu_context(), assay).unwrap().scores).unwrap()
}

fn hide_features(assay: &mut Assay, features: std::ops::Range<usize>) {
    assay.layers[0].feature_of_row[features.clone()].fill(UNUSED);
    assay.layers[0].unmeasured = features.map(|feature| feature as u32).collect();
}

#[test]
fn a_type_keeps_its_direction_at_a_tenth_of_the_depth() {
    let counts = simulate_typed_counts(400, |_| 1000.0, 1);
    let encoder = fit_encoder(&make_assay(&counts), &make_encoder_options(Normalization::LogNormalize, 20));
    let compute_type_mean = |depth: f64| {
        let scores = compute_scores(&encoder, &make_assay(&simulate_typed_counts(800, |_| depth, 2)));
        scores.slice(s![..;TYPE_COUNT, ..]).mean_axis(Axis(0)).unwrap()
    };
    let (deep, shallow) = (compute_type_mean(1000.0), compute_type_mean(100.0));
    let cosine = deep.dot(&shallow) / (deep.dot(&deep) * shallow.dot(&shallow)).sqrt();
    assert!(cosine > 0.97, "the cosine similarity is {cosine}");
}

/// The negative control: one type, whose cells differ only in depth.
#[test]
fn no_component_follows_depth() {
    let get_depth = |cell: usize| 100.0 * 30f64.powf(cell as f64 / 4000.0);
    let counts = simulate_typed_counts(4000, get_depth, 1)
        .slice(s![..;TYPE_COUNT, ..])
        .as_standard_layout()
        .into_owned();
    let (assay, log_depths) = (make_assay(&counts), counts.sum_axis(Axis(1)).mapv(|total| total.ln() as f32));
    for normalization in [Normalization::LogNormalize, Normalization::TfIdf] {
        let scores = compute_scores(&fit_encoder(&assay, &make_encoder_options(normalization, 10)), &assay);
        for component in scores.columns() {
            let correlation = compute_correlation(component, log_depths.view());
            assert!(correlation.abs() < 0.2, "{normalization:?}: {correlation}");
        }
    }
}

#[test]
fn antibody_components_are_those_of_centered_log_ratios() {
    let counts =
        to_f64(&(draw_noise(1, 301, 3).dot(&draw_noise(2, 3, 12)) * 0.5 + draw_noise(3, 301, 1) + 5.0)).exp();
    let options = EncoderOptions { rank: 3, ..EncoderOptions::new(ModalityKind::Adt, true, 12, 12) };
    let encoder = fit_encoder(&make_assay(&counts), &options);
    let mut ratios = counts.slice(s![..300, ..]).mapv(f64::ln_1p);
    ratios -= &ratios.mean_axis(Axis(1)).unwrap().insert_axis(Axis(1));
    ratios -= &ratios.mean_axis(Axis(0)).unwrap();
    let (variances, _) = compute_symmetric_eigen((ratios.t().dot(&ratios) / 300.0).view()).unwrap();
    assert_close(
        encoder.variances.view().insert_axis(Axis(0)),
        variances.slice(s![..3]).insert_axis(Axis(0)),
        1e-3,
    );
}

#[test]
fn unmeasured_features_are_estimated_and_never_read_as_zero() {
    let values =
        to_f64(&(draw_noise(1, 400, 3).dot(&draw_noise(2, 3, 30)) + draw_noise(3, 400, 30) * 0.2 + 10.0));
    let options = make_encoder_options(Normalization::Identity, 3);
    let mut mosaic = make_assay(&values);
    mosaic.layers.extend(make_assay(&values).layers);
    hide_features(&mut mosaic, 0..12);
    mosaic.columns.iter_mut().flatten().step_by(2).for_each(|location| location.layer = 1);
    let [expected, actual] =
        [make_assay(&values), mosaic].map(|assay| compute_scores(&fit_encoder(&assay, &options), &assay));
    let sum_squares = |scores: &Array2<f32>| scores.pow2().sum_axis(Axis(1));
    assert!(compute_correlation(sum_squares(&actual).view(), sum_squares(&expected).view()) > 0.99);
}

proptest! {
    #![proptest_config(seeded_config!(16))]

    #[test]
    fn the_order_of_rows_changes_no_bit(order in Just((0..FEATURE_COUNT).collect::<Vec<usize>>()).prop_shuffle()) {
        let counts = simulate_typed_counts(120, |_| 300.0, 1);
        let shuffled = counts.select(Axis(1), &order).as_standard_layout().into_owned();
        let mut other = make_assay(&shuffled);
        other.layers[0].feature_of_row = order.iter().map(|&feature| feature as u32).collect();
        let options = EncoderOptions { max_feature_count: 270, ..make_encoder_options(Normalization::LogNormalize, 5) };
        prop_assert_eq!(fit_encoder(&make_assay(&counts), &options).loadings, fit_encoder(&other, &options).loadings);
    }

    #[test]
    fn loadings_are_orthonormal_and_orthogonal_to_the_nuisance(cell_count in 5..200usize, seed: u64) {
        let counts = simulate_typed_counts(cell_count, |_| 2000.0, seed);
        let encoder = fit_encoder(&make_assay(&counts), &make_encoder_options(Normalization::LogNormalize, 8));
        let basis = ndarray::concatenate![Axis(1), encoder.loadings, encoder.nuisance];
        assert_close(basis.t().dot(&basis).view(), Array2::<f64>::eye(basis.ncols()).view(), 1e-2);
    }

    /// A cell's staining shifts all its log counts, and must not matter on any panel.
    #[test]
    fn the_recovery_matrix_gives_the_scores_of_a_partial_panel(measured_count in 2..12usize, seed in 0..99u64) {
        let logs = draw_noise(seed, 200, 3).dot(&draw_noise(seed + 1, 3, 12)) * 0.4 + draw_noise(seed + 2, 200, 1) + 12.0;
        let counts = to_f64(&logs).exp() - 1.0;
        let options = EncoderOptions { rank: 3, ..EncoderOptions::new(ModalityKind::Adt, true, 12, 12) };
        let (encoder, mut partial) = (fit_encoder(&make_assay(&counts), &options), make_assay(&counts));
        hide_features(&mut partial, measured_count..12);
        let [complete, actual] = [&make_assay(&counts), &partial].map(|assay| compute_scores(&encoder, assay));
        let mask = Array1::from_shape_fn(12, |feature| f32::from(feature < measured_count));
        assert_close(actual.view(), complete.dot(&encoder.compute_recovery_matrix(mask.view())).view(), 1e-2);
    }
}
