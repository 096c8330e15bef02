//! Each cell's nearest neighbors among the cells of a few inverted lists.

use ndarray::Array2;
use rayon::prelude::*;

use super::Cpu;
use crate::rows::{build_rows, invert_permutation, prefetch_rows};
use crate::*;

const CELLS_PER_BLOCK: usize = 1 << 15;
const LANE_COUNT: usize = 8;

type Lanes = [f32; LANE_COUNT];

#[derive(Default)]
struct Workspace {
    weights: Vec<Lanes>,
    /// The candidates' entries in the lists.
    candidates: Vec<usize>,
    keys: Vec<u64>,
}

pub fn search_candidates(search: &CandidateSearch<Cpu>, progress: &Progress) -> Result<KnnResult> {
    let shape = (search.cells.len(), search.list_neighbors.ncols());
    let points =
        build_rows((shape.0, search.points.ncols().div_ceil(LANE_COUNT)), |entry, output: &mut [Lanes]| {
            let values = search.points.row(search.rows[entry] as usize);
            output.as_flattened_mut()[..values.len()].copy_from_slice(values);
        });
    let mut keys = vec![0; shape.0 * shape.1];
    for (start, keys) in (0..).step_by(CELLS_PER_BLOCK).zip(keys.chunks_mut(CELLS_PER_BLOCK * shape.1)) {
        progress.report("Finding neighbors", start, shape.0)?;
        keys.par_chunks_mut(shape.1).enumerate().for_each_init(
            Workspace::default,
            |workspace, (index, keys)| {
                keys.copy_from_slice(search_entry(search, &points, start + index, workspace));
            },
        );
    }
    drop(points);
    let entry_of_cell = invert_permutation(search.cells);
    let get_keys = |cell: usize| &keys[entry_of_cell[cell] as usize * shape.1..][..shape.1];
    Ok(KnnResult {
        indices: build_rows(shape, |cell, out| {
            out.iter_mut().zip(get_keys(cell)).for_each(|(index, &key)| *index = key as u32);
        }),
        distances: build_rows(shape, |cell, out| {
            out.iter_mut()
                .zip(get_keys(cell))
                .for_each(|(distance, key)| *distance = f32::from_bits((key >> 32) as u32));
        }),
    })
}

/// The sorted neighbors of one entry. Each has the bits of its squared distance above its cell. `points` has a row
/// for each entry, padded with zeros.
fn search_entry<'w>(
    search: &CandidateSearch<Cpu>,
    points: &Array2<Lanes>,
    entry: usize,
    Workspace { weights, candidates, keys }: &'w mut Workspace,
) -> &'w [u64] {
    let (row, neighbor_count) = (search.rows[entry] as usize, search.list_neighbors.ncols());
    let (chunk_count, points) = (points.ncols(), points.as_slice().expect("rows are contiguous"));
    let get_point = |entry: usize| &points[entry * chunk_count..][..chunk_count];
    weights.resize(chunk_count, [0.0; LANE_COUNT]);
    for (columns, &weight) in list_block_columns(search.block_widths).zip(search.weights.row(row)) {
        weights.as_flattened_mut()[columns].fill(weight);
    }

    let probes = &search.probes[row * search.probe_count..][..search.probe_count];
    // No list is empty, so these fill a row whose probes hold fewer than `neighbor_count` cells.
    let fallback = search.list_neighbors.row(probes[0] as usize).into_iter();
    candidates.clear();
    for (rank, &list) in probes.iter().chain(fallback.filter(|list| !probes.contains(list))).enumerate() {
        let budget = MAX_CANDIDATE_COUNT.max(neighbor_count + 1).saturating_sub(candidates.len());
        if budget == 0 || rank >= probes.len() && candidates.len() >= neighbor_count {
            break;
        }
        let [list_start, list_end] = [0, 1].map(|side| search.list_offsets[list as usize + side] as usize);
        // Each cell reads a different window of a list that exceeds the budget.
        let start = list_start + entry % ((list_end - list_start).saturating_sub(budget) + 1);
        candidates.extend((start..list_end.min(start + budget)).filter(|&other| other != entry));
    }
    prefetch_rows(candidates.iter().map(|&other| get_point(other)));
    keys.resize(candidates.len(), 0);
    vectorized!(for (key, &other) in keys.iter_mut().zip(&*candidates) {
        let distance = compute_squared_distance(get_point(entry), get_point(other), weights);
        *key = u64::from(distance.to_bits()) << 32 | u64::from(search.cells[other]);
    });
    keys.select_nth_unstable(neighbor_count - 1);
    keys[..neighbor_count].sort_unstable();
    &keys[..neighbor_count]
}

#[inline(always)]
fn compute_squared_distance(left: &[Lanes], right: &[Lanes], weights: &[Lanes]) -> f32 {
    let mut sums = [0.0f32; LANE_COUNT];
    for ((left, right), weights) in left.iter().zip(right).zip(weights) {
        for lane in 0..LANE_COUNT {
            let difference = left[lane] - right[lane];
            sums[lane] += weights[lane] * difference * difference;
        }
    }
    let halves: [f32; 4] = std::array::from_fn(|lane| sums[lane] + sums[lane + 4]);
    (halves[0] + halves[2]) + (halves[1] + halves[3])
}
