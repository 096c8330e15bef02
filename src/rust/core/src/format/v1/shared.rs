//! The parts of format 1 that embeddings and predictors share.

use ndarray::{Array1, Array2};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Normalization {
    #[serde(rename = "log_depth")]
    LogNormalize,
    Clr,
    Log,
    TfIdf,
    #[serde(rename = "as_given")]
    Identity,
}

#[derive(Serialize, Deserialize)]
pub struct Normalizer {
    #[serde(rename = "normalisation")]
    pub normalization: Normalization,
    #[serde(rename = "typical")]
    pub feature_means: Vec<f32>,
    #[serde(rename = "sizing")]
    pub size_factor_mask: Vec<bool>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Scaler {
    pub multiplier: Vec<f32>,
    #[serde(rename = "ceiling")]
    pub clip_max: Vec<f32>,
    #[serde(rename = "centre")]
    pub center: Array1<f32>,
}

#[derive(Serialize, Deserialize)]
pub struct PcaModel {
    #[serde(rename = "normaliser")]
    pub normalizer: Normalizer,
    pub features: Vec<u32>,
    pub scaler: Scaler,
    pub loadings: Array2<f32>,
    pub variances: Array1<f32>,
    #[serde(rename = "noise")]
    pub noise_variance: f32,
}

#[derive(Serialize, Deserialize)]
pub enum Activation {
    Linear,
    Relu,
}

#[derive(Serialize, Deserialize)]
pub struct DenseWeights {
    pub weights: Array2<f32>,
    pub bias: Array2<f32>,
    pub activation: Activation,
}
