//! A trained predictor.

use std::sync::Arc;

use compute::cpu::multiply_matrices;
use compute::rows::gather_rows;
use compute::{Backend, Context, Error, Progress, Result};
use ml::model_selection::conformal::Calibration;
use ml::regression::RegressionModel;
use ml::regression::smoother::PrototypeSmoother;
use ndarray::{Array1, Array2, ArrayView2};

use super::blend::{BlendWeight, DistanceGate};
use super::input_selection::{InputSelector, select_inputs};
use super::inputs::Inputs;
use super::intervals::IntervalPart;
use super::output::{Part, Prediction};
use super::targets::TargetBasis;
use crate::assay::Assay;
use crate::encoder::Encoder;

#[derive(Clone, Debug)]
pub struct WeightedRegressor {
    pub model: RegressionModel,
    /// For each target component.
    pub shrinkage_factors: Array1<f32>,
    pub weight: BlendWeight,
}

/// The regressors that were fitted on one set of training cells.
#[derive(Clone, Debug)]
pub struct Member {
    pub selector: InputSelector,
    pub basis: TargetBasis,
    pub regressors: Vec<WeightedRegressor>,
    /// The weight of the basis's mean.
    pub weight: BlendWeight,
    /// The mean regression inputs at each of the head's prototypes.
    pub prototype_inputs: Array2<f32>,
}

/// The prototype smoother, which predicts in the basis of its head's last member.
#[derive(Clone, Debug)]
pub struct Prototypes {
    /// Maps `Inputs::components` to the smoother's inputs, which are called profiles.
    pub projection: Array2<f32>,
    /// The mean profile at each prototype.
    pub profiles: Array2<f32>,
    pub smoother: PrototypeSmoother,
    pub shrinkage_factors: Array1<f32>,
    pub weight: BlendWeight,
    pub gate: DistanceGate,
}

/// The model of the target features that were measured in the same cells, from one subset of the inputs.
#[derive(Clone, Debug)]
pub struct Head {
    pub features: Vec<u32>,
    /// The inputs that a cell must have. Any other that it lacks is at its mean.
    pub modalities: Vec<usize>,
    pub members: Vec<Member>,
    pub prototypes: Prototypes,
    pub calibration: Option<Calibration>,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub encoders: Vec<Encoder>,
    /// For each modality, the standard deviations of its scaled features in the training cells.
    pub feature_deviations: Vec<Array1<f32>>,
    /// Heads of the same features are adjacent. A cell takes the first of them whose inputs it has.
    pub heads: Vec<Head>,
}

impl Member {
    /// The weighted sum of the regressors' target components.
    pub fn predict<B: Backend>(
        &self,
        context: Context<B>,
        inputs: ArrayView2<f32>,
        gates: &Array1<f32>,
    ) -> Result<Array2<f32>> {
        let mut scores = Array2::zeros((inputs.nrows(), self.basis.rank()));
        for WeightedRegressor { model, shrinkage_factors, weight } in &self.regressors {
            scores += &(model.predict(context, inputs)? * shrinkage_factors * weight.interpolate(gates));
        }
        Ok(scores)
    }
}

/// Some cells as a head sees them.
pub struct HeadInputs {
    /// For each member.
    pub inputs: Vec<Array2<f32>>,
    pub profiles: Array2<f32>,
}

impl Head {
    pub fn select_inputs(&self, progress: &Progress, inputs: &Inputs, cells: &[u32]) -> Result<HeadInputs> {
        let selectors = Vec::from_iter(self.members.iter().map(|member| &member.selector));
        let components = gather_rows(inputs.components.view(), cells);
        Ok(HeadInputs {
            inputs: select_inputs(inputs, progress, &selectors, cells)?,
            profiles: multiply_matrices(components.view(), self.prototypes.projection.view()),
        })
    }

    /// Adds the predictions for `cells` to `out`. With `batches`, each batch is first aligned with the prototypes.
    pub fn predict<B: Backend>(
        &self,
        context: Context<B>,
        inputs: &Inputs,
        cells: &[u32],
        batches: Option<&[u32]>,
        out: &mut Prediction,
    ) -> Result<()> {
        if cells.is_empty() {
            return Ok(());
        }
        let mut encoded = self.select_inputs(context.progress, inputs, cells)?;
        if let Some(batches) = batches {
            self.align_batches(
                &mut encoded,
                cells.iter().map(|&cell| batches[cell as usize]),
                context.use_cpu(),
            )?;
        }
        let Prototypes { smoother, shrinkage_factors, weight, gate, .. } = &self.prototypes;
        let (scores, distances) = smoother.predict(encoded.profiles.view(), context.progress)?;
        let (gates, relative_distances) = gate.apply(&distances);
        let mut smoothed = Some(scores * shrinkage_factors * weight.interpolate(&gates));
        out.record_distances(cells, relative_distances.iter().copied());
        self.add_intervals(cells, Some(relative_distances), out);
        for (member, inputs) in self.members.iter().zip(encoded.inputs).rev() {
            let mut scores = member.predict(context, inputs.view(), &gates)?;
            smoothed.take().into_iter().for_each(|smoothed| scores += &smoothed);
            out.parts.push(Part::new(
                cells,
                &self.features,
                scores.view(),
                &member.basis,
                member.weight.interpolate(&gates).view(),
            ));
        }
        Ok(())
    }

    /// Adds the training mean for `cells` to `out`.
    pub fn predict_mean(&self, cells: &[u32], out: &mut Prediction) {
        if cells.is_empty() {
            return;
        }
        let mut mean = Array2::zeros((1, self.features.len()));
        self.members.iter().for_each(|member| mean.scaled_add(member.weight.tuned, &member.basis.mean));
        let scores = Array2::ones((cells.len(), 1));
        out.parts.push(Part {
            cells: cells.to_vec(),
            features: self.features.clone(),
            scores,
            loadings: mean,
        });
        self.add_intervals(cells, None, out);
    }

    fn add_intervals(&self, cells: &[u32], relative_distances: Option<Vec<f32>>, out: &mut Prediction) {
        if let Some(calibration) = &self.calibration {
            let (cells, features, calibration) =
                (cells.to_vec(), self.features.clone(), Arc::new(calibration.clone()));
            out.intervals.push(IntervalPart {
                cells,
                features,
                relative_distances,
                calibration,
                adjustments: Vec::new(),
            });
        }
    }
}

impl Model {
    /// The heads of each panel of target features.
    pub fn list_panels(&self) -> impl Iterator<Item = &[Head]> {
        self.heads.chunk_by(|a, b| a.features == b.features)
    }

    /// `assays` are in the order of training, with the training features. `batches` has each cell's batch.
    pub fn predict<B: Backend>(
        &self,
        context: Context<B>,
        assays: &[Assay],
        batches: Option<&[u32]>,
    ) -> Result<Prediction> {
        Error::check_count("input modalities", self.encoders.len(), assays.len())?;
        let inputs = Inputs::transform(context, assays, &self.encoders)?;
        let cell_count = inputs.components.nrows();
        let mut prediction =
            Prediction::new(cell_count, self.list_panels().map(|heads| heads[0].features.len()).sum());
        for heads in self.list_panels() {
            let mut remaining = Vec::from_iter(0..cell_count as u32);
            for head in heads {
                let cells =
                    Vec::from_iter(remaining.extract_if(.., |cell| inputs.has_all(*cell, &head.modalities)));
                head.predict(context, &inputs, &cells, batches, &mut prediction)?;
            }
            heads[0].predict_mean(&remaining, &mut prediction);
        }
        Ok(prediction)
    }
}
