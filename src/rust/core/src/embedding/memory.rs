//! The memory that fitting and saving an embedding allocates, so that oversized work is refused at once.

use super::{EmbeddingJob, ModalityInput};
use crate::encoder::EncoderShape;
use crate::integrate::Design;

/// The width of a `FeatureReadout`, and the most soft clusters of the batch correction.
const READOUT_WIDTH: f64 = 64.0;
const BATCH_CLUSTER_COUNT: f64 = 64.0;
/// A saved model exists as structs, as MessagePack in a growing buffer, and as an R vector.
const MODEL_COPY_COUNT: f64 = 4.0;
/// The neighbor lists of the layout, and what the returned graphs add in the core and in R.
const BYTES_PER_NEIGHBOR: f64 = 32.0;
const GRAPH_BYTES_PER_NEIGHBOR: f64 = 96.0;

/// One modality's bytes: those that last to the end of the job, and the peak of its own stages.
struct ModalityMemory {
    retained: f64,
    transient: f64,
}

/// The peak bytes of the job, beside its input.
pub fn estimate_memory(job: &EmbeddingJob) -> f64 {
    let cell_count = job.modalities[0].assay.columns.len() as f64;
    let modalities: Vec<_> =
        job.modalities.iter().map(|input| estimate_modality_memory(job, input)).collect();
    let neighbor_bytes = BYTES_PER_NEIGHBOR + f64::from(job.options.return_graph) * GRAPH_BYTES_PER_NEIGHBOR;
    let per_cell =
        neighbor_bytes * job.options.neighbor_count as f64 + 40.0 * job.options.dimension_count as f64;
    let transient =
        modalities.iter().map(|modality| modality.transient).fold(cell_count * per_cell, f64::max);
    modalities.iter().map(|modality| modality.retained).sum::<f64>() + transient
}

fn estimate_modality_memory(job: &EmbeddingJob, input: &ModalityInput) -> ModalityMemory {
    let (options, shape) = (&job.options, EncoderShape::new(&input.assay, &input.encoder));
    let cell_count = input.assay.columns.len();
    let sketch_size = options.sketch_size.unwrap_or(cell_count).min(cell_count);
    let batch_size = options.build_schedule(sketch_size).batch_size as f64;
    let (cell_count, sketch_size) = (cell_count as f64, sketch_size as f64);
    let batch_count =
        job.design.batches.iter().map(|levels| Design::count_levels(levels)).sum::<usize>() as f64;
    let component_copy_count = if job.design.is_empty() { 1.0 } else { 2.0 };

    let reconstructs_features = job.reconstructs_features(input);
    let hidden_layers = input.hidden_layers.as_ref().unwrap_or(&options.modality_layers);
    let widths = [&[options.dimension_count], &options.shared_layers[..], hidden_layers].concat();
    let mut widths: Vec<f64> = widths.into_iter().map(|width| width as f64).collect();
    let last_width = widths[widths.len() - 1];
    widths.push(if reconstructs_features { shape.selected_count } else { shape.rank });
    let parameter_count: f64 = widths.array_windows().map(|[inputs, outputs]| inputs * outputs).sum();
    let target_bytes = if reconstructs_features {
        sketch_size * (shape.selected_cell_bytes + shape.loaded_cell_bytes)
    } else {
        0.0
    };
    let training =
        4.0 * (5.0 * parameter_count + 2.0 * batch_size * widths.iter().sum::<f64>()) + target_bytes;

    let model = 4.0
        * (shape.rank * (shape.selected_count + component_copy_count * sketch_size)
            + shape.feature_count * (READOUT_WIDTH + batch_count));
    let components =
        4.0 * shape.rank * ((3.0 + 4.0 * f64::from(options.return_graph)) * cell_count + 5.0 * sketch_size);
    let group_count = job.design.build_groups(input.assay.columns.len()).count_groups() as f64;
    let correction = 4.0 * 8.0 * group_count * BATCH_CLUSTER_COUNT * shape.rank;
    let readout = shape.sample_size * shape.loaded_cell_bytes
        + 4.0
            * (5.0 * shape.feature_count * READOUT_WIDTH
                + last_width * (3.0 * shape.sample_size + 8.0 * last_width));
    ModalityMemory {
        retained: model + components + training + correction,
        transient: shape.estimate_fit_memory().max(readout).max((MODEL_COPY_COUNT - 1.0) * model),
    }
}
