//! Jobs that map a query onto a reference.

use compute::{Context, Cpu};
use extendr_api::prelude::*;
use ml::device::Workload;
use ndarray::Array2;
use neuromdavis_core::format;
use neuromdavis_core::mapping::{self, LabelColumn, LabelPredictions, Query, UNLABELED};

use crate::assay::Modality;
use crate::convert::{build_r_matrix, to_r_doubles, to_r_matrix};
use crate::embedding::to_r_cells;
use crate::execution::{Execution, run_on_device};
use crate::job::run_job;
use crate::request::{Indices, ModelState};
use crate::translation::TranslationRequest;

requests! {
    struct LabelRequest {
        /// The classes of the model's leading reference cells. The remaining cells are unlabeled.
        labels: Indices,
        class_count: usize,
    }

    struct MappingRequest {
        execution: Execution,
        state: ModelState,
        modalities: Vec<Option<Modality>>,
        batch: Option<Indices>,
        label_columns: Vec<LabelRequest>,
        /// For each continuous label, the values of the leading reference cells.
        label_values: Option<Vec<Robj>>,
        returns_probabilities: bool,
        /// For a query that has none of `modalities`.
        translation: Option<TranslationRequest>,
    }

    struct ModelRequest {
        state: ModelState,
    }
}

#[extendr]
fn map_query(request: Robj) -> List {
    run_job(
        request,
        |MappingRequest {
             execution,
             state,
             modalities,
             batch,
             label_columns,
             label_values,
             returns_probabilities,
             translation,
         }| {
            let reference = format::decode_embedding(state.as_bytes())?;
            let reference_cell_count = reference.reference_cells.coordinates.nrows();
            let pad_labels = |LabelRequest { labels: Indices(mut labels), class_count }| {
                labels.resize(labels.len().max(reference_cell_count), UNLABELED);
                LabelColumn { labels, class_count }
            };
            let label_values = label_values.unwrap_or_default();
            let label_values = Vec::from_iter(
                label_values.iter().map(|values| values.as_real_slice().expect("the values are doubles")),
            );
            let get_value = |(cell, column): (usize, usize)| {
                label_values[column].get(cell).map_or(f32::NAN, |&x| x as f32)
            };
            let mut query = Query {
                label_values: Array2::from_shape_fn((reference_cell_count, label_values.len()), get_value),
                assays: modalities.iter().map(|modality| modality.as_ref().map(Modality::as_assay)).collect(),
                batches: batch.map(|batch| batch.0),
                label_columns: label_columns.into_iter().map(pad_labels).collect(),
                returns_probabilities,
            };
            execution.run_interruptible(|progress| {
                mapping::extend_labels(
                    Context::new(&Cpu, progress),
                    &reference.reference_cells.components,
                    &mut query,
                )
            })?;
            let (result, source_weights) = if let Some(translation) = translation {
                translation.map_query(&execution, &reference, &query)?
            } else {
                let workload = Workload::Applying { cell_count: query.cell_count() };
                let result = run_on_device!(execution, workload, |context| mapping::map_query(
                    context, &reference, &query
                ))?;
                (result, r!(NULL))
            };
            let (indices, distances) = (&result.neighbors.indices, &result.neighbors.distances);
            Ok(list!(
                latent = build_r_matrix(&execution, result.latent.dim(), |cell, column| f64::from(
                    result.latent[[cell, column]]
                ))?,
                neighbors = list!(
                    indices = build_r_matrix(&execution, indices.dim(), |cell, rank| indices[[cell, rank]]
                        as i32
                        + 1)?,
                    distances = build_r_matrix(&execution, indices.dim(), |cell, rank| f64::from(
                        distances[[cell, rank]].sqrt()
                    ))?
                ),
                source_weights = source_weights,
                values = to_r_matrix(result.values.view()),
                cells = to_r_cells(&result.cells),
                mapping_scores = to_r_doubles(&result.mapping_scores),
                predictions = List::from_values(result.predictions.iter().map(to_r_predictions))
            ))
        },
    )
}

fn to_r_predictions(predictions: &LabelPredictions) -> List {
    let labels = predictions.labels.iter().map(|&label| (label != UNLABELED).then(|| label as i32 + 1));
    list!(
        labels = labels.collect::<Vec<_>>(),
        scores = to_r_doubles(&predictions.scores),
        probabilities = to_r_matrix(predictions.probabilities.view())
    )
}

#[extendr]
fn get_reference_coordinates(request: Robj) -> List {
    run_job(request, |ModelRequest { state }| {
        Ok(to_r_matrix(format::decode_embedding(state.as_bytes())?.reference_cells.coordinates.view()))
    })
}

extendr_module! {
    mod mapping;
    fn map_query;
    fn get_reference_coordinates;
}
