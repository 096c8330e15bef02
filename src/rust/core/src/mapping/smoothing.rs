//! Pools the results of a query batch's cells with those of their own neighbors. Cells of one batch are compared
//! with each other more accurately than with the reference.

use compute::cpu::remove_self_neighbors;
use compute::random::create_rng;
use compute::{Backend, Context, KnnResult, Result};
use ml::neighbors::{IvfIndex, IvfOptions};
use ndarray::{Array1, ArrayView1, ArrayView2, Axis};
use rayon::prelude::*;

use super::labels::Votes;
use super::score::{DISTANCE_FLOOR, Evidence, compute_quantile};
use crate::ablation::get_weight;

/// Higher values remove more noise, and outvote rarer types. A small batch uses half the root of its size.
const MAX_NEIGHBOR_COUNT: usize = 20;
/// The weight of the log ratio of the distances to the reference and within the batch. Higher values rank
/// unknown types lower, and with them types that are far more frequent than in the reference.
const SEPARATION_WEIGHT: f32 = 1.5;
const SEPARATION_QUANTILE: f32 = 0.99;
const DIFFUSION_STEP_COUNT: usize = 2;
const PROBE_COUNT: usize = 4;
const INDEX_STREAM: u64 = 0x7175_6572;

/// `points` are the cells of one batch, which are the `rows` of each label column's `votes` and of `evidence`.
/// The neighbors get this `weight` in each vote.
pub fn share_among_neighbors<B: Backend>(
    context: Context<B>,
    points: ArrayView2<f32>,
    rows: &[usize],
    (votes, weight): (&mut [Vec<Votes>], f32),
    evidence: &mut [Evidence],
) -> Result<()> {
    let count = MAX_NEIGHBOR_COUNT.min(rows.len().isqrt() / 2);
    if count == 0 {
        return Ok(());
    }
    let rng = &mut create_rng(0, INDEX_STREAM);
    let index = IvfIndex::new(context, points, &[points.ncols()], None, &IvfOptions::default(), rng)?;
    let KnnResult { indices: neighbors, distances } =
        remove_self_neighbors(index.search(context, points, None, count + 1, PROBE_COUNT)?);
    let list_neighbors = |index: usize| neighbors.row(index).into_iter().map(|&other| rows[other as usize]);
    for votes in votes {
        let mix_votes = |index: usize| {
            let mut mixed = Votes::default();
            mixed.add_scaled(1.0 - weight, &votes[rows[index]]);
            list_neighbors(index).for_each(|row| mixed.add_scaled(weight / count as f32, &votes[row]));
            mixed
        };
        let mixed: Vec<Votes> = (0..rows.len()).into_par_iter().map(mix_votes).collect();
        rows.iter().zip(mixed).for_each(|(&row, mixed)| votes[row] = mixed);
    }
    // Cells of a type that the reference lacks are much closer to each other than to it. The ratio also depends on
    // how frequent a type is on each side, so it only credits the cells that mix better than the worst do.
    let compute_log_ratio = |index: usize| {
        (evidence[rows[index]].distance / (distances.row(index).sum() / count as f32 + DISTANCE_FLOOR)).ln()
    };
    let diffuse = |mut values: Array1<f32>| {
        for _ in 0..DIFFUSION_STEP_COUNT {
            let sum_neighbors = |neighbors: ArrayView1<u32>| {
                neighbors.iter().map(|&other| values[other as usize]).sum::<f32>()
            };
            values = (neighbors.map_axis(Axis(1), sum_neighbors) + &values) / (count + 1) as f32;
        }
        values
    };
    let ratios = diffuse(Array1::from_shape_fn(rows.len(), compute_log_ratio));
    let credits = (compute_quantile(ratios.to_vec(), SEPARATION_QUANTILE) - ratios)
        * get_weight("score_separation", SEPARATION_WEIGHT);
    let novelties = diffuse(rows.iter().map(|&row| evidence[row].novelty).collect()) - credits;
    rows.iter().zip(novelties).for_each(|(&row, novelty)| evidence[row].novelty = novelty);
    Ok(())
}
