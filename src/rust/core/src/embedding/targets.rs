//! What each head of the decoder reconstructs: a modality's components, or its scaled features.

use compute::{Backend, DeviceMatrix, LossTarget, LossTargetValues, Result};
use ndarray::{Array2, Zip};

use super::decoder::ReconstructionTarget;
use super::{FeatureTarget, ModalityModel};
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
            let target = if let Some(target) = &modality.feature_target {
                self.upload_features(backend, target, &modality.encoder.features, assay)?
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

    /// The error is a squared distance between normalized components, which balances the modalities.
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
        FeatureTarget { normalizer, scaler }: &FeatureTarget,
        features: &[u32],
        assay: &Assay,
    ) -> Result<LossTarget<B>> {
        let cells: Vec<u32> = self.cells.iter().map(|&cell| cell as u32).collect();
        let cells = LoadedCells::new(backend, assay, &cells)?;
        let panels = cells.find_panels(features);
        let transform = normalizer.build_transform(&assay.layers, features, Some(scaler.as_scaling()));
        Ok(LossTarget {
            weights: backend.upload(panels.mask() / features.len() as f32)?,
            weight_row_of_cell: backend.upload_indices(&panels.panel_of_cell)?,
            values: LossTargetValues::Sparse(backend.normalize_counts(&cells.counts, &transform)?),
        })
    }
}

impl<V> CellSubset<'_, V> {
    /// Replaces the cells x modalities `errors` by NaN where a cell lacks the modality.
    pub(super) fn mask_errors(&self, errors: Array2<f32>) -> Array2<f32> {
        let mask = |&error: &f32, &is_present: &bool| if is_present { error } else { f32::NAN };
        Zip::from(&errors).and(&self.components.present).map_collect(mask)
    }
}
