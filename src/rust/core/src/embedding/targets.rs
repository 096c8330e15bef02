//! What each head of the decoder reconstructs: a modality's components, or its scaled features.

use compute::{Backend, DeviceMatrix, LossTarget, LossTargetValues, Result};
use ndarray::{Array2, Zip};

use super::ModalityModel;
use super::decoder::ReconstructionTarget;
use crate::assay::{Assay, LoadedCells};
use crate::integrate::Components;

/// Some cells of a job.
pub struct CellSubset<'a, V = Array2<f32>> {
    pub components: &'a Components<V>,
    /// One entry for each modality.
    pub assays: &'a [Option<&'a Assay<'a>>],
    /// The assays' index of each row of `components`.
    pub cells: &'a [usize],
}

impl<M: DeviceMatrix> CellSubset<'_, M> {
    /// A target for each modality that has an assay.
    pub(super) fn build_targets<B: Backend<Matrix = M>>(
        &self,
        backend: &B,
        modalities: &[ModalityModel],
    ) -> Result<Vec<Option<ReconstructionTarget<B>>>> {
        let build_target = |index: usize, modality: &ModalityModel, assay: &Assay| {
            let target = if modality.reconstructs_features {
                self.upload_features(backend, modality, assay)?
            } else {
                self.select_components(backend, index)?
            };
            Ok(ReconstructionTarget {
                target,
                weight: modality.weight,
                errors: backend.zeros(self.cells.len(), 1)?,
            })
        };
        let pairs = modalities.iter().zip(self.assays).enumerate();
        pairs
            .map(|(i, (modality, assay))| assay.map(|assay| build_target(i, modality, assay)).transpose())
            .collect()
    }

    /// The error is a fraction of the components' total variance, which balances the modalities.
    fn select_components<B: Backend<Matrix = M>>(
        &self,
        backend: &B,
        modality: usize,
    ) -> Result<LossTarget<B>> {
        // The decoder's initial weights suit targets of unit variance.
        let width = self.components.widths[modality];
        let values = backend.select_columns(
            &self.components.values,
            self.components.columns(modality),
            (width as f32).sqrt(),
        )?;
        let weights = Array2::from_shape_fn((2, width), |(present, _)| present as f32 / width as f32);
        let weight_rows: Vec<u32> =
            self.components.present.column(modality).iter().map(|&x| x.into()).collect();
        Ok(LossTarget {
            values: LossTargetValues::Dense(values),
            weights: backend.upload(weights)?,
            weight_row_of_cell: backend.upload_indices(&weight_rows)?,
        })
    }

    /// The features stay sparse, because the last layer's bias absorbs their center.
    fn upload_features<B: Backend<Matrix = M>>(
        &self,
        backend: &B,
        modality: &ModalityModel,
        assay: &Assay,
    ) -> Result<LossTarget<B>> {
        let cells: Vec<u32> = self.cells.iter().map(|&cell| cell as u32).collect();
        let (pca, cells) = (&modality.pca, LoadedCells::new(backend, assay, &cells)?);
        let panels = cells.find_panels(&pca.features);
        Ok(LossTarget {
            weights: backend.upload(panels.mask() / pca.features.len() as f32)?,
            weight_row_of_cell: backend.upload_indices(&panels.panel_of_cell)?,
            values: LossTargetValues::Sparse(
                backend.normalize_counts(&cells.counts, &pca.build_transform(&assay.layers))?,
            ),
        })
    }
}

impl<V> CellSubset<'_, V> {
    /// Converts the targets' errors to mean squared errors on the scaled features, or NaN where unmeasured.
    pub(super) fn convert_to_feature_errors(
        &self,
        mut errors: Array2<f32>,
        modalities: &[ModalityModel],
    ) -> Array2<f32> {
        let Components { present, residuals, .. } = self.components;
        Zip::indexed(&mut errors).for_each(|index, error| {
            let ModalityModel { pca, reconstructs_features, .. } = &modalities[index.1];
            if !present[index] {
                *error = f32::NAN;
            } else if !reconstructs_features {
                *error = (*error + residuals[index]) * pca.variances.sum() / pca.features.len() as f32;
            }
        });
        errors
    }
}
