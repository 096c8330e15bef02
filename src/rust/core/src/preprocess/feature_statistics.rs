//! Each feature's moments, from one pass over the cells.

use compute::counts::FeatureTerms;
use compute::{Backend, Result};
use ml::linalg::Moments;

use crate::assay::LoadedCells;

/// Cells in which a feature is unmeasured are left out.
pub struct FeatureStatistics {
    pub means: Vec<f64>,
    pub variances: Vec<f64>,
    pub cell_counts: Vec<f64>,
}

impl FeatureStatistics {
    pub fn compute<B: Backend>(cells: &LoadedCells<B>) -> Result<Self> {
        let cell_counts = cells.count_measured_cells();
        let sums = cells.sum_features(FeatureTerms::Moments)?.into_iter().zip(&cell_counts);
        let moments = sums.map(|(sums, &cell_count)| Moments::new(sums, cell_count));
        let (means, variances) = moments.map(|Moments { mean, variance }| (mean, variance)).unzip();
        Ok(Self { means, variances, cell_counts })
    }
}
