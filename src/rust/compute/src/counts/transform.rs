//! The parameters of operations on counts.

use serde::{Deserialize, Serialize};

use super::UNUSED;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Normalization {
    /// log1p of counts per 10,000.
    LogNormalize,
    /// Seurat's centered log ratio within each cell: log1p of counts over the cell's geometric mean.
    Clr,
    /// log1p of counts.
    Log,
    /// log1p of counts per 10,000 times the feature's inverse document frequency.
    TfIdf,
    Identity,
    /// log1p of counts, over the cell's sum of those logarithms. Its expectation hardly depends on depth.
    LogProfile,
}

impl Normalization {
    /// Whether a cell's size is the sum of log1p of its counts, not of its counts.
    #[inline(always)]
    pub fn has_log_size(self) -> bool {
        matches!(self, Self::Clr | Self::LogProfile)
    }
}

/// Maps each cell's counts to a sparse row: normalization, feature selection, and optionally scaling.
pub struct CountTransform<'a> {
    pub normalization: Normalization,
    /// The total that log normalization and TF-IDF scale each cell to.
    pub target_depth: f64,
    /// Each feature's weight in a cell's size.
    pub size_weights: Vec<f32>,
    /// For each layer, the factor on its cells' sizes.
    pub size_corrections: Vec<f64>,
    /// The feature of each output column.
    pub features: Vec<u32>,
    /// Each column's inverse document frequency, under TF-IDF.
    pub column_factors: Option<Vec<f32>>,
    pub scaling: Option<ColumnScaling<'a>>,
}

impl CountTransform<'_> {
    /// Each feature's output column, or `UNUSED`.
    pub(crate) fn list_feature_columns(&self) -> Vec<u32> {
        let mut columns = vec![UNUSED; self.size_weights.len()];
        (0..).zip(&self.features).for_each(|(column, &feature)| columns[feature as usize] = column);
        columns
    }

    pub(crate) fn count_size_features(&self) -> usize {
        self.size_weights.iter().filter(|&&weight| weight > 0.0).count()
    }
}

/// Multiplies each column, and then clips it from above.
#[derive(Clone, Copy)]
pub struct ColumnScaling<'a> {
    pub multipliers: &'a [f32],
    pub limits: &'a [f32],
}

impl ColumnScaling<'_> {
    #[inline(always)]
    pub fn scale(self, column: usize, value: f32) -> f32 {
        (value * self.multipliers[column]).min(self.limits[column])
    }
}

#[derive(Clone, Copy)]
pub enum SparseScaling<'a> {
    Columns(ColumnScaling<'a>),
    /// A multiplier for each row.
    Rows(&'a [f32]),
}

/// The two terms that a nonzero value `x` adds to its feature's sums.
#[derive(Clone, Copy)]
pub enum FeatureTerms<'a> {
    /// `x` and `x^2`.
    Moments,
    /// `ln(1 + x)` and zero.
    Log1p,
    /// `(x - mean)^2 - (limit - mean)^2` where `x` exceeds the feature's limit, and zero.
    ExcessSquares { means: &'a [f64], limits: &'a [f32] },
}
