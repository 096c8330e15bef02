//! The metric, the neighbor search and the projection of an embedding.

use ndarray::{Array1, Array2};

use super::shared::{FORMAT_1_IVF_OPTIONS, IvfOptions};
use crate::format::v1;
use crate::{embedding, integrate};

map_fields!(v1::DecoderWeights => embedding::DecoderWeights { input_scale, shared, heads });

frozen_structs! {
    Metric {
        component_scales: Array1<f32>,
        log_modality_weights: Array2<f32>,
        neighbor_options: NeighborOptions,
    }
    ProjectionOptions {
        neighbor_count: usize,
        bandwidth: f32,
        step_count: usize,
        step_length: f32,
        decoder_weight: Option<f32>,
        activity_penalty: f32,
    }
}

stored_structs! {
    NeighborOptions => integrate::NeighborOptions {
        modality_neighbor_count: usize,
        modality_probe_count: usize,
        joint_probe_count: usize,
        unweighted_neighbor_count: usize,
        unweighted_probe_count: usize,
        index: IvfOptions,
    }
}

impl From<v1::Metric> for Metric {
    fn from(v1::Metric { component_scales, log_modality_weights }: v1::Metric) -> Self {
        let neighbor_options = NeighborOptions {
            modality_neighbor_count: 15,
            modality_probe_count: 3,
            joint_probe_count: 12,
            unweighted_neighbor_count: 20,
            unweighted_probe_count: 8,
            index: FORMAT_1_IVF_OPTIONS,
        };
        Self { component_scales, log_modality_weights, neighbor_options }
    }
}

impl From<v1::EmbeddingOptions> for ProjectionOptions {
    fn from(v1::EmbeddingOptions { activity_penalty, neighbor_weight }: v1::EmbeddingOptions) -> Self {
        let decoder_weight = (neighbor_weight > 0.0).then(|| 0.2 / neighbor_weight);
        let (step_count, step_length) = if decoder_weight.is_some() { (6, 0.01) } else { (40, 0.02) };
        Self {
            neighbor_count: 20,
            bandwidth: 0.05,
            step_count,
            step_length,
            decoder_weight,
            activity_penalty,
        }
    }
}
