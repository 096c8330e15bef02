//! Borrowed matrices of counts, in memory or on disk.

use crate::Result;
use crate::rows::visit_pairs;

/// Marks a row of a layer that is none of the assay's features.
pub const UNUSED: u32 = u32::MAX;

/// Whether two rows have the same target. Each is below `target_count`, or is `UNUSED`.
pub(crate) fn has_shared_targets(target_of_row: &[u32], target_count: usize) -> bool {
    let (mut is_seen, mut targets) = (vec![false; target_count], target_of_row.iter());
    targets.any(|&target| target != UNUSED && std::mem::replace(&mut is_seen[target as usize], true))
}

/// A borrowed features x cells matrix, with each cell's values together.
#[derive(Clone, Copy)]
pub enum MatrixView<'a> {
    Sparse { indptr: &'a [i32], rows: &'a [i32], values: &'a [f64] },
    Dense { rows: usize, values: &'a [f64] },
}

/// The values of one cell that may be other than zero.
#[derive(Clone, Copy)]
pub struct ColumnView<'a> {
    /// `None` in a dense matrix.
    pub rows: Option<&'a [i32]>,
    pub values: &'a [f64],
}

impl<'a> MatrixView<'a> {
    #[inline(always)]
    pub fn get_column(self, column: usize) -> ColumnView<'a> {
        match self {
            Self::Sparse { indptr, rows, values } => {
                let range = indptr[column] as usize..indptr[column + 1] as usize;
                ColumnView { rows: Some(&rows[range.clone()]), values: &values[range] }
            }
            Self::Dense { rows, values } => {
                ColumnView { rows: None, values: &values[column * rows..][..rows] }
            }
        }
    }
}

impl ColumnView<'_> {
    /// Visits each `(row, value)`.
    #[inline(always)]
    pub fn visit(self, mut visit: impl FnMut(usize, f64)) {
        match self.rows {
            Some(rows) => rows.iter().zip(self.values).for_each(|(&row, &value)| visit(row as usize, value)),
            None => self.values.iter().enumerate().for_each(|(row, &value)| visit(row, value)),
        }
    }

    /// Visits each `(table[row], value)`.
    #[inline(always)]
    pub fn visit_mapped(self, table: &[u32], visit: impl FnMut(u32, f64)) {
        match self.rows {
            Some(rows) => visit_pairs(rows, self.values, |row| table[row as usize], visit),
            None => visit_pairs(table, self.values, |mapped| mapped, visit),
        }
    }

    /// Whether the rows strictly increase. Unlike `all`, a fold has no early exit, and so is vectorized.
    pub fn has_sorted_rows(self) -> bool {
        let rows = self.rows.unwrap_or_default();
        vectorized!(rows.array_windows().fold(true, |is_sorted, [a, b]| is_sorted & (a < b)))
    }

    /// At least the number of nonzero values. Only a dense column is read for it.
    pub fn bound_nonzero_count(self) -> usize {
        self.rows.map_or_else(|| self.values.iter().filter(|&&value| value != 0.0).count(), <[i32]>::len)
    }

    pub fn sum(self) -> f64 {
        vectorized!(self.values.iter().fold(0.0f64, |sum, &value| sum.algebraic_add(value)))
    }
}

/// Columns that were read from disk, laid out as `MatrixView::Sparse`.
#[derive(Default)]
pub struct Block {
    pub indptr: Vec<i32>,
    pub rows: Vec<i32>,
    pub values: Vec<f64>,
}

/// A matrix that is never held whole.
pub trait BlockReader: Sync {
    /// `columns` are in increasing order.
    fn read(&self, columns: &[u32]) -> Result<Block>;
}

#[derive(Clone, Copy)]
pub enum LayerSource<'a> {
    Memory(MatrixView<'a>),
    Disk(&'a dyn BlockReader),
}

pub struct Layer<'a> {
    pub source: LayerSource<'a>,
    /// Rows that share a feature are added up.
    pub feature_of_row: Vec<u32>,
    /// Features that were not measured in this layer's cells. Other absent features are zero.
    pub unmeasured: Vec<u32>,
}

impl Layer<'_> {
    /// Whether each of the assay's `feature_count` features was measured in this layer's cells.
    pub fn build_measured_mask(&self, feature_count: usize) -> Vec<bool> {
        let mut is_measured = vec![true; feature_count];
        self.unmeasured.iter().for_each(|&feature| is_measured[feature as usize] = false);
        is_measured
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CellLocation {
    pub layer: u32,
    pub column: u32,
}
