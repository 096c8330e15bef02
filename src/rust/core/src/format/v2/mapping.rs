//! A reference: the model that `RunNeuroMDAVIS` saves.

use ndarray::{Array1, Array2};

use super::embedding::EmbeddingModel;
use crate::format::v1;

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
pub enum ValueKind {
    /// log1p of counts over their sum in the selected features.
    CountProfile,
    LogCounts,
    Identity,
}

frozen_structs! {
    Reference {
        embedding: EmbeddingModel,
        mapping: Option<MappingModel>,
    }
    MappingModel {
        modalities: Vec<ModalityMapping>,
        clusters: Vec<u32>,
    }
    ModalityMapping {
        encoder: Option<Encoder>,
        cells: EncodedCells,
    }
    Encoder {
        kind: ValueKind,
        center: Array1<f32>,
        scales: Array1<f32>,
        axes: Array2<f32>,
        axis_weights: Array1<f32>,
        nuisance: Array2<f32>,
        rare_weights: Array1<f32>,
    }
    EncodedCells {
        scores: Array2<f32>,
        depths: Array1<f32>,
        rare_rates: Array1<f32>,
    }
}

impl From<v1::EmbeddingModel> for Reference {
    fn from(model: v1::EmbeddingModel) -> Self {
        Self { embedding: model.into(), mapping: None }
    }
}
