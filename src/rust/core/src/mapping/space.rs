//! The reference as the query cells of one combination of panels see it, and the search for their neighbors.

use compute::cpu::multiply_matrices;
use compute::random::create_rng;
use compute::rows::{build_rows, copy_row, hstack};
use compute::{Backend, Context, KnnResult, Result};
use ml::neighbors::IvfIndex;
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayViewMut1, Axis, Zip, s};

use super::encoder::PanelEncoder;
use super::{EncodedCells, MappingModel, MappingOptions, ValueKind};
use crate::embedding::EmbeddingModel;

/// Saved models depend on this stream: never renumber it.
const INDEX_STREAM: u64 = 0x7370_6163;

/// One modality of the reference, on one panel.
pub struct PanelSpace {
    pub modality: usize,
    pub has_counts: bool,
    /// See `PanelEncoder::rare_coverage`.
    pub rare_coverage: f32,
    /// The reference cells. One that lacks the modality has the mean scores of its cluster.
    pub cells: EncodedCells,
    pub mean_rare_rate: f32,
    /// The reference cells as unit vectors. One that lacks the modality has the mean vector of its cluster.
    pub points: Array2<f32>,
    /// The columns of `points`, the scores and the rare rate, which one pass averages over a cell's neighbors.
    pub summaries: Array2<f32>,
    /// Clusters x rank: the mean scores.
    pub cluster_scores: Array2<f32>,
    /// Each cluster's mean direction, or zero if none of its cells has the modality.
    pub centroids: Array2<f32>,
    /// See `PanelEncoder::metric`.
    metric: Option<Array2<f32>>,
    /// The constant coordinate that scores get before L2 normalization.
    lift: f32,
    prior_weight: f32,
}

impl PanelSpace {
    /// `panel` is `None` for a modality that has no encoder.
    pub fn new(
        embedding: &EmbeddingModel,
        model: &MappingModel,
        modality: usize,
        panel: Option<&PanelEncoder>,
    ) -> Self {
        let (mapping, options) = (&model.modalities[modality], &model.options);
        let mut cells = mapping.cells.clone();
        if let Some(panel) = panel {
            cells.scores =
                multiply_matrices(cells.scores.view(), panel.restriction.dot(&panel.metric).view());
        }
        let present = embedding.reference_cells.components.present.column(modality);
        let present_count = present.iter().filter(|&&is_present| is_present).count().max(1) as f32;
        let rank = cells.scores.ncols() as f32;
        let mean_square =
            cells.scores.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() as f32 / present_count;
        let lift = (mean_square.sqrt() * options.lift_scale / rank.max(1.0)).max(1e-15);
        let mut points = normalize_rows(cells.scores.view(), lift);
        let (cluster_scores, mut centroids) =
            (average_clusters(model, present, &cells.scores), average_clusters(model, present, &points));
        let mean_rare_rate = cells.rare_rates.sum() / present_count;
        for (cell, &cluster) in model.clusters.iter().enumerate().filter(|(cell, _)| !present[*cell]) {
            cells.scores.row_mut(cell).assign(&cluster_scores.row(cluster as usize));
            cells.rare_rates[cell] = mean_rare_rate;
            points.row_mut(cell).assign(&centroids.row(cluster as usize));
        }
        centroids.rows_mut().into_iter().for_each(normalize_vector);
        let similarities = Array1::from_iter(
            (model.held_out_cells.iter().filter(|&&cell| present[cell]))
                .map(|&cell| points.row(cell).dot(&centroids.row(model.clusters[cell] as usize))),
        );
        let reliability = similarities.mean().unwrap_or(1.0).max(0.1).powf(options.reliability_exponent);
        let rank_weight = (rank / options.full_weight_rank).min(1.0).powi(2);
        Self {
            modality,
            metric: panel.map(|panel| panel.metric.clone()),
            has_counts: mapping
                .encoder
                .as_ref()
                .is_some_and(|encoder| encoder.kind == ValueKind::CountProfile),
            rare_coverage: panel.map_or(1.0, |panel| panel.rare_coverage),
            prior_weight: embedding.modalities[modality].weight * rank_weight * reliability,
            summaries: hstack(&[
                points.view(),
                cells.scores.view(),
                cells.rare_rates.view().insert_axis(Axis(1)),
            ]),
            cells,
            mean_rare_rate,
            points,
            cluster_scores,
            centroids,
            lift,
        }
    }

    pub fn rank(&self) -> usize {
        self.cells.scores.ncols()
    }

    /// Takes query cells from their panel's encoder to this space.
    pub fn apply_metric(&self, cells: EncodedCells) -> EncodedCells {
        match &self.metric {
            Some(metric) => EncodedCells {
                scores: multiply_matrices(cells.scores.slice(s![.., ..self.rank()]), metric.view()),
                ..cells
            },
            None => cells,
        }
    }

    pub fn normalize(&self, scores: ArrayView2<f32>) -> Array2<f32> {
        normalize_rows(scores, self.lift)
    }

    /// The modality's unnormalized weight for a cell, from its highest cosine similarity to a centroid. It is
    /// low where the cell's values are noise, or come from a platform that the reference does not resemble.
    pub fn compute_weight(&self, similarity: f32, options: &MappingOptions) -> f32 {
        let similarity = similarity.clamp(1e-3, 1.0);
        self.prior_weight * similarity.powi(2) / (2.0 - 2.0 * similarity + options.distance_floor) + 1e-20
    }
}

pub fn normalize_vector(mut vector: ArrayViewMut1<f32>) {
    let norm = vector.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
    vector /= (norm as f32).max(1e-30);
}

/// Appends `lift` to each row, and scales it to unit length.
fn normalize_rows(scores: ArrayView2<f32>, lift: f32) -> Array2<f32> {
    build_rows((scores.nrows(), scores.ncols() + 1), |row, output| {
        copy_row(&mut output[..scores.ncols()], scores, row);
        output[scores.ncols()] = lift;
        normalize_vector(output.into());
    })
}

fn average_clusters(model: &MappingModel, present: ArrayView1<bool>, values: &Array2<f32>) -> Array2<f32> {
    let mut sums = Array2::zeros((model.count_clusters(), values.ncols()));
    let mut sizes = Array1::<f32>::zeros(sums.nrows());
    for ((row, &cluster), _) in
        values.rows().into_iter().zip(&model.clusters).zip(present).filter(|cell| *cell.1)
    {
        sums.row_mut(cluster as usize).scaled_add(1.0, &row);
        sizes[cluster as usize] += 1.0;
    }
    sums / sizes.mapv(|size| size.max(1.0)).insert_axis(Axis(1))
}

/// Cells in the spaces of their modalities. The vectors have one entry for each space.
pub struct LocatedCells {
    pub cells: Vec<EncodedCells>,
    pub points: Vec<Array2<f32>>,
    /// Cells x clusters: the cosine similarities to the centroids.
    pub similarities: Vec<Array2<f32>>,
    /// Cells x spaces, with rows that sum to one.
    pub weights: Array2<f32>,
}

impl LocatedCells {
    pub fn new(spaces: &[PanelSpace], cells: Vec<EncodedCells>, options: &MappingOptions) -> Self {
        let points = Vec::from_iter(
            spaces.iter().zip(&cells).map(|(space, cells)| space.normalize(cells.scores.view())),
        );
        let similarities = Vec::from_iter(
            spaces
                .iter()
                .zip(&points)
                .map(|(space, points)| multiply_matrices(points.view(), space.centroids.t())),
        );
        let mut weights = Array2::zeros((points[0].nrows(), spaces.len()));
        Zip::indexed(weights.rows_mut()).par_for_each(|cell, mut weights| {
            for ((weight, space), similarities) in weights.iter_mut().zip(spaces).zip(&similarities) {
                *weight = space.compute_weight(similarities.row(cell).fold(0.0, |a, &b| a.max(b)), options);
            }
            weights /= weights.sum();
        });
        Self { cells, points, similarities, weights }
    }
}

pub struct ReferenceIndex<B: Backend>(IvfIndex<B>);

impl<B: Backend> ReferenceIndex<B> {
    pub fn new(context: Context<B>, spaces: &[PanelSpace], options: &MappingOptions) -> Result<Self> {
        let points = hstack(&Vec::from_iter(spaces.iter().map(|space| space.points.view())));
        let widths = Vec::from_iter(spaces.iter().map(|space| space.points.ncols()));
        // A mean of unit vectors stands for vectors that scatter around it with this variance.
        let variances = build_rows((points.nrows(), spaces.len()), |cell, variances| {
            for (variance, space) in variances.iter_mut().zip(spaces) {
                *variance = (1.0 - space.points.row(cell).dot(&space.points.row(cell))).max(0.0);
            }
        });
        let rng = &mut create_rng(0, INDEX_STREAM);
        IvfIndex::new(context, points.view(), &widths, Some(variances.view()), &options.index, rng).map(Self)
    }

    pub fn search(
        &self,
        context: Context<B>,
        cells: &LocatedCells,
        count: usize,
        probe_count: usize,
    ) -> Result<KnnResult> {
        let points = hstack(&Vec::from_iter(cells.points.iter().map(|points| points.view())));
        self.0.search(context, points.view(), Some(cells.weights.view()), count, probe_count)
    }
}
