//! Every model on simulated cells, on any backend. The self-test, the benchmark and the tests share it.

use compute::{Backend, Context, Cpu, Progress, Result, random};
use ml::parity::compute_relative_error;
use ml::regression::*;
use ndarray::{Array2, Axis, s};
use neuromdavis_core::assay::{Assay, MatrixView};
use neuromdavis_core::embedding::{
    EmbeddingJob, EmbeddingModel, EmbeddingOptions, EmbeddingPreset, ModalityInput, fit_embedding,
};
use neuromdavis_core::encoder::{EncoderOptions, ModalityKind};
use neuromdavis_core::mapping::{Query, map_query};

const TYPE_COUNT: usize = 4;
/// The allowed difference from the CPU's score. Training amplifies rounding errors to the size of a change of
/// seed.
const SCORE_TOLERANCE: f32 = 0.05;

/// Two modalities of cells of a few types. Each is centered, with a total variance of one.
pub struct Data {
    modalities: [Array2<f32>; 2],
    double_modalities: [Array2<f64>; 2],
}

#[derive(Debug)]
pub enum Model {
    Embedding(EmbeddingOptions),
    Ridge,
    Elm(ElmOptions),
    Esn(EsnOptions),
    Knn,
    Dnn(NetworkOptions),
}

pub enum FittedModel {
    Embedding(Box<EmbeddingModel>),
    Regressor(Box<RegressionModel>),
}

#[derive(Debug)]
pub struct Comparison {
    /// The explained variance: of the embedding by the cell types, or of the targets by the predictions.
    pub score: f32,
    pub cpu_score: f32,
    /// The relative difference between the two devices' results for the same fitted model.
    pub transfer_error: f32,
    tolerance: f32,
}

impl Comparison {
    pub fn passes(&self) -> bool {
        self.cpu_score > 0.5
            && (self.score - self.cpu_score).abs() < SCORE_TOLERANCE
            && self.transfer_error < self.tolerance
    }
}

impl Data {
    pub fn simulate(cell_count: usize, feature_counts: [usize; 2]) -> Self {
        let rng = &mut random::create_rng(1, 0);
        let mut state = random::draw_normal(rng, (cell_count, TYPE_COUNT), 0.1);
        (0..cell_count).for_each(|cell| state[[cell, cell % TYPE_COUNT]] += 1.0);
        let modalities = feature_counts.map(|feature_count| {
            let mut values = state.dot(&random::draw_normal(rng, (TYPE_COUNT, feature_count), 1.0));
            values += &random::draw_uniform(rng, (cell_count, feature_count), 0.2);
            values -= &values.mean_axis(Axis(0)).expect("there are cells");
            &values / (sum_squares(&values) / cell_count as f32).sqrt()
        });
        Self { double_modalities: modalities.each_ref().map(|values| values.mapv(f64::from)), modalities }
    }

    fn as_assays(&self) -> [Assay<'_>; 2] {
        self.double_modalities.each_ref().map(|values| {
            let (cells, rows) = values.dim();
            Assay::from_matrix(
                MatrixView::Dense { rows, values: values.as_slice().expect("the layout is standard") },
                rows,
                cells,
            )
        })
    }

    fn as_training_data(&self) -> TrainingData<'_> {
        let [inputs, targets] = self.modalities.each_ref().map(|values| values.view());
        TrainingData { inputs, bag_count: 1, component_count: inputs.ncols(), targets }
    }
}

fn sum_squares(values: &Array2<f32>) -> f32 {
    values.fold(0.0, |sum, &x| sum + f64::from(x * x)) as f32
}

impl Model {
    /// Each model, with its widths and batches multiplied by `scale`.
    pub fn list_small(scale: usize) -> Vec<Self> {
        vec![
            Self::Embedding(Self::build_paper_options(scale, 10)),
            Self::Embedding(Self::build_default_options(scale)),
            Self::Ridge,
            Self::Elm(ElmOptions { unit_count: 45 * scale, lambda: None }),
            Self::Esn(EsnOptions {
                lambda: None,
                cell: Some(compute::GatedCell::Lstm),
                unit_count: 35 * scale,
                layer_count: 2,
                spectral_radius: 0.4,
                leak: 0.9,
                step_count: 3,
                link_count: 8,
                input_scale: 1.5,
            }),
            Self::Knn,
            Self::Dnn(Self::build_network_options(32 * scale, 8, 19 * scale)),
        ]
    }

    /// The default preset, with a small decoder and sketch.
    pub fn build_default_options(scale: usize) -> EmbeddingOptions {
        let EmbeddingOptions { shared_layers, modality_layers, batch_size, epochs, .. } =
            Self::build_paper_options(scale, 10);
        let (sketch_size, default) =
            (Some(120 * scale), EmbeddingOptions::from_preset(EmbeddingPreset::Default));
        EmbeddingOptions { shared_layers, modality_layers, batch_size, epochs, sketch_size, ..default }
    }

    pub fn build_paper_options(scale: usize, epoch_count: usize) -> EmbeddingOptions {
        EmbeddingOptions {
            shared_layers: vec![9 * scale],
            modality_layers: vec![13 * scale],
            batch_size: Some(19 * scale),
            epochs: Some(epoch_count),
            learning_rate: 0.02,
            latent_learning_rate: 0.05,
            ..EmbeddingOptions::from_preset(EmbeddingPreset::Paper)
        }
    }

    pub fn build_network_options(width: usize, epochs: usize, batch_size: usize) -> NetworkOptions {
        NetworkOptions {
            width,
            dropout: 0.05,
            epochs: Some(epochs),
            patience: epochs,
            batch_size,
            learning_rate: 0.004,
            weight_decay: 0.0,
        }
    }

    pub fn trains_in_steps(&self) -> bool {
        matches!(self, Self::Embedding(_) | Self::Dnn(_))
    }

    pub fn fit(&self, backend: &impl Backend, data: &Data) -> Result<FittedModel> {
        let (training_data, rng, progress) =
            (&data.as_training_data(), &mut random::create_rng(1, 0), &Progress::default());
        let context = Context::new(backend, progress);
        let outputs = |value| Output::expand_grid(&[value], training_data.targets.ncols());
        let penalized = &outputs(Hyperparameter::Lambda(0.5));
        let regressor = match self {
            Self::Embedding(options) => {
                let job = build_job(data.as_assays(), options.clone());
                let (fit, _) = fit_embedding(context, &job)?;
                return Ok(FittedModel::Embedding(Box::new(fit)));
            }
            Self::Ridge => RidgeOptions { lambda: None }.fit(context, training_data, penalized, rng)?,
            Self::Elm(options) => options.fit(context, training_data, penalized, rng)?,
            Self::Esn(options) => options.fit(context, training_data, penalized, rng)?,
            Self::Knn => KnnOptions { neighbor_count: None }.fit(
                context,
                training_data,
                &outputs(Hyperparameter::NeighborCount(10)),
                rng,
            )?,
            Self::Dnn(options) => options.fit(context, training_data, &[], rng)?,
        };
        Ok(FittedModel::Regressor(Box::new(regressor)))
    }

    /// Trains on both devices, and applies each of the two models on both.
    pub fn compare(&self, backend: &impl Backend, data: &Data) -> Result<Comparison> {
        let (mut scores, mut transfer_error) = (Vec::new(), 0.0f32);
        for fitted in [self.fit(backend, data)?, self.fit(&Cpu, data)?] {
            let (actual, expected) = (fitted.apply(backend, data)?, fitted.apply(&Cpu, data)?);
            transfer_error = transfer_error.max(compute_trimmed_error(&actual, &expected));
            scores.push(fitted.compute_score(&actual, data));
        }
        // Projection runs gradient descent, which amplifies TF32's rounding errors.
        let tolerance = if matches!(self, Self::Embedding(_)) { 3e-2 } else { 5e-3 };
        Ok(Comparison { score: scores[0], cpu_score: scores[1], transfer_error, tolerance })
    }
}

/// Excludes the 1% of cells with the largest errors, whose neighbors may tie within rounding error.
pub fn compute_trimmed_error(actual: &Array2<f32>, expected: &Array2<f32>) -> f32 {
    let errors = (actual - expected).pow2().sum_axis(Axis(1));
    let mut cells: Vec<usize> = (0..errors.len()).collect();
    cells.sort_by(|&a, &b| errors[a].total_cmp(&errors[b]));
    cells.truncate(cells.len() - cells.len() / 100);
    compute_relative_error(&actual.select(Axis(0), &cells), &expected.select(Axis(0), &cells))
}

pub fn build_job(assays: [Assay<'_>; 2], options: EmbeddingOptions) -> EmbeddingJob<'_> {
    EmbeddingJob { modalities: assays.map(build_input).into(), design: Default::default(), options, seed: 1 }
}

fn build_input(assay: Assay) -> ModalityInput {
    let count = assay.feature_count;
    let defaults = EncoderOptions::new(ModalityKind::Other, false, count, count);
    let encoder = EncoderOptions { max_feature_count: count, rank: (count / 2).min(30), ..defaults };
    ModalityInput { name: "simulated".into(), assay, encoder, weight: 1.0, hidden_layers: None }
}

impl FittedModel {
    /// The cells' projected coordinates, or their predicted targets.
    fn apply(&self, backend: &impl Backend, data: &Data) -> Result<Array2<f32>> {
        let progress = &Progress::default();
        let context = Context::new(backend, progress);
        match self {
            Self::Embedding(fit) => {
                let query = Query {
                    assays: data.as_assays().map(Some).into(),
                    batches: None,
                    label_columns: Vec::new(),
                    label_values: Array2::zeros((fit.reference_cells.coordinates.nrows(), 0)),
                    returns_probabilities: false,
                };
                Ok(map_query(context, fit, &query)?.cells.coordinates)
            }
            Self::Regressor(regressor) => regressor.predict(context, data.as_training_data().inputs),
        }
    }

    fn compute_score(&self, result: &Array2<f32>, data: &Data) -> f32 {
        match self {
            Self::Embedding(_) => {
                let within_variances = (0..TYPE_COUNT).map(|cell_type| {
                    result.slice(s![cell_type..;TYPE_COUNT, ..]).var_axis(Axis(0), 0.0).sum()
                });
                1.0 - within_variances.sum::<f32>() / TYPE_COUNT as f32 / result.var_axis(Axis(0), 0.0).sum()
            }
            Self::Regressor(_) => 1.0 - sum_squares(&(result - &data.modalities[1])) / result.nrows() as f32,
        }
    }
}
