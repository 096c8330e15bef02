//! Size-factor normalization of counts.

use compute::counts::{ColumnScaling, CountTransform, FeatureTerms};
use compute::cpu::normalize_counts;
use compute::{Backend, Cpu, CsrMatrix, Result};

use super::Normalization;
use super::feature_statistics::FeatureStatistics;
use crate::assay::{Assay, CellBlock, Layer, LoadedCells, Panels};

const TARGET_DEPTH: f64 = 1e4;

#[derive(Clone, Debug)]
pub struct Normalizer {
    pub normalization: Normalization,
    /// Each feature's mean contribution to the size of a training cell.
    pub feature_means: Vec<f32>,
    /// The features that sizes are computed from.
    pub size_factor_mask: Vec<bool>,
    /// The total that log normalization and TF-IDF scale each cell to.
    pub target_depth: f64,
}

pub struct NormalizedMatrix {
    /// Cells x the requested features.
    pub rows: CsrMatrix,
    pub panels: Panels,
}

impl Normalizer {
    /// Sizes come from the features that every training panel has. Fits on the `sample` of the assay's cells, on the CPU.
    pub fn fit(assay: &Assay, sample: &[u32], normalization: Normalization) -> Result<Self> {
        let cells = LoadedCells::new(&Cpu, assay, sample)?;
        Self::from_statistics(&cells, &FeatureStatistics::compute(&cells)?, normalization)
    }

    pub fn from_statistics<B: Backend>(
        cells: &LoadedCells<B>,
        FeatureStatistics { means, cell_counts, .. }: &FeatureStatistics,
        normalization: Normalization,
    ) -> Result<Self> {
        let feature_means = if normalization.has_log_size() {
            let sums = cells.sum_features(FeatureTerms::Log1p)?.into_iter().zip(cell_counts);
            sums.map(|([sum, _], count)| (sum / count.max(1.0)) as f32).collect()
        } else {
            means.iter().map(|&mean| mean as f32).collect()
        };
        let mut size_factor_mask: Vec<bool> =
            cell_counts.iter().map(|&count| count == cells.cells.len() as f64).collect();
        if !size_factor_mask.contains(&true) {
            size_factor_mask.fill(true);
        }
        Ok(Self { normalization, feature_means, size_factor_mask, target_depth: TARGET_DEPTH })
    }

    /// For `LogProfile`, with sizes over the selected `features`. The logarithm of each mean count stands in for
    /// the mean logarithm, since only the fraction that a panel measures is computed from it.
    pub fn for_profiles(statistics: &FeatureStatistics, features: &[u32]) -> Self {
        let mut size_factor_mask = vec![false; statistics.means.len()];
        features.iter().for_each(|&feature| size_factor_mask[feature as usize] = true);
        let feature_means = statistics.means.iter().map(|mean| mean.ln_1p() as f32).collect();
        Self {
            normalization: Normalization::LogProfile,
            feature_means,
            size_factor_mask,
            target_depth: TARGET_DEPTH,
        }
    }

    pub fn feature_count(&self) -> usize {
        self.feature_means.len()
    }

    pub fn list_features(&self) -> Vec<u32> {
        (0..self.feature_count() as u32).collect()
    }

    /// The transform of the cells of `layers` to the columns `features`.
    pub fn build_transform<'a>(
        &'a self,
        layers: &[Layer],
        features: &[u32],
        scaling: Option<ColumnScaling<'a>>,
    ) -> CountTransform<'a> {
        let size_weights = Vec::from_iter(self.size_factor_mask.iter().map(|&is_used| f32::from(is_used)));
        let invert_mean = |&feature: &u32| match self.feature_means[feature as usize] {
            mean if mean > 0.0 => 1.0 / mean,
            _ => 1.0,
        };
        CountTransform {
            normalization: self.normalization,
            target_depth: self.target_depth,
            size_corrections: self.compute_size_corrections(layers, &size_weights),
            size_weights,
            features: features.to_vec(),
            column_factors: (self.normalization == Normalization::TfIdf)
                .then(|| features.iter().map(invert_mean).collect()),
            scaling,
        }
    }

    /// For each layer, the factor that scales a sum with these `weights` up for the features that it lacks.
    pub fn compute_size_corrections(&self, layers: &[Layer], weights: &[f32]) -> Vec<f64> {
        let sum_means = |is_measured: Vec<bool>| -> f64 {
            let terms = self.feature_means.iter().zip(weights).zip(is_measured);
            terms.map(|((mean, weight), is_measured)| f64::from(mean * weight * f32::from(is_measured))).sum()
        };
        let total = sum_means(vec![true; self.feature_count()]);
        let ratios =
            layers.iter().map(|layer| total / sum_means(layer.build_measured_mask(self.feature_count())));
        ratios.map(|ratio| if ratio.is_finite() { ratio } else { 1.0 }).collect()
    }

    /// The normalized `features` of `cells`, in host memory.
    pub fn normalize(&self, cells: &CellBlock, features: &[u32]) -> NormalizedMatrix {
        NormalizedMatrix::new(cells, &self.build_transform(cells.layers, features, None))
    }
}

impl NormalizedMatrix {
    pub fn new(cells: &CellBlock, transform: &CountTransform) -> Self {
        Self {
            rows: normalize_counts(cells, transform),
            panels: Panels::from_cells(cells, &transform.features),
        }
    }
}
