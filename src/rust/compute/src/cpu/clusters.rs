//! Soft cluster memberships, and offsets that are weighted by them.

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, Zip, s};
use rayon::prelude::*;

use super::multiply_matrices;
use crate::simd::exp;
use crate::*;

const ROWS_PER_TASK: usize = 512;

/// Rows x clusters, with rows that sum to one. `present` is rows x blocks.
pub fn compute_memberships(
    clusters: &SoftClusters,
    values: ArrayView2<f32>,
    present: ArrayView2<bool>,
) -> Array2<f32> {
    let mut memberships = multiply_matrices(values, clusters.centroids.t());
    let centroid_norms = multiply_matrices(present.mapv(f32::from).view(), clusters.block_norms.view());
    Zip::from(memberships.rows_mut()).and(centroid_norms.rows()).and(values.rows()).for_each(
        |row, norms, cell| {
            let scale = 1.0 / (clusters.temperature * (cell.dot(&cell) + 1e-12).sqrt());
            let (row, norms) =
                (row.into_slice().expect("rows are contiguous"), norms.to_slice().expect("as above"));
            vectorized!(apply_softmax(row, norms, scale));
        },
    );
    memberships
}

pub fn add_cluster_offsets(mut values: ArrayViewMut2<f32>, operands: &ClusterOffsets) {
    let ClusterOffsets { clusters, offsets, group_of_row, block_widths, present } = operands;
    let chunks = values.axis_chunks_iter_mut(Axis(0), ROWS_PER_TASK).into_par_iter();
    let chunks = chunks.zip(present.axis_chunks_iter(Axis(0), ROWS_PER_TASK));
    chunks.zip(group_of_row.par_chunks(ROWS_PER_TASK)).for_each(|((mut values, present), groups)| {
        let memberships = compute_memberships(clusters, values.view(), present);
        for (index, mut row) in values.rows_mut().into_iter().enumerate() {
            let Some(offsets) = offsets.get(groups[index] as usize) else { continue };
            for (&membership, offset) in memberships.row(index).iter().zip(offsets.rows()) {
                if membership > MIN_MEMBERSHIP {
                    row.scaled_add(membership, &offset);
                }
            }
            for (columns, _) in
                list_block_columns(block_widths).zip(present.row(index)).filter(|block| !block.1)
            {
                row.slice_mut(s![columns]).fill(0.0);
            }
        }
    });
}

/// Replaces each product by the softmax of `scale * product / sqrt(squared_norm)`.
#[inline(always)]
fn apply_softmax(products: &mut [f32], squared_norms: &[f32], scale: f32) {
    products.iter_mut().zip(squared_norms).for_each(|(x, norm)| *x *= scale / (norm + 1e-12).sqrt());
    let max = products.iter().fold(f32::MIN, |max, &x| max.max(x));
    products.iter_mut().for_each(|x| *x = exp((*x - max).max(MIN_LOG_MEMBERSHIP)));
    let inverse_total = products.iter().sum::<f32>().recip();
    products.iter_mut().for_each(|x| *x *= inverse_total);
}
