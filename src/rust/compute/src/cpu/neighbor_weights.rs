//! Weights and averages over the neighbors that a search found.

use std::ops::Range;

use ndarray::{Array2, ArrayView1, ArrayView2, CowArray, Zip, aview_mut1, aview1, s};

use super::Matrix;
use crate::rows::{build_rows, hstack};
use crate::{DeviceMatrix, KnnResult};

/// A kernel that is linear in the squared distance, and almost zero at the farthest neighbor, so that a tie
/// for the last rank has no effect.
pub fn compute_kernel_weights(distances: ArrayView1<'_, f32>) -> impl Iterator<Item = f32> {
    let (nearest, farthest) = (distances[0], distances[distances.len() - 1]);
    distances.into_iter().map(move |distance| (farthest - distance) / (farthest - nearest).max(1e-6) + 1e-6)
}

/// `compute_kernel_weights` for every cell, with rows that sum to one.
pub fn compute_neighbor_weights(knn: &KnnResult) -> Array2<f32> {
    let mut weights = Array2::zeros(knn.distances.dim());
    Zip::from(weights.rows_mut()).and(knn.distances.rows()).par_for_each(|mut weights, distances| {
        weights.iter_mut().zip(compute_kernel_weights(distances)).for_each(|(out, weight)| *out = weight);
        weights /= weights.sum();
    });
    weights
}

/// For each cell, the mean of its neighbors' `values`, weighted by `compute_neighbor_weights`.
pub fn average_neighbors(values: ArrayView2<f32>, knn: &KnnResult) -> Array2<f32> {
    let (weights, column_count) = (compute_neighbor_weights(knn), values.ncols());
    let values = if values.is_standard_layout() { CowArray::from(values) } else { hstack(&[values]).into() };
    let values = values.as_slice().expect("the layout is standard");
    build_rows((knn.indices.nrows(), column_count), |cell, out| {
        vectorized!(for (&neighbor, &weight) in knn.indices.row(cell).iter().zip(weights.row(cell)) {
            let row = &values[neighbor as usize * column_count..][..column_count];
            out.iter_mut().zip(row).for_each(|(sum, x)| *sum += weight * x);
        });
    })
}

pub(super) fn smooth_modality_weights(
    modality_knn: &[KnnResult],
    query_present: ArrayView2<bool>,
    log_weights: &Matrix,
    presence: &Matrix,
) -> Array2<f32> {
    build_rows(query_present.dim(), |cell, weights: &mut [f32]| {
        let list_measured = || (0..query_present.ncols()).filter(|&modality| query_present[[cell, modality]]);
        for modality in list_measured() {
            let (mut sum, mut total_weight) = (0.0, 1e-12);
            for knn in list_measured().filter_map(|other| modality_knn.get(other)) {
                let kernel_weights = compute_kernel_weights(knn.distances.row(cell));
                for (&neighbor, weight) in knn.indices.row(cell).iter().zip(kernel_weights) {
                    let weight = weight * presence.row(neighbor as usize)[modality];
                    sum += weight * log_weights.row(neighbor as usize)[modality];
                    total_weight += weight;
                }
            }
            weights[modality] = (sum / total_weight).exp();
        }
        let total: f32 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
    })
}

pub(super) fn shift_to_modes(
    coordinates: &Matrix,
    knn: &KnnResult,
    rows: Range<usize>,
    bandwidth: f32,
) -> Array2<f32> {
    build_rows((rows.len(), coordinates.ncols()), |index, point| {
        let row = rows.start + index;
        let points = knn.indices.row(row).into_iter().map(|&cell| coordinates.row(cell as usize));
        let neighbors = Vec::from_iter(points.zip(compute_kernel_weights(knn.distances.row(row))));
        let compute_densities = |center: usize| {
            let center = neighbors[center].0;
            neighbors.iter().map(move |&(other, weight)| {
                let distance = center.iter().zip(other).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
                weight / (1.0 + distance / (bandwidth * bandwidth + 1e-20)).powi(2)
            })
        };
        let densities = (0..neighbors.len().div_ceil(2)).map(|i| (i, compute_densities(i).sum::<f32>()));
        let (mode, density) = densities.max_by(|a, b| a.1.total_cmp(&b.1)).expect("there are neighbors");
        for (weight, (other, _)) in compute_densities(mode).zip(&neighbors) {
            aview_mut1(point).scaled_add(weight / density, &aview1(other));
        }
    })
}

/// Removes each cell from its own neighbors. A cell that is not among them loses its farthest neighbor.
pub fn remove_self_neighbors(mut knn: KnnResult) -> KnnResult {
    let last = knn.indices.ncols() - 1;
    if last == 0 {
        return knn;
    }
    Zip::indexed(knn.indices.rows_mut()).and(knn.distances.rows_mut()).par_for_each(
        |cell, mut indices, mut distances| {
            for rank in indices.iter().position(|&index| index as usize == cell).unwrap_or(last)..last {
                (indices[rank], distances[rank]) = (indices[rank + 1], distances[rank + 1]);
            }
        },
    );
    KnnResult {
        indices: knn.indices.slice_move(s![.., ..last]),
        distances: knn.distances.slice_move(s![.., ..last]),
    }
}
