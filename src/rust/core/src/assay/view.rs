//! One modality as the caller holds it: borrowed matrices, and where each cell and feature lies.

use compute::Result;
use compute::counts::{CellBlock, CellLocation, Layer, LayerSource, MatrixView};
use compute::random::{self, Rng};
use rayon::prelude::*;

/// Preprocessing is fitted on a sample of at most this many cells.
const MAX_SAMPLE_CELL_COUNT: usize = 50_000;
/// That sample has at most about this many nonzero values.
const MAX_SAMPLE_NONZERO_COUNT: usize = 150_000_000;
/// Cells are processed in blocks of at least about this many nonzero values.
const BLOCK_NONZERO_COUNT: usize = 6_000_000;
/// A block also has at least this many for each feature, which amortizes the per-feature setup.
const BLOCK_NONZERO_COUNT_PER_FEATURE: usize = 100;
/// One read from disk returns about this many nonzero values. Interrupts are checked between reads.
const READ_NONZERO_COUNT: usize = 4_000_000;

pub struct Assay<'a> {
    pub feature_count: usize,
    pub layers: Vec<Layer<'a>>,
    /// One for each cell of the job, or `None` where the cell lacks this modality.
    pub columns: Vec<Option<CellLocation>>,
    /// The mean number of nonzero values in a cell, and at least one. It sets the sizes of samples and blocks,
    /// so it must not depend on how the values are stored.
    pub mean_nonzero_count: usize,
}

impl<'a> Assay<'a> {
    /// An assay of one matrix, whose rows and columns are already in order.
    pub fn from_matrix(values: MatrixView<'a>, features: usize, cells: usize) -> Self {
        let layer = Layer {
            source: LayerSource::Memory(values),
            feature_of_row: (0..features as u32).collect(),
            unmeasured: Vec::new(),
        };
        let columns = (0..cells as u32).map(|column| Some(CellLocation { layer: 0, column }));
        let count_nonzeros =
            |cell| values.get_column(cell).values.iter().filter(|&&value| value != 0.0).count();
        let nonzero_count: usize = (0..cells).into_par_iter().map(count_nonzeros).sum();
        let mean_nonzero_count = nonzero_count.div_ceil(cells.max(1)).max(1);
        Self { feature_count: features, layers: vec![layer], columns: columns.collect(), mean_nonzero_count }
    }

    /// The cells that have this modality.
    pub fn list_present_cells(&self) -> Vec<u32> {
        let cells = 0..self.columns.len() as u32;
        cells.filter(|&cell| self.has_cell(cell)).collect()
    }

    pub fn has_cell(&self, cell: u32) -> bool {
        self.columns[cell as usize].is_some()
    }

    /// The cells that preprocessing is fitted on.
    pub fn sample_cells(&self, rng: &mut Rng) -> Vec<u32> {
        random::sample_items(rng, &self.list_present_cells(), self.count_sampled_cells())
    }

    pub fn count_sampled_cells(&self) -> usize {
        let cell_count = self.columns.iter().flatten().count();
        cell_count.min(MAX_SAMPLE_CELL_COUNT).min(MAX_SAMPLE_NONZERO_COUNT / self.mean_nonzero_count)
    }

    /// A random sample of `cells`, within limits on its number of cells and of nonzero values.
    pub fn sample_among(&self, cells: &[u32], limits: (usize, usize), rng: &mut Rng) -> Vec<u32> {
        let (max_cell_count, max_nonzero_count) = limits;
        random::sample_items(rng, cells, max_cell_count.min(max_nonzero_count / self.mean_nonzero_count))
    }

    /// The number of cells to process at a time.
    pub fn block_size(&self) -> usize {
        let nonzero_count = BLOCK_NONZERO_COUNT.max(BLOCK_NONZERO_COUNT_PER_FEATURE * self.feature_count);
        (nonzero_count / self.mean_nonzero_count).clamp(256, 1 << 16)
    }

    /// Reads those of `cells` that are on disk. Cells in memory stay borrowed.
    pub fn load(&self, cells: &[u32]) -> Result<CellBlock<'_>> {
        let columns: Vec<_> = cells.iter().map(|&cell| self.columns[cell as usize]).collect();
        let mut sorted: Vec<CellLocation> = columns.iter().flatten().copied().collect();
        sorted.sort_unstable();
        sorted.dedup();
        let mut blocks = Vec::new();
        for in_layer in sorted.chunk_by(|a, b| a.layer == b.layer) {
            let LayerSource::Disk(reader) = self.layers[in_layer[0].layer as usize].source else { continue };
            for part in in_layer.chunks(READ_NONZERO_COUNT.div_ceil(self.mean_nonzero_count)) {
                let numbers: Vec<u32> = part.iter().map(|at| at.column).collect();
                blocks.push((part.to_vec(), reader.read(&numbers)?));
            }
        }
        Ok(CellBlock { feature_count: self.feature_count, layers: &self.layers, columns, blocks })
    }

    pub fn is_in_memory(&self) -> bool {
        self.layers.iter().all(|layer| matches!(layer.source, LayerSource::Memory(_)))
    }

    /// The cells that have this modality, in the order in which they are stored.
    pub fn list_cells_in_storage_order(&self) -> Vec<u32> {
        let mut cells = self.list_present_cells();
        cells.sort_by_key(|&cell| self.columns[cell as usize]);
        cells
    }
}
