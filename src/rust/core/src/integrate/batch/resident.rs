//! All cells, in the device's memory. A step is fitted on their sample, and applied to every cell by its group.

use std::ops::Range;

use compute::{AffineMap, Backend, ClusterOffsets, Result, SoftClusters};
use ndarray::Array2;

use super::design::Groups;
use crate::integrate::Components;

pub struct ResidentCells<'a, B: Backend> {
    pub backend: &'a B,
    pub components: &'a mut Components<B::Matrix>,
    pub groups: &'a Groups,
    pub sample: &'a [usize],
}

impl<B: Backend> ResidentCells<'_, B> {
    pub fn download_sample(&self) -> Result<Components> {
        self.components.download_cells(self.backend, self.sample)
    }

    /// `build_map(group, columns, modality)` maps as many of a modality's leading columns as its offset has.
    pub fn apply_maps(&mut self, build_map: impl Fn(usize, Range<usize>, usize) -> AffineMap) -> Result<()> {
        for modality in self.components.modalities() {
            let columns = self.components.columns(modality);
            let maps = Vec::from_iter(
                (0..self.groups.count_groups()).map(|group| build_map(group, columns.clone(), modality)),
            );
            let groups =
                self.components.list_measured_groups(modality, |cell| self.groups.group_of_cell[cell]);
            let columns = columns.start..columns.start + maps[0].offset.len();
            self.backend.apply_affine_maps(&mut self.components.values, columns, &maps, &groups)?;
        }
        Ok(())
    }

    /// `offsets` are clusters x columns, for each group.
    pub fn add_offsets(&mut self, clusters: &SoftClusters, offsets: &[Array2<f32>]) -> Result<()> {
        let Components { values, widths, present, .. } = &mut *self.components;
        let group_of_row = &self.groups.group_of_cell;
        let operands =
            ClusterOffsets { clusters, offsets, group_of_row, block_widths: widths, present: present.view() };
        self.backend.add_cluster_offsets(values, &operands)
    }
}
