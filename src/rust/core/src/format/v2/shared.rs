//! The parts that embeddings and predictors share.

use ndarray::{Array1, Array2};
use serde::{Deserialize, Serialize};

use crate::format::v1;
use crate::preprocess;

map_variants!(v1::Activation => compute::Activation { Linear as Linear, Relu as Relu });
map_fields!(v1::DenseWeights => ml::nn::DenseWeights { weights, bias, activation });
map_fields!(v1::Scaler => preprocess::Scaler { multiplier, clip_max, center });

#[derive(Clone, Serialize, Deserialize)]
pub enum Normalization {
    LogNormalize,
    Clr,
    Log,
    TfIdf,
    Identity,
    LogProfile,
}

map_variants!(Normalization => preprocess::Normalization {
    LogNormalize as LogNormalize, Clr as Clr, Log as Log, TfIdf as TfIdf, Identity as Identity,
    LogProfile as LogProfile,
});

#[derive(Clone, Serialize, Deserialize)]
pub struct Normalizer {
    pub normalization: Normalization,
    pub feature_means: Vec<f32>,
    pub size_factor_mask: Vec<bool>,
    pub target_depth: f64,
}

map_fields!(Normalizer => preprocess::Normalizer { normalization, feature_means, size_factor_mask, target_depth });

stored_structs! {
    KmeansOptions => ml::cluster::KmeansOptions {
        iteration_count: usize,
        points_per_centroid: usize,
    }
    IvfOptions => ml::neighbors::IvfOptions {
        max_exact_point_count: usize,
        points_per_list: usize,
        kmeans: KmeansOptions,
    }
}

frozen_structs! {
    PcaModel {
        normalizer: Normalizer,
        features: Vec<u32>,
        scaler: v1::Scaler,
        loadings: Array2<f32>,
        variances: Array1<f32>,
        noise_variance: f32,
    }
}

pub const FORMAT_1_IVF_OPTIONS: IvfOptions = IvfOptions {
    max_exact_point_count: 3000,
    points_per_list: 128,
    kmeans: KmeansOptions { iteration_count: 4, points_per_centroid: 24 },
};

impl From<v1::PcaModel> for PcaModel {
    fn from(model: v1::PcaModel) -> Self {
        let v1::PcaModel { normalizer, features, scaler, loadings, variances, noise_variance } = model;
        let v1::Normalizer { normalization, feature_means, size_factor_mask } = normalizer;
        let normalization = match normalization {
            v1::Normalization::LogNormalize => Normalization::LogNormalize,
            v1::Normalization::Clr => Normalization::Clr,
            v1::Normalization::Log => Normalization::Log,
            v1::Normalization::TfIdf => Normalization::TfIdf,
            v1::Normalization::Identity => Normalization::Identity,
        };
        let normalizer = Normalizer { normalization, feature_means, size_factor_mask, target_depth: 1e4 };
        Self { normalizer, features, scaler, loadings, variances, noise_variance }
    }
}
