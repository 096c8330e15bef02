//! Batch effects in values that were measured on the corrected cells, such as a predictor's targets.

use compute::Result;
use ndarray::{Array1, Array2, Axis};

use super::clusters::ClusterSums;
use super::condition::fit_condition_effect;
use super::contrast::Contrast;
use super::design::{Design, Groups};
use super::hierarchy::Hierarchy;
use super::refinement::split_offsets;
use super::translation::Relation;

/// Which cells of different batches are comparable.
pub struct BatchMatching {
    pub(super) groups: Groups,
    pub(super) hierarchy: Hierarchy,
    pub(super) cluster_of_cell: Vec<u32>,
}

impl BatchMatching {
    /// The cell's combination of batch levels and condition.
    pub fn get_group(&self, cell: u32) -> u32 {
        self.groups.group_of_cell[cell as usize]
    }

    /// Fits the common and local offsets of each merge on the `train_rows` of `values`, and subtracts them from
    /// every row. `cells` has the cell of each row. Merges of disjoint batches have no offsets.
    pub fn remove_offsets(
        &self,
        design: &Design,
        values: &mut Array2<f32>,
        cells: &[u32],
        train_rows: &[u32],
    ) -> Result<()> {
        let locate = |row: usize| {
            [&self.groups.group_of_cell, &self.cluster_of_cell]
                .map(|levels| levels[cells[row] as usize] as usize)
        };
        let shape = (Design::count_levels(&self.cluster_of_cell), values.ncols());
        let (mut sums, mut squares) = (vec![ClusterSums::zeros(shape); self.groups.count_groups()], 0.0);
        for &row in train_rows {
            let ([group, cluster], values) = (locate(row as usize), values.row(row as usize));
            sums[group].sums.row_mut(cluster).scaled_add(1.0, &values);
            sums[group].counts.row_mut(cluster).mapv_inplace(|count| count + 1.0);
            squares += f64::from(values.dot(&values));
        }
        let mut residual_count = train_rows.len();
        for group in &sums {
            squares -= f64::from((group.compute_means() * &group.sums).sum());
            residual_count -= group.compute_sizes().iter().filter(|&&size| size > 0.0).count();
        }
        let scatter = (squares.max(0.0) / residual_count.max(1) as f64) as f32;

        let Hierarchy { tree, translations } = &self.hierarchy;
        let sums = tree.accumulate(sums, ClusterSums::add);
        let fit_merge = |index: usize| {
            let merge = &tree.merges[index];
            let sides = merge.children.map(|child| &sums[child]);
            let mut contrast = Contrast::new(sides);
            let (offset, _) = contrast.fit_common_offset(Array1::zeros(shape.1), scatter);
            // The James-Stein factor, which is zero for an offset that sampling explains.
            let variance = scatter / (contrast.compute_sizes().sum() + 1e-20);
            let offset = &offset * (1.0 - variance / (offset.dot(&offset) + 1e-20)).max(0.0);
            contrast.differences -= &offset;
            let inlier_weights = contrast.compute_inlier_weights(offset.dot(&offset), scatter);
            let ([first, second], steps) =
                (split_offsets(contrast.shrink(&inlier_weights), sides), merge.get_steps());
            [first + &offset * steps[0], second + &offset * steps[1]]
        };
        let compute_terms =
            |index: usize| Ok((translations[index].relation != Relation::Disjoint).then(|| fit_merge(index)));
        let mut offsets = tree.distribute(Array2::zeros(shape), compute_terms, |term, sum| term + sum)?;
        let sum_displacements = |(offsets, ClusterSums { counts, .. }): (&Array2<f32>, &ClusterSums)| {
            ClusterSums { sums: offsets * counts, counts: counts.clone() }
        };
        let displacements = Vec::from_iter(offsets.iter().zip(&sums).map(sum_displacements));
        if let Some(effect) = fit_condition_effect(design, &self.groups, &displacements) {
            offsets.iter_mut().zip(effect.offsets).for_each(|(offsets, effect)| *offsets += &effect);
        }
        for (row, mut values) in values.axis_iter_mut(Axis(0)).enumerate() {
            let [group, cluster] = locate(row);
            values += &offsets[group].row(cluster);
        }
        Ok(())
    }
}
