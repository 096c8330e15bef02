//! The model that `RunNeuroMDAVIS` saves.

use ndarray::{Array1, Array2};

use super::encoder::Encoder;
use crate::format::v2::embedding::FeatureReadout;
use crate::format::v2::layout::NeighborOptions;
use crate::format::v2::shared::Normalizer;
use crate::format::{Stored, v1};
use crate::{embedding, encoder, integrate};

stored_structs! {
    EmbeddingModel => embedding::EmbeddingModel {
        modalities: Vec<ModalityModel>,
        decoder: v1::DecoderWeights,
        reference_cells: ReferenceCells,
        projection: ProjectionOptions,
        votes: VoteOptions,
    }
    ProjectionOptions => embedding::ProjectionOptions {
        neighbor_count: usize,
        bandwidth: f32,
        step_count: usize,
        step_length: f32,
        activity_penalty: f32,
    }
    VoteOptions => embedding::VoteOptions {
        frequency_exponent: f32,
        discriminant_weight: f32,
        centroid_weight: f32,
        query_neighbor_weight: f32,
    }
    ModalityModel => embedding::ModalityModel {
        name: String,
        encoder: Encoder,
        weight: f32,
        feature_target: Option<FeatureTarget>,
        readout: FeatureReadout,
    }
    FeatureTarget => embedding::FeatureTarget {
        normalizer: Normalizer,
        scaler: v1::Scaler,
    }
    ReferenceCells => embedding::ReferenceCells {
        components: Components,
        batch_offsets: Option<Array2<f32>>,
        signals: CellSignals,
        log_modality_weights: Array2<f32>,
        mean_weights: Array1<f32>,
        relative_spacings: Array1<f32>,
        coordinates: Array2<f32>,
        neighbor_options: NeighborOptions,
    }
    Components => integrate::Components {
        values: Array2<f32>,
        widths: Vec<usize>,
        present: Array2<bool>,
        imputation_variance: Array2<f32>,
    }
}

/// Cells x modalities: the length, the total count and the rare count.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct CellSignals(pub Array2<[f32; 3]>);

impl Stored<Array2<embedding::CellSignal>> for CellSignals {
    fn load(self) -> Array2<embedding::CellSignal> {
        self.0.mapv(|[length, total, rare]| embedding::CellSignal {
            length,
            counts: encoder::CellCounts { total, rare },
        })
    }

    fn store(signals: Array2<embedding::CellSignal>) -> Self {
        Self(signals.mapv(|signal| [signal.length, signal.counts.total, signal.counts.rare]))
    }
}
