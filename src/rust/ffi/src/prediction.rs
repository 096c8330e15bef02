//! Jobs of cross-modal prediction.

use compute::{Context, Cpu, Result, random};
use extendr_api::prelude::*;
use ml::device::Workload;
use ml::regression::{Hyperparameter, Method, Preset, Setting, Settings};
use ndarray::Array2;
use neuromdavis_core::assay::{Assay, LoadedCells};
use neuromdavis_core::integrate::Design;
use neuromdavis_core::prediction::{
    self as core, Attribution, CellGroups, Goal, Input, IntervalOptions, Job, LinkAssay, MeasuredCells,
    Model, ModelSummary, Part, Prediction, PredictionOptions, Query, Scores, TargetAssay, TestedBatches,
};
use neuromdavis_core::{format, preprocess};

use crate::assay::Modality;
use crate::convert::{to_r_doubles, to_r_indices, to_r_matrix};
use crate::design::to_r_batch_report;
use crate::execution::{Execution, run_on_device};
use crate::job::run_job;
use crate::request::{FromR, Indices, ModelState, ParseResult};

const TARGET_SAMPLE_STREAM: u64 = 0xb4d7_244d;

/// The result of `as_core_control()` in R: a preset, and a scalar for each setting that the user gave.
struct Control(Settings);

impl FromR for Control {
    fn from_r(value: Robj) -> ParseResult<Self> {
        let mut settings = Settings::default();
        for (name, value) in value.as_list().ok_or("expected a list")?.iter() {
            let setting = (value.as_bool().map(Setting::Flag))
                .or(value.as_real().map(Setting::Number))
                .or(value.as_str().map(|text| Setting::Text(text.into())));
            settings.values.insert(name.into(), setting.ok_or("expected a scalar")?);
        }
        let presets = [
            ("default", Preset::Default),
            ("paper_protein", Preset::PaperProtein),
            ("paper_rna", Preset::PaperRna),
        ];
        settings.preset =
            settings.get_choice("preset", &presets).ok().flatten().ok_or("expected a preset")?;
        Ok(Self(settings))
    }
}

requests! {
    struct ControlRequest {
        control: Control,
    }

    struct VariableFeaturesRequest {
        execution: Execution,
        modality: Modality,
    }

    /// How a matrix of predictions is arranged.
    struct ResultLayout {
        features: Indices,
        index_of_cell: Indices,
        names: Robj,
        is_low_rank: bool,
        coverage: Option<f64>,
    }

    struct Task {
        modalities: Vec<Modality>,
        target: Modality,
        method: String,
        control: Control,
        groups: Option<Indices>,
        design: Design,
        is_out_of_fold: bool,
        calibrates: bool,
        keeps_model: bool,
    }

    struct MemoryRequest {
        thread_count: usize,
        task: Task,
    }

    struct TrainRequest {
        execution: Execution,
        task: Task,
        layout: Option<ResultLayout>,
        calibration: Option<QueryCalibration>,
    }

    /// How a query's intervals are adjusted to its experiment.
    struct QueryCalibration {
        measured_cells: Indices,
        measured_values: Array2<f32>,
        max_shift: f32,
        experiment_variation: f64,
        pools_features: bool,
    }

    struct LinksRequest {
        execution: Execution,
        target: Modality,
        modality: Modality,
        genes: Indices,
        peaks: Indices,
    }

    struct PredictRequest {
        execution: Execution,
        state: ModelState,
        modalities: Vec<Modality>,
        batches: Option<Indices>,
        layout: ResultLayout,
        calibration: Option<QueryCalibration>,
    }

    struct ExplainRequest {
        execution: Execution,
        state: ModelState,
        features: Indices,
        modalities: Vec<Modality>,
        /// The cells of each group. With none, the training cells are explained.
        groups: Vec<Indices>,
    }
}

impl Task {
    fn with_job<T>(
        &self,
        seed: u64,
        run: impl FnOnce(&Job, &PredictionOptions, Goal) -> Result<T>,
    ) -> Result<T> {
        let (assays, target) = (to_assays(&self.modalities), self.target.as_assay());
        let inputs = self.modalities.iter().zip(&assays);
        let job = Job {
            inputs: inputs
                .map(|(modality, assay)| Input { assay, encoder: modality.get_encoder_options() })
                .collect(),
            target: TargetAssay {
                assay: &target,
                normalization: self.target.get_encoder_options().normalization,
                features: &self.target.selected_features.as_ref().expect("a target has selected features").0,
            },
            groups: self.groups.as_ref().map(|groups| &groups.0[..]),
            design: &self.design,
            calibrates: self.calibrates,
            keeps_model: self.keeps_model,
            seed,
        };
        let goal = if self.is_out_of_fold { Goal::OutOfFold } else { Goal::Model };
        run(&job, &PredictionOptions::from_settings(&self.method, &self.control.0)?, goal)
    }
}

impl QueryCalibration {
    /// Returns each batch's shift, and the number of cells with each kind of adjustment.
    fn adjust_intervals(
        self,
        execution: &Execution,
        model: &Model,
        batches: &TestedBatches,
        layout: &ResultLayout,
        prediction: &mut Prediction,
    ) -> Result<Robj> {
        let Self { measured_cells, measured_values, experiment_variation, pools_features, .. } = self;
        let measured = MeasuredCells { cells: measured_cells.0, values: measured_values };
        let query = Query { batches, measured: &measured, features: &layout.features.0 };
        let coverage = layout.coverage.expect("a calibration has a coverage");
        let options = IntervalOptions { coverage, experiment_variation, pools_features };
        let summary = execution.run_interruptible(|progress| {
            core::adjust_intervals(model, prediction, &query, &options, progress)
        })?;
        let count_cells = |flags: Vec<bool>| flags.into_iter().map(i32::from).sum::<i32>();
        Ok(list!(
            shifts = to_r_doubles(batches.shifts.values()),
            allowance_count = count_cells(summary.has_allowance),
            recalibrated_count = count_cells(summary.is_recalibrated)
        )
        .into())
    }
}

fn to_assays(modalities: &[Modality]) -> Vec<Assay<'_>> {
    modalities.iter().map(Modality::as_assay).collect()
}

/// Returns the resolved options that R needs, or the message for the first invalid setting.
#[extendr]
fn validate_prediction_control(request: Robj) -> List {
    run_job(request, |ControlRequest { control }| {
        Ok(match PredictionOptions::from_settings("ensemble", &control.0) {
            Ok(options) => list!(
                methods = options.methods.iter().map(Method::get_name).collect::<Vec<_>>(),
                input_rank = options.input_rank as i32,
                uses_depth = options.uses_depth,
                max_gene_count = options.max_gene_count as i32,
                max_target_count = options.max_target_count as i32
            ),
            Err(error) => list!(message = error.to_string()),
        })
    })
}

/// In bytes.
#[extendr]
fn estimate_predictor_memory(request: Robj) -> List {
    run_job(request, |MemoryRequest { thread_count, task }| {
        task.with_job(0, |job, options, goal| Ok(core::estimate_memory(job, options, goal, thread_count)))
    })
}

#[extendr]
fn select_variable_features(request: Robj) -> List {
    run_job(request, |VariableFeaturesRequest { execution, modality }| {
        let (assay, options) = (modality.as_assay(), modality.get_encoder_options());
        let sample = assay.sample_cells(&mut random::create_rng(execution.seed(), TARGET_SAMPLE_STREAM));
        let features = execution.run_interruptible(|_| {
            let cells = LoadedCells::new(&Cpu, &assay, &sample)?;
            preprocess::select_variable_features(
                &cells,
                &preprocess::FeatureStatistics::compute(&cells)?,
                options.normalization,
                options.max_feature_count,
            )
        })?;
        Ok(to_r_indices(&features))
    })
}

/// Returns the scores, the model if one is kept and, out of fold, the predictions if there is also a `layout`.
#[extendr]
fn train_predictor(request: Robj) -> List {
    run_job(request, |TrainRequest { execution, task, layout, calibration }| {
        task.with_job(execution.seed(), |job, options, goal| {
            let cells = job.target.assay.list_present_cells().len();
            let is_wide = options.methods.iter().any(Method::has_hidden_layers);
            let workload = if is_wide {
                Workload::WideTraining { cell_count: cells }
            } else {
                Workload::Training { cell_count: cells }
            };
            let result = run_on_device!(execution, workload, |context| core::train_predictor(
                context, job, options, goal
            ))?;
            let mut prediction = Robj::default();
            if let Some(((mut values, layout), (model, _))) =
                result.prediction.zip(layout).zip(result.model.as_ref())
            {
                let adjust = |calibration: QueryCalibration| {
                    let max_shift = calibration.max_shift;
                    let batches = run_on_device!(execution, workload, |context| TestedBatches::from_job(
                        context, job, options, max_shift
                    ))?;
                    calibration.adjust_intervals(&execution, model, &batches, &layout, &mut values)
                };
                let adjustments = calibration.map(adjust).transpose()?.unwrap_or_default();
                prediction =
                    list!(result = to_r_prediction(&execution, values, layout)?, adjustments = adjustments)
                        .into();
            }
            let model = result.model.map(|(model, summary)| to_r_model(model, &summary, options));
            Ok(list!(
                scores = to_r_scores(&result.scores),
                batches = to_r_batch_report(&result.batches),
                prediction = prediction,
                model = model.map(Robj::from).unwrap_or_default()
            ))
        })
    })
}

#[extendr]
fn predict_modality(request: Robj) -> List {
    run_job(request, |PredictRequest { execution, state, modalities, batches, layout, calibration }| {
        let (model, assays) = (format::decode_predictor(state.as_bytes())?, to_assays(&modalities));
        let workload = Workload::Applying { cell_count: layout.index_of_cell.0.len() };
        let batches = batches.as_ref().map(|batches| &batches.0[..]);
        let mut prediction =
            run_on_device!(execution, workload, |context| model.predict(context, &assays, batches))?;
        let adjust = |calibration: QueryCalibration| {
            let max_shift = calibration.max_shift;
            let batches = execution.run_interruptible(|progress| {
                TestedBatches::from_query(&model, &assays, batches, max_shift, progress)
            })?;
            calibration.adjust_intervals(&execution, &model, &batches, &layout, &mut prediction)
        };
        let adjustments = calibration.map(adjust).transpose()?.unwrap_or_default();
        Ok(list!(result = to_r_prediction(&execution, prediction, layout)?, adjustments = adjustments))
    })
}

/// Returns the correlation and the p-value of each pair of a gene and a peak.
#[extendr]
fn score_links(request: Robj) -> List {
    run_job(request, |LinksRequest { execution, target, modality, genes, peaks }| {
        let (pairs, seed) = (Vec::from_iter(genes.0.into_iter().zip(peaks.0)), execution.seed());
        let assays = [target.as_assay(), modality.as_assay()];
        let [genes, peaks] = [(&assays[0], &target), (&assays[1], &modality)].map(|(assay, modality)| {
            LinkAssay { assay, normalization: modality.get_encoder_options().normalization }
        });
        let scores = execution.run_interruptible(|progress| {
            core::score_links(Context::new(&Cpu, progress), genes, peaks, &pairs, seed)
        })?;
        Ok(list!(
            correlation = to_r_doubles(scores.iter().map(|score| &score.correlation)),
            p_value = to_r_doubles(scores.iter().map(|score| &score.p_value))
        ))
    })
}

/// Returns the attributions by group, then by input modality.
#[extendr]
fn explain_predictor(request: Robj) -> List {
    run_job(request, |ExplainRequest { execution, state, features, modalities, groups }| {
        let (model, assays) = (format::decode_predictor(state.as_bytes())?, to_assays(&modalities));
        let cells = CellGroups { assays: &assays, groups: groups.into_iter().map(|cells| cells.0).collect() };
        let workload = Workload::Applying { cell_count: cells.groups.iter().map(Vec::len).sum() };
        let (cells, seed) = ((!cells.groups.is_empty()).then_some(&cells), execution.seed());
        let attributions = run_on_device!(execution, workload, |context| core::explain_predictions(
            context,
            &model,
            &features.0,
            cells,
            seed
        ))?;
        let convert = |Attribution { slopes, mean_differences, deviations }: &Attribution| {
            list!(
                slopes = to_r_matrix(slopes.view()),
                mean_differences = to_r_doubles(mean_differences),
                deviations = to_r_doubles(deviations)
            )
        };
        Ok(List::from_values(attributions.iter().map(|group| List::from_values(group.iter().map(convert)))))
    })
}

/// The matrices are features x cells, in the user's order and with its names, so that R need not copy them.
/// Low-rank values are the parts that sum to that matrix.
fn to_r_prediction(execution: &Execution, prediction: Prediction, layout: ResultLayout) -> Result<List> {
    let prediction = prediction.arrange(&layout.features.0, &layout.index_of_cell.0);
    let distances = to_r_doubles(&prediction.relative_distances);
    if layout.is_low_rank {
        let convert = |part: &Part| {
            list!(
                cells = to_r_indices(&part.cells),
                features = to_r_indices(&part.features),
                scores = to_r_matrix(part.scores.t()),
                loadings = to_r_matrix(part.loadings.view())
            )
        };
        return Ok(list!(
            values = List::from_values(prediction.parts.iter().map(convert)),
            distances = distances
        ));
    }
    let allocate = || RMatrix::<f64>::new(layout.features.0.len(), layout.index_of_cell.0.len());
    let add_names = |matrix: RMatrix<f64>| {
        let mut matrix = Robj::from(matrix);
        matrix.set_attrib("dimnames", layout.names.clone()).expect("the names have the matrix's shape");
        matrix
    };
    let mut matrix = allocate();
    let values = matrix.data_mut();
    execution.run_interruptible(|progress| prediction.write_values(values, progress))?;
    let Some(coverage) = layout.coverage else {
        return Ok(list!(values = add_names(matrix), distances = distances));
    };
    let [mut lower, mut upper] = [allocate(), allocate()];
    let (lower_values, upper_values) = (lower.data_mut(), upper.data_mut());
    execution.run_interruptible(|progress| {
        prediction.write_bounds(coverage, values, lower_values, upper_values, progress)
    })?;
    Ok(list!(
        values = add_names(matrix),
        distances = distances,
        lower = add_names(lower),
        upper = add_names(upper)
    ))
}

fn to_r_scores(scores: &Scores) -> List {
    let flatten = |values: Array2<f64>| values.into_iter().collect::<Vec<_>>();
    list!(
        correlation = scores.compute_correlations().to_vec(),
        within_correlation = scores.compute_within_cluster_correlations().to_vec(),
        fold_correlation = flatten(scores.compute_fold_correlations()),
        fold_mse = flatten(scores.compute_fold_squared_errors()),
        fold_cell_correlation = scores.compute_fold_cell_correlations(),
        held_out_count = scores.count_held_out_cells() as i32,
        unscored_features = to_r_indices(&scores.list_unscored_features())
    )
}

fn to_r_model(model: Model, summary: &ModelSummary, options: &PredictionOptions) -> List {
    let modalities = model.encoders.iter().map(|encoder| {
        list!(
            used = to_r_indices(&encoder.features),
            signal = to_r_doubles(&encoder.compute_variance_fractions())
        )
    });
    let to_number = |hyperparameter: &Hyperparameter| match *hyperparameter {
        Hyperparameter::None => None,
        Hyperparameter::Lambda(lambda) => Some(f64::from(lambda)),
        Hyperparameter::NeighborCount(count) => Some(count as f64),
    };
    let choices = options.methods.iter().zip(&summary.methods).map(|(method, (weight, values))| {
        let choice =
            list!(weight = *weight, smoothing = values.iter().filter_map(to_number).collect::<Vec<_>>());
        (method.get_name(), Robj::from(choice))
    });
    list!(
        modalities = List::from_values(modalities),
        choices = List::from_pairs(choices.collect::<Vec<_>>()),
        smoother_weight = summary.smoother_weight,
        sizes = list!(
            components = summary.component_count as i32,
            markers = summary.marker_count as i32,
            targets = summary.target_rank as i32
        ),
        state = Raw::from_bytes(&format::encode_predictor(model))
    )
}

extendr_module! {
    mod prediction;
    fn validate_prediction_control;
    fn estimate_predictor_memory;
    fn select_variable_features;
    fn train_predictor;
    fn predict_modality;
    fn score_links;
    fn explain_predictor;
}
