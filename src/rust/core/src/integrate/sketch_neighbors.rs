//! Neighbors among all cells, from their neighbors in a sketch.
//!
//! The sketch cells are the centroids of an inverted file. Each cell scans the lists of its sketch neighbors,
//! up to a fixed number of candidates, so time and memory are linear in cells.

use compute::rows::sort_by_bucket;
use compute::{Backend, CandidateSearch, Context, DeviceMatrix, KnnResult, Result};
use ndarray::{Array2, ArrayView2, s};

/// Collects the cells in the device's memory, a block of rows at a time. The sketch comes first.
pub struct SketchSearch<'a, B: Backend> {
    backend: &'a B,
    /// For each sketch cell, its nearest other sketch cells. The result has as many columns.
    sketch_neighbors: ArrayView2<'a, u32>,
    /// Rows x dimensions.
    points: B::Matrix,
    /// Rows x modalities: the weights of the squared distances from each row.
    weights: B::Matrix,
    /// Rows x `probe_count`: the nearest sketch cells, in order.
    probes: B::Indices,
    probe_count: usize,
    /// The first column of `probes`.
    nearest: B::Indices,
    row_count: usize,
}

impl<'a, B: Backend> SketchSearch<'a, B> {
    /// Has room for `cell_count` rows, and holds the sketch's `points` and `weights`.
    pub fn new(
        backend: &'a B,
        [points, weights]: [ArrayView2<f32>; 2],
        sketch_neighbors: ArrayView2<'a, u32>,
        cell_count: usize,
        max_probe_count: usize,
    ) -> Result<Self> {
        let probe_count = max_probe_count.min(sketch_neighbors.ncols() + 1);
        let mut search = Self {
            backend,
            sketch_neighbors,
            points: backend.zeros(cell_count, points.ncols())?,
            weights: backend.zeros(cell_count, weights.ncols())?,
            probes: backend.zero_indices(cell_count * probe_count)?,
            probe_count,
            nearest: backend.zero_indices(cell_count)?,
            row_count: 0,
        };
        let mut indices = Array2::from_shape_fn((points.nrows(), probe_count), |(row, _)| row as u32);
        indices.slice_mut(s![.., 1..]).assign(&sketch_neighbors.slice(s![.., ..probe_count - 1]));
        let knn = backend.upload_knn(KnnResult { distances: Array2::zeros(indices.dim()), indices })?;
        search.append_rows(&backend.upload(points)?, &backend.upload(weights)?, &knn).map(|()| search)
    }

    /// `knn` holds the rows' nearest sketch cells.
    pub fn append_rows(&mut self, points: &B::Matrix, weights: &B::Matrix, knn: &B::Knn) -> Result<()> {
        let (backend, first_row) = (self.backend, self.row_count);
        backend.copy_neighbor_indices(&mut self.probes, first_row, knn, self.probe_count);
        backend.copy_neighbor_indices(&mut self.nearest, first_row, knn, 1);
        self.row_count += points.nrows();
        backend.paste_matrix(&mut self.points, (first_row, 0), points)?;
        backend.paste_matrix(&mut self.weights, (first_row, 0), weights)
    }

    /// Each cell's neighbors, and the rows' points. `block_widths` has the number of dimensions of each modality.
    pub fn find_neighbors(
        self,
        Context { backend, progress }: Context<B>,
        block_widths: &[usize],
        row_of_cell: &[u32],
    ) -> Result<(KnnResult, B::Matrix)> {
        let nearest = backend.download_indices(self.nearest)?;
        let lists = row_of_cell.iter().map(|&row| nearest[row as usize]);
        let (cells, list_offsets) = sort_by_bucket(lists, self.sketch_neighbors.nrows());
        let search = CandidateSearch {
            points: &self.points,
            block_widths,
            weights: &self.weights,
            probes: &self.probes,
            probe_count: self.probe_count,
            list_neighbors: self.sketch_neighbors,
            list_offsets: &list_offsets,
            cells: &cells,
            rows: &Vec::from_iter(cells.iter().map(|&cell| row_of_cell[cell as usize])),
        };
        Ok((backend.search_candidates(&search, progress)?, self.points))
    }
}
