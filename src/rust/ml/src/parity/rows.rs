//! The parity checks of operations on blocks of columns.

use compute::*;

use super::{ParityRun, Shape};

/// Wider blocks would only make the check slow.
const MAX_BLOCK_WIDTH: usize = 40;

/// Two groups, and some rows in neither.
fn list_groups(row_count: usize) -> Vec<u32> {
    (0..row_count).map(|row| [1, 0, NO_GROUP][row % 3]).collect()
}

impl<B: Backend> ParityRun<'_, B> {
    pub(super) fn check_blocks(&mut self, (row_count, width, _): Shape) -> Result<()> {
        let (backend, width) = (self.backend, width.min(MAX_BLOCK_WIDTH));
        let (mut values, source) =
            (self.draw_normal(row_count + 2, width + 3)?, self.draw_normal(row_count + 5, width + 1)?);
        let indices = Vec::from_iter(
            self.sample_distinct(row_count, row_count + 5).into_iter().map(|row| row as usize),
        );
        for rows in [RowSelection::Range(4..row_count + 4), RowSelection::Indices(&indices)] {
            backend.copy_submatrix(&mut values, (1, 2), &source, (rows, 1..width + 1), -0.5)?;
            self.record("copy_submatrix", &[&values])?;
        }
        for has_matrix in [false, true] {
            let maps = [has_matrix, false].map(|has_matrix| AffineMap {
                matrix: has_matrix.then(|| random::draw_normal(&mut self.rng, (width, width), 0.3)),
                offset: self.draw_values(width).into(),
            });
            backend.apply_affine_maps(&mut values, 2..width + 2, &maps, &list_groups(row_count + 2))?;
            self.record("apply_affine_maps", &[&values])?;
        }
        backend.normalize_blocks(&mut values, &[3, width], &[0.4, 0.01])?;
        self.record("normalize_blocks", &[&values])?;
        for other in [None, Some(&self.draw_normal(row_count + 2, width + 3)?)] {
            self.record("compute_row_distances", &[&backend.compute_row_distances(&values, other)?])?;
        }
        Ok(())
    }

    /// The offsets are small, because rounding decides whether a membership near `MIN_MEMBERSHIP` counts.
    pub(super) fn check_cluster_offsets(&mut self, (row_count, width, depth): Shape) -> Result<()> {
        let (width, cluster_count) = (width.min(MAX_BLOCK_WIDTH), depth.min(100));
        let clusters = &SoftClusters {
            centroids: random::draw_normal(&mut self.rng, (cluster_count, width + 3), 1.0),
            block_norms: random::draw_uniform(&mut self.rng, (2, cluster_count), 1.0) + 3.0,
            temperature: 0.1,
        };
        let present = Self::list_present_blocks(row_count);
        let offsets = ClusterOffsets {
            clusters,
            offsets: &[(); 2].map(|()| random::draw_uniform(&mut self.rng, (cluster_count, width + 3), 0.3)),
            group_of_row: &list_groups(row_count),
            block_widths: &[width, 3],
            present: present.view(),
        };
        let mut values = self.draw_normal(row_count, width + 3)?;
        self.backend.add_cluster_offsets(&mut values, &offsets)?;
        self.record("add_cluster_offsets", &[&values])
    }
}
