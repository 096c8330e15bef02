//! Jobs that fit and decode an embedding.

use extendr_api::prelude::*;
use ml::device::Workload;
use ndarray::Array2;
use neuromdavis_core::embedding::{
    CellEmbedding, EmbeddingJob, EmbeddingOptions, EmbeddingPreset, ModalityInput, ModalityModel,
    estimate_memory,
};
use neuromdavis_core::format;
use neuromdavis_core::integrate::Design;

use crate::assay::Modality;
use crate::convert::{build_r_matrix, to_r_doubles, to_r_indices, to_r_matrix};
use crate::design::to_r_batch_report;
use crate::execution::{Execution, run_on_device};
use crate::graph::{ObjectGraph, to_r_graph};
use crate::job::run_job;
use crate::request::{Indices, ModelState, Serde};

requests! {
    struct PresetRequest {
        preset: Serde<EmbeddingPreset>,
    }

    struct InputRequest {
        name: String,
        modality: Modality,
        weight: f32,
        hidden_layers: Option<Vec<usize>>,
    }

    struct FitRequest {
        execution: Execution,
        inputs: Vec<InputRequest>,
        design: Design,
        options: Serde<EmbeddingOptions>,
        /// The job's index of each of the object's cells.
        rows: Indices,
    }

    struct DecodeRequest {
        execution: Execution,
        state: ModelState,
        coordinates: Array2<f32>,
        modality: Indices,
        features: Indices,
        batch: Option<Indices>,
    }
}

#[extendr]
fn get_embedding_preset(request: Robj) -> List {
    run_job(request, |PresetRequest { preset }| {
        Ok(extendr_api::serializer::to_robj(&EmbeddingOptions::from_preset(preset.0))
            .expect("options are plain data"))
    })
}

fn build_job(
    inputs: &[InputRequest],
    design: Design,
    options: EmbeddingOptions,
    seed: u64,
) -> EmbeddingJob<'_> {
    let modalities = inputs.iter().map(|input| ModalityInput {
        name: input.name.clone(),
        assay: input.modality.as_assay(),
        encoder: input.modality.get_encoder_options(),
        weight: input.weight,
        hidden_layers: input.hidden_layers.clone(),
    });
    EmbeddingJob { modalities: modalities.collect(), design, options, seed }
}

#[extendr]
fn estimate_embedding_memory(request: Robj) -> List {
    run_job(request, |FitRequest { execution, inputs, design, options, .. }| {
        Ok(estimate_memory(&build_job(&inputs, design, options.0, execution.seed())))
    })
}

#[extendr]
fn fit_embedding(request: Robj) -> List {
    run_job(request, |FitRequest { execution, inputs, design, options, rows }| {
        let job = build_job(&inputs, design, options.0, execution.seed());
        let cells = job.modalities[0].assay.columns.len();
        let workload = if job.options.train_on_features {
            Workload::WideTraining { cell_count: cells }
        } else {
            Workload::Training { cell_count: cells }
        };
        let (reference, result) =
            run_on_device!(execution, workload, |context| neuromdavis_core::embedding::fit_embedding(
                context, &job
            ))?;
        let describe_modality = |ModalityModel { encoder, .. }: &ModalityModel| {
            let variance_fractions = to_r_doubles(&encoder.compute_variance_fractions());
            list!(
                used = to_r_indices(&encoder.features),
                signal = variance_fractions,
                rank = encoder.rank() as i32
            )
        };
        let modalities = List::from_values(reference.modalities.iter().map(describe_modality));
        let (state, graph) = execution.run_interruptible(|_| {
            let order_graph = || result.graph.map(|graph| ObjectGraph::new(graph, &rows.0));
            Ok(rayon::join(|| format::encode_embedding(reference), order_graph))
        })?;
        let state = Raw::from_bytes(&{ state });
        let graph = graph.map(|graph| to_r_graph(&execution, graph)).transpose()?;
        Ok(list!(
            cells = to_r_cells(&result.cells),
            graph = graph.map_or(r!(NULL), Robj::from),
            loss = to_r_matrix(result.losses.view()),
            sketch = to_r_indices(&Vec::from_iter(result.sketch.iter().map(|&cell| cell as u32))),
            modalities = modalities,
            batches = to_r_batch_report(&result.batches),
            state = state
        ))
    })
}

#[extendr]
fn decode_embedding(request: Robj) -> List {
    run_job(request, |DecodeRequest { execution, state, coordinates, modality, features, batch }| {
        let model = format::decode_embedding(state.as_bytes())?;
        let batch = batch.map(|batch| batch.0[0] as usize);
        let values =
            run_on_device!(execution, Workload::Applying { cell_count: coordinates.nrows() }, |context| {
                model.decode(context, coordinates.view(), modality.0[0] as usize, &features.0, batch)
            })?;
        build_r_matrix(&execution, values.t().dim(), |feature, point| f64::from(values[[point, feature]]))
    })
}

pub fn to_r_cells(cells: &CellEmbedding) -> List {
    list!(
        coordinates = to_r_matrix(cells.coordinates.view()),
        weights = to_r_matrix(cells.weights.view()),
        errors = to_r_matrix(cells.errors.view())
    )
}

extendr_module! {
    mod embedding;
    fn get_embedding_preset;
    fn estimate_embedding_memory;
    fn fit_embedding;
    fn decode_embedding;
}
