//! One split as a regression problem on plain matrices.

use compute::cpu::multiply_matrices;
use compute::rows::gather_rows;
use compute::{Backend, Context, Result, random};
use ml::regression::smoother::PrototypeSmoother;
use ml::regression::{Method, Output, RegressionModel, TrainingData};
use ndarray::Array2;
use rayon::prelude::*;

use super::blend::DistanceGate;
use super::input_selection::{InputSelector, select_inputs};
use super::inputs::{FeatureSample, Inputs, MAX_SAMPLE_CELL_COUNT};
use super::profiles::fit_projection;
use super::splits::Split;
use super::targets::{TargetBasis, Targets};
use super::{PredictionOptions, find_indices, stream, take_evenly};

const DISTANCE_SAMPLE_CELL_COUNT: usize = 1000;

/// What every fold of a job is fitted with.
pub struct Trainer<'a, B: Backend> {
    pub context: Context<'a, B>,
    pub inputs: &'a Inputs<'a>,
    pub samples: &'a [FeatureSample<B>],
    pub options: &'a PredictionOptions,
    pub seed: u64,
}

/// The transformations that were fitted on a split's training cells, and their results for all the target's cells.
pub struct FoldData {
    /// In rows of the matrices below.
    pub rows: Split,
    pub selector: InputSelector,
    pub basis: TargetBasis,
    pub modalities: Vec<usize>,
    /// See `Prototypes::projection`.
    pub projection: Array2<f32>,
    pub inputs: Array2<f32>,
    pub profiles: Array2<f32>,
    pub targets: Array2<f32>,
}

impl<B: Backend> Trainer<'_, B> {
    /// Reads each assay once for all the splits.
    pub fn prepare_folds(
        &self,
        targets: &Targets,
        modalities: &[usize],
        splits: &[Split],
    ) -> Result<Vec<FoldData>> {
        let Self { context, inputs, samples, options, seed } = *self;
        let rank = if options.methods.is_empty() { Some(1) } else { options.target_rank };
        let bases = targets.fit_bases(context, splits, rank, seed)?;
        let mut scores = targets.project(context, &bases)?;
        let to_rows = |cells: &[u32]| find_indices(cells, &targets.cells);
        let fit_transformations = |(split, scores): (&Split, &mut Array2<f32>)| {
            context.progress.check()?;
            let train_rows = to_rows(&split.train);
            if let Some(batches) = &inputs.batches {
                batches.remove_target_offsets(scores, &targets.cells, &train_rows)?;
            }
            let train_targets = gather_rows(scores.view(), &train_rows);
            let selector = InputSelector::fit(
                context.backend,
                inputs,
                samples,
                modalities,
                &split.train,
                train_targets.view(),
                options,
            )?;
            let columns = inputs.list_columns(modalities);
            let projection = fit_projection(&inputs.components, &columns, &split.train, &train_targets)?;
            Ok((selector, projection))
        };
        let fitted: Vec<_> =
            splits.par_iter().zip(&mut scores).map(fit_transformations).collect::<Result<_>>()?;
        let selectors = Vec::from_iter(fitted.iter().map(|(selector, _)| selector));
        let selected = select_inputs(inputs, context.progress, &selectors, &targets.cells)?;
        let components = gather_rows(inputs.components.view(), &targets.cells);
        let build_fold =
            |(split, (selector, projection), basis, inputs, targets): (&Split, (_, Array2<f32>), _, _, _)| {
                let [train, validation, test] =
                    [&split.train, &split.validation, &split.test].map(|cells| to_rows(cells));
                let rows = Split { fold: split.fold, train, validation, test };
                let profiles = multiply_matrices(components.view(), projection.view());
                FoldData {
                    rows,
                    selector,
                    basis,
                    modalities: modalities.to_vec(),
                    projection,
                    inputs,
                    profiles,
                    targets,
                }
            };
        Ok((splits, fitted, bases, selected, scores).into_par_iter().map(build_fold).collect())
    }

    /// Fits a regressor on some `rows` of a fold.
    pub fn fit_regressor(
        &self,
        method: &Method,
        fold: &FoldData,
        rows: &[u32],
        outputs: &[Output],
        bag_count: usize,
    ) -> Result<RegressionModel> {
        let [inputs, targets] = [&fold.inputs, &fold.targets].map(|values| gather_rows(values.view(), rows));
        let component_count = fold.selector.components.len();
        let data =
            TrainingData { inputs: inputs.view(), component_count, targets: targets.view(), bag_count };
        let stream_id = stream::FIRST_REGRESSOR * (1 + method.get_stream_id()) + fold.rows.fold as u64;
        method.fit(self.context, &data, outputs, &mut random::create_rng(self.seed, stream_id))
    }

    /// The median distance of a fold's training cells from the prototypes that were fitted on them.
    pub fn measure_training_distance(&self, fold: &FoldData, smoother: &PrototypeSmoother) -> Result<f32> {
        let profiles =
            gather_rows(fold.profiles.view(), &take_evenly(&fold.rows.train, DISTANCE_SAMPLE_CELL_COUNT));
        Ok(DistanceGate::fit(smoother.predict(profiles.view(), self.context.progress)?.1).median_distance)
    }

    pub fn fit_smoother(
        &self,
        fold: &FoldData,
    ) -> Result<(PrototypeSmoother, impl PrototypeAverage + use<B>)> {
        let rows = take_evenly(&fold.rows.train, MAX_SAMPLE_CELL_COUNT);
        let [profiles, targets] =
            [&fold.profiles, &fold.targets].map(|values| gather_rows(values.view(), &rows));
        let rng = &mut random::create_rng(self.seed, stream::CLUSTERS);
        let (smoother, averaging) =
            PrototypeSmoother::fit(self.context, profiles.view(), targets.view(), rng)?;
        let average = move |values: &Array2<f32>| {
            multiply_matrices(averaging.view(), gather_rows(values.view(), &rows).view())
        };
        Ok((smoother, average))
    }
}

/// A function from values of all the fold's rows to their mean at each prototype.
pub trait PrototypeAverage: Fn(&Array2<f32>) -> Array2<f32> {}

impl<F: Fn(&Array2<f32>) -> Array2<f32>> PrototypeAverage for F {}
