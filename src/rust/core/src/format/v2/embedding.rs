//! An embedding model.

use ndarray::{Array1, Array2};

use super::layout::{Metric, ProjectionOptions};
use super::shared::PcaModel;
use crate::embedding;
use crate::format::v1;

frozen_structs! {
    EmbeddingModel {
        modalities: Vec<ModalityModel>,
        decoder: v1::DecoderWeights,
        reference_cells: ReferenceCells,
        projection: ProjectionOptions,
    }
    ModalityModel {
        name: String,
        pca: PcaModel,
        weight: f32,
        reconstructs_features: bool,
        readout: FeatureReadout,
    }
    ReferenceCells {
        components: v1::Components,
        batch_offsets: Option<Array2<f32>>,
        metric: Metric,
        coordinates: Array2<f32>,
    }
}

stored_structs! {
    FeatureReadout => embedding::FeatureReadout {
        basis: Array2<f32>,
        offset: Array1<f32>,
        ranges: Vec<(f32, f32)>,
        weights: Array2<f32>,
        batch_offsets: Array2<f32>,
    }
}

impl From<v1::EmbeddingModel> for EmbeddingModel {
    fn from(
        v1::EmbeddingModel { options, modalities, decoder, reference_cells }: v1::EmbeddingModel,
    ) -> Self {
        let modalities = modalities.into_iter().map(ModalityModel::from).collect();
        Self { modalities, decoder, reference_cells: reference_cells.into(), projection: options.into() }
    }
}

impl From<v1::ModalityModel> for ModalityModel {
    fn from(
        v1::ModalityModel { name, pca, weight, reconstructs_features, readout }: v1::ModalityModel,
    ) -> Self {
        let v1::FeatureReadout { basis, offset, ranges, weights } = readout;
        let readout = FeatureReadout { basis, offset, ranges, weights, batch_offsets: Array2::zeros((0, 0)) };
        Self { name, pca: pca.into(), weight, reconstructs_features, readout }
    }
}

impl From<v1::ReferenceCells> for ReferenceCells {
    fn from(cells: v1::ReferenceCells) -> Self {
        let v1::ReferenceCells { components, batch_offsets, metric, coordinates, .. } = cells;
        Self { components, batch_offsets, metric: metric.into(), coordinates }
    }
}
