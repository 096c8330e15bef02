//! The model for new cells, tuned on the test cells of all folds.

use compute::{Backend, Result};
use ml::model_selection::TunedHyperparameters;
use ml::regression::{Hyperparameter, Method, RegressionModel};

use super::blend::{BlendWeight, DistanceGate, fit_blend_weights};
use super::cross_validation::{BaggedModels, FoldResult};
use super::fold::{FoldData, Trainer};
use super::model::{Head, Member, Prototypes, WeightedRegressor};

/// What `print()` shows of a model.
#[derive(Clone, Debug, Default)]
pub struct ModelSummary {
    /// For each method, its stacking weight and the hyperparameter of each band of target components.
    pub methods: Vec<(f32, Vec<Hyperparameter>)>,
    pub smoother_weight: f32,
    pub component_count: usize,
    pub marker_count: usize,
    pub target_rank: usize,
    /// A cell's distance under this model, over its distance under the folds' models, which have fewer prototypes.
    pub distance_ratio: f32,
}

impl<B: Backend> Trainer<'_, B> {
    /// Fits the bagged methods on the training and validation cells of a fold.
    pub fn fit_bag(&self, fold: &FoldData, bag_count: usize) -> Result<BaggedModels> {
        let rows = [&fold.rows.train[..], &fold.rows.validation].concat();
        let fit = |method: &Method| {
            method.is_bagged().then(|| self.fit_regressor(method, fold, &rows, &[], bag_count)).transpose()
        };
        self.options.methods.iter().map(fit).collect()
    }

    /// `whole` trains on all the cells. `bags` are the folds whose bagged regressors the model averages.
    pub fn fit_head(
        &self,
        results: &[FoldResult],
        bags: Vec<(FoldData, BaggedModels)>,
        whole: FoldData,
    ) -> Result<(Head, ModelSummary)> {
        let (methods, rank) = (&self.options.methods, whole.basis.rank());
        let tune = |(index, grid): (usize, Vec<Hyperparameter>)| {
            let trials =
                results.iter().map(|result| (result.trials[index].view(), result.trial_targets.view()));
            TunedHyperparameters::fit(&grid, &Vec::from_iter(trials), self.options.shrinks_targets())
        };
        let grids = methods.iter().map(Method::get_grid).chain([vec![Hyperparameter::None]]);
        let tuned: Vec<TunedHyperparameters> = grids.enumerate().map(tune).collect();
        let compute_residuals = |result: &FoldResult| {
            let trials = tuned.iter().zip(&result.trials);
            trials.map(|(tuned, trial)| tuned.select_columns(trial.view()) - &result.trial_targets).collect()
        };
        let weights =
            fit_blend_weights(results.iter().map(compute_residuals).collect(), self.options.uses_smoother);
        let is_used = |index: usize| weights[index].tuned + weights[index].fallback > 0.0;

        let (smoother, average) = self.fit_smoother(&whole)?;
        let build_member = |fold: &FoldData, models: Vec<Option<RegressionModel>>, fraction: f32| {
            let weigh = |(index, model): (usize, Option<RegressionModel>)| {
                let shrinkage_factors = tuned[index].get_shrinkage_factors(fold.basis.rank());
                Some(WeightedRegressor {
                    model: model.filter(|_| is_used(index))?,
                    shrinkage_factors,
                    weight: weights[index].scale(fraction),
                })
            };
            let regressors: Vec<_> = models.into_iter().enumerate().filter_map(weigh).collect();
            Member {
                selector: fold.selector.clone(),
                basis: fold.basis.clone(),
                weight: regressors.iter().map(|regressor| regressor.weight).sum(),
                regressors,
                prototype_inputs: average(&fold.inputs),
            }
        };
        let bag_fraction = 1.0 / bags.len().max(1) as f32;
        let mut members =
            Vec::from_iter(bags.into_iter().map(|(fold, models)| build_member(&fold, models, bag_fraction)));
        members.retain(|member| !member.regressors.is_empty());
        let refit = |(index, method): (usize, &Method)| {
            let fit =
                || self.fit_regressor(method, &whole, &whole.rows.train, &tuned[index].get_outputs(rank), 1);
            (!method.is_bagged() && is_used(index)).then(fit).transpose()
        };
        let mut last =
            build_member(&whole, methods.iter().enumerate().map(refit).collect::<Result<_>>()?, 1.0);
        let smoother_weight = weights[methods.len()];
        last.weight = if methods.is_empty() {
            BlendWeight::ONE
        } else {
            [last.weight, smoother_weight].into_iter().sum()
        };
        members.push(last);

        let fold_distance =
            results.iter().map(|result| result.training_distance).sum::<f32>() / results.len() as f32;
        let distance_ratio = self.measure_training_distance(&whole, &smoother)? / fold_distance;
        let mut gate =
            DistanceGate::fit(results.iter().flat_map(|result| result.trial_distances.clone()).collect());
        gate.median_distance *= distance_ratio;
        let used_ranks =
            (0..tuned.len()).filter(|&index| is_used(index)).map(|index| tuned[index].get_rank());
        let summary = ModelSummary {
            methods: (0..methods.len())
                .map(|index| (weights[index].tuned, tuned[index].get_values()))
                .collect(),
            smoother_weight: smoother_weight.tuned,
            component_count: whole.selector.components.len(),
            marker_count: whole.selector.markers.len(),
            target_rank: used_ranks.max().unwrap_or(0).min(rank),
            distance_ratio,
        };
        let prototypes = Prototypes {
            profiles: average(&whole.profiles),
            projection: whole.projection,
            smoother,
            shrinkage_factors: tuned[methods.len()].get_shrinkage_factors(rank),
            weight: smoother_weight,
            gate,
        };
        let head = Head {
            features: results[0].part.features.clone(),
            modalities: whole.modalities,
            members,
            prototypes,
            calibration: None,
        };
        Ok((head, summary))
    }
}
