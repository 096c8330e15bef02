//! The joint neighbors and latent components of every cell, inside and outside the sketch.

use compute::rows::{invert_permutation, scale_columns};
use compute::{AffineMap, Backend, Context, KnnResult, Result, RowSelection};
use ndarray::{Array1, Array2, Axis, Zip};

use super::projection::ProjectedBlock;
use super::{CellEmbedding, CellSubset, EmbeddingModel, project_cells};
use crate::integrate::{JointNeighbors, SketchSearch};

pub struct CellGraph {
    /// Each cell's nearest other cells, with squared distances under its own modality weights.
    pub knn: KnnResult,
    /// The corrected components, with each modality scaled by the square root of its
    /// mean weight. Missing modalities are imputed.
    pub latent: Array2<f32>,
}

/// Projects the `remaining` cells, which are those outside the `sketch`. Given the neighbors within the sketch,
/// it also returns the graph of all cells.
pub fn embed_remaining_cells<B: Backend>(
    context: Context<B>,
    model: &EmbeddingModel,
    remaining: &CellSubset<B::Matrix>,
    sketch: &[usize],
    sketch_neighbors: Option<JointNeighbors>,
) -> Result<(CellEmbedding, Option<CellGraph>)> {
    let Some(neighbors) = sketch_neighbors else {
        return Ok((project_cells(context, model, remaining, |_| Ok(()))?, None));
    };
    let (components, scales) = (&model.reference_cells.components, model.reference_cells.get_latent_scales());
    let sketch_points = &components.values;
    if remaining.cells.is_empty() {
        let graph =
            CellGraph { knn: neighbors.knn, latent: scale_columns(sketch_points.view(), scales.view()) };
        return Ok((project_cells(context, model, remaining, |_| Ok(()))?, Some(graph)));
    }

    let (backend, cell_count) = (context.backend, sketch.len() + remaining.cells.len());
    let mut search = SketchSearch::new(
        backend,
        [sketch_points.view(), neighbors.weights.view()],
        neighbors.knn.indices.view(),
        cell_count,
        model.projection.neighbor_count,
    )?;
    let has_missing = remaining.components.present.iter().any(|&is_present| !is_present);
    let sketch_values = has_missing.then(|| backend.upload(components.values.view())).transpose()?;
    let embedding = project_cells(context, model, remaining, |block| {
        let imputed =
            sketch_values.as_ref().map(|values| impute_block(backend, values, &block)).transpose()?;
        search.append_rows(imputed.as_ref().unwrap_or(&block.components.values), &block.weights, &block.knn)
    })?;
    let row_of_cell = invert_permutation(&[sketch, remaining.cells].concat());
    let (knn, points) = search.find_neighbors(context, &components.widths, &row_of_cell)?;
    let rows = Vec::from_iter(row_of_cell.iter().map(|&row| row as usize));
    let mut latent = backend.download_owned(backend.select_rows(&points, RowSelection::Indices(&rows))?)?;
    Zip::from(latent.axis_iter_mut(Axis(0))).par_for_each(|mut row| row *= &scales);
    Ok((embedding, Some(CellGraph { knn, latent })))
}

/// The block's components, with each missing modality replaced by its mean over the neighbors' `sketch_values`.
fn impute_block<B: Backend>(
    backend: &B,
    sketch_values: &B::Matrix,
    block: &ProjectedBlock<B>,
) -> Result<B::Matrix> {
    let (components, mut values) = (&block.components, backend.average_neighbors(sketch_values, &block.knn)?);
    for (modality, &width) in components.widths.iter().enumerate() {
        let zero_map =
            AffineMap { matrix: Some(Array2::zeros((width, width))), offset: Array1::zeros(width) };
        let maps = components.list_measured_groups(modality, |_| 0);
        backend.apply_affine_maps(&mut values, components.columns(modality), &[zero_map], &maps)?;
    }
    backend.axpby(&mut values, 1.0, &components.values, 1.0);
    Ok(values)
}
