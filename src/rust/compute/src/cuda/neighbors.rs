//! `NeighborBackend` as kernel launches.

use std::ops::Range;

use ndarray::ArrayView2;

use super::Cuda;
use super::launch::*;
use super::memory::{Buffer, Indices, Matrix, SharedQueue, to_array};
use crate::*;

/// `indices` has the shape of `distances`.
pub struct Knn {
    pub(super) indices: Buffer,
    pub(super) distances: Matrix,
}

impl Knn {
    /// The result is uninitialized.
    pub(super) fn allocate(queue: &SharedQueue, query_count: usize, k: usize) -> Result<Self> {
        let distances = queue.allocate_matrix(query_count, k)?;
        Ok(Self { indices: queue.allocate_buffer(distances.count() * size_of::<u32>())?, distances })
    }
}

impl NeighborBackend for Cuda {
    type Knn = Knn;

    fn zero_knn(&self, query_count: usize, k: usize) -> Result<Knn> {
        Ok(Knn {
            indices: self.zero_indices(query_count * k)?.buffer,
            distances: self.zeros(query_count, k)?,
        })
    }

    fn upload_knn(&self, KnnResult { indices, distances }: KnnResult) -> Result<Knn> {
        assert_eq!(indices.dim(), distances.dim());
        let indices = self
            .queue
            .upload_buffer(indices.as_standard_layout().as_slice().expect("the layout is standard"))?;
        Ok(Knn { indices, distances: self.upload(distances)? })
    }

    fn download_knn(&self, Knn { indices, distances }: Knn) -> Result<KnnResult> {
        let indices = to_array(distances.dim(), indices.download(distances.count())?);
        Ok(KnnResult { indices, distances: self.download(&distances)? })
    }

    fn augment_queries(&self, queries: Queries<Self>, rows: Range<usize>) -> Result<[Matrix; 2]> {
        let Queries { values, first_column, block_widths, weights } = queries;
        let (width, block_count) = (block_widths.iter().sum::<usize>(), block_widths.len());
        assert!(rows.end <= values.row_count && first_column + width <= values.column_count);
        assert!(weights.is_none_or(|weights| weights.dim() == (values.row_count, block_count)));
        let mut augmented = self.queue.allocate_matrix(rows.len(), width + block_count)?;
        let mut constants = self.queue.allocate_matrix(rows.len(), 1)?;
        launch!(
            self,
            augment_queries[blocks_for_threads(rows.len())](
                &mut augmented,
                &mut constants,
                values,
                weights,
                &self.queue.upload_offsets(block_widths)?,
                rows.len(),
                rows.start,
                first_column,
                values.column_count,
                block_count
            )
        );
        Ok([augmented, constants])
    }

    fn search_top_k(
        &self,
        queries: &Matrix,
        points: &Matrix,
        probes: Option<Probes<Self>>,
        k: usize,
    ) -> Result<Knn> {
        self.launch_top_k(queries, points, probes, k)
    }

    fn store_neighbors(
        &self,
        out: &mut Knn,
        first_row: usize,
        found: &Knn,
        labels: &Indices,
        constants: &Matrix,
    ) {
        let ((query_count, k), count) = (found.distances.dim(), found.distances.count());
        assert!(first_row + query_count <= out.distances.row_count && out.distances.column_count == k);
        assert_eq!(constants.count(), query_count);
        launch!(
            self,
            store_neighbors[blocks_for_threads(count)](
                &mut out.indices,
                &mut out.distances,
                &found.indices,
                &found.distances,
                labels,
                constants,
                first_row * k,
                count,
                k
            )
        );
    }

    fn remove_self_neighbors(&self, knn: Knn) -> Result<Knn> {
        let (query_count, k @ 2..) = knn.distances.dim() else { return Ok(knn) };
        let mut out = Knn::allocate(&self.queue, query_count, k - 1)?;
        launch!(
            self,
            remove_self_neighbors[blocks_for_threads(query_count)](
                &mut out.indices,
                &mut out.distances,
                &knn.indices,
                &knn.distances,
                query_count,
                k
            )
        );
        Ok(out)
    }

    fn copy_neighbor_indices(&self, out: &mut Indices, first_row: usize, knn: &Knn, width: usize) {
        let (query_count, k) = knn.distances.dim();
        let (offset, count) = (first_row * width, query_count * width);
        assert!(width <= k && offset + count <= out.count);
        launch!(
            self,
            copy_neighbor_indices[blocks_for_threads(count)](
                &mut out.buffer,
                &knn.indices,
                offset,
                count,
                width,
                k
            )
        );
    }

    fn average_neighbors(&self, values: &Matrix, Knn { indices, distances }: &Knn) -> Result<Matrix> {
        let ((query_count, k), width) = (distances.dim(), values.column_count);
        let (mut out, count) = (self.queue.allocate_matrix(query_count, width)?, query_count * width);
        launch!(
            self,
            average_neighbors[blocks_for_threads(count)](
                &mut out, values, indices, distances, count, width, k
            )
        );
        Ok(out)
    }

    fn smooth_modality_weights(
        &self,
        modality_knn: &[Knn],
        query_present: ArrayView2<bool>,
        log_weights: &Matrix,
        presence: &Matrix,
    ) -> Result<Matrix> {
        let ((query_count, modality_count), count) = (query_present.dim(), query_present.len());
        assert_eq!((presence.dim(), presence.column_count), (log_weights.dim(), modality_count));
        let (query_presence, mut sums) = (self.upload(query_present.mapv(f32::from))?, self.zeros(count, 2)?);
        for (searched, Knn { indices, distances }) in (0..modality_count).zip(modality_knn) {
            assert_eq!(distances.row_count, query_count);
            launch!(
                self,
                accumulate_log_weights[blocks_for_threads(count)](
                    &mut sums,
                    indices,
                    distances,
                    &query_presence,
                    log_weights,
                    presence,
                    count,
                    modality_count,
                    searched,
                    distances.column_count
                )
            );
        }
        let mut weights = self.queue.allocate_matrix(query_count, modality_count)?;
        launch!(
            self,
            normalize_modality_weights[blocks_for_threads(query_count)](
                &mut weights,
                &sums,
                &query_presence,
                query_count,
                modality_count
            )
        );
        Ok(weights)
    }

    fn search_candidates(&self, search: &CandidateSearch<Self>, progress: &Progress) -> Result<KnnResult> {
        progress.report("Finding neighbors", 0, 1)?;
        self.download_knn(self.launch_candidate_search(search)?)
    }
}
