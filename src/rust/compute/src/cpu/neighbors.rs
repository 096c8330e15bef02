//! `NeighborBackend` and `GraphBackend`.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Zip, s};
use rayon::prelude::*;

use super::{Cpu, Matrix, candidates, layout, neighbor_weights, top_k};
use crate::rows::build_rows;
use crate::*;

impl NeighborBackend for Cpu {
    type Knn = KnnResult;

    fn zero_knn(&self, query_count: usize, k: usize) -> Result<KnnResult> {
        Ok(KnnResult {
            indices: build_rows((query_count, k), |_, _| ()),
            distances: build_rows((query_count, k), |_, _| ()),
        })
    }

    fn upload_knn(&self, knn: KnnResult) -> Result<KnnResult> {
        Ok(knn)
    }

    fn download_knn(&self, knn: KnnResult) -> Result<KnnResult> {
        Ok(knn)
    }

    fn augment_queries(&self, queries: Queries<Self>, rows: Range<usize>) -> Result<[Matrix; 2]> {
        let Queries { values, first_column, block_widths, weights } = queries;
        let width: usize = block_widths.iter().sum();
        let mut augmented = Matrix::zeros(rows.len(), width + block_widths.len());
        let outputs = augmented.values_mut().par_chunks_mut(width + block_widths.len()).zip(rows);
        let constants = outputs.with_min_len(512).map(|(out, row)| {
            let (values, mut constant) = (&values.row(row)[first_column..], 0.0);
            for (block, columns) in list_block_columns(block_widths).enumerate() {
                let weight = weights.map_or(1.0, |weights| weights.row(row)[block]);
                let values = &values[columns.clone()];
                out[columns].iter_mut().zip(values).for_each(|(out, x)| *out = x * (-2.0 * weight));
                out[width + block] = weight;
                constant += weight * ndarray::aview1(values).dot(&ndarray::aview1(values));
            }
            constant
        });
        let constants = Matrix::from_column(constants.collect());
        Ok([augmented, constants])
    }

    fn search_top_k(
        &self,
        queries: &Matrix,
        points: &Matrix,
        probes: Option<Probes<Self>>,
        k: usize,
    ) -> Result<KnnResult> {
        let Some(Probes { list_offsets, lists }) = probes else {
            let lists = Array2::zeros((queries.nrows(), 1));
            return Ok(top_k::search_top_k(queries, points, &[0, points.nrows() as u32], lists.view(), k));
        };
        let mut knn = top_k::search_top_k(queries, points, list_offsets, lists.indices.view(), k);
        let incomplete =
            Vec::from_iter((0..queries.nrows()).filter(|&row| knn.indices[[row, k - 1]] == NO_NEIGHBOR));
        if !incomplete.is_empty() {
            let queries = self.select_rows(queries, RowSelection::Indices(&incomplete))?;
            let exact = self.search_top_k(&queries, points, None, k)?;
            for (index, &row) in incomplete.iter().enumerate() {
                knn.indices.row_mut(row).assign(&exact.indices.row(index));
                knn.distances.row_mut(row).assign(&exact.distances.row(index));
            }
        }
        Ok(knn)
    }

    fn store_neighbors(
        &self,
        out: &mut KnnResult,
        first_row: usize,
        found: &KnnResult,
        labels: &Vec<u32>,
        constants: &Matrix,
    ) {
        let rows = s![first_row..first_row + constants.nrows(), ..];
        Zip::from(out.indices.slice_mut(rows))
            .and(&found.indices)
            .par_for_each(|out, &point| *out = labels[point as usize]);
        Zip::from(out.distances.slice_mut(rows).rows_mut())
            .and(found.distances.rows())
            .and(constants.values())
            .par_for_each(|mut out, products, constant| {
                out.zip_mut_with(&products, |out, product| *out = (product + constant).max(0.0));
            });
    }

    fn remove_self_neighbors(&self, knn: KnnResult) -> Result<KnnResult> {
        Ok(neighbor_weights::remove_self_neighbors(knn))
    }

    fn copy_neighbor_indices(&self, out: &mut Vec<u32>, first_row: usize, knn: &KnnResult, width: usize) {
        for (out, neighbors) in out[first_row * width..].chunks_mut(width).zip(knn.indices.rows()) {
            out.iter_mut().zip(neighbors).for_each(|(out, &neighbor)| *out = neighbor);
        }
    }

    fn average_neighbors(&self, values: &Matrix, knn: &KnnResult) -> Result<Matrix> {
        self.upload(neighbor_weights::average_neighbors(values.view(), knn))
    }

    fn smooth_modality_weights(
        &self,
        modality_knn: &[KnnResult],
        query_present: ArrayView2<bool>,
        log_weights: &Matrix,
        presence: &Matrix,
    ) -> Result<Matrix> {
        self.upload(neighbor_weights::smooth_modality_weights(
            modality_knn,
            query_present,
            log_weights,
            presence,
        ))
    }

    fn search_candidates(&self, search: &CandidateSearch<Self>, progress: &Progress) -> Result<KnnResult> {
        candidates::search_candidates(search, progress)
    }
}

impl GraphBackend for Cpu {
    fn compute_layout_gradient(
        &self,
        gradient: &mut Matrix,
        moving: &Matrix,
        fixed: &Matrix,
        pairs: &LayoutPairs<Self>,
        weights: LayoutLossWeights,
    ) {
        layout::compute_gradient(gradient, moving, fixed, pairs, weights);
    }

    fn shift_to_modes(
        &self,
        coordinates: &Matrix,
        knn: &KnnResult,
        rows: Range<usize>,
        bandwidth: f32,
    ) -> Result<Matrix> {
        self.upload(neighbor_weights::shift_to_modes(coordinates, knn, rows, bandwidth))
    }
}
