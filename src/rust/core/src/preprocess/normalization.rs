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
    /// The features that sizes are computed from: those that every training panel has.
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
    /// Fits on the `sample` of the assay's cells, on the CPU.
    pub fn fit(assay: &Assay, sample: &[u32], normalization: Normalization) -> Result<Self> {
        let cells = LoadedCells::new(&Cpu, assay, sample)?;
        Self::from_statistics(&cells, &FeatureStatistics::compute(&cells, None)?, normalization)
    }

    pub(super) fn from_statistics<B: Backend>(
        cells: &LoadedCells<B>,
        FeatureStatistics { moment_sums, cell_counts, .. }: &FeatureStatistics,
        normalization: Normalization,
    ) -> Result<Self> {
        let sums = if normalization.has_log_size() {
            &cells.sum_features(FeatureTerms::Log1p)?
        } else {
            moment_sums
        };
        let feature_means =
            sums.iter().zip(cell_counts).map(|([sum, _], count)| (sum / count.max(1.0)) as f32).collect();
        let mut size_factor_mask: Vec<bool> =
            cell_counts.iter().map(|&count| count == cells.cells.len() as f64).collect();
        if !size_factor_mask.contains(&true) {
            size_factor_mask.fill(true);
        }
        Ok(Self { normalization, feature_means, size_factor_mask, target_depth: TARGET_DEPTH })
    }

    pub fn features(&self) -> usize {
        self.feature_means.len()
    }

    pub fn list_features(&self) -> Vec<u32> {
        (0..self.features() as u32).collect()
    }

    /// The transform of the cells of `layers` to the columns `features`.
    pub fn build_transform<'a>(
        &'a self,
        layers: &[Layer],
        features: &[u32],
        scaling: Option<ColumnScaling<'a>>,
    ) -> CountTransform<'a> {
        let get_size_mean = |feature: usize| {
            f64::from(self.feature_means[feature] * f32::from(self.size_factor_mask[feature]))
        };
        let sum_size_means = |is_measured: Vec<bool>| -> f64 {
            (0..self.features()).filter(|&feature| is_measured[feature]).map(get_size_mean).sum()
        };
        let total = sum_size_means(vec![true; self.features()]);
        // A cell's size is scaled up for the features of `size_factor_mask` that its layer lacks.
        let compute_correction = |layer: &Layer| {
            let is_measured = layer.build_measured_mask(self.features());
            Some(total / sum_size_means(is_measured)).filter(|ratio| ratio.is_finite()).unwrap_or(1.0)
        };
        let invert_mean = |&feature: &u32| match self.feature_means[feature as usize] {
            mean if mean > 0.0 => 1.0 / mean,
            _ => 1.0,
        };
        CountTransform {
            normalization: self.normalization,
            target_depth: self.target_depth,
            size_mask: &self.size_factor_mask,
            size_corrections: layers.iter().map(compute_correction).collect(),
            features: features.to_vec(),
            column_factors: (self.normalization == Normalization::TfIdf)
                .then(|| features.iter().map(invert_mean).collect()),
            scaling,
        }
    }

    /// The normalized `features` of `cells`, in host memory.
    pub fn normalize(&self, cells: &CellBlock, features: &[u32]) -> NormalizedMatrix {
        NormalizedMatrix::new(cells, &self.build_transform(cells.layers, features, None))
    }
}

impl NormalizedMatrix {
    pub(super) fn new(cells: &CellBlock, transform: &CountTransform) -> Self {
        Self {
            rows: normalize_counts(cells, transform),
            panels: Panels::from_cells(cells, &transform.features),
        }
    }
}
