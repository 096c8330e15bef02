//! Gives new cells coordinates among their reference neighbors. Where the decoder alone determined the reference's,
//! they are then optimized against it (section 2.4 of the NeuroMDAVIS paper).

use compute::random::create_rng;
use compute::{Backend, Context, Error, Result, map_concurrent};
use ml::nn::{Step, Trainable};
use ndarray::{Array2, ArrayViewMut2, Axis};

use super::objective::{Objective, OptimizerOptions};
use super::{CellEmbedding, CellSubset, EmbeddingModel, EmbeddingOptions};
use crate::integrate::{Components, JointIndex};

/// Saved models depend on this stream: never renumber it.
const INDEX_STREAM: u64 = 0x741d_53cd;
const CELLS_PER_SEARCH: usize = 1 << 16;
/// The number of values in the widest layer of one mini-batch.
const BATCH_VALUE_COUNT: usize = 1 << 19;

/// Lengths are fractions of the embedding's root mean square radius.
#[derive(Clone, Debug)]
pub struct ProjectionOptions {
    /// The reference neighbors that initialize a cell.
    pub neighbor_count: usize,
    /// The bandwidth of the mean-shift initialization.
    pub bandwidth: f32,
    pub step_count: usize,
    /// The length of Adam's first step.
    pub step_length: f32,
    pub activity_penalty: f32,
}

impl ProjectionOptions {
    pub(super) fn new(options: &EmbeddingOptions) -> Self {
        let step_count = if options.neighbor_weight > 0.0 { 0 } else { 40 };
        Self {
            neighbor_count: 20,
            bandwidth: 0.05,
            step_count,
            step_length: 0.02,
            activity_penalty: options.activity_penalty,
        }
    }
}

/// Some consecutive cells of a projection, in the device's memory.
pub struct ProjectedBlock<B: Backend> {
    pub components: Components<B::Matrix>,
    /// The neighbors among the reference cells.
    pub knn: B::Knn,
    /// Cells x modalities.
    pub weights: B::Matrix,
}

/// Embeds cells whose components are already batch-corrected. No cell's result depends on another's.
/// `visit_block` gets each block of cells, in order.
pub fn project_cells<B: Backend>(
    context: Context<B>,
    model: &EmbeddingModel,
    subset: &CellSubset<B::Matrix>,
    mut visit_block: impl FnMut(ProjectedBlock<B>) -> Result<()>,
) -> Result<CellEmbedding> {
    let (reference, cell_count) = (&model.reference_cells, subset.cells.len());
    let mut embedding = CellEmbedding::zeros(cell_count, model.dimension_count(), subset.assays.len());
    if cell_count == 0 {
        return Ok(embedding);
    }
    let (is_multimodal, rng) = (subset.assays.iter().flatten().count() > 1, &mut create_rng(0, INDEX_STREAM));
    let backend = context.backend;
    let index =
        JointIndex::new(context, &reference.components, &reference.neighbor_options, is_multimodal, rng)?;
    let log_weights = backend.upload(reference.log_modality_weights.view())?;
    for rows in Vec::from_iter(0..cell_count).chunks(CELLS_PER_SEARCH * B::BLOCK_SCALE) {
        let components = subset.components.select_resident(backend, rows)?;
        let (knn, weights) = index.search(
            &components.values,
            components.present.view(),
            &log_weights,
            model.projection.neighbor_count,
        )?;
        context.progress.report("Projecting cells", rows[0], cell_count)?;
        let block =
            CellSubset { components: &components, cells: &subset.cells[rows[0]..][..rows.len()], ..*subset };
        let (coordinates, errors) = optimize_coordinates(context, model, &block, &knn)?;
        embedding.assign(rows, &CellEmbedding { coordinates, weights: backend.download(&weights)?, errors });
        visit_block(ProjectedBlock { components, knn, weights })?;
    }
    Ok(embedding)
}

/// The cells' final coordinates and reconstruction errors.
pub fn optimize_coordinates<B: Backend>(
    Context { backend, progress }: Context<B>,
    model: &EmbeddingModel,
    subset: &CellSubset<B::Matrix>,
    knn: &B::Knn,
) -> Result<(Array2<f32>, Array2<f32>)> {
    let (reference, options) = (&model.reference_cells.coordinates, &model.projection);
    let radius = reference.var_axis(Axis(0), 0.0).sum().sqrt();
    let optimizer = OptimizerOptions {
        decoder_learning_rate: None,
        latent_learning_rate: options.step_length * radius,
        activity_penalty: options.activity_penalty,
        weight_penalty: 0.0,
    };
    let mut coordinates = Array2::zeros((subset.cells.len(), reference.ncols()));
    let reference = backend.upload(reference.view())?;
    let mut errors = Array2::zeros(subset.components.present.dim());
    let max_width = model.decoder.heads.iter().flatten().map(|layer| layer.outputs()).max().unwrap_or(1);
    let optimize_batch =
        |rows: &[usize], mut coordinates: ArrayViewMut2<f32>, mut errors: ArrayViewMut2<f32>| {
            let range = rows[0]..rows[0] + rows.len();
            let components = &subset.components.select_resident(backend, rows)?;
            let batch = CellSubset { components, cells: &subset.cells[range.clone()], ..*subset };
            let initial = backend.shift_to_modes(&reference, knn, range, options.bandwidth * radius)?;
            let targets = batch.build_targets(backend, &model.modalities)?;
            let mut objective =
                Objective::new(backend, optimizer, initial, &model.decoder, targets, None, rows.len())?;
            let batch_indices: Vec<u32> = (0..rows.len() as u32).collect();
            for step in 0..options.step_count {
                progress.check()?;
                objective.step(&batch_indices, Step::new(step, options.step_count, 0.0));
            }
            let target_errors = objective.compute_errors(rows.len())?;
            errors.assign(&batch.mask_errors(target_errors));
            coordinates.assign(&backend.download(&objective.coordinates.value)?);
            Ok(())
        };
    let (all_rows, batch_size) =
        (Vec::from_iter(0..coordinates.nrows()), (BATCH_VALUE_COUNT * B::BLOCK_SCALE).div_ceil(max_width));
    let outputs = coordinates
        .axis_chunks_iter_mut(Axis(0), batch_size)
        .zip(errors.axis_chunks_iter_mut(Axis(0), batch_size));
    let batches = all_rows.chunks(batch_size).zip(outputs).collect();
    map_concurrent(backend, batches, |(rows, (coordinates, errors))| {
        optimize_batch(rows, coordinates, errors)
    })?;
    if coordinates.iter().all(|x| x.is_finite()) { Ok((coordinates, errors)) } else { Err(Error::Diverged) }
}
