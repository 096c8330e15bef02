//! The tree of groups, with the common offset of each merge.

use compute::random::{Rng, create_rng};
use compute::{Context, Cpu, Result};
use ndarray::Array1;
use rand::RngExt as _;
use rayon::prelude::*;

use super::translation::{MAX_CELL_COUNT, MIN_VARIANCE_RATIO, Relation, Translation, shift_cells};
use super::tree::Tree;
use crate::integrate::Components;

/// The cells of each side that a translation is fitted on, in the smallest merges of a large tree. Higher values find
/// smaller shared types, and cost time.
const MIN_CELL_COUNT: usize = 120;
/// Among many merges, some differ by chance. All coincide if they do on average, and no variance ratio exceeds this.
/// Higher values overlook a larger effect in a single batch.
const MAX_CHANCE_RATIO: f32 = 8.0;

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
        let mut translations = Vec::from_iter(translations.into_iter().map(|entry| entry.1));
        let ratios = Array1::from_iter(translations.iter().map(|translation| translation.variance_ratio));
        if ratios.mean().is_some_and(|mean| mean < MIN_VARIANCE_RATIO)
            && ratios.iter().all(|&ratio| ratio < MAX_CHANCE_RATIO)
        {
            translations.iter_mut().for_each(|translation| translation.relation = Relation::Coincident);
        }
        Ok(Self { tree, translations })
    }

    /// Gives local offsets and gains to the merges whose means coincide.
    pub fn assume_batch_effects(&mut self) {
        let coincident =
            self.translations.iter_mut().filter(|translation| translation.relation == Relation::Coincident);
        coincident.for_each(|translation| translation.relation = Relation::Close);
    }

    pub fn has_batch_effect(&self) -> bool {
        self.translations.iter().any(Translation::has_batch_effect)
    }

    /// Each group's sum of the common offsets above it.
    pub fn sum_translations(&self, column_count: usize) -> Result<Vec<Array1<f32>>> {
        let compute_terms = |index: usize| {
            Ok(Some(self.tree.merges[index].get_steps().map(|step| &self.translations[index].offset * step)))
        };
        self.tree.distribute(Array1::zeros(column_count), compute_terms, |term, sum| term + sum)
    }
}
