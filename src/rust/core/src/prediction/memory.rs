//! The peak memory of training.

use ml::regression::{Method, ProblemShape};

use super::calibration::get_max_calibration_cell_count;
use super::cross_validation::{MAX_CONCURRENT_WORKSPACE, MAX_TUNING_CELL_COUNT};
use super::inputs::{MAX_SAMPLE_CELL_COUNT, MAX_SAMPLE_ENTRY_COUNT};
use super::targets::choose_rank;
use super::train::{SUFFICIENT_TEST_CELL_COUNT, list_input_subsets};
use super::{Goal, Job, PredictionOptions};
use crate::assay::Assay;
use crate::encoder::EncoderShape;

/// In bytes, without the caller's data and a dense result. It is the largest of three phases: encoding,
/// cross-validating, and serializing the model.
pub fn estimate_memory(job: &Job, options: &PredictionOptions, goal: Goal, thread_count: usize) -> f64 {
    let shapes =
        Vec::from_iter(job.inputs.iter().map(|input| EncoderShape::new(input.assay, &input.encoder)));
    let sum_over_inputs = |term: &dyn Fn(&EncoderShape) -> f64| shapes.iter().map(term).sum::<f64>();
    let count_sampled = |assay: &Assay| {
        MAX_SAMPLE_CELL_COUNT
            .min(MAX_SAMPLE_ENTRY_COUNT / assay.mean_nonzero_count)
            .min(assay.list_present_cells().len()) as f64
    };
    let (cell_count, row_count) =
        (job.target.assay.columns.len() as f64, job.target.assay.list_present_cells().len() as f64);
    let (feature_count, target_count) =
        (sum_over_inputs(&|shape| shape.selected_count), job.target.features.len());
    let component_count = sum_over_inputs(&|shape| shape.rank.min(shape.sample_size));
    let rank = (choose_rank(target_count, options.target_rank).min(target_count) as f64).min(row_count);

    // Grouped folds refit the inputs beside those of all cells.
    let loadings =
        4.0 * sum_over_inputs(&|shape| shape.selected_count * (shape.rank.min(shape.sample_size) + 8.0));
    let samples = shapes
        .iter()
        .zip(&job.inputs)
        .map(|(shape, input)| count_sampled(input.assay) * shape.selected_cell_bytes);
    let samples = samples.sum::<f64>();
    let component_copies = if job.design.is_empty() { 1.0 } else { 3.0 };
    let inputs = loadings + 2.0 * samples + 4.0 * component_copies * cell_count * component_count;
    let refitted_inputs = if job.groups.is_some() { inputs } else { 0.0 };
    let svd = shapes.iter().map(EncoderShape::estimate_fit_memory).fold(0.0, f64::max);
    let encoding_phase = svd + 8.0 * cell_count * component_count + refitted_inputs;

    let fold_count = options.fold_count as f64;
    let is_truncated =
        goal == Goal::Model && job.groups.is_none() && !options.methods.iter().any(Method::is_bagged);
    let run_count = if is_truncated {
        fold_count.min((SUFFICIENT_TEST_CELL_COUNT as f64 * fold_count / row_count).ceil())
    } else {
        fold_count
    };
    let concurrent_count = run_count.min(thread_count as f64);
    let input_count = component_count + (options.max_marker_count as f64).min(feature_count);
    let shape = ProblemShape { row_count, input_count, target_count: rank, bag_count: fold_count };
    let (axes, basis) = (component_count.powi(2), target_count as f64 * rank);
    let folds = (run_count + 1.0) * (row_count * (input_count + component_count + rank) + axes + 2.0 * basis);
    let (mut workspace, mut results, mut models) = (0.0f64, 2.0 * row_count * rank, axes + basis);
    for method in &options.methods {
        let (estimate, grid_size) = (method.estimate_memory(&shape), method.get_grid().len() as f64);
        let concurrency = if estimate.workspace > MAX_CONCURRENT_WORKSPACE { 1.0 } else { concurrent_count };
        let copies = row_count * (input_count + rank + 1.5 * grid_size * rank / fold_count);
        workspace = workspace.max(concurrency * (estimate.workspace + copies));
        results += run_count
            * rank
            * (row_count / fold_count * 1.5
                + grid_size * (row_count / fold_count).min(MAX_TUNING_CELL_COUNT as f64));
        models += estimate.model * if method.is_bagged() { fold_count } else { 1.0 };
    }
    let sample_count = count_sampled(job.target.assay);
    let target_entry_count = (job.target.assay.mean_nonzero_count.min(target_count)) as f64;
    let target_svd = 6.0 * sample_count * target_entry_count
        + (rank + 48.0) * (3.0 * sample_count + 6.0 * target_count as f64);
    let marker_width = if options.max_marker_count > 0 { rank } else { 0.0 };
    let selection = concurrent_count
        * (row_count * (2.0 * component_count + 4.0 * rank) + feature_count * 2.0 * marker_width);
    let calibration_count = (get_max_calibration_cell_count(target_count) as f64).min(row_count);
    let calibration = f64::from(job.calibrates) * 3.0 * calibration_count * target_count as f64;
    let head_count = if goal == Goal::Model { list_input_subsets(shapes.len()).len() as f64 } else { 1.0 };
    let transient = workspace.max(target_svd).max(selection).max(calibration);
    let training_phase = inputs + refitted_inputs + 4.0 * (folds + results + head_count * models + transient);

    // The working structs, their bytes, and R's copy of those.
    let serializing_phase = if goal == Goal::Model || job.keeps_model {
        3.0 * (loadings + 4.0 * head_count * models)
    } else {
        0.0
    };
    encoding_phase.max(training_phase).max(serializing_phase)
}
