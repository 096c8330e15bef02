//! Launches the top-k searches.

use super::Cuda;
use super::launch::*;
use super::memory::Matrix;
use super::neighbors::Knn;
use crate::*;

impl Cuda {
    /// The lanes of a warp read consecutive points from the transpose.
    fn transpose(&self, points: &Matrix) -> Result<Matrix> {
        let (point_count, depth) = points.dim();
        let mut transposed = self.queue.allocate_matrix(depth, point_count)?;
        launch!(
            self,
            transpose[blocks_for_threads(points.count())](&mut transposed, points, point_count, depth)
        );
        Ok(transposed)
    }

    pub(super) fn launch_top_k(
        &self,
        queries: &Matrix,
        points: &Matrix,
        probes: Option<Probes<Self>>,
        k: usize,
    ) -> Result<Knn> {
        let ((query_count, depth), point_count, queue) = (queries.dim(), points.row_count, &self.queue);
        assert!(k > 0 && points.column_count == depth);
        let (mut order, mut probe_count) = (None, 0);
        if let Some(Probes { list_offsets, lists }) = &probes {
            let list_count = list_offsets.len() - 1;
            assert!(list_offsets.iter().all(|&offset| offset as usize <= point_count));
            assert_eq!(lists.distances.row_count, query_count);
            probe_count = lists.distances.column_count;
            let order = order.insert(queue.allocate_buffer(query_count * size_of::<u32>())?);
            let cursors = &mut queue.allocate_buffer(list_count * size_of::<u32>())?;
            launch!(
                self,
                sort_queries[1](order, cursors, &lists.indices, query_count, probe_count, list_count)
            );
        }
        let (list_offsets, lists) = probes.map(|probes| (probes.list_offsets, &probes.lists.indices)).unzip();
        let mut knn = Knn::allocate(queue, query_count, k)?;
        launch!(
            self,
            search_top_k[blocks_for_warps(query_count)](
                &mut knn.distances,
                &mut knn.indices,
                queries,
                &self.transpose(points)?,
                queue.upload_optional(list_offsets)?.as_ref(),
                lists,
                order.as_ref(),
                query_count,
                point_count,
                depth,
                probe_count,
                k
            )
        );
        Ok(knn)
    }

    pub(super) fn launch_candidate_search(&self, search: &CandidateSearch<Self>) -> Result<Knn> {
        let CandidateSearch {
            points,
            block_widths,
            weights,
            probes,
            probe_count,
            list_offsets,
            cells,
            rows,
            ..
        } = *search;
        let ((entry_count, depth), (list_count, k), queue) =
            (points.dim(), search.list_neighbors.dim(), &self.queue);
        assert_eq!([cells.len(), rows.len(), list_offsets[list_count] as usize], [entry_count; 3]);
        assert_eq!(
            (weights.dim(), probes.count),
            ((entry_count, block_widths.len()), entry_count * probe_count)
        );
        assert_eq!(block_widths.iter().sum::<usize>(), depth);
        let indices = Vec::from_iter(rows.iter().map(|&row| row as usize));
        let transposed = self.transpose(&self.select_rows(points, RowSelection::Indices(&indices))?)?;
        let list_neighbors = search.list_neighbors.as_standard_layout();
        let mut knn = Knn::allocate(queue, entry_count, k)?;
        launch!(
            self,
            search_candidates[blocks_for_warps(entry_count)](
                &mut knn.distances,
                &mut knn.indices,
                &transposed,
                &queue.upload_offsets(block_widths)?,
                weights,
                probes,
                &queue.upload_buffer(list_neighbors.as_slice().expect("the layout is standard"))?,
                &queue.upload_buffer(list_offsets)?,
                &queue.upload_buffer(cells)?,
                &queue.upload_buffer(rows)?,
                entry_count,
                block_widths.len(),
                probe_count,
                k
            )
        );
        Ok(knn)
    }
}
