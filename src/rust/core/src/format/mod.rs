//! Saved models.
//!
//! Working structs are never serialized. Each format has its own structs, which are frozen once a release
//! has written them. A model is read into the structs of its format, migrated to those of the current
//! format, and then converted to the working structs.

#[macro_use]
mod conversion;

mod codec;
#[cfg(test)]
mod tests;
mod v1;
mod v2;
mod v3;

use compute::{Error, Result};
use conversion::Stored;
use serde::de::DeserializeOwned;

use crate::embedding::EmbeddingModel;
use crate::mapping::Bridge;
use crate::prediction::Model;

/// The format that this version writes.
pub const VERSION: u32 = 3;

pub fn encode_embedding(model: EmbeddingModel) -> Vec<u8> {
    codec::encode(VERSION, &v3::EmbeddingModel::store(model))
}

pub fn decode_embedding(bytes: &[u8]) -> Result<EmbeddingModel> {
    Ok(decode_and_migrate::<v1::EmbeddingModel, v2::Reference, v3::EmbeddingModel>(bytes)?.load())
}

pub fn encode_predictor(model: Model) -> Vec<u8> {
    codec::encode(VERSION, &v3::Predictor::store(model))
}

pub fn decode_predictor(bytes: &[u8]) -> Result<Model> {
    Ok(decode_and_migrate::<v1::Predictor, v2::Predictor, v3::Predictor>(bytes)?.load())
}

pub fn encode_bridge(bridge: Bridge) -> Vec<u8> {
    codec::encode(VERSION, &v3::Bridge::store(bridge))
}

pub fn decode_bridge(bytes: &[u8]) -> Result<Bridge> {
    match codec::split_version(bytes)? {
        (3, body) => codec::decode(body).map(v3::Bridge::load),
        (version, _) => {
            Err(Error::Model(format!("its bridge has format {version}, and this version reads 3")))
        }
    }
}

fn decode_and_migrate<V1, V2, V3>(bytes: &[u8]) -> Result<V3>
where
    V1: DeserializeOwned + Into<V2>,
    V2: DeserializeOwned + Into<V3>,
    V3: DeserializeOwned,
{
    match codec::split_version(bytes)? {
        (1, body) => codec::decode::<V1>(body).map(V1::into).map(V2::into),
        (2, body) => codec::decode::<V2>(body).map(V2::into),
        (3, body) => codec::decode(body),
        (version, _) => {
            Err(Error::Model(format!("it has format {version}, and this version reads up to {VERSION}")))
        }
    }
}
