//! The embedding pipeline, from assays to a trained model.

use std::sync::Arc;

use compute::random::{Rng, create_rng};
use compute::rows::gather_rows;
use compute::{Backend, Context, Result};
use ndarray::Array2;

use super::graph::embed_remaining_cells;
use super::readout::compute_hidden_activations;
use super::train::{TrainedEmbedding, train_embedding};
use super::{
    CellEmbedding, CellGraph, CellSignal, CellSubset, EmbeddingModel, EmbeddingOptions, FeatureReadout,
    FeatureTarget, ModalityModel, ProjectionOptions, ReferenceCells,
};
use crate::assay::{Assay, LoadedCells, Panels};
use crate::encoder::{EncodedCells, Encoder, EncoderOptions, ModalityKind, Purpose};
use crate::integrate::{
    BatchReport, Components, Design, IncompletePanel, NeighborOptions, correct_batches,
    impute_missing_modalities, impute_panels, select_sketch,
};
use crate::preprocess::{FeatureStatistics, Normalizer, Scaler};

const SAMPLE_STREAM: u64 = 0xf10b_76c3;
const ENCODER_STREAM: u64 = 0x338c_9208;
const EMBEDDING_STREAM: u64 = 0x47ba_0513;
const BATCH_STREAM: u64 = 4;

pub struct ModalityInput<'a> {
    pub name: String,
    pub assay: Assay<'a>,
    pub encoder: EncoderOptions,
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
        self.options.train_on_features && input.encoder.kind != ModalityKind::Atac && self.design.is_empty()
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

pub fn fit_embedding<B: Backend>(
    context: Context<B>,
    job: &EmbeddingJob,
) -> Result<(EmbeddingModel, EmbeddingResult)> {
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
    let (mut modalities, mut normalizers, mut encoded) = (Vec::new(), Vec::new(), Vec::new());
    for (index, input) in inputs.iter().enumerate() {
        let (modality, normalizer, cells) = fit_modality(context, job, input, get_sample(index)?)
            .map_err(|error| error.with_modality(&input.name))?;
        modalities.push(modality);
        normalizers.push(normalizer);
        encoded.push(cells);
    }
    let signals = CellSignal::measure_all(backend, &encoded)?;
    let batch_rng = &mut create_rng(*seed, BATCH_STREAM);
    let is_partial = |(input, modality): (&ModalityInput, &ModalityModel)| {
        let panels = Panels::from_all_cells(&input.assay, &modality.encoder.features);
        (0..panels.count()).any(|panel| panels.is_partial(panel))
    };
    let has_partial_panels = !design.is_empty() && inputs.iter().zip(&modalities).any(is_partial);
    let design = &Design { has_partial_panels, ..design.clone() };
    let correct = |components: &mut Components<B::Matrix>, rng: &mut Rng| {
        correct_batches(context, components, design, options.batch_strength, rng)
            .map(|model| model.map(|model| model.report).unwrap_or_default())
    };
    let mut all_components =
        complete_panels(context, job, &modalities, Components::new(backend, encoded)?, correct, batch_rng)?;
    let assays: Vec<Option<&Assay>> = inputs.iter().map(|input| Some(&input.assay)).collect();
    let cell_count = all_components.cell_count();

    let rng = &mut create_rng(*seed, EMBEDDING_STREAM);
    let sketch = select_sketch(context, &all_components, options.sketch_size.unwrap_or(cell_count), rng)?;
    let uncorrected =
        (!design.is_empty()).then(|| all_components.download_cells(backend, &sketch)).transpose()?;
    let batches = correct(&mut all_components, batch_rng)?;
    let mut components = all_components.download_cells(backend, &sketch)?;
    let batch_offsets = uncorrected.map(|cells| cells.values - &components.values);
    impute_missing_modalities(context, &mut components, rng)?;

    let subset = CellSubset { components: &components, assays: &assays, cells: &sketch };
    let TrainedEmbedding {
        decoder,
        cells: sketch_cells,
        log_modality_weights,
        mean_weights,
        relative_spacings,
        neighbors,
        losses,
    } = train_embedding(context, job, &modalities, &subset, rng)?;
    let mut cells = CellEmbedding::zeros(cell_count, options.dimension_count, inputs.len());
    cells.assign(&sketch, &sketch_cells);
    let reference_cells = ReferenceCells {
        components,
        batch_offsets,
        signals: gather_rows(signals.view(), &sketch),
        log_modality_weights,
        mean_weights,
        relative_spacings,
        coordinates: sketch_cells.coordinates,
        neighbor_options: NeighborOptions::default(),
    };
    let mut model = EmbeddingModel {
        modalities,
        decoder,
        reference_cells,
        projection: ProjectionOptions::new(options),
        votes: Default::default(),
    };

    let mut sketch_cells = sketch.iter().peekable();
    let remaining = Vec::from_iter((0..cell_count).filter(|cell| sketch_cells.next_if_eq(&cell).is_none()));
    let components = all_components.select_resident(backend, &remaining)?;
    drop(all_components);
    let subset = CellSubset { components: &components, assays: &assays, cells: &remaining };
    let (remaining_cells, graph) = embed_remaining_cells(context, &model, &subset, &sketch, neighbors)?;
    cells.assign(&remaining, &remaining_cells);

    for (modality, (sample, normalizer)) in samples.iter().zip(&normalizers).enumerate() {
        let coordinates = gather_rows(cells.coordinates.view(), sample);
        let hidden = compute_hidden_activations(backend, &model.decoder, modality, coordinates.view())?;
        let sample = get_sample(modality)?;
        model.modalities[modality].readout =
            FeatureReadout::fit(context, &sample, normalizer, design, coordinates.view(), hidden.view())?;
    }
    Ok((model, EmbeddingResult { cells, graph, losses, sketch, batches }))
}

/// Completes partial panels from cells that `correct` matches across batches, and normalizes the scores.
fn complete_panels<B: Backend>(
    context: Context<B>,
    job: &EmbeddingJob,
    modalities: &[ModalityModel],
    scores: Components<B::Matrix>,
    correct: impl Fn(&mut Components<B::Matrix>, &mut Rng) -> Result<BatchReport>,
    rng: &mut Rng,
) -> Result<Components<B::Matrix>> {
    let encoders = || modalities.iter().map(|modality| &modality.encoder);
    let panels: Vec<IncompletePanel> = (job.modalities.iter().zip(encoders()).enumerate())
        .flat_map(|(index, (input, encoder))| IncompletePanel::find_all(index, &input.assay, encoder))
        .collect();
    let align = |components: &mut Components<B::Matrix>, rng: &mut Rng| {
        components.normalize(context.backend, encoders())?;
        correct(components, rng).map(drop)
    };
    let mut components = impute_panels(context, &panels, scores, align, rng)?;
    components.normalize(context.backend, encoders()).map(|()| components)
}

/// The modality without its output layer, the normalizer of that layer's values, and the scores of every cell.
fn fit_modality<B: Backend>(
    context: Context<B>,
    job: &EmbeddingJob,
    input: &ModalityInput,
    sample: Arc<LoadedCells<B>>,
) -> Result<(ModalityModel, Normalizer, EncodedCells<B>)> {
    let (options, rng) = (&input.encoder, &mut create_rng(job.seed, ENCODER_STREAM));
    let statistics = FeatureStatistics::compute(&sample)?;
    let normalizer = Normalizer::from_statistics(&sample, &statistics, options.normalization)?;
    let target_sample = job.reconstructs_features(input).then(|| sample.clone());
    let (encoder, cells) = Encoder::fit(context, sample, &statistics, options, Purpose::Neighbors, rng)?;
    let fit_target = |sample: Arc<LoadedCells<B>>| {
        let transform = normalizer.build_transform(&input.assay.layers, &encoder.features, None);
        let rows = context.backend.normalize_counts(&sample.counts, &transform)?;
        let panels = sample.find_panels(&encoder.features);
        let (scaler, _) =
            Scaler::fit_apply(context.backend, rows, &panels, options.get_conventional_scaling())?;
        Ok(FeatureTarget { normalizer: normalizer.clone(), scaler })
    };
    let feature_target = target_sample.map(fit_target).transpose()?;
    let (name, weight, readout) = (input.name.clone(), input.weight, FeatureReadout::default());
    Ok((ModalityModel { name, encoder, weight, feature_target, readout }, normalizer, cells))
}
