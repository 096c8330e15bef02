//! The whole pipeline from counts, on any backend. The self-test, the benchmark and the tests share it.

use compute::{Backend, Context, Cpu, Progress, Result};
use ndarray::Array2;
use neuromdavis_core::assay::Layer;
use neuromdavis_core::embedding::{
    EmbeddingJob, EmbeddingModel, EmbeddingOptions, EmbeddingResult, fit_embedding,
};
use neuromdavis_core::integrate::Design;
use neuromdavis_core::preprocess::Normalization;

use crate::counts::Counts;
use crate::models::{build_job, compute_trimmed_error};

/// The results that training does not affect, relative to the CPU's.
#[derive(Debug)]
pub struct PipelineComparison {
    has_equal_features: bool,
    latent_error: f32,
    weight_error: f32,
    /// The fraction of the CPU's neighbors that were found.
    neighbor_recall: f32,
}

impl PipelineComparison {
    /// Rounding may change the clusters of the sketch, of the batch correction and of the indices.
    pub fn passes(&self) -> bool {
        self.has_equal_features
            && self.latent_error < 0.05
            && self.weight_error < 0.05
            && self.neighbor_recall > 0.9
    }
}

/// `counts` are RNA and protein.
pub fn build_counts_job(counts: &[Counts; 2], options: EmbeddingOptions) -> EmbeddingJob<'_> {
    let mut job = build_job(counts.each_ref().map(Counts::as_assay), options);
    for (modality, normalization) in
        job.modalities.iter_mut().zip([Normalization::LogNormalize, Normalization::Clr])
    {
        modality.encoder.normalization = normalization;
        modality.encoder.max_feature_count = (modality.assay.feature_count / 10).clamp(25, 2000);
    }
    job
}

/// Makes the job use every stage: a sketch, a covariate, a batch with four mislabeled proteins, and cells
/// without proteins.
pub fn add_experiment_design(job: &mut EmbeddingJob) {
    let proteins = &mut job.modalities[1].assay;
    let cell_count = proteins.columns.len();
    let batches = Vec::from_iter((0..cell_count as u32).map(|cell| cell % 2));
    let mut shifted = Layer {
        feature_of_row: proteins.layers[0].feature_of_row.clone(),
        unmeasured: Vec::new(),
        ..proteins.layers[0]
    };
    shifted.feature_of_row[..4].rotate_left(1);
    proteins.layers.push(shifted);
    for (cell, location) in proteins.columns.iter_mut().enumerate() {
        location.iter_mut().for_each(|location| location.layer = batches[cell]);
        location.take_if(|_| cell % 11 == 3);
    }
    let covariates = Some(Array2::from_shape_fn((cell_count, 1), |(cell, _)| (cell % 7) as f32));
    job.design = Design { batches: vec![batches], covariates, ..Design::default() };
    (job.options.sketch_size, job.options.return_graph) = (Some(cell_count * 2 / 3), true);
}

pub fn run_pipeline(backend: &impl Backend, job: &EmbeddingJob) -> Result<(EmbeddingModel, EmbeddingResult)> {
    fit_embedding(Context::new(backend, &Progress::default()), job)
}

/// The job must return its graph.
pub fn compare_pipeline(backend: &impl Backend, job: &EmbeddingJob) -> Result<PipelineComparison> {
    let runs = [run_pipeline(backend, job)?, run_pipeline(&Cpu, job)?];
    let [features, expected_features] = runs.each_ref().map(|run| &run.0.modalities[0].encoder.features);
    let [weights, expected_weights] = runs.each_ref().map(|run| &run.1.cells.weights);
    let [graph, expected] =
        runs.each_ref().map(|run| run.1.graph.as_ref().expect("the job returns its graph"));
    let hits =
        expected.knn.indices.indexed_iter().filter(|&((cell, _), neighbor)| {
            graph.knn.indices.row(cell).iter().any(|other| other == neighbor)
        });
    Ok(PipelineComparison {
        has_equal_features: features == expected_features,
        latent_error: compute_trimmed_error(&graph.latent, &expected.latent),
        weight_error: compute_trimmed_error(weights, expected_weights),
        neighbor_recall: hits.count() as f32 / expected.knn.indices.len() as f32,
    })
}
