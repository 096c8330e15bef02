//! Tells cells from droplets of ambient counts, whose expected scores are those of the pooled cells. The likelihood
//! ratio is that of a mixture of the reference's clusters against that point, under the Gaussian approximation of
//! Poisson sampling.

use compute::cpu::multiply_matrices;
use compute::random::create_rng;
use compute::rows::{average_groups, gather_rows};
use compute::{Backend, Result};
use ml::cluster::{KmeansOptions, fit_kmeans};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Zip};

use super::space::ReferenceSpace;
use crate::embedding::CellSignal;

const MAX_CLUSTER_COUNT: usize = 32;
const MIN_CELLS_PER_CLUSTER: usize = 20;
const MAX_SAMPLE_SIZE: usize = 3000;
/// A cell from another platform has about this fraction of its cluster's scores. Higher values reject more.
const PLATFORM_GAIN: f32 = 0.45;
/// The test needs this divergence between a typical reference cell and a droplet. What is lacking, as in a reference of
/// one type or of very shallow cells, is added to the log ratios, since such cells cannot be told from droplets.
const MIN_DIVERGENCE: f32 = 2.0;
/// Saved models depend on this stream: never renumber it.
const CLUSTER_STREAM: u64 = 0x616d_6269;

pub struct AmbientModel {
    /// The mean scores, weighted by counts. The other fields are relative to it.
    center: Array1<f32>,
    /// Clusters x components: the expected scores, over their sampling variance at one count.
    slopes: Array2<f32>,
    /// Half of each cluster's squared length, in standard deviations at one count.
    half_norms: Array1<f32>,
    log_fractions: Array1<f32>,
    allowance: f32,
}

impl AmbientModel {
    /// `None` if the modality has no counts.
    pub fn fit<B: Backend>(space: &ReferenceSpace<B>, modality: usize) -> Result<Option<Self>> {
        let (encoder, cells) =
            (space.get_encoder(modality), space.points.components.find_cells_with(modality));
        if encoder.rare_weights.is_empty() || cells.is_empty() {
            return Ok(None);
        }
        let sample = space
            .points
            .select(&Vec::from_iter(cells.iter().copied().step_by(cells.len().div_ceil(MAX_SAMPLE_SIZE))));
        let points = sample.components.block(modality).to_owned();
        let count = (points.nrows() / MIN_CELLS_PER_CLUSTER).clamp(1, MAX_CLUSTER_COUNT);
        let rng = &mut create_rng(0, CLUSTER_STREAM);
        let (_, clusters) = fit_kmeans(space.context, points.view(), count, &KmeansOptions::default(), rng)?;
        let scores = sample.compute_scores(modality, encoder) * encoder.shrinkage;
        let totals = sample.signals.column(modality).map(|signal| signal.counts.total);
        let center = totals.dot(&scores) / totals.sum().max(1.0);
        let (means, sizes) = average_groups(scores.view(), &clusters, count);
        let occupied = Vec::from_iter((0..count).filter(|&cluster| sizes[cluster] > 0.0));
        let means = (gather_rows(means.view(), &occupied) - &center) * PLATFORM_GAIN;
        let slopes = &means / encoder.component_scales.pow2();
        let half_norms =
            Zip::from(means.rows()).and(slopes.rows()).map_collect(|mean, slope| 0.5 * mean.dot(&slope));
        let fractions = Array1::from_iter(occupied.iter().map(|&cluster| sizes[cluster] / sizes.sum()));
        Ok(Some(Self {
            allowance: (MIN_DIVERGENCE - totals.mean().unwrap_or(0.0) * fractions.dot(&half_norms)).max(0.0),
            half_norms,
            log_fractions: fractions.ln(),
            slopes,
            center,
        }))
    }

    /// The log likelihood ratio for each cell.
    pub fn compute_log_ratios(
        &self,
        scores: ArrayView2<f32>,
        signals: ArrayView1<CellSignal>,
    ) -> Array1<f32> {
        let mut products = multiply_matrices((&scores - &self.center).view(), self.slopes.t());
        Zip::from(products.rows_mut()).and(signals).par_map_collect(|mut terms, signal| {
            terms -= &self.half_norms;
            terms *= signal.counts.total;
            terms += &self.log_fractions;
            let max = terms.fold(f32::MIN, |max, &term| term.max(max));
            let allowance = if signal.counts.total > 0.0 { self.allowance } else { 0.0 };
            allowance + max + terms.fold(0.0, |sum, term| sum + (term - max).max(-30.0).exp()).ln()
        })
    }
}
