//! The encoder, which embeddings and predictors share.

use ndarray::{Array1, Array2};

use crate::encoder;
use crate::format::v1;
use crate::format::v2::shared::{Normalizer, PcaModel};

stored_structs! {
    Encoder => encoder::Encoder {
        normalizer: Normalizer,
        features: Vec<u32>,
        scaler: v1::Scaler,
        nuisance: Array2<f32>,
        loadings: Array2<f32>,
        variances: Array1<f32>,
        noise_variance: f32,
        noise_edges: Array1<f32>,
        shrinkage: f32,
        component_scales: Array1<f32>,
        length_offset: f32,
        rare_weights: Vec<f32>,
    }
}

/// The `length_offset` of a migrated encoder, as format 2 applied it in mapping.
pub fn compute_length_offset(rank: usize) -> f32 {
    (2.0 / rank as f32).powi(2)
}

/// Gives the same scores as format 2's PCA.
impl From<PcaModel> for Encoder {
    fn from(
        PcaModel { normalizer, features, scaler, loadings, variances, noise_variance }: PcaModel,
    ) -> Self {
        Self {
            nuisance: Array2::zeros((features.len(), 0)),
            noise_edges: Array1::zeros(variances.len()),
            shrinkage: 1.0,
            component_scales: Array1::from_elem(variances.len(), variances.sum().sqrt().recip()),
            length_offset: compute_length_offset(variances.len()),
            rare_weights: Vec::new(),
            normalizer,
            features,
            scaler,
            loadings,
            variances,
            noise_variance,
        }
    }
}
