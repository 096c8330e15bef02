//! From a query's assays to its coordinates, scores and labels.

use std::collections::BTreeMap;

use compute::cpu::average_neighbors;
use compute::rows::{gather_rows, scatter_rows};
use compute::{Backend, Context, Error, KnnResult, Result};
use ndarray::{Array2, Axis};

use super::alignment::align_batch;
use super::encoder::{AssayEncoder, PanelEncoder};
use super::neighbors::GroupMapper;
use super::space::PanelSpace;
use super::{EncodedCells, LabelColumn, LabelPredictions, MappingModel, Reference};
use crate::assay::Assay;
use crate::embedding::{
    CellEmbedding, CellSubset, EmbeddingModel, ModalityModel, optimize_coordinates, project_cells,
};
use crate::integrate::Components;
use crate::preprocess::PcaScores;

pub struct Query<'a> {
    /// One entry for each of the model's modalities. Every cell has at least one modality.
    pub assays: Vec<Option<Assay<'a>>>,
    /// Each cell's batch. Without it, no cell's result depends on another cell.
    pub batches: Option<Vec<u32>>,
    pub label_columns: Vec<LabelColumn>,
    pub returns_probabilities: bool,
}

impl Query<'_> {
    pub fn cell_count(&self) -> usize {
        self.assays.iter().flatten().next().map_or(0, |assay| assay.columns.len())
    }
}

pub struct QueryResult {
    pub cells: CellEmbedding,
    /// From zero to one, with good cells of known types above one half.
    pub mapping_scores: Vec<f32>,
    /// One entry for each label column.
    pub predictions: Vec<LabelPredictions>,
}

/// One modality of all the query's cells.
struct EncodedModality {
    cells: EncodedCells,
    /// Empty if the modality has no encoder.
    panels: Vec<PanelEncoder>,
    panel_of_cell: Vec<Option<usize>>,
}

pub fn map_query<B: Backend>(
    context: Context<B>,
    reference: &Reference,
    query: &Query,
) -> Result<QueryResult> {
    let (embedding, cell_count) = (&reference.embedding, query.cell_count());
    let assays = Vec::from_iter(query.assays.iter().map(Option::as_ref));
    Error::check_count("modalities", embedding.modalities.len(), assays.len())?;
    for column in &query.label_columns {
        Error::check_count("cells", embedding.reference_cells.coordinates.nrows(), column.labels.len())?;
    }
    let transform = |(ModalityModel { pca, .. }, assay): (&ModalityModel, &Option<&Assay>)| match assay {
        Some(assay) => pca.transform(context, assay),
        None => PcaScores::absent(context.backend, cell_count, pca.rank()),
    };
    let scores = embedding.modalities.iter().zip(&assays).map(transform).collect::<Result<_>>()?;
    let mut components = Components::new(context.backend, scores)?.download(context.backend)?;
    let model = match &reference.mapping {
        Some(model) => model,
        None => {
            embedding.reference_cells.correct_without_labels(context, &mut components)?;
            &MappingModel::from_components(context, embedding)?
        }
    };
    let encode =
        |modality| encode_modality(context, embedding, model, modality, assays[modality], &components);
    let modalities = components.modalities().map(encode).collect::<Result<Vec<_>>>()?;

    let count_columns =
        |column: &LabelColumn| if query.returns_probabilities { column.class_count } else { 0 };
    let mut result = QueryResult {
        cells: CellEmbedding::zeros(cell_count, embedding.dimension_count(), assays.len()),
        mapping_scores: vec![0.0; cell_count],
        predictions: query
            .label_columns
            .iter()
            .map(|column| LabelPredictions::new(cell_count, count_columns(column)))
            .collect(),
    };
    let list_panels = |cell: usize| {
        let panels = modalities.iter().enumerate();
        panels
            .filter_map(|(index, modality)| Some((index, modality.panel_of_cell[cell]?)))
            .collect::<Vec<_>>()
    };
    for cells in group_rows((0..cell_count).map(list_panels)) {
        if list_panels(cells[0]).is_empty() {
            return Err(Error::Input(format!(
                "{} query cells have none of the model's modalities.",
                cells.len()
            )));
        }
        let create_space = |(modality, panel): (usize, usize)| {
            PanelSpace::new(embedding, model, modality, modalities[modality].panels.get(panel))
        };
        let spaces = Vec::from_iter(list_panels(cells[0]).into_iter().map(create_space));
        let select_cells =
            |space: &PanelSpace| space.apply_metric(modalities[space.modality].cells.select(&cells));
        let mut encoded = Vec::from_iter(spaces.iter().map(select_cells));
        let mapper = GroupMapper::new(context, embedding, model, spaces, query)?;
        let batches =
            query.batches.as_ref().map(|batches| group_rows(cells.iter().map(|&cell| batches[cell])));
        for rows in batches.iter().flatten() {
            align_batch(&mapper, &mut encoded, rows)?;
        }
        let knn = mapper.map_cells(&encoded, &cells, &mut result)?;
        let mut components = components.select(&cells);
        correct_components(reference, &mut components, &knn, batches.as_deref());
        let subset =
            CellSubset { components: &components.upload(context.backend)?, assays: &assays, cells: &cells };
        let (coordinates, errors) = if reference.mapping.is_none() && batches.is_none() {
            // Format 1 defines its coordinates by the neighbors on principal components.
            let projected = project_cells(context, embedding, &subset, |_| Ok(()))?;
            (projected.coordinates, projected.errors)
        } else {
            optimize_coordinates(context, embedding, &subset, &context.backend.upload_knn(knn)?)?
        };
        scatter_rows(&mut result.cells.coordinates, &cells, coordinates.view());
        scatter_rows(&mut result.cells.errors, &cells, errors.view());
    }
    Ok(result)
}

fn encode_modality<B: Backend>(
    context: Context<B>,
    embedding: &EmbeddingModel,
    model: &MappingModel,
    modality: usize,
    assay: Option<&Assay>,
    components: &Components,
) -> Result<EncodedModality> {
    let Some((encoder, assay)) = model.modalities[modality].encoder.as_ref().zip(assay) else {
        return Ok(EncodedModality {
            cells: EncodedCells::from_scores(components.block(modality).to_owned()),
            panels: Vec::new(),
            panel_of_cell: components
                .present
                .column(modality)
                .iter()
                .map(|present| present.then_some(0))
                .collect(),
        });
    };
    let assay_encoder = AssayEncoder::new(encoder, assay, model.options.min_panel_eigenvalue)?;
    let mut cells = EncodedCells::from_scores(Array2::zeros((assay.columns.len(), encoder.rank())));
    let normalizer = &embedding.modalities[modality].pca.normalizer;
    assay_encoder.read_and_encode(
        context.progress,
        normalizer,
        &assay.list_cells_in_storage_order(),
        |cell| cell as usize,
        &mut cells,
    )?;
    Ok(EncodedModality { cells, panels: assay_encoder.panels, panel_of_cell: assay_encoder.panel_of_cell })
}

/// The indices of `keys`, grouped by key.
fn group_rows<K: Ord>(keys: impl Iterator<Item = K>) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<K, Vec<usize>> = BTreeMap::new();
    keys.enumerate().for_each(|(row, key)| groups.entry(key).or_default().push(row));
    groups.into_values().collect()
}

/// Removes batch effects from the components that the decoder reconstructs: the offsets of each cell's
/// neighbors, and then each query batch's mean difference from its neighbors.
fn correct_components(
    reference: &Reference,
    components: &mut Components,
    knn: &KnnResult,
    batches: Option<&[Vec<usize>]>,
) {
    let reference_cells = &reference.embedding.reference_cells;
    // With no mapping model, the offsets were subtracted before the search.
    if let (Some(offsets), Some(_)) = (&reference_cells.batch_offsets, &reference.mapping) {
        components.values -= &average_neighbors(offsets.view(), knn);
    }
    let Some(batches) = batches else { return };
    let differences = &components.values - average_neighbors(reference_cells.components.values.view(), knn);
    for rows in batches {
        let offset = gather_rows(differences.view(), rows).sum_axis(Axis(0)) / (rows.len() + 1) as f32;
        rows.iter().for_each(|&row| components.values.row_mut(row).scaled_add(-1.0, &offset));
    }
}
