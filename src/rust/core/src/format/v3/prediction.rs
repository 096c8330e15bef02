//! A predictor.

use ndarray::{Array1, Array2};

use super::encoder::Encoder;
use crate::format::v2::prediction::{BlendWeight, Calibration, DistanceGate, Member, PrototypeSmoother};
use crate::prediction::{self, model};

stored_structs! {
    Predictor => prediction::Model {
        encoders: Vec<Encoder>,
        feature_deviations: Vec<Array1<f32>>,
        heads: Vec<Head>,
    }
    Head => model::Head {
        features: Vec<u32>,
        modalities: Vec<usize>,
        members: Vec<Member>,
        prototypes: Prototypes,
        calibration: Option<Calibration>,
    }
    Prototypes => model::Prototypes {
        projection: Array2<f32>,
        profiles: Array2<f32>,
        smoother: PrototypeSmoother,
        shrinkage_factors: Array1<f32>,
        weight: BlendWeight,
        gate: DistanceGate,
    }
}
