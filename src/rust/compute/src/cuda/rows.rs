//! `RowBackend` as kernel launches.

use std::ops::Range;

use ndarray::Array2;

use super::Cuda;
use super::launch::*;
use super::memory::{Buffer, Matrix};
use super::source::SOFT_CLUSTERS;
use crate::*;

impl Cuda {
    /// Uploads a group for each row of `values`.
    fn upload_groups(&self, group_of_row: &[u32], group_count: usize, values: &Matrix) -> Result<Buffer> {
        assert_eq!(group_of_row.len(), values.row_count);
        // `NO_GROUP` wraps to zero.
        assert!(group_of_row.iter().map(|group| group.wrapping_add(1)).max() <= Some(group_count as u32));
        self.queue.upload_buffer(group_of_row)
    }

    /// Uploads the values of all `parts` in row-major order, which must number `count`.
    fn upload_flattened<'a>(
        &self,
        parts: impl Iterator<Item: IntoIterator<Item = &'a f32>>,
        count: usize,
    ) -> Result<Buffer> {
        let values = Vec::from_iter(parts.flatten().copied());
        assert_eq!(values.len(), count);
        self.queue.upload_buffer(&values)
    }
}

impl RowBackend for Cuda {
    fn copy_submatrix(
        &self,
        out: &mut Matrix,
        (first_row, first_column): (usize, usize),
        source: &Matrix,
        (rows, columns): (RowSelection, Range<usize>),
        scale: f32,
    ) -> Result<()> {
        let (row_count, width, out_width) = (rows.count_rows(), columns.len(), out.column_count);
        assert!(first_row + row_count <= out.row_count && first_column + width <= out_width);
        let (rows, source_rows) = match rows {
            RowSelection::Range(rows) => (None, rows),
            RowSelection::Indices(rows) => (Some(self.queue.upload_rows(rows, source.row_count)?), 0..0),
        };
        assert!(source_rows.end <= source.row_count && columns.end <= source.column_count);
        launch!(
            self,
            copy_submatrix[blocks_for_threads(row_count * width)](
                out,
                source,
                rows.as_ref(),
                first_row * out_width + first_column,
                out_width,
                source_rows.start,
                columns.start,
                source.column_count,
                row_count * width,
                width,
                scale
            )
        );
        Ok(())
    }

    fn apply_affine_maps(
        &self,
        values: &mut Matrix,
        columns: Range<usize>,
        maps: &[AffineMap],
        map_of_row: &[u32],
    ) -> Result<()> {
        let (width, (row_count, column_count)) = (columns.len(), values.dim());
        assert!(columns.end <= column_count);
        let (mut original, mut matrices) = (None, None);
        if maps.iter().any(|map| map.matrix.is_some()) {
            let identity = Array2::eye(width);
            let parts = maps.iter().map(|map| map.matrix.as_ref().unwrap_or(&identity));
            matrices = Some(self.upload_flattened(parts, maps.len() * width * width)?);
            original = Some(self.select_columns(values, columns.clone(), 1.0)?);
        }
        let offsets = self.upload_flattened(maps.iter().map(|map| &map.offset), maps.len() * width)?;
        let (map_of_row, count) = (self.upload_groups(map_of_row, maps.len(), values)?, row_count * width);
        let (original, matrices) = (original.as_ref(), matrices.as_ref());
        launch!(
            self,
            apply_affine_maps[blocks_for_threads(count)](
                values,
                original,
                matrices,
                &offsets,
                &map_of_row,
                count,
                width,
                columns.start,
                column_count
            )
        );
        Ok(())
    }

    fn normalize_blocks(&self, values: &mut Matrix, block_widths: &[usize], offsets: &[f32]) -> Result<()> {
        let (row_count, block_count) = (values.row_count, block_widths.len());
        assert_eq!((block_widths.iter().sum(), offsets.len()), (values.column_count, block_count));
        let (starts, offsets) =
            (self.queue.upload_offsets(block_widths)?, self.queue.upload_buffer(offsets)?);
        launch!(
            self,
            normalize_blocks[blocks_for_threads(row_count * block_count)](
                values,
                &starts,
                &offsets,
                row_count,
                block_count
            )
        );
        Ok(())
    }

    fn compute_row_distances(&self, left: &Matrix, right: Option<&Matrix>) -> Result<Matrix> {
        assert!(right.is_none_or(|right| right.dim() == left.dim()));
        let ((row_count, width), mut out) = (left.dim(), self.queue.allocate_matrix(left.row_count, 1)?);
        launch!(
            self,
            compute_row_distances[blocks_for_threads(row_count)](&mut out, left, right, row_count, width)
        );
        Ok(out)
    }

    fn add_cluster_offsets(&self, values: &mut Matrix, operands: &ClusterOffsets) -> Result<()> {
        let ClusterOffsets { clusters, offsets, group_of_row, block_widths, present } = operands;
        let ((cluster_count, column_count), block_count) = (clusters.centroids.dim(), block_widths.len());
        let row_count = values.row_count;
        assert_eq!([column_count, block_widths.iter().sum()], [values.column_count; 2]);
        assert_eq!(
            [present.dim(), clusters.block_norms.dim()],
            [(row_count, block_count), (block_count, cluster_count)]
        );
        check_limit(cluster_count, SOFT_CLUSTERS, "soft clusters")?;
        let groups = self.upload_groups(group_of_row, offsets.len(), values)?;
        launch!(
            self,
            add_cluster_offsets[blocks_for_warps(row_count)](
                values,
                &self.upload(clusters.centroids.t())?,
                &self.upload(clusters.block_norms.view())?,
                &self.upload_flattened(offsets.iter(), offsets.len() * cluster_count * column_count)?,
                &groups,
                &self.queue.upload_offsets(block_widths)?,
                &self.upload(present.mapv(f32::from))?,
                row_count,
                block_count,
                cluster_count,
                clusters.temperature
            )
        );
        Ok(())
    }
}
