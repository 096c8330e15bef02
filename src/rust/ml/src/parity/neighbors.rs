//! The parity checks of neighbor search, and of operations on its results. Rounding may reorder near ties, so a
//! search's indices are compared by their recomputed scores.

use compute::rows::{invert_permutation, sort_by_bucket};
use compute::*;
use ndarray::{Array2, s};

use super::{ParityRun, Shape};

const POINT_COUNT: usize = 175;

impl<B: Backend> ParityRun<'_, B> {
    /// Some queries probe fewer than `k` points.
    pub(super) fn check_search(&mut self, (query_count, k, depth): Shape) -> Result<()> {
        let (backend, list_offsets, k) = (self.backend, &[0, 3, 3, 40, POINT_COUNT as u32], k.min(261));
        let queries = random::draw_normal(&mut self.rng, (query_count, depth), 1.0);
        let points = random::draw_normal(&mut self.rng, (POINT_COUNT, depth), 1.0);
        let indices =
            Array2::from_shape_fn((query_count, 2), |(query, probe)| ((3 * query + probe) % 4) as u32);
        let lists = &backend.upload_knn(KnnResult { distances: Array2::zeros(indices.dim()), indices })?;
        let uploaded = (backend.upload(queries.view())?, backend.upload(points.view())?);
        for (probes, k) in [(Some(Probes { list_offsets, lists }), k), (None, 1)] {
            let knn = backend.download_knn(backend.search_top_k(&uploaded.0, &uploaded.1, probes, k)?)?;
            self.record_search("search_top_k", knn, POINT_COUNT, |query, point| {
                queries.row(query).dot(&points.row(point))
            });
        }
        Ok(())
    }

    /// The first list is longer than a cell's candidates at the largest shapes. The others hold one or two cells.
    pub(super) fn check_candidate_search(&mut self, (row_count, width, _): Shape) -> Result<()> {
        const LIST_COUNT: usize = 9;
        let (backend, cell_count, width) =
            (self.backend, row_count.min(600) + 2 * LIST_COUNT - 3, width.min(9));
        let get_list = |row: usize| if row < 2 * LIST_COUNT - 3 { row % LIST_COUNT } else { 0 };
        let cell_of_row = self.sample_distinct(cell_count, cell_count);
        let row_of_cell = invert_permutation(&cell_of_row);
        let (cells, list_offsets) =
            sort_by_bucket(row_of_cell.iter().map(|&row| get_list(row as usize) as u32), LIST_COUNT);
        let probes =
            (0..cell_count).flat_map(|row| [0, 2].map(|step| ((get_list(row) + step) % LIST_COUNT) as u32));
        let list_neighbors =
            Array2::from_shape_fn((LIST_COUNT, 6), |(list, rank)| ((list + rank + 1) % LIST_COUNT) as u32);
        let points = random::draw_normal(&mut self.rng, (cell_count, width + 3), 1.0);
        let weights = random::draw_uniform(&mut self.rng, (cell_count, 2), 0.5) + 1.0;
        let search = CandidateSearch {
            points: &backend.upload(points.view())?,
            block_widths: &[width, 3],
            weights: &backend.upload(weights.view())?,
            probes: &backend.upload_indices(&Vec::from_iter(probes))?,
            probe_count: 2,
            list_neighbors: list_neighbors.view(),
            list_offsets: &list_offsets,
            cells: &cells,
            rows: &Vec::from_iter(cells.iter().map(|&cell| row_of_cell[cell as usize])),
        };
        let knn = backend.search_candidates(&search, &Progress::default())?;
        self.record_search("search_candidates", knn, cell_count, |cell, other| {
            let [row, other] = [cell, other].map(|cell| row_of_cell[cell] as usize);
            let squares = (&points.row(row) - &points.row(other)).pow2();
            weights[[row, 0]] * squares.slice(s![..width]).sum()
                + weights[[row, 1]] * squares.slice(s![width..]).sum()
        });
        Ok(())
    }

    pub(super) fn check_neighbor_lists(&mut self, (query_count, k, width): Shape) -> Result<()> {
        let (backend, k) = (self.backend, k.min(40));
        let (values, weights) =
            (&self.draw_normal(query_count + 2, width + 4)?, self.draw_positive(query_count + 2, 2)?);
        for weights in [None, Some(&weights)] {
            let queries = Queries { values, first_column: 1, block_widths: &[width, 2], weights };
            self.record(
                "augment_queries",
                &backend.augment_queries(queries, 1..query_count + 1)?.each_ref(),
            )?;
        }
        let (found, labels) = (self.draw_knn(query_count, k)?, self.draw_indices(POINT_COUNT, POINT_COUNT)?);
        let mut stored = backend.zero_knn(query_count + 3, k)?;
        backend.store_neighbors(&mut stored, 2, &found, &labels, &self.draw_normal(query_count, 1)?);
        self.record_knn("store_neighbors", stored)?;
        let (width, count) = (k.div_ceil(2), (query_count + 2) * k.div_ceil(2));
        let mut copied = backend.zero_indices(count)?;
        backend.copy_neighbor_indices(&mut copied, 1, &found, width);
        let copied = backend.download_indices(copied)?;
        self.results
            .push(("copy_neighbor_indices", Array2::from_shape_fn((count, 1), |(i, _)| copied[i] as f32)));
        self.record_knn("remove_self_neighbors", backend.remove_self_neighbors(found)?)
    }

    pub(super) fn check_neighbor_averages(&mut self, (query_count, k, width): Shape) -> Result<()> {
        let (backend, k) = (self.backend, k.min(40));
        let searches = [self.draw_knn(query_count, k)?, self.draw_knn(query_count, 5)?];
        let (values, coordinates) =
            (self.draw_normal(POINT_COUNT, width.min(70))?, self.draw_normal(POINT_COUNT, 2)?);
        self.record("average_neighbors", &[&backend.average_neighbors(&values, &searches[0])?])?;
        let present = Self::list_present_blocks(query_count);
        let presence = backend.upload(Self::list_present_blocks(POINT_COUNT).mapv(f32::from))?;
        for searches in [&searches[..], &[]] {
            let weights =
                backend.smooth_modality_weights(searches, present.view(), &coordinates, &presence)?;
            self.record("smooth_modality_weights", &[&weights])?;
        }
        let rows = query_count / 4..query_count;
        self.record("shift_to_modes", &[&backend.shift_to_modes(&coordinates, &searches[0], rows, 0.7)?])
    }

    /// Distinct neighbors at increasing distances. Many queries are among their own neighbors, at various ranks.
    fn draw_knn(&mut self, query_count: usize, k: usize) -> Result<B::Knn> {
        let mut distances = random::draw_uniform(&mut self.rng, (query_count, k), 0.1) + 0.15;
        distances.accumulate_axis_inplace(ndarray::Axis(1), |previous, distance| *distance += previous);
        let get_neighbor =
            |(query, rank): (usize, usize)| ((query + POINT_COUNT + rank - query % 9) % POINT_COUNT) as u32;
        self.backend.upload_knn(KnnResult {
            indices: Array2::from_shape_fn((query_count, k), get_neighbor),
            distances,
        })
    }

    fn record_knn(&mut self, operation: &'static str, knn: B::Knn) -> Result<()> {
        let KnnResult { indices, distances } = self.backend.download_knn(knn)?;
        self.results.extend([(operation, indices.mapv(|index| index as f32)), (operation, distances)]);
        Ok(())
    }

    fn record_search(
        &mut self,
        operation: &'static str,
        knn: KnnResult,
        point_count: usize,
        compute_score: impl Fn(usize, usize) -> f32,
    ) {
        let scores =
            Array2::from_shape_fn(knn.indices.dim(), |(query, rank)| match knn.indices[[query, rank]] {
                NO_NEIGHBOR => f32::INFINITY,
                point if point as usize >= point_count => f32::NAN,
                point => compute_score(query, point as usize),
            });
        self.results.extend([(operation, knn.distances), (operation, scores)]);
    }
}
