//! A selection of cells, with their counts in host memory.

use super::{Block, CellLocation, ColumnView, Layer, LayerSource, MatrixView};

/// Some cells of an assay. One that lacks the modality has no entries, and no measured feature.
pub struct CellBlock<'a> {
    pub feature_count: usize,
    pub layers: &'a [Layer<'a>],
    pub columns: Vec<Option<CellLocation>>,
    /// What was read from disk, in the order of its columns.
    pub blocks: Vec<(Vec<CellLocation>, Block)>,
}

impl CellBlock<'_> {
    pub fn cell_count(&self) -> usize {
        self.columns.len()
    }

    /// A cell's entries, by the rows of its own layer.
    #[inline(always)]
    pub fn get_column(&self, at: CellLocation) -> ColumnView<'_> {
        match self.layers[at.layer as usize].source {
            LayerSource::Memory(values) => values.get_column(at.column as usize),
            LayerSource::Disk(_) => {
                let (columns, Block { indptr, rows, values }) =
                    &self.blocks[self.blocks.partition_point(|block| block.0[0] <= at) - 1];
                MatrixView::Sparse { indptr, rows, values }
                    .get_column(columns.partition_point(|&other| other < at))
            }
        }
    }

    /// Visits `(feature, value)` for the block's `cell`, without the rows that are `UNUSED`.
    #[inline(always)]
    pub fn visit_features(&self, cell: usize, mut visit: impl FnMut(usize, f64)) {
        let Some(location) = self.columns[cell] else { return };
        let feature_of_row = &self.layers[location.layer as usize].feature_of_row[..];
        let feature_count = self.feature_count;
        self.get_column(location).visit_mapped(feature_of_row, |feature, value| {
            if (feature as usize) < feature_count {
                visit(feature as usize, value);
            }
        });
    }
}
