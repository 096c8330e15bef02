//! Cross-modal prediction from assays to values, on a known function.

use compute::{Context, Cpu, Error, Progress, random};
use ml::linalg::compute_correlation;
use ml::regression::Settings;
use ndarray::{Array2, s};

use super::*;
use crate::assay::Assay;
use crate::format;
use crate::integrate::Design;
use crate::preprocess::Normalization;
use crate::testing::{make_assay, make_encoder_options, with_threads};

const CELL_COUNT: usize = 600;
const METHODS: [&str; 7] = ["esn", "elm", "rf", "dnn", "ridge", "knn", "ensemble"];

/// Inputs, and targets of which three are linear in a latent state and three are not.
fn simulate_cells() -> (Array2<f64>, Array2<f64>) {
    let rng = &mut random::create_rng(2, 0);
    let state = random::draw_normal(rng, (CELL_COUNT, 3), 1.0);
    let inputs =
        state.dot(&random::draw_normal(rng, (3, 30), 1.0)) + random::draw_normal(rng, (CELL_COUNT, 30), 0.3);
    let rectified = &state + 1.5 * state.abs();
    let targets = compute::rows::hstack(&[state.view(), rectified.view()])
        + random::draw_normal(rng, (CELL_COUNT, 6), 0.1);
    (inputs.mapv(f64::from), targets.mapv(f64::from))
}

fn run_job(
    inputs: &Array2<f64>,
    target: &Assay,
    method: &str,
    goal: Goal,
    progress: &Progress,
) -> Result<TrainingResult, Error> {
    let settings = Settings::from_numbers(&[
        ("folds", 3.0),
        ("markers", 10.0),
        ("units", 128.0),
        ("trees", 30.0),
        ("width", 32.0),
        ("epochs", 25.0),
        ("batch.size", 64.0),
        ("learning.rate", 0.01),
    ]);
    let (normalization, input) = (Normalization::Identity, make_assay(inputs));
    let job = Job {
        inputs: vec![Input { assay: &input, encoder: make_encoder_options(normalization, 8) }],
        target: TargetAssay { assay: target, normalization, features: &[0, 1, 2, 3, 4, 5] },
        groups: None,
        design: &Design::default(),
        calibrates: true,
        keeps_model: false,
        seed: 1,
    };
    train_predictor(
        Context::new(&Cpu, progress),
        &job,
        &PredictionOptions::from_settings(method, &settings)?,
        goal,
    )
}

fn to_dense(prediction: &Prediction) -> Array2<f64> {
    let mut values = Array2::zeros((prediction.relative_distances.len(), prediction.feature_count));
    prediction.write_values(values.as_slice_mut().unwrap(), &Progress::default()).unwrap();
    values
}

fn predict_out_of_fold(inputs: &Array2<f64>, target: &Assay, method: &str) -> (Array2<f64>, Scores) {
    let result = run_job(inputs, target, method, Goal::OutOfFold, &Progress::default()).unwrap();
    (to_dense(&result.prediction.unwrap()), result.scores)
}

#[test]
fn every_method_learns_and_only_ridge_underfits_a_nonlinear_target() {
    let (inputs, targets) = simulate_cells();
    for method in METHODS {
        let (predicted, scores) = predict_out_of_fold(&inputs, &make_assay(&targets), method);
        let correlations = scores.compute_correlations();
        assert!(correlations.slice(s![..3]).mean().unwrap() > 0.88, "{method}: {correlations}");
        assert_eq!(
            correlations.slice(s![3..]).mean().unwrap() > 0.85,
            method != "ridge",
            "{method}: {correlations}"
        );
        for (feature, actual) in correlations.iter().enumerate() {
            let [predicted, measured] =
                [&predicted, &targets].map(|values| values.column(feature).mapv(|x| x as f32));
            assert!(
                (f64::from(compute_correlation(predicted.view(), measured.view())) - actual).abs() < 1e-4
            );
        }
        let squared_error = (predicted - &targets).pow2().mean().unwrap();
        assert!((scores.compute_fold_squared_errors().mean().unwrap() / squared_error - 1.0).abs() < 1e-4);
    }
}

#[test]
fn a_cells_targets_have_no_effect_on_its_prediction() {
    let (inputs, targets) = simulate_cells();
    let mut changed = targets.clone();
    changed.row_mut(17).fill(40.0);
    let [before, after] =
        [&targets, &changed].map(|targets| predict_out_of_fold(&inputs, &make_assay(targets), "ensemble").0);
    assert_eq!(before.row(17), after.row(17));
    assert_ne!(before, after);
}

#[test]
fn results_do_not_depend_on_the_thread_count() {
    let (inputs, targets) = simulate_cells();
    let [one, three] = [1, 3].map(|thread_count| {
        with_threads(thread_count, || predict_out_of_fold(&inputs, &make_assay(&targets), "ensemble").0)
    });
    assert_eq!(one, three);
}

#[test]
fn a_saved_model_predicts_a_cell_alone_as_among_others() {
    let ((inputs, targets), progress) = (simulate_cells(), &Progress::default());
    for method in METHODS {
        let (model, _) =
            run_job(&inputs, &make_assay(&targets), method, Goal::Model, progress).unwrap().model.unwrap();
        let model = format::decode_predictor(&format::encode_predictor(model)).unwrap();
        let predict = |inputs: &Array2<f64>| {
            to_dense(&model.predict(Context::new(&Cpu, progress), &[make_assay(inputs)], None).unwrap())
        };
        let (all, alone) = (predict(&inputs), predict(&inputs.slice(s![5..6, ..]).to_owned()));
        assert!((&all.row(5) - &alone.row(0)).iter().all(|difference| difference.abs() < 1e-3), "{method}");
        assert!((all - &targets).mean().unwrap().abs() < 0.1, "{method}");
    }
}

#[test]
fn cells_without_the_target_get_the_final_model() {
    let (inputs, targets) = simulate_cells();
    let mut target = make_assay(&targets);
    target.columns[400..].fill(None);
    let (predicted, scores) = predict_out_of_fold(&inputs, &target, "ensemble");
    assert_eq!(scores.count_held_out_cells(), 400);
    assert!((predicted - &targets).slice(s![400.., ..]).pow2().mean().unwrap() < 0.25);
}

#[test]
fn a_canceled_job_stops() {
    let ((inputs, targets), progress) = (simulate_cells(), Progress::default());
    progress.cancel();
    assert_eq!(
        run_job(&inputs, &make_assay(&targets), "ensemble", Goal::Model, &progress).err(),
        Some(Error::Interrupted)
    );
}
