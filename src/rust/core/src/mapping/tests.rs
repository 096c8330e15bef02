use compute::KnnResult;
use ndarray::{Array2, Axis, array, s};
use proptest::prelude::*;

use super::discriminant::Discriminant;
use super::labels::transfer_values;
use super::*;
use crate::embedding::{
    EmbeddingJob, EmbeddingModel, EmbeddingOptions, EmbeddingPreset, ModalityInput, fit_embedding,
};
use crate::integrate::Design;
use crate::preprocess::Normalization;
use crate::testing::*;

fn simulate_counts(cell_count: usize, depth: f64, seed: u64) -> Array2<f64> {
    simulate_typed_counts(cell_count, |_| depth, seed)
}

fn list_types(cell_count: usize) -> Vec<u32> {
    (0..cell_count).map(|cell| (cell % TYPE_COUNT) as u32).collect()
}

fn fit_counts(counts: &Array2<f64>) -> EmbeddingModel {
    let input = ModalityInput {
        name: "RNA".into(),
        assay: make_assay(counts),
        encoder: make_encoder_options(Normalization::LogNormalize, 20),
        weight: 1.0,
        hidden_layers: None,
    };
    let options =
        EmbeddingOptions { epochs: Some(5), ..EmbeddingOptions::from_preset(EmbeddingPreset::Default) };
    fit_embedding(
        get_cpu_context(),
        &EmbeddingJob { modalities: vec![input], design: Design::default(), options, seed: 1 },
    )
    .unwrap()
    .0
}

fn map_labels(
    model: &EmbeddingModel,
    labels: Vec<u32>,
    counts: &Array2<f64>,
    batches: Option<Vec<u32>>,
) -> QueryResult {
    let query = Query {
        assays: vec![Some(make_assay(counts))],
        batches,
        label_values: Array2::zeros((labels.len(), 0)),
        label_columns: vec![LabelColumn { labels, class_count: TYPE_COUNT }],
        returns_probabilities: true,
    };
    map_query(get_cpu_context(), model, &query).unwrap()
}

fn map_counts(model: &EmbeddingModel, counts: &Array2<f64>, batches: Option<Vec<u32>>) -> QueryResult {
    map_labels(model, list_types(model.reference_cells.coordinates.nrows()), counts, batches)
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let (training, query) = (simulate_counts(400, 600.0, 1), simulate_counts(80, 150.0, 2));
    let run = || {
        let result =
            map_counts(&fit_counts(&training), &query, Some(Vec::from_iter((0..80).map(|cell| cell / 40))));
        assert_eq!(result.predictions[0].labels, list_types(80));
        (result.cells.coordinates, result.mapping_scores, result.predictions[0].probabilities.clone())
    };
    assert_eq!(with_threads(1, run), with_threads(3, run));
}

#[test]
fn an_unlabeled_type_gets_no_label_and_labels_missing_at_random_cost_none() {
    let (model, query) = (fit_counts(&simulate_counts(800, 600.0, 1)), simulate_counts(80, 600.0, 2));
    let mask_labels = |is_masked: fn(usize) -> bool| {
        let labels = list_types(800).into_iter().enumerate();
        Vec::from_iter(labels.map(|(cell, label)| if is_masked(cell) { UNLABELED } else { label }))
    };
    let result = map_labels(&model, mask_labels(|cell| cell % TYPE_COUNT == 0), &query, None);
    assert_eq!(result.predictions[0].labels, mask_labels(|cell| cell % TYPE_COUNT == 0)[..80]);
    let result = map_labels(&model, mask_labels(|cell| cell % 3 == 0), &query, None);
    assert_eq!(result.predictions[0].labels, list_types(80));
    assert!(result.predictions[0].scores.iter().sum::<f32>() > 0.9 * 80.0);
}

#[test]
fn random_labels_get_no_confidence() {
    let (model, query) = (fit_counts(&simulate_counts(800, 600.0, 1)), simulate_counts(200, 600.0, 2));
    let labels = (0..800).map(|cell| compute::random::hash_counter(7, cell) % TYPE_COUNT as u32).collect();
    let scores = &map_labels(&model, labels, &query, None).predictions[0].scores;
    let mean_score = scores.iter().sum::<f32>() / 200.0;
    assert!(mean_score < 0.42, "the mean score is {mean_score}");
}

#[test]
fn the_discriminant_metric_ignores_a_direction_in_which_no_classes_differ() {
    let labels = Vec::from_iter((0..400).map(|cell| cell % 2));
    let mut points = draw_noise(1, 400, 2) * array![0.1, 1.0];
    points.slice_mut(s![..;2, 0]).mapv_inplace(|x| x + 1.0);
    points -= &points.mean_axis(Axis(0)).unwrap();
    let discriminant = Discriminant::fit(points.view(), &LabelColumn { labels, class_count: 2 }).unwrap();
    let lengths = discriminant.transform(array![[0.01, 0.0], [0.0, 0.01]].view()).pow2().sum_axis(Axis(1));
    assert!(lengths[0] > 5.0 * lengths[1], "{lengths}");
}

#[test]
fn continuous_labels_skip_missing_values() {
    let knn = KnnResult { indices: array![[0, 1, 2, 3]], distances: array![[0.0, 0.0, 0.0, 1.0]] };
    let values = array![[1.0, f32::NAN], [f32::NAN, f32::NAN], [4.0, f32::NAN], [9.0, f32::NAN]];
    let actual = transfer_values(values.view(), &knn);
    assert!((actual[[0, 0]] - 2.5).abs() < 1e-4 && actual[[0, 1]].is_nan());
}

proptest! {
    #![proptest_config(seeded_config!(16))]

    #[test]
    fn any_small_reference_gives_finite_scores_and_probabilities(cell_count in 2..40usize, depth in 20.0..500.0) {
        let reference = fit_counts(&simulate_counts(cell_count, depth, 1));
        let mut counts = simulate_counts(6, depth, 2);
        counts.row_mut(0).fill(0.0);
        for batches in [None, Some(vec![0, 1, 1, 1, 1, 1])] {
            let result = map_counts(&reference, &counts, batches);
            prop_assert!(result.mapping_scores.iter().all(|score| (0.0..=1.0).contains(score)));
            prop_assert!(result.mapping_scores[0] < 0.5);
            let totals = result.predictions[0].probabilities.sum_axis(Axis(1));
            prop_assert!(totals.iter().all(|total| (total - 1.0).abs() < 1e-5));
        }
    }
}
