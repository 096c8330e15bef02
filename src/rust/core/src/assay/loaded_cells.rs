//! Some cells of an assay, with their counts in a device's memory.

use compute::counts::FeatureTerms;
use compute::{Backend, Result};

use super::{Assay, Panels};

pub struct LoadedCells<'a, B: Backend> {
    pub backend: &'a B,
    pub assay: &'a Assay<'a>,
    /// The assay's index of each row of `counts`.
    pub cells: Vec<u32>,
    pub counts: B::Counts<'a>,
}

impl<'a, B: Backend> LoadedCells<'a, B> {
    pub fn new(backend: &'a B, assay: &'a Assay<'a>, cells: &[u32]) -> Result<Self> {
        Ok(Self { backend, assay, cells: cells.to_vec(), counts: backend.upload_counts(assay.load(cells)?)? })
    }

    pub fn sum_features(&self, terms: FeatureTerms) -> Result<Vec<[f64; 2]>> {
        self.backend.sum_features(&self.counts, &Vec::from_iter(0..self.cells.len()), terms)
    }

    pub fn find_panels(&self, features: &[u32]) -> Panels {
        Panels::from_assay(self.assay, self.cells.iter().map(|&cell| cell as usize), features)
    }

    /// For each feature, the number of cells in which it was measured.
    pub fn count_measured_cells(&self) -> Vec<f64> {
        let mut layer_sizes = vec![0.0; self.assay.layers.len()];
        let locations = self.cells.iter().filter_map(|&cell| self.assay.columns[cell as usize]);
        locations.for_each(|location| layer_sizes[location.layer as usize] += 1.0);
        let mut counts = vec![layer_sizes.iter().sum(); self.assay.feature_count];
        for (layer, size) in self.assay.layers.iter().zip(layer_sizes).filter(|layer| layer.1 > 0.0) {
            layer.unmeasured.iter().for_each(|&feature| counts[feature as usize] -= size);
        }
        counts
    }
}
