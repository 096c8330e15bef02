//! Nested cross-validation: each fold is tuned on its own validation cells, and then predicts its test cells.

use compute::rows::gather_rows;
use compute::{Backend, Error, Result, for_each_concurrent, map_concurrent};
use ml::model_selection::TunedHyperparameters;
use ml::regression::{Hyperparameter, Method, Output, ProblemShape, RegressionModel};
use ndarray::{Array2, ArrayView2, Axis};

use super::blend::{DistanceGate, fit_blend_weights};
use super::fold::{FoldData, Trainer};
use super::output::Part;
use super::take_evenly;
use super::targets::Targets;

/// The test cells of one fold that the final model is tuned on.
pub const MAX_TUNING_CELL_COUNT: usize = 4000;
/// Folds run one at a time if each needs a workspace of more float32 values. One then occupies every thread.
pub const MAX_CONCURRENT_WORKSPACE: f64 = 16e6;
/// After tuning, a regressor is refitted with the validation cells if they are more than this fraction.
const MAX_UNUSED_FRACTION: f32 = 0.15;
/// The same, for a regressor that is not bagged and whose test predictions are the result.
const MAX_UNUSED_FRACTION_OUT_OF_FOLD: f32 = 0.02;

pub struct FoldResult {
    pub fold: usize,
    /// The predictions for the test cells.
    pub part: Part,
    pub relative_distances: Vec<f32>,
    /// For a sample of the test cells: the predictions of each regressor, then of the smoother, under its grid.
    pub trials: Vec<Array2<f32>>,
    pub trial_targets: Array2<f32>,
    pub trial_distances: Vec<f32>,
    /// From `measure_training_distance`.
    pub training_distance: f32,
}

/// The result of one regressor, or of the smoother, in one fold.
struct Candidate {
    validation_residuals: Array2<f32>,
    test_predictions: Array2<f32>,
    trial: Array2<f32>,
}

/// For each method, its regressor if it is bagged.
pub type BaggedModels = Vec<Option<RegressionModel>>;

impl<B: Backend> Trainer<'_, B> {
    pub fn cross_validate(
        &self,
        targets: &Targets,
        folds: &[FoldData],
        bag_count: usize,
        is_out_of_fold: bool,
    ) -> Result<Vec<(FoldResult, BaggedModels)>> {
        let mut states = Vec::from_iter(folds.iter().map(|fold| (fold, Vec::new(), Vec::new())));
        for method in &self.options.methods {
            let mut slots = Vec::from_iter(folds.iter().map(|fold| (fold, Err(Error::Interrupted))));
            let run = |(fold, result): &mut (&FoldData, _)| {
                *result = self.evaluate_method(method, fold, bag_count, is_out_of_fold)
            };
            if method.estimate_memory(&folds[0].get_shape(bag_count)).workspace > MAX_CONCURRENT_WORKSPACE {
                slots.iter_mut().for_each(run);
            } else {
                for_each_concurrent(self.context.backend, &mut slots, &run);
            }
            for ((_, candidates, models), (_, result)) in states.iter_mut().zip(slots) {
                let (candidate, model) = result?;
                candidates.push(candidate);
                models.push(model);
            }
        }
        map_concurrent(self.context.backend, states, |(fold, candidates, models)| {
            Ok((self.blend_candidates(targets, fold, candidates)?, models))
        })
    }

    fn evaluate_method(
        &self,
        method: &Method,
        fold: &FoldData,
        bag_count: usize,
        is_out_of_fold: bool,
    ) -> Result<(Candidate, Option<RegressionModel>)> {
        let (grid, rank, rows) = (method.get_grid(), fold.basis.rank(), &fold.rows);
        let predict = |model: &RegressionModel, rows: &[u32]| {
            model.predict(self.context, gather_rows(fold.inputs.view(), rows).view())
        };
        let mut model =
            self.fit_regressor(method, fold, &rows.train, &Output::expand_grid(&grid, rank), bag_count)?;
        let (mut candidate, tuned) =
            self.tune_candidate(fold, &grid, predict(&model, &fold.get_held_out_rows())?.view());
        let is_result = is_out_of_fold && !method.is_bagged();
        if rows.get_validation_fraction()
            > if is_result { MAX_UNUSED_FRACTION_OUT_OF_FOLD } else { MAX_UNUSED_FRACTION }
        {
            let all_rows = [&rows.train[..], &rows.validation].concat();
            model = self.fit_regressor(method, fold, &all_rows, &tuned.get_outputs(rank), bag_count)?;
            candidate.test_predictions = predict(&model, &rows.test)? * tuned.get_shrinkage_factors(rank);
        }
        Ok((candidate, method.is_bagged().then_some(model)))
    }

    /// `predictions` are under the whole grid, for the validation rows and then the test rows.
    fn tune_candidate(
        &self,
        fold: &FoldData,
        grid: &[Hyperparameter],
        predictions: ArrayView2<f32>,
    ) -> (Candidate, TunedHyperparameters) {
        let (validation, test) = predictions.split_at(Axis(0), fold.rows.validation.len());
        let targets = gather_rows(fold.targets.view(), &fold.rows.validation);
        let tuned = TunedHyperparameters::fit(
            grid,
            &[(validation.view(), targets.view())],
            self.options.shrinks_targets(),
        );
        let candidate = Candidate {
            validation_residuals: tuned.select_columns(validation) - targets,
            test_predictions: tuned.select_columns(test),
            trial: gather_rows(test, &fold.get_trial_indices()),
        };
        (candidate, tuned)
    }

    fn blend_candidates(
        &self,
        targets: &Targets,
        fold: &FoldData,
        mut candidates: Vec<Candidate>,
    ) -> Result<FoldResult> {
        let profiles = gather_rows(fold.profiles.view(), &fold.get_held_out_rows());
        let smoother = self.fit_smoother(fold)?.0;
        let (smoothed, distances) = smoother.predict(profiles.view(), self.context.progress)?;
        candidates.push(self.tune_candidate(fold, &[Hyperparameter::None], smoothed.view()).0);
        let (validation_distances, test_distances) = distances.split_at(fold.rows.validation.len());
        let (gates, relative_distances) =
            DistanceGate::fit(validation_distances.to_vec()).apply(test_distances);
        let residuals = candidates.iter().map(|candidate| candidate.validation_residuals.clone()).collect();
        let mut scores = Array2::zeros((fold.rows.test.len(), fold.basis.rank()));
        for (candidate, weight) in
            candidates.iter().zip(fit_blend_weights(vec![residuals], self.options.uses_smoother))
        {
            scores += &(&candidate.test_predictions * weight.interpolate(&gates));
        }
        let cells = Vec::from_iter(fold.rows.test.iter().map(|&row| targets.cells[row as usize]));
        let trial_rows = take_evenly(&fold.rows.test, MAX_TUNING_CELL_COUNT);
        Ok(FoldResult {
            fold: fold.rows.fold,
            part: Part::new(
                &cells,
                &targets.columns,
                scores.view(),
                &fold.basis,
                Array2::ones((1, 1)).view(),
            ),
            relative_distances,
            trials: candidates.into_iter().map(|candidate| candidate.trial).collect(),
            trial_targets: gather_rows(fold.targets.view(), &trial_rows),
            trial_distances: take_evenly(test_distances, MAX_TUNING_CELL_COUNT),
            training_distance: self.measure_training_distance(fold, &smoother)?,
        })
    }
}

impl FoldData {
    fn get_held_out_rows(&self) -> Vec<u32> {
        [&self.rows.validation[..], &self.rows.test].concat()
    }

    fn get_trial_indices(&self) -> Vec<usize> {
        take_evenly(&Vec::from_iter(0..self.rows.test.len()), MAX_TUNING_CELL_COUNT)
    }

    fn get_shape(&self, bag_count: usize) -> ProblemShape {
        ProblemShape {
            row_count: self.rows.train.len() as f64,
            input_count: self.inputs.ncols() as f64,
            target_count: self.basis.rank() as f64,
            bag_count: bag_count as f64,
        }
    }
}
