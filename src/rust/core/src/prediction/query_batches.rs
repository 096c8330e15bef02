//! Aligns each batch of a query with a head's prototypes.

use std::collections::BTreeMap;

use compute::rows::gather_rows;
use compute::{Context, Cpu, Result};
use ml::regression::smoother::project_to_sphere;

use super::model::{Head, HeadInputs, Prototypes};
use crate::integrate::QueryAlignment;

impl Head {
    /// Subtracts one offset per batch from the profiles, and from each member's inputs.
    pub fn align_batches(
        &self,
        encoded: &mut HeadInputs,
        batch_of_row: impl Iterator<Item = u32>,
        context: Context<Cpu>,
    ) -> Result<()> {
        let Prototypes { smoother, profiles: profile_means, .. } = &self.prototypes;
        let mut rows_by_batch = BTreeMap::<u32, Vec<usize>>::new();
        batch_of_row.enumerate().for_each(|(row, batch)| rows_by_batch.entry(batch).or_default().push(row));
        for rows in rows_by_batch.values() {
            context.progress.check()?;
            let sample = QueryAlignment::sample_rows(rows);
            let profiles = gather_rows(encoded.profiles.view(), &sample);
            let locate = |alignment: Option<&QueryAlignment>| match alignment {
                Some(alignment) => project_to_sphere(
                    (&profiles - alignment.fit_offset(profiles.view(), profile_means.view())).view(),
                ),
                None => project_to_sphere(profiles.view()),
            };
            let clusters = (smoother.centroids.view(), smoother.fractions.view());
            let Some(alignment) = QueryAlignment::fit(context, clusters, locate)? else { continue };
            let means = self.members.iter().map(|member| &member.prototype_inputs).chain([profile_means]);
            for (values, means) in encoded.inputs.iter_mut().chain([&mut encoded.profiles]).zip(means) {
                let offset = alignment.fit_offset(gather_rows(values.view(), &sample).view(), means.view());
                rows.iter().for_each(|&row| values.row_mut(row).scaled_add(-1.0, &offset));
            }
        }
        Ok(())
    }
}
