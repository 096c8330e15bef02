//! The reference values that results are scored against.

use std::sync::Arc;

use compute::random::create_rng;
use compute::{Context, Cpu, Progress, Result, RowBackend};
use ndarray::Array2;

use crate::assay::{Assay, LoadedCells};
use crate::encoder::{EncodedCells, Encoder, EncoderOptions, ModalityKind, Purpose};
use crate::integrate::Components;
use crate::preprocess::{FeatureStatistics, Normalization, NormalizedMatrix, Normalizer};

const JOINT_SPACE_STREAM: u64 = 0x2972_c13a;
const NORMALIZER_STREAM: u64 = 0xd359_9992;

/// The concatenated components of all modalities, each with a total variance of one. It depends on no model,
/// so every embedding has the same reference. A reduction keeps its own geometry.
pub fn compute_joint_space(
    modalities: &[(Assay, EncoderOptions)],
    seed: u64,
    progress: &Progress,
) -> Result<Array2<f32>> {
    let encode = |(assay, options): &(Assay, EncoderOptions)| {
        let rng = &mut create_rng(seed, JOINT_SPACE_STREAM);
        let sample = Arc::new(LoadedCells::new(&Cpu, assay, &assay.sample_cells(rng))?);
        let statistics = FeatureStatistics::compute(&sample)?;
        let purpose =
            if options.kind == ModalityKind::Reduction { Purpose::PlainPca } else { Purpose::Neighbors };
        Encoder::fit(Context::new(&Cpu, progress), sample, &statistics, options, purpose, rng)
    };
    let (encoders, scores): (Vec<Encoder>, _) = modalities.iter().map(encode).collect::<Result<_>>()?;
    let mut scores: Vec<EncodedCells<Cpu>> = scores;
    for ((encoder, cells), (_, options)) in encoders.iter().zip(&mut scores).zip(modalities) {
        if options.kind != ModalityKind::Reduction {
            Cpu.normalize_blocks(&mut cells.scores, &[encoder.rank()], &[encoder.length_offset])?;
        }
    }
    let components = Components::new(&Cpu, scores)?;
    Ok(components.download(&Cpu)?.values)
}

/// Normalized values as cells x features, with NaN where a cell's panel lacks the feature.
pub fn read_measured_values(
    assay: &Assay,
    normalization: Normalization,
    cells: &[u32],
    features: &[u32],
    seed: u64,
) -> Result<Array2<f32>> {
    let normalizer =
        Normalizer::fit(assay, &assay.sample_cells(&mut create_rng(seed, NORMALIZER_STREAM)), normalization)?;
    let NormalizedMatrix { rows, panels } = normalizer.normalize(&assay.load(cells)?, features);
    let mut values = Array2::from_shape_fn((cells.len(), features.len()), |(cell, feature)| {
        if panels.measured[[panels.panel_of_cell[cell] as usize, feature]] { 0.0 } else { f32::NAN }
    });
    for cell in 0..cells.len() {
        rows.entries(cell).for_each(|(feature, value)| values[[cell, feature]] = value);
    }
    Ok(values)
}
