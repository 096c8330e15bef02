//! Operations on each row of a matrix of cells. A block is the columns of one modality.

use std::ops::Range;

use super::{DeviceMatrix, MatrixBackend};
use crate::{AffineMap, ClusterOffsets, Result, RowSelection};

pub trait RowBackend: MatrixBackend {
    /// Writes `scale` times the `rows` and `columns` of `source` to `out`, from the row and column `corner`.
    fn copy_submatrix(
        &self,
        out: &mut Self::Matrix,
        corner: (usize, usize),
        source: &Self::Matrix,
        selection: (RowSelection, Range<usize>),
        scale: f32,
    ) -> Result<()>;

    /// Applies to the `columns` of each row the map that `map_of_row` names, unless that is `NO_GROUP`.
    fn apply_affine_maps(
        &self,
        values: &mut Self::Matrix,
        columns: Range<usize>,
        maps: &[AffineMap],
        map_of_row: &[u32],
    ) -> Result<()>;

    /// Divides each block `x` of each row by `sqrt(|x|^2 + offset)`, with one of `offsets` for each block.
    fn normalize_blocks(
        &self,
        values: &mut Self::Matrix,
        block_widths: &[usize],
        offsets: &[f32],
    ) -> Result<()>;

    /// Rows x 1: the squared distance between the rows of `left` and of `right`, or their squared norms without it.
    fn compute_row_distances(
        &self,
        left: &Self::Matrix,
        right: Option<&Self::Matrix>,
    ) -> Result<Self::Matrix>;

    /// Adds to each row the offsets of its group, weighted by its memberships, and zeroes its missing blocks.
    fn add_cluster_offsets(&self, values: &mut Self::Matrix, offsets: &ClusterOffsets) -> Result<()>;

    fn select_rows(&self, source: &Self::Matrix, rows: RowSelection) -> Result<Self::Matrix> {
        let mut out = self.zeros(rows.count_rows(), source.ncols())?;
        self.copy_submatrix(&mut out, (0, 0), source, (rows, 0..source.ncols()), 1.0).map(|()| out)
    }

    /// `scale` times the `columns` of `source`.
    fn select_columns(
        &self,
        source: &Self::Matrix,
        columns: Range<usize>,
        scale: f32,
    ) -> Result<Self::Matrix> {
        let mut out = self.zeros(source.nrows(), columns.len())?;
        let selection = (RowSelection::Range(0..source.nrows()), columns);
        self.copy_submatrix(&mut out, (0, 0), source, selection, scale).map(|()| out)
    }

    /// Copies all of `source` to `out`, from the row and column `corner`.
    fn paste_matrix(
        &self,
        out: &mut Self::Matrix,
        corner: (usize, usize),
        source: &Self::Matrix,
    ) -> Result<()> {
        self.copy_submatrix(
            out,
            corner,
            source,
            (RowSelection::Range(0..source.nrows()), 0..source.ncols()),
            1.0,
        )
    }
}
