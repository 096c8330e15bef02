//! Which features are nonzero in which cells. The caller uses this to tell unmeasured features from zeros.

use std::sync::Mutex;

use compute::rows::sort_by_bucket;
use compute::{Progress, Result};
use ndarray::{Array2, ArrayView2, aview1};
use rayon::prelude::*;

use super::Assay;

const CELLS_PER_TASK: usize = 256;

/// For each of `cells`, its nonzero `(feature, value)` pairs among the features where `is_selected`.
pub fn gather_entries(
    assay: &Assay,
    cells: &[u32],
    is_selected: &[bool],
    progress: &Progress,
) -> Result<Vec<Vec<(u32, f64)>>> {
    let mut entries = Vec::with_capacity(cells.len());
    for chunk in cells.chunks(assay.block_size()) {
        progress.check()?;
        let block = assay.load(chunk)?;
        entries.par_extend((0..chunk.len()).into_par_iter().map(|cell| {
            let mut pairs = Vec::new();
            block.visit_features(cell, |feature, value| {
                if value != 0.0 && is_selected[feature] {
                    pairs.push((feature as u32, value));
                }
            });
            pairs
        }));
    }
    Ok(entries)
}

/// Groups x features: the number of nonzero values. `groups` is groupings x `cells`, and no two groupings
/// share a group index.
pub fn count_detections(
    assay: &Assay,
    cells: &[u32],
    groups: ArrayView2<u32>,
    progress: &Progress,
) -> Result<Array2<u32>> {
    let group_count = groups.iter().max().map_or(0, |&group| group as usize + 1);
    let counts = Mutex::new(Array2::zeros((group_count, assay.feature_count)));
    let mut positions: Vec<usize> = (0..cells.len()).collect();
    positions.par_sort_by_key(|&position| assay.columns[cells[position] as usize]);
    for chunk in positions.chunks(assay.block_size()) {
        progress.check()?;
        let block = assay.load(&chunk.iter().map(|&position| cells[position]).collect::<Vec<_>>())?;
        groups.outer_iter().into_par_iter().for_each(|grouping| {
            let (order, offsets) =
                sort_by_bucket(chunk.iter().map(|&position| grouping[position]), group_count);
            offsets.par_array_windows().enumerate().for_each(|(group, &[start, end])| {
                order[start as usize..end as usize].par_chunks(CELLS_PER_TASK).for_each(|rows| {
                    let mut task_counts = vec![0; assay.feature_count];
                    for &row in rows {
                        block.visit_features(row as usize, |feature, value| {
                            task_counts[feature] += u32::from(value != 0.0)
                        });
                    }
                    let mut counts = counts.lock().expect("no task panics with the lock");
                    counts.row_mut(group).zip_mut_with(&aview1(&task_counts), |total, count| *total += count);
                });
            });
        });
    }
    Ok(counts.into_inner().expect("no task panics with the lock"))
}
