//! Format 2, written by version 0.2.0. Parts that format 1 already had in this shape reuse its structs.
//!
//! Each `From` implementation is a migration from format 1. It supplies, as literals, the constants that
//! version 0.1.1 applied its models with.

pub mod embedding;
pub mod layout;
pub mod mapping;
pub mod prediction;
pub mod regression;
pub mod shared;

pub use mapping::Reference;
pub use prediction::Predictor;
