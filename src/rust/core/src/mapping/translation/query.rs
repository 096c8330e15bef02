//! From a query of another modality to its estimated scores in the reference, and from those to its results.

use std::sync::Arc;

use compute::cpu::{average_neighbors, multiply_matrices, remove_self_neighbors};
use compute::random::create_rng;
use compute::{Backend, Context, Error, KnnResult, Result};
use ml::neighbors::{IvfIndex, IvfOptions};
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::{Bridge, GeneLinks, LinearMap};
use crate::assay::{Assay, LoadedCells};
use crate::embedding::EmbeddingModel;
use crate::encoder::{Encoder, EncoderOptions, Purpose};
use crate::integrate::Components;
use crate::mapping::query::{Query, QueryResult, map_group};
use crate::mapping::space::{Points, QueryPanel, ReferenceSpace};
use crate::preprocess::FeatureStatistics;

const ENCODER_STREAM: u64 = 0x7472_616e;
const INDEX_STREAM: u64 = 0x6f77_6e73;
/// The most cells and nonzero values that an encoder is fitted on.
const SAMPLE_LIMITS: (usize, usize) = (20_000, 50_000_000);
/// A small query uses half the root of its size.
const MAX_NEIGHBOR_COUNT: usize = 30;
const PROBE_COUNT: usize = 4;
/// The weight of a cell's neighbors in the query, beside its own estimate.
const NEIGHBOR_WEIGHT: f32 = 0.7;

/// Has `own`, `bridge` or both.
pub struct Translation<'a> {
    /// The reference's modality whose scores are estimated.
    pub modality: usize,
    /// The query on its own features, on which an encoder is fitted. Without it, no cell depends on another.
    pub own: Option<(Assay<'a>, EncoderOptions)>,
    /// With the query on the bridge's features.
    pub bridge: Option<(&'a Bridge, Assay<'a>)>,
    /// To the features of `own`, without which they are not used.
    pub links: Option<GeneLinks>,
    pub seed: u64,
}

impl Translation<'_> {
    pub fn cell_count(&self) -> usize {
        let assay = self.own.as_ref().map(|own| &own.0).or(self.bridge.as_ref().map(|bridge| &bridge.1));
        assay.map_or(0, |assay| assay.columns.len())
    }
}

/// The two sum to one.
pub struct SourceWeights {
    pub annotation: f32,
    pub bridge: f32,
}

/// One source's estimate of the cells' scores. The other fields are those of its `LinearMap`.
struct Estimate {
    scores: Array2<f32>,
    recovery: Array2<f32>,
    information: f32,
}

/// Every entry of `query.assays` is `None`.
pub fn map_translated_query<B: Backend>(
    context: Context<B>,
    model: &EmbeddingModel,
    query: &Query,
    translation: &Translation,
) -> Result<(QueryResult, SourceWeights)> {
    let modality = translation.modality;
    let (Estimate { scores, recovery, .. }, weights) = estimate_scores(context, model, translation)?;
    // Estimated scores have no counts to judge, no shrinkage, and no measurement to fit the coordinates to.
    let mut model = model.clone();
    let encoder = &mut model.modalities[modality].encoder;
    encoder.rare_weights.clear();
    encoder.shrinkage = 1.0;
    model.projection.step_count = 0;

    let (cell_count, reference) = (scores.nrows(), &model.reference_cells.components);
    let present = Array2::from_shape_fn((cell_count, reference.widths.len()), |(_, index)| index == modality);
    let mut points = Points {
        signals: Array2::default(present.dim()),
        components: Components {
            values: Array2::zeros((cell_count, reference.values.ncols())),
            widths: reference.widths.clone(),
            imputation_variance: present.mapv(|is_present| f32::from(!is_present)),
            present,
        },
    };
    points.replace_scores(modality, &model.modalities[modality].encoder, &scores);
    let space =
        ReferenceSpace::new(context, &model, &[QueryPanel { modality, recovery: Some(recovery) }], true)?;
    let mut result = QueryResult::zeros(&model, query, cell_count);
    // The estimates are regressions on the reference, so they carry no platform effect to allow for.
    map_group(&space, query, points, &Vec::from_iter(0..cell_count), 0.0, &mut result)?;
    result.cells.errors.fill(f32::NAN);
    Ok((result, weights))
}

fn estimate_scores<B: Backend>(
    context: Context<B>,
    model: &EmbeddingModel,
    translation: &Translation,
) -> Result<(Estimate, SourceWeights)> {
    let apply_bridge = |(bridge, assay): &(&Bridge, Assay)| -> Result<Estimate> {
        let scores = context.backend.download_owned(bridge.encoder.transform(context, assay)?.scores)?;
        let (recovery, information) = (bridge.map.recovery.clone(), bridge.map.information);
        Ok(Estimate { scores: bridge.translate(&scores), recovery, information })
    };
    let mut from_bridge = translation.bridge.as_ref().map(apply_bridge).transpose()?;
    let mut from_links = None;
    if let Some((assay, options)) = &translation.own {
        let (encoder, scores) = fit_encoder(context, assay, options, translation.seed)?;
        if let Some(links) = &translation.links {
            from_links =
                apply_links(links, (&encoder, &scores), &model.modalities[translation.modality].encoder)?;
        }
        let knn = find_own_neighbors(context, normalize_scores(&scores, &encoder).view())?;
        for Estimate { scores, .. } in from_bridge.iter_mut().chain(&mut from_links) {
            *scores =
                average_neighbors(scores.view(), &knn) * NEIGHBOR_WEIGHT + &*scores * (1.0 - NEIGHBOR_WEIGHT);
        }
    }
    // The query's own encoder centers and scales it, whatever types it has. The bridge shows its mean and spread.
    if let (Some(links), Some(estimate), Some((bridge, _))) =
        (&mut from_links, &from_bridge, &translation.bridge)
    {
        let (mean, spread) = compute_moments(&estimate.scores);
        links.scores = &links.scores * (spread / bridge.spread).powi(2).min(1.0) + mean;
    }
    match (from_links, from_bridge) {
        (Some(links), Some(bridge)) => {
            let information = links.information + bridge.information;
            let weights = SourceWeights {
                annotation: links.information / information,
                bridge: bridge.information / information,
            };
            let scores = links.scores * weights.annotation + bridge.scores * weights.bridge;
            let recovery = links.recovery * weights.annotation + bridge.recovery * weights.bridge;
            Ok((Estimate { scores, recovery, information }, weights))
        }
        (Some(links), None) => Ok((links, SourceWeights { annotation: 1.0, bridge: 0.0 })),
        (None, Some(bridge)) => Ok((bridge, SourceWeights { annotation: 0.0, bridge: 1.0 })),
        (None, None) => Err(Error::Input(
            "Through `annotation`, the peaks agree with the genes no better than by chance. Check the annotation's \
             genome build and that the query has several of the reference's types, or pass `bridge` to \
             BuildReference()."
                .into(),
        )),
    }
}

/// `scores` are those of the query's own `encoder`. Returns `None` if the `links` determine nothing.
fn apply_links(
    links: &GeneLinks,
    (encoder, scores): (&Encoder, &Array2<f32>),
    target: &Encoder,
) -> Result<Option<Estimate>> {
    Ok(links.fit_map(encoder, target)?.map(|LinearMap { weights, recovery, information }| {
        // The cells get the root mean square length that the reference's have under `recovery`.
        let compute_square = |encoder: &Encoder, matrix: &Array2<f32>| {
            matrix.pow2().sum_axis(Axis(1)).dot(&encoder.compute_component_fractions())
        };
        let scale = (compute_square(target, &recovery) / compute_square(encoder, &weights)).sqrt();
        Estimate { scores: multiply_matrices(scores.view(), (weights * scale).view()), recovery, information }
    }))
}

fn find_own_neighbors<B: Backend>(context: Context<B>, points: ArrayView2<f32>) -> Result<KnnResult> {
    let (count, rng) =
        (MAX_NEIGHBOR_COUNT.min(points.nrows().isqrt() / 2 + 1), &mut create_rng(0, INDEX_STREAM));
    let index = IvfIndex::new(context, points, &[points.ncols()], None, &IvfOptions::default(), rng)?;
    index.search(context, points, None, count + 1, PROBE_COUNT).map(remove_self_neighbors)
}

/// The mean row, and the root mean square distance from it.
fn compute_moments(rows: &Array2<f32>) -> (Array1<f32>, f32) {
    let sample = rows.slice(s![..; rows.nrows().div_ceil(SAMPLE_LIMITS.0), ..]);
    (sample.mean_axis(Axis(0)).expect("there are cells"), sample.var_axis(Axis(0), 0.0).sum().sqrt())
}

/// Returns the encoder, and the scores of every cell.
pub(super) fn fit_encoder<B: Backend>(
    context: Context<B>,
    assay: &Assay,
    options: &EncoderOptions,
    seed: u64,
) -> Result<(Encoder, Array2<f32>)> {
    let rng = &mut create_rng(seed, ENCODER_STREAM);
    let cells = assay.sample_among(&assay.list_present_cells(), SAMPLE_LIMITS, rng);
    let sample = Arc::new(LoadedCells::new(context.backend, assay, &cells)?);
    let statistics = FeatureStatistics::compute(&sample)?;
    let (encoder, encoded) = Encoder::fit(context, sample, &statistics, options, Purpose::Neighbors, rng)?;
    Ok((encoder, context.backend.download_owned(encoded.scores)?))
}

/// As `Components::normalize`, on the host.
pub(super) fn normalize_scores(scores: &Array2<f32>, encoder: &Encoder) -> Array2<f32> {
    scores / &(scores.pow2().sum_axis(Axis(1)) + encoder.length_offset).sqrt().insert_axis(Axis(1))
}
