//! The tree of groups, with the common offset of each merge.

use compute::random::{Rng, create_rng};
use compute::{AffineMap, Context, Cpu, Result};
use ndarray::Array1;
use rand::RngExt as _;
use rayon::prelude::*;

use super::translation::{MAX_CELL_COUNT, Relation, Translation, shift_cells};
use super::tree::Tree;
use crate::integrate::Components;

/// The cells of each side that a translation is fitted on, in the smallest merges of a large tree. Higher values find
/// smaller shared types, and cost time.
const MIN_CELL_COUNT: usize = 120;

pub struct Hierarchy {
    pub tree: Tree,
    /// One for each merge.
    pub translations: Vec<Translation>,
}

impl Hierarchy {
    /// Fits the merges from the lowest, each on the sample's `cells` as the merges below it left them.
    pub fn fit(
        context: Context<Cpu>,
        tree: Tree,
        mut cells: Components,
        leniency: f32,
        rng: &mut Rng,
    ) -> Result<Self> {
        let (seed, group_count) = (rng.random(), tree.merges.len() + 1);
        let (mut known_sizes, mut translations) = (vec![0.0f32; 2 * group_count], Vec::new());
        for level in tree.list_levels() {
            context.progress.report("Matching batches", translations.len(), tree.merges.len())?;
            let fit_merge = |&index: &usize| {
                let merge = &tree.merges[index];
                let sides = merge.select_sides(&cells, merge.scale_count(MAX_CELL_COUNT).max(MIN_CELL_COUNT));
                let known_size = known_sizes[merge.children[0]].max(known_sizes[merge.children[1]]);
                let rng = &mut create_rng(seed, index as u64);
                Ok((
                    index,
                    known_size,
                    Translation::fit(context, sides.each_ref(), known_size, leniency, rng)?,
                ))
            };
            for (index, known_size, translation) in
                level.par_iter().map(fit_merge).collect::<Result<Vec<_>>>()?
            {
                let merge = &tree.merges[index];
                for (rows, step) in merge.rows.iter().zip(merge.get_steps()) {
                    shift_cells(&mut cells, &(&translation.offset * step), Some(rows));
                }
                let size =
                    if translation.relation == Relation::Aligned { translation.compute_size() } else { 0.0 };
                known_sizes[group_count + index] = known_size.max(size);
                translations.push((index, translation));
            }
        }
        translations.sort_by_key(|entry| entry.0);
        Ok(Self { tree, translations: translations.into_iter().map(|entry| entry.1).collect() })
    }

    pub fn has_batch_effect(&self) -> bool {
        self.translations.iter().any(Translation::has_batch_effect)
    }

    /// Each group's sum of the common offsets above it.
    pub fn sum_translations(&self, column_count: usize) -> Result<Vec<AffineMap>> {
        let compute_terms = |index: usize| {
            Ok(Some(self.tree.merges[index].get_steps().map(|step| &self.translations[index].offset * step)))
        };
        let offsets =
            self.tree.distribute(Array1::zeros(column_count), compute_terms, |term, sum| term + sum)?;
        Ok(offsets.into_iter().map(|offset| AffineMap { matrix: None, offset }).collect())
    }
}
