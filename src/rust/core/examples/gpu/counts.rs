//! Simulated RNA and protein counts in R's sparse format, generated in parallel.

use compute::random::{self, hash_counter};
use neuromdavis_core::assay::{Assay, MatrixView};
use rayon::prelude::*;

const TYPE_COUNT: usize = 16;
const QUANTILE_COUNT: usize = 1 << 17;

#[derive(Clone)]
pub struct Counts {
    pub feature_count: usize,
    pub indptr: Vec<i32>,
    pub indices: Vec<i32>,
    pub values: Vec<f64>,
}

impl Counts {
    /// Draws `depth` molecules per cell from its type's log-normal expression profile, by stratified sampling.
    pub fn simulate(cell_count: usize, feature_count: usize, depth: usize) -> Self {
        let rng = &mut random::create_rng(1, 0);
        let baseline = random::draw_normal(rng, (1, feature_count), 1.8);
        let profiles = (random::draw_normal(rng, (TYPE_COUNT, feature_count), 0.6) + baseline).exp();
        let tabulate_quantiles = |profile: ndarray::ArrayView1<f32>| {
            let (mut features, mut cumulative, total) = (Vec::new(), 0.0, profile.sum());
            for (feature, expression) in (0..).zip(profile) {
                cumulative += expression / total;
                features.resize((cumulative * QUANTILE_COUNT as f32) as usize, feature);
            }
            features.resize(QUANTILE_COUNT, feature_count as i32 - 1);
            features
        };
        let quantiles: Vec<Vec<i32>> = profiles.rows().into_iter().map(tabulate_quantiles).collect();
        let draw_molecules = |cell: usize| -> Vec<i32> {
            let key = hash_counter(1, cell as u32);
            let quantiles = &quantiles[key as usize % TYPE_COUNT];
            let draw = |i| {
                quantiles
                    [(i * QUANTILE_COUNT + hash_counter(key, i as u32) as usize % QUANTILE_COUNT) / depth]
            };
            (0..depth).map(draw).collect()
        };
        let count_features = |cell| draw_molecules(cell).chunk_by(i32::eq).count();
        let lengths: Vec<usize> = (0..cell_count).into_par_iter().map(count_features).collect();
        let entry_count = lengths.iter().sum();
        let (mut indptr, mut indices, mut values) = (vec![0], vec![0; entry_count], vec![0.0; entry_count]);
        let (mut remaining, mut columns) = ((&mut indices[..], &mut values[..]), Vec::new());
        for length in lengths {
            indptr.push(indptr[columns.len()] + length as i32);
            columns.extend(remaining.0.split_off_mut(..length).zip(remaining.1.split_off_mut(..length)));
        }
        columns.into_par_iter().enumerate().for_each(|(cell, (indices, values))| {
            for (entry, run) in draw_molecules(cell).chunk_by(i32::eq).enumerate() {
                (indices[entry], values[entry]) = (run[0], run.len() as f64);
            }
        });
        Self { feature_count, indptr, indices, values }
    }

    pub fn count_entries(&self) -> usize {
        self.values.len()
    }

    pub fn as_assay(&self) -> Assay<'_> {
        let view = MatrixView::Sparse { indptr: &self.indptr, rows: &self.indices, values: &self.values };
        Assay::from_matrix(view, self.feature_count, self.indptr.len() - 1)
    }
}
