//! The embedding pipeline, from assays to a trained model.

use std::sync::Arc;

use compute::random::{Rng, create_rng};
use compute::rows::gather_rows;
use compute::{Backend, Context, Error, Result};
use ndarray::Array2;

use super::graph::embed_remaining_cells;
use super::readout::compute_hidden_activations;
use super::train::{TrainedEmbedding, train_embedding};
use super::{
    CellEmbedding, CellGraph, CellSubset, EmbeddingModel, EmbeddingOptions, FeatureReadout, ModalityModel,
    ProjectionOptions, ReferenceCells,
};
use crate::assay::{Assay, LoadedCells};
use crate::integrate::{
    BatchReport, Components, Design, IncompletePanel, correct_batches, impute_missing_modalities,
    impute_panels, select_sketch,
};
use crate::preprocess::{PcaModel, PreprocessingOptions};

const SAMPLE_STREAM: u64 = 0xf10b_76c3;
const PCA_STREAM: u64 = 0x338c_9208;
const EMBEDDING_STREAM: u64 = 0x47ba_0513;
const BATCH_STREAM: u64 = 4;

pub struct ModalityInput<'a> {
    pub name: String,
    pub assay: Assay<'a>,
    pub preprocessing: PreprocessingOptions,
    pub weight: f32,
    /// The widths of this modality's hidden layers, or `None` for those of the options.
    pub hidden_layers: Option<Vec<usize>>,
}

pub struct EmbeddingJob<'a> {
    pub modalities: Vec<ModalityInput<'a>>,
    pub design: Design,
    pub options: EmbeddingOptions,
    pub seed: u64,
}

impl EmbeddingJob<'_> {
    /// Peaks are too many and too sparse to reconstruct, and batches are corrected on components.
    pub(super) fn reconstructs_features(&self, input: &ModalityInput) -> bool {
        self.options.train_on_features
            && input.preprocessing.max_depth_correlation.is_none()
            && self.design.is_empty()
    }
}

pub struct EmbeddingResult {
    pub cells: CellEmbedding,
    /// `None` unless the options ask for it.
    pub graph: Option<CellGraph>,
    /// Epochs x modalities.
    pub losses: Array2<f32>,
    /// The job's index of each of the model's reference cells, in increasing order.
    pub sketch: Vec<usize>,
    pub batches: BatchReport,
}

/// `fit_extension` gets the model without its output layers, and the sketch. It may run while those layers are
/// fitted, because both have serial steps.
pub fn fit_embedding<B: Backend, T: Send>(
    context: Context<B>,
    job: &EmbeddingJob,
    fit_extension: impl Fn(&EmbeddingModel, &[usize]) -> Result<T> + Sync,
) -> Result<(EmbeddingModel, EmbeddingResult, T)> {
    let EmbeddingJob { modalities: inputs, design, options, seed } = job;
    let backend = context.backend;
    let samples: Vec<Vec<u32>> =
        inputs.iter().map(|input| input.assay.sample_cells(&mut create_rng(*seed, SAMPLE_STREAM))).collect();
    // Counts from disk are read again for the output layer, so that they take no memory meanwhile.
    let load_sample = |modality: usize| {
        LoadedCells::new(backend, &inputs[modality].assay, &samples[modality]).map(Arc::new)
    };
    let retain_sample =
        |modality: usize| inputs[modality].assay.is_in_memory().then(|| load_sample(modality)).transpose();
    let retained_samples = (0..inputs.len()).map(retain_sample).collect::<Result<Vec<_>>>()?;
    let get_sample =
        |modality: usize| retained_samples[modality].clone().map_or_else(|| load_sample(modality), Ok);
    let (modalities, all_components) = preprocess_modalities(context, job, get_sample)?;
    let assays: Vec<Option<&Assay>> = inputs.iter().map(|input| Some(&input.assay)).collect();
    let cell_count = all_components.cell_count();

    let rng = &mut create_rng(*seed, EMBEDDING_STREAM);
    let sketch = select_sketch(context, &all_components, options.sketch_size.unwrap_or(cell_count), rng)?;
    let uncorrected =
        (!design.is_empty()).then(|| all_components.download_cells(backend, &sketch)).transpose()?;
    let (all_components, batches) = align_cells(context, job, &modalities, all_components)?;
    let mut components = all_components.download_cells(backend, &sketch)?;
    let batch_offsets = uncorrected.map(|cells| cells.values - &components.values);
    impute_missing_modalities(context, &mut components, rng)?;

    let subset = CellSubset { components: &components, assays: &assays, cells: &sketch };
    let TrainedEmbedding { decoder, cells: sketch_cells, metric, neighbors, losses } =
        train_embedding(context, job, &modalities, &subset, rng)?;
    let mut cells = CellEmbedding::zeros(cell_count, options.dimension_count, inputs.len());
    cells.assign(&sketch, &sketch_cells);
    let CellEmbedding { coordinates, errors, .. } = sketch_cells;
    let reference_cells = ReferenceCells { components, batch_offsets, metric, coordinates, errors };
    let mut model =
        EmbeddingModel { modalities, decoder, reference_cells, projection: ProjectionOptions::new(options) };

    let mut sketch_cells = sketch.iter().peekable();
    let remaining = Vec::from_iter((0..cell_count).filter(|cell| sketch_cells.next_if_eq(&cell).is_none()));
    let components = all_components.select_resident(backend, &remaining)?;
    drop(all_components);
    let subset = CellSubset { components: &components, assays: &assays, cells: &remaining };
    let (remaining_cells, graph) = embed_remaining_cells(context, &model, &subset, &sketch, neighbors)?;
    cells.assign(&remaining, &remaining_cells);

    let fit_readout = |(modality, sample): (usize, &Vec<u32>)| {
        let coordinates = gather_rows(cells.coordinates.view(), sample);
        let hidden = compute_hidden_activations(backend, &model.decoder, modality, coordinates.view())?;
        let (sample, normalizer) = (get_sample(modality)?, &model.modalities[modality].pca.normalizer);
        FeatureReadout::fit(context, &sample, normalizer, design, coordinates.view(), hidden.view())
    };
    let (mut readouts, mut extension) = (Ok(Vec::new()), Err(Error::Interrupted));
    let mut fit_readouts = || readouts = samples.iter().enumerate().map(fit_readout).collect();
    let mut extend = || extension = fit_extension(&model, &sketch);
    // Each of the two would load its own sample from disk.
    if retained_samples.iter().all(Option::is_some) {
        backend.join(fit_readouts, extend);
    } else {
        fit_readouts();
        extend();
    }
    model.modalities.iter_mut().zip(readouts?).for_each(|(modality, readout)| modality.readout = readout);
    Ok((model, EmbeddingResult { cells, graph, losses, sketch, batches }, extension?))
}

/// Completes partial panels from cells that are matched across batches, then corrects the batches.
fn align_cells<B: Backend>(
    context: Context<B>,
    job: &EmbeddingJob,
    modalities: &[ModalityModel],
    components: Components<B::Matrix>,
) -> Result<(Components<B::Matrix>, BatchReport)> {
    let rng = &mut create_rng(job.seed, BATCH_STREAM);
    let panels: Vec<IncompletePanel> = (job.modalities.iter().zip(modalities).enumerate())
        .flat_map(|(index, (input, modality))| IncompletePanel::find_all(index, &input.assay, &modality.pca))
        .collect();
    let correct = |components: &mut Components<B::Matrix>, rng: &mut Rng| {
        correct_batches(context, components, &job.design, job.options.batch_strength, rng)
    };
    let mut components =
        impute_panels(context, &panels, components, |cells, rng| correct(cells, rng).map(drop), rng)?;
    let model = correct(&mut components, rng)?;
    Ok((components, model.map(|model| model.report).unwrap_or_default()))
}

fn preprocess_modalities<'a, B: Backend + 'a>(
    context: Context<B>,
    job: &EmbeddingJob,
    get_sample: impl Fn(usize) -> Result<Arc<LoadedCells<'a, B>>>,
) -> Result<(Vec<ModalityModel>, Components<B::Matrix>)> {
    let preprocess = |(modality, input): (usize, &ModalityInput)| {
        let rng = &mut create_rng(job.seed, PCA_STREAM);
        let (pca, scores) = PcaModel::fit(context, get_sample(modality)?, &input.preprocessing, None, rng)
            .map_err(|error| error.with_modality(&input.name))?;
        let reconstructs_features = job.reconstructs_features(input);
        let (name, weight, readout) = (input.name.clone(), input.weight, FeatureReadout::default());
        Ok((ModalityModel { name, pca, weight, reconstructs_features, readout }, scores))
    };
    let (modalities, scores) = job.modalities.iter().enumerate().map(preprocess).collect::<Result<_>>()?;
    Ok((modalities, Components::new(context.backend, scores)?))
}
