//! Neighbor search for the evaluation metrics.

use compute::random::create_rng;
use compute::{Context, Cpu, KnnResult, Progress, Result};
use ndarray::{Array2, ArrayView2};

use super::classify::LabeledPoints;
use crate::neighbors::IvfIndex;
use compute::cpu::remove_self_neighbors;

/// Enough to make the search exact among 16,000 points.
const PROBE_COUNT: usize = 128;
const INDEX_STREAM: u64 = 0x8073_6701;

fn search_neighbors(
    points: ArrayView2<f32>,
    queries: ArrayView2<f32>,
    count: usize,
    progress: &Progress,
) -> Result<KnnResult> {
    let index = IvfIndex::new(
        Context::new(&Cpu, progress),
        points,
        &[points.ncols()],
        None,
        &Default::default(),
        &mut create_rng(0, INDEX_STREAM),
    )?;
    index.search(Context::new(&Cpu, progress), queries, None, count, PROBE_COUNT)
}

/// The classes of each query's neighbors, in order of increasing distance.
pub fn collect_neighbor_votes(
    training: &LabeledPoints,
    queries: ArrayView2<f32>,
    count: usize,
    progress: &Progress,
) -> Result<Array2<u32>> {
    Ok(search_neighbors(training.points.view(), queries, count, progress)?
        .indices
        .mapv(|cell| training.classes[cell as usize]))
}

/// Each point's nearest neighbors, excluding itself.
pub fn find_nearest_others(
    points: ArrayView2<f32>,
    count: usize,
    progress: &Progress,
) -> Result<Array2<u32>> {
    Ok(remove_self_neighbors(search_neighbors(points, points, count + 1, progress)?).indices)
}
