//! The memory that fitting an `Encoder` allocates.

use ml::linalg::count_basis_columns;

use super::EncoderOptions;
use crate::assay::{Assay, LayerSource};
use crate::preprocess::Normalization;

/// The sizes that the memory estimates of one modality depend on. They are floats, since products may overflow.
pub struct EncoderShape {
    pub feature_count: f64,
    pub selected_count: f64,
    pub rank: f64,
    pub sample_size: f64,
    /// The bytes of one cell's selected features in a `CsrMatrix`.
    pub selected_cell_bytes: f64,
    /// The bytes that loading one cell takes: zero unless it is on disk.
    pub loaded_cell_bytes: f64,
    /// The bytes of one cell's unmeasured features once they are imputed, in the smallest panel.
    imputed_cell_bytes: f64,
    /// The number of copies of the sample's selected features that the SVD holds.
    copy_count: f64,
}

impl EncoderShape {
    pub fn new(assay: &Assay, options: &EncoderOptions) -> Self {
        let (feature_count, nonzero_count) = (assay.feature_count as f64, assay.mean_nonzero_count as f64);
        let selected_count =
            options.features.as_ref().map_or(options.max_feature_count, Vec::len).min(assay.feature_count)
                as f64;
        // Selected features may be detected more often than the others.
        let selected_fraction = (2.0 * selected_count / feature_count).min(1.0);
        let is_on_disk = assay.layers.iter().any(|layer| matches!(layer.source, LayerSource::Disk(_)));
        let unmeasured_count =
            assay.layers.iter().map(|layer| layer.unmeasured.len()).max().unwrap_or(0) as f64;
        Self {
            feature_count,
            selected_count,
            rank: (options.rank as f64).min(selected_count),
            sample_size: assay.count_sampled_cells() as f64,
            selected_cell_bytes: 8.0 * (nonzero_count * selected_fraction).min(selected_count),
            loaded_cell_bytes: if is_on_disk { 12.0 * nonzero_count } else { 0.0 },
            imputed_cell_bytes: 8.0 * unmeasured_count * selected_count / feature_count,
            copy_count: 2.0
                + f64::from(
                    unmeasured_count > 0.0
                        || matches!(
                            options.normalization,
                            Normalization::LogNormalize | Normalization::TfIdf
                        ),
                ),
        }
    }

    /// The peak bytes of `Encoder::fit`, apart from the scores that it returns.
    pub fn estimate_fit_memory(&self) -> f64 {
        let svd_width = count_basis_columns(self.rank as usize, self.selected_count as usize) as f64;
        let reading = self.sample_size * (self.loaded_cell_bytes + self.selected_cell_bytes)
            + 200.0 * self.feature_count;
        let svd = self.sample_size
            * (self.copy_count * self.selected_cell_bytes + 2.0 * self.imputed_cell_bytes)
            + 4.0 * svd_width * (self.sample_size + 2.5 * self.selected_count + 12.0 * svd_width);
        reading.max(svd)
    }
}
