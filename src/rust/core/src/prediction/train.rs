//! Training: one head for each panel of target features and each usable subset of the inputs.

use std::borrow::Cow;
use std::collections::BTreeSet;

use compute::{Backend, Context, Error, Result, random};
use ml::model_selection::{exclude_rows, split_into_folds};
use ml::regression::Method;

use super::calibration::{calibrate, calibrate_out_of_fold};
use super::cross_validation::FoldResult;
use super::final_fit::ModelSummary;
use super::fold::Trainer;
use super::inputs::{Inputs, MIN_CELL_COUNT};
use super::model::Head;
use super::splits::{Split, find_originals};
use super::targets::Targets;
use super::*;
use crate::integrate::{BatchReport, Design};
use crate::preprocess::Normalizer;

/// A model that is refitted on all the cells runs no further random fold once this many cells were tested.
pub(super) const SUFFICIENT_TEST_CELL_COUNT: usize = 2000;
/// A subset of several inputs gets a head if it has at least one in this many of the best single input's cells.
const MAX_CELL_COUNT_RATIO: usize = 10;

pub struct Job<'a> {
    pub inputs: Vec<Input<'a>>,
    pub target: TargetAssay<'a>,
    /// Each cell's group. Folds then keep groups whole.
    pub groups: Option<&'a [u32]>,
    /// The batches of the training cells.
    pub design: &'a Design,
    /// Whether prediction intervals are calibrated.
    pub calibrates: bool,
    /// Whether `Goal::OutOfFold` also fits a model on all the cells.
    pub keeps_model: bool,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    Model,
    /// A value for every cell of the job, from a model that was neither fitted nor tuned on that cell's targets.
    OutOfFold,
}

pub struct TrainingResult {
    /// For `Goal::Model`, or with `Job::keeps_model`.
    pub model: Option<(Model, ModelSummary)>,
    /// For `Goal::OutOfFold`.
    pub prediction: Option<Prediction>,
    pub scores: Scores,
    pub batches: BatchReport,
}

/// One head to train.
struct HeadPlan<'a> {
    targets: Targets<'a>,
    modalities: Vec<usize>,
    /// The cells of the job that this head predicts, whether or not they have the target.
    routed_cells: Vec<u32>,
    splits: Vec<Split>,
    /// Whether the splits hold out whole groups.
    is_grouped: bool,
}

pub fn train_predictor<B: Backend>(
    context: Context<B>,
    job: &Job,
    options: &PredictionOptions,
    goal: Goal,
) -> Result<TrainingResult> {
    let (inputs, samples) = Inputs::fit(context, job, options.get_purpose(), |_| true)?;
    let trainer = Trainer { context, inputs: &inputs, samples: &samples, options, seed: job.seed };
    let TargetAssay { assay, normalization, features } = job.target;
    let rng = &mut random::create_rng(job.seed, stream::TARGETS);
    let normalizer = Normalizer::fit(assay, &assay.sample_cells(rng), normalization)?;
    let paired =
        Vec::from_iter(assay.list_present_cells().into_iter().filter(|&cell| inputs.has_all(cell, &[])));
    let rng = &mut random::create_rng(job.seed, stream::SPLITS);
    let group_folds = job.groups.map(|groups| split_into_folds(&paired, groups, options.fold_count, rng));
    let mut plans = Vec::new();
    for targets in Targets::split_by_panel(&job.target, &normalizer, &paired)? {
        plans.extend(plan_heads(&trainer, &targets, group_folds.as_deref(), goal)?);
    }
    plans.sort_by_key(|plan| std::cmp::Reverse(plan.targets.columns.len()));

    // A held-out group takes no part in feature selection or encoding, so each of its folds refits them.
    let mut results = Vec::from_iter(plans.iter().map(|_| Vec::new()));
    for (fold, (cells, groups)) in group_folds.iter().flatten().zip(job.groups.iter().cycle()).enumerate() {
        let held_out = BTreeSet::from_iter(cells.iter().map(|&cell| groups[cell as usize]));
        let (inputs, samples) = Inputs::fit(context, job, options.get_purpose(), |cell| {
            !held_out.contains(&groups[cell as usize])
        })?;
        let trainer = Trainer { inputs: &inputs, samples: &samples, ..trainer };
        for (plan, results) in plans.iter().zip(&mut results).filter(|(plan, _)| plan.is_grouped) {
            let Some(split) = plan.splits.iter().find(|split| split.fold == fold) else { continue };
            let folds =
                trainer.prepare_folds(&plan.targets, &plan.modalities, std::slice::from_ref(split))?;
            let evaluated =
                trainer.cross_validate(&plan.targets, &folds, plan.splits.len(), goal == Goal::OutOfFold)?;
            results.extend(evaluated.into_iter().map(|(result, _)| result));
        }
    }

    let cell_count = assay.columns.len();
    let (mut scores, mut prediction) =
        (Scores::new(cell_count, features.len()), Prediction::new(cell_count, features.len()));
    let (mut heads, mut summary, keeps_model) = (Vec::new(), None, goal == Goal::Model || job.keeps_model);
    for (index, (plan, mut results)) in plans.iter().zip(results).enumerate() {
        let unmeasured = exclude_rows(&plan.routed_cells, &plan.targets.cells);
        // Every panel's first head also gives the training mean to cells that no head can predict.
        let panel =
            Vec::from_iter(plans.iter().filter(|other| other.targets.columns == plan.targets.columns));
        let is_first = std::ptr::eq(panel[0], plan);
        let all_cells = Vec::from_iter((0..cell_count as u32).filter(|_| is_first));
        let unrouted = panel.iter().fold(all_cells, |cells, plan| exclude_rows(&cells, &plan.routed_cells));
        let needs_head = keeps_model || !unmeasured.is_empty() || !unrouted.is_empty();
        let mut fitted = fit_plan(&trainer, plan, &mut results, needs_head, goal)?;
        if let Some((head, summary)) = fitted.as_mut().filter(|_| job.calibrates) {
            head.calibration =
                Some(calibrate(&results, &plan.targets, |_| true, summary.distance_ratio, context.progress)?);
        }
        if goal == Goal::OutOfFold && job.calibrates {
            prediction.intervals.extend(calibrate_out_of_fold(
                &results,
                &plan.targets,
                &plan.routed_cells,
                context.progress,
            )?);
        }
        for FoldResult { fold, part, relative_distances, .. } in results {
            let rows = find_indices(&plan.routed_cells, &part.cells);
            let part = part.select_rows(&rows);
            // Random folds would flatter a feature beside the others' held-out groups, so it gets no score.
            if plan.is_grouped || job.groups.is_none() {
                scores.add(&trainer, fold, &part, &plan.targets)?;
            }
            if goal == Goal::OutOfFold {
                prediction
                    .record_distances(&part.cells, rows.iter().map(|&row| relative_distances[row as usize]));
                prediction.parts.push(part);
            }
        }
        let Some((head, head_summary)) = fitted else { continue };
        if goal == Goal::OutOfFold {
            head.predict(context, &inputs, &unmeasured, None, &mut prediction)?;
            head.predict_mean(&unrouted, &mut prediction);
        }
        if keeps_model {
            heads.push(head);
            summary = summary.or((index == 0).then_some(head_summary));
        }
    }
    let feature_deviations = samples.into_iter().map(|sample| sample.deviations).collect();
    let encoders = inputs.modalities.into_iter().map(|(_, encoder)| Cow::into_owned(encoder)).collect();
    let batches = inputs.batches.as_ref().map(|batches| batches.report.clone()).unwrap_or_default();
    Ok(TrainingResult {
        batches,
        model: summary.map(|summary| (Model { encoders, feature_deviations, heads }, summary)),
        prediction: (goal == Goal::OutOfFold).then_some(prediction),
        scores,
    })
}

/// The subsets of the inputs that get a head, largest first: all, all but one, and each alone.
pub(super) fn list_input_subsets(modality_count: usize) -> Vec<Vec<usize>> {
    let omit = |omitted: usize| Vec::from_iter((0..modality_count).filter(|&modality| modality != omitted));
    let mut subsets = vec![omit(modality_count)];
    subsets.extend((0..modality_count).rev().map(omit).filter(|subset| subset.len() > 1));
    subsets.extend((0..modality_count).map(|modality| vec![modality]).filter(|_| modality_count > 1));
    subsets
}

fn plan_heads<'a, B: Backend>(
    trainer: &Trainer<B>,
    targets: &Targets<'a>,
    group_folds: Option<&[Vec<u32>]>,
    goal: Goal,
) -> Result<Vec<HeadPlan<'a>>> {
    let Trainer { inputs, options, seed, .. } = *trainer;
    let select_cells = |cells: &[u32], modalities: &[usize]| {
        Vec::from_iter(cells.iter().copied().filter(|&cell| inputs.has_all(cell, modalities)))
    };
    let single_counts =
        (0..inputs.modalities.len()).map(|modality| select_cells(&targets.cells, &[modality]).len());
    let max_count = single_counts.max().unwrap_or(0);
    if max_count < MIN_CELL_COUNT {
        return Err(Error::Input(format!(
            "Each target feature needs at least {MIN_CELL_COUNT} cells that also have a `from` modality, but {} \
             of them are measured in {max_count}. Leave those out with `features`.",
            targets.columns.len()
        )));
    }
    let (mut plans, mut remaining) = (Vec::new(), Vec::from_iter(0..inputs.components.nrows() as u32));
    for modalities in list_input_subsets(inputs.modalities.len()) {
        let (cells, routed_cells) =
            (select_cells(&targets.cells, &modalities), select_cells(&remaining, &modalities));
        let is_too_rare = modalities.len() > 1 && cells.len() < max_count / MAX_CELL_COUNT_RATIO;
        if cells.len() < MIN_CELL_COUNT || is_too_rare || (goal == Goal::OutOfFold && routed_cells.is_empty())
        {
            continue;
        }
        remaining = exclude_rows(&remaining, &routed_cells);
        let (originals, rng) =
            (find_originals(inputs, &modalities, &cells), &mut random::create_rng(seed, stream::SPLITS));
        let intersect = |fold: &Vec<u32>| {
            Vec::from_iter(fold.iter().copied().filter(|cell| cells.binary_search(cell).is_ok()))
        };
        let mut tests = Vec::from_iter(group_folds.into_iter().flatten().map(intersect));
        let is_grouped = tests.iter().filter(|test| !test.is_empty()).count() > 1;
        if !is_grouped {
            tests = split_into_folds(&cells, &originals, options.fold_count, rng);
            if goal == Goal::Model && !options.methods.iter().any(Method::is_bagged) {
                tests.truncate(SUFFICIENT_TEST_CELL_COUNT.div_ceil(tests[0].len()));
            }
        }
        let tests = tests.into_iter().enumerate().filter(|(_, test)| !test.is_empty());
        let splits = tests.map(|(fold, test)| Split::new(fold, test, &cells, &originals, rng)).collect();
        plans.push(HeadPlan {
            targets: Targets { cells, ..targets.clone() },
            modalities,
            routed_cells,
            splits,
            is_grouped,
        });
    }
    Ok(plans)
}

/// Adds the results of a plan's random folds to `results`, and fits its head if that is needed.
fn fit_plan<B: Backend>(
    trainer: &Trainer<B>,
    plan: &HeadPlan,
    results: &mut Vec<FoldResult>,
    needs_head: bool,
    goal: Goal,
) -> Result<Option<(Head, ModelSummary)>> {
    let needs_bags = needs_head && trainer.options.methods.iter().any(Method::is_bagged);
    let mut splits = if plan.is_grouped && !needs_bags { Vec::new() } else { plan.splits.clone() };
    let bag_count = splits.len();
    splits.extend(needs_head.then(|| Split { train: plan.targets.cells.clone(), ..Split::default() }));
    if splits.is_empty() {
        return Ok(None);
    }
    let mut folds = trainer.prepare_folds(&plan.targets, &plan.modalities, &splits)?;
    let whole = folds.split_off(bag_count).pop();
    let bagged_models: Vec<_> = if plan.is_grouped {
        folds.iter().map(|fold| trainer.fit_bag(fold, bag_count)).collect::<Result<_>>()?
    } else {
        let (evaluated, models): (Vec<_>, _) = trainer
            .cross_validate(&plan.targets, &folds, bag_count, goal == Goal::OutOfFold)?
            .into_iter()
            .unzip();
        results.extend(evaluated);
        models
    };
    let bags = folds.into_iter().zip(bagged_models).filter(|_| needs_bags).collect();
    whole.map(|whole| trainer.fit_head(results, bags, whole)).transpose()
}
