//! Pools the results of a query batch's cells with those of their own neighbors. Cells of one batch are compared
//! with each other more accurately than with the reference.

use compute::cpu::remove_self_neighbors;
use compute::random::create_rng;
use compute::{Backend, Context, Result};
use ml::neighbors::{IvfIndex, IvfOptions};
use ndarray::ArrayView2;
use rayon::prelude::*;

use super::labels::Votes;
use super::score::Evidence;
use crate::ablation::knob;

/// Higher values remove more noise, and outvote rarer types. A small batch uses half the root of its size.
const MAX_NEIGHBOR_COUNT: usize = 20;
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
    let count = (knob("QN", MAX_NEIGHBOR_COUNT as f32) as usize).min(rows.len().isqrt() / 2);
    if count == 0 {
        return Ok(());
    }
    let rng = &mut create_rng(0, INDEX_STREAM);
    let index = IvfIndex::new(context, points, &[points.ncols()], None, &IvfOptions::default(), rng)?;
    let neighbors =
        remove_self_neighbors(index.search(context, points, None, count + 1, PROBE_COUNT)?).indices;
    let list_neighbors = |index: usize| neighbors.row(index).into_iter().map(|&other| rows[other as usize]);
    let weight = knob("SMOOTH", weight);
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
    let average_novelty = |index: usize| {
        list_neighbors(index).chain([rows[index]]).map(|row| evidence[row].novelty).sum::<f32>()
            / (count + 1) as f32
    };
    let novelties = Vec::from_iter((0..rows.len()).map(average_novelty));
    rows.iter().zip(novelties).for_each(|(&row, novelty)| evidence[row].novelty = novelty);
    Ok(())
}
