//! Aligns each batch of a query with a head's prototypes.

use std::collections::BTreeMap;

use compute::cpu::multiply_matrices;
use compute::rows::gather_rows;
use compute::{Progress, Result};
use ml::regression::smoother::project_to_sphere;
use ndarray::{Array1, Array2};

use super::model::{Head, HeadInputs};
use super::take_evenly;
use crate::integrate::ClusterAssignments;

impl Head {
    /// Subtracts one offset per batch from the profiles, and from each member's inputs.
    pub fn align_batches(
        &self,
        encoded: &mut HeadInputs,
        batch_of_row: impl Iterator<Item = u32>,
        progress: &Progress,
    ) -> Result<()> {
        let prototypes = &self.prototypes;
        let (options, smoother) = (&prototypes.alignment, &prototypes.smoother);
        let mut rows_by_batch = BTreeMap::<u32, Vec<usize>>::new();
        batch_of_row.enumerate().for_each(|(row, batch)| rows_by_batch.entry(batch).or_default().push(row));
        for rows in rows_by_batch.values() {
            progress.check()?;
            let sample = take_evenly(rows, options.max_sample_size);
            let profiles = gather_rows(encoded.profiles.view(), &sample);
            let assign = |offset: &Array1<f32>| {
                let directions = project_to_sphere((&profiles - offset).view());
                let similarities = multiply_matrices(directions.view(), smoother.centroids.t());
                ClusterAssignments::new(similarities, smoother.fractions.view(), options)
            };
            let fit_offset = |assignments: &ClusterAssignments, values: &Array2<f32>, means: &Array2<f32>| {
                assignments.fit_offset(values.view(), means.view(), options)
                    * assignments.compute_shrinkage(smoother.centroids.view(), options)
            };
            let mut assignments = assign(&Array1::zeros(profiles.ncols()));
            for _ in 1..options.iteration_count {
                assignments = assign(&fit_offset(&assignments, &profiles, &prototypes.profiles));
            }
            let means =
                self.members.iter().map(|member| &member.prototype_inputs).chain([&prototypes.profiles]);
            for (values, means) in encoded.inputs.iter_mut().chain([&mut encoded.profiles]).zip(means) {
                let offset = fit_offset(&assignments, &gather_rows(values.view(), &sample), means);
                rows.iter().for_each(|&row| values.row_mut(row).scaled_add(-1.0, &offset));
            }
        }
        Ok(())
    }
}
