//! From a query's assays to its coordinates, scores and labels.

use std::collections::BTreeMap;

use compute::cpu::average_neighbors;
use compute::rows::{scale_columns, scatter_rows};
use compute::{Backend, Context, Error, KnnResult, Result};
use ndarray::{Array1, Array2, s};

use super::alignment::align_batches;
use super::labels::{LabelClassifier, Votes, transfer_values};
use super::score::{Evidence, PLATFORM_DISTANCE, ScoreModel};
use super::smoothing::share_among_neighbors;
use super::space::{Neighbors, Points, QueryPanel, ReferenceSpace};
use super::{LabelColumn, LabelPredictions};
use crate::ablation::is_enabled;
use crate::assay::{Assay, Panels};
use crate::embedding::{
    CellEmbedding, CellSignal, CellSubset, EmbeddingModel, ModalityModel, optimize_coordinates,
};
use crate::encoder::EncodedCells;
use crate::integrate::Components;

const CELLS_PER_BLOCK: usize = 1 << 14;
/// The bounds of the number of neighbors that vote. More give smoother probabilities, and outvote rare types.
const VOTER_COUNT_RANGE: (usize, usize) = (10, 30);
/// The discriminant metric chooses its voters among this many times as many neighbors.
const CANDIDATES_PER_VOTER: usize = 2;
/// The reference cells that calibrate the mapping score.
const CALIBRATION_CELL_COUNT: usize = 500;

pub struct Query<'a> {
    /// One entry for each of the model's modalities. Every cell has at least one modality.
    pub assays: Vec<Option<Assay<'a>>>,
    /// Each cell's batch. Without it, no cell's result depends on another cell.
    pub batches: Option<Vec<u32>>,
    pub label_columns: Vec<LabelColumn>,
    /// Reference cells x continuous labels, with NaN where a cell has none.
    pub label_values: Array2<f32>,
    pub returns_probabilities: bool,
}

impl Query<'_> {
    pub fn cell_count(&self) -> usize {
        self.assays.iter().flatten().next().map_or(0, |assay| assay.columns.len())
    }
}

pub struct QueryResult {
    pub cells: CellEmbedding,
    /// Cells x the reference's latent components. A missing modality is the mean of the neighbors.
    pub latent: Array2<f32>,
    /// The nearest reference cells, with squared distances.
    pub neighbors: KnnResult,
    /// From zero to one, with good cells of known types above one half.
    pub mapping_scores: Vec<f32>,
    /// One entry for each label column.
    pub predictions: Vec<LabelPredictions>,
    /// Cells x continuous labels.
    pub values: Array2<f32>,
}

impl QueryResult {
    pub(super) fn zeros(model: &EmbeddingModel, query: &Query, cell_count: usize) -> Self {
        let reference = &model.reference_cells;
        let neighbor_shape = (cell_count, model.projection.neighbor_count.min(reference.coordinates.nrows()));
        let count_columns =
            |column: &LabelColumn| if query.returns_probabilities { column.class_count } else { 0 };
        Self {
            cells: CellEmbedding::zeros(cell_count, model.dimension_count(), query.assays.len()),
            latent: Array2::zeros((cell_count, reference.components.values.ncols())),
            neighbors: KnnResult {
                indices: Array2::zeros(neighbor_shape),
                distances: Array2::zeros(neighbor_shape),
            },
            mapping_scores: vec![0.0; cell_count],
            predictions: (query.label_columns.iter())
                .map(|column| LabelPredictions::new(cell_count, count_columns(column)))
                .collect(),
            values: Array2::zeros((cell_count, query.label_values.ncols())),
        }
    }
}

pub fn map_query<B: Backend>(
    context: Context<B>,
    model: &EmbeddingModel,
    query: &Query,
) -> Result<QueryResult> {
    let (cell_count, reference_count) = (query.cell_count(), model.reference_cells.coordinates.nrows());
    Error::check_count("modalities", model.modalities.len(), query.assays.len())?;
    for count in
        query.label_columns.iter().map(|column| column.labels.len()).chain([query.label_values.nrows()])
    {
        Error::check_count("cells", reference_count, count)?;
    }
    let points = encode_query(context, model, query)?;
    let mut result = QueryResult::zeros(model, query, cell_count);

    let find_panels = |(assay, modality): (&Option<Assay>, &ModalityModel)| {
        assay.as_ref().map(|assay| Panels::from_all_cells(assay, &modality.encoder.features))
    };
    let panels = Vec::from_iter(query.assays.iter().zip(&model.modalities).map(find_panels));
    let list_panels = |cell: usize| {
        let measured =
            panels.iter().enumerate().filter(|&(modality, _)| points.components.present[[cell, modality]]);
        Vec::from_iter(
            measured.filter_map(|(modality, panels)| {
                Some((modality, panels.as_ref()?.panel_of_cell[cell] as usize))
            }),
        )
    };
    for (key, cells) in group_rows((0..cell_count).map(list_panels)) {
        if key.is_empty() {
            return Err(Error::Input(format!(
                "{} query cells have none of the model's modalities.",
                cells.len()
            )));
        }
        let build_panel = |(modality, panel): (usize, usize)| {
            let panels = panels[modality].as_ref().filter(|panels| panels.is_partial(panel));
            let encoder = &model.modalities[modality].encoder;
            QueryPanel {
                modality,
                recovery: panels.map(|panels| encoder.compute_recovery_matrix(panels.mask().row(panel))),
            }
        };
        let space = ReferenceSpace::new(
            context,
            model,
            &Vec::from_iter(key.into_iter().map(build_panel)),
            query.batches.is_some(),
        )?;
        map_group(&space, query, points.select(&cells), &cells, PLATFORM_DISTANCE, &mut result)?;
    }
    Ok(result)
}

fn encode_query<B: Backend>(context: Context<B>, model: &EmbeddingModel, query: &Query) -> Result<Points> {
    let (backend, encoders) = (context.backend, || model.modalities.iter().map(|modality| &modality.encoder));
    let encoded = encoders().zip(&query.assays).map(|(encoder, assay)| match assay {
        Some(assay) => encoder.transform(context, assay),
        None => EncodedCells::absent(backend, query.cell_count(), encoder.rank()),
    });
    let encoded = encoded.collect::<Result<Vec<_>>>()?;
    let signals = CellSignal::measure_all(backend, &encoded)?;
    let mut components = Components::new(backend, encoded)?;
    components.normalize(backend, encoders())?;
    Ok(Points { components: components.download(backend)?, signals })
}

/// Maps the `cells`, which have the same panels, and whose `points` are given. A mean squared distance to the
/// neighbors of up to `platform_distance` is no sign of an unknown type.
pub(super) fn map_group<B: Backend>(
    space: &ReferenceSpace<B>,
    query: &Query,
    mut points: Points,
    cells: &[usize],
    platform_distance: f32,
    result: &mut QueryResult,
) -> Result<()> {
    let batches = query.batches.as_ref().map(|batches| group_rows(cells.iter().map(|&cell| batches[cell])));
    let batches = Vec::from_iter(batches.into_iter().flat_map(BTreeMap::into_values));
    if !batches.is_empty() && is_enabled("query_alignment") {
        align_batches(space, &mut points, &batches)?;
    }
    let annotator = Annotator::fit(space, &query.label_columns, platform_distance)?;
    let candidate_count =
        (CANDIDATES_PER_VOTER * annotator.voter_count).max(result.neighbors.indices.ncols());
    let (mut all_votes, mut all_evidence) = (vec![Vec::new(); query.label_columns.len()], Vec::new());
    for (start, cells) in (0..).step_by(CELLS_PER_BLOCK).zip(cells.chunks(CELLS_PER_BLOCK)) {
        space.context.progress.report("Mapping cells", start, points.components.cell_count())?;
        let block = points.select(&Vec::from_iter(start..start + cells.len()));
        let neighbors = space.search(&block.components, candidate_count)?;
        let (votes, evidence) = annotator.annotate(space, &block, &neighbors);
        all_votes.iter_mut().zip(votes).for_each(|(all_votes, votes)| all_votes.extend(votes));
        all_evidence.extend(evidence);
        let values =
            transfer_values(query.label_values.view(), &neighbors.take_nearest(annotator.voter_count));
        scatter_rows(&mut result.values, cells, values.view());
        embed_block(space, query, block.components, &neighbors, cells, result)?;
    }
    for rows in batches.iter().filter(|_| is_enabled("query_neighbors")) {
        let points = space.join_modalities(&points.components.select(rows));
        share_among_neighbors(
            space.context,
            points.view(),
            rows,
            (&mut all_votes, space.model.votes.query_neighbor_weight),
            &mut all_evidence,
        )?;
    }
    for (row, &cell) in cells.iter().enumerate() {
        result.mapping_scores[cell] = annotator.score_model.compute_score(all_evidence[row]);
        result
            .predictions
            .iter_mut()
            .zip(&all_votes)
            .for_each(|(predictions, votes)| predictions.assign(cell, &votes[row]));
    }
    Ok(())
}

/// Writes the coordinates, latent components and neighbors of `cells`.
fn embed_block<B: Backend>(
    space: &ReferenceSpace<B>,
    query: &Query,
    mut components: Components,
    neighbors: &Neighbors,
    cells: &[usize],
    result: &mut QueryResult,
) -> Result<()> {
    let (context, reference) = (space.context, &space.model.reference_cells);
    let knn = neighbors.take_nearest(result.neighbors.indices.ncols());
    // The cell takes what its neighbors gain from batch correction, and from the features that it lacks.
    let mut searched = average_neighbors(space.points.components.values.view(), &knn);
    for modality in components.modalities().filter(|modality| !space.modalities.contains(modality)) {
        searched.slice_mut(s![.., components.columns(modality)]).fill(0.0);
    }
    components.values += &(average_neighbors(reference.components.values.view(), &knn) - searched);
    let latent = scale_columns(components.values.view(), reference.get_latent_scales().view());
    scatter_rows(&mut result.latent, cells, latent.view());
    scatter_rows(&mut result.neighbors.indices, cells, knn.indices.view());
    scatter_rows(&mut result.neighbors.distances, cells, knn.distances.view());

    let assays = Vec::from_iter(query.assays.iter().map(Option::as_ref));
    let subset = CellSubset { components: &components.upload(context.backend)?, assays: &assays, cells };
    let (coordinates, errors) =
        optimize_coordinates(context, space.model, &subset, &context.backend.upload_knn(knn)?)?;
    result.cells.assign(cells, &CellEmbedding { coordinates, weights: neighbors.weights.clone(), errors });
    Ok(())
}

/// Turns neighbors into labels and the evidence for the mapping score.
struct Annotator<'a> {
    classifiers: Vec<LabelClassifier<'a>>,
    score_model: ScoreModel,
    voter_count: usize,
}

impl<'a> Annotator<'a> {
    /// Calibrates on a sample of the reference cells, which it maps with the query's modalities and panels.
    fn fit<B: Backend>(
        space: &ReferenceSpace<B>,
        columns: &'a [LabelColumn],
        platform_distance: f32,
    ) -> Result<Self> {
        let (reference, cell_count) = (&space.points.components, space.points.components.cell_count());
        let voter_count = (cell_count.isqrt() * 3 / 4).clamp(VOTER_COUNT_RANGE.0, VOTER_COUNT_RANGE.1);
        let count_measured = |&cell: &usize| {
            space.modalities.iter().filter(|&&modality| reference.present[[cell, modality]]).count()
        };
        let max_count = (0..cell_count).map(|cell| count_measured(&cell)).max();
        let measured = Vec::from_iter((0..cell_count).filter(|cell| Some(count_measured(cell)) == max_count));
        let sample =
            Vec::from_iter(measured.iter().copied().step_by(measured.len().div_ceil(CALIBRATION_CELL_COUNT)));
        let neighbors = space.search_reference(&sample, CANDIDATES_PER_VOTER * voter_count)?;
        let points = space.join_modalities(reference);
        let fit_classifier = |column| LabelClassifier::fit(space, points.view(), column, voter_count);
        let mut annotator = Self {
            classifiers: columns.iter().map(fit_classifier).collect::<Result<_>>()?,
            score_model: ScoreModel::fit(space, &neighbors.take_nearest(voter_count))?,
            voter_count,
        };
        let (_, evidence) = annotator.annotate(space, &space.points.select(&sample), &neighbors);
        annotator.score_model.calibrate(&evidence, platform_distance);
        Ok(annotator)
    }

    /// Each label column's votes, and the evidence, for each of `cells`.
    fn annotate<B: Backend>(
        &self,
        space: &ReferenceSpace<B>,
        cells: &Points,
        neighbors: &Neighbors,
    ) -> (Vec<Vec<Votes>>, Vec<Evidence>) {
        let points = space.join_modalities(&cells.components);
        let votes = Vec::from_iter(
            self.classifiers.iter().map(|classifier| classifier.predict(points.view(), &neighbors.knn)),
        );
        let uncertainties = Array1::from_shape_fn(points.nrows(), |cell| {
            votes.iter().map(|votes| 1.0 - votes[cell].find_argmax().1).sum::<f32>()
                / votes.len().max(1) as f32
        });
        let nearest = (&neighbors.take_nearest(self.voter_count), neighbors.weights.view());
        let evidence = self.score_model.compute_evidence(space, cells, nearest, &uncertainties);
        (votes, evidence)
    }
}

/// The indices of `keys`, grouped by key.
fn group_rows<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, Vec<usize>> {
    let mut groups: BTreeMap<K, Vec<usize>> = BTreeMap::new();
    keys.enumerate().for_each(|(row, key)| groups.entry(key).or_default().push(row));
    groups
}
