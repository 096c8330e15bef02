//! A reference's bridge to another modality.

use ndarray::{Array1, Array2};

use super::encoder::Encoder;
use crate::mapping;

stored_structs! {
    Bridge => mapping::Bridge {
        encoder: Encoder,
        map: LinearMap,
        intercept: Array1<f32>,
        spread: f32,
    }

    LinearMap => mapping::LinearMap {
        weights: Array2<f32>,
        recovery: Array2<f32>,
        information: f32,
    }
}
