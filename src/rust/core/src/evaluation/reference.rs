//! The reference values that results are scored against.

use std::sync::Arc;

use compute::random::create_rng;
use compute::rows::hstack;
use compute::{Context, Cpu, MatrixBackend, Progress, Result};
use ndarray::Array2;

use crate::assay::{Assay, LoadedCells};
use crate::preprocess::{Normalization, NormalizedMatrix, Normalizer, PcaModel, PreprocessingOptions};

const JOINT_SPACE_STREAM: u64 = 0x2972_c13a;
const NORMALIZER_STREAM: u64 = 0xd359_9992;

/// The concatenated components of all modalities, each with a total variance of one. It depends on no model, so
/// every embedding has the same reference.
pub fn compute_joint_space(
    modalities: &[(Assay, PreprocessingOptions)],
    seed: u64,
    progress: &Progress,
) -> Result<Array2<f32>> {
    let compute_scores = |(assay, preprocessing): &(Assay, PreprocessingOptions)| -> Result<Array2<f32>> {
        let rng = &mut create_rng(seed, JOINT_SPACE_STREAM);
        let sample = Arc::new(LoadedCells::new(&Cpu, assay, &assay.sample_cells(rng))?);
        Cpu.download_owned(
            PcaModel::fit(Context::new(&Cpu, progress), sample, preprocessing, None, rng)?.1.scores,
        )
    };
    let blocks = modalities.iter().map(compute_scores).collect::<Result<Vec<_>>>()?;
    Ok(hstack(&blocks.iter().map(|block| block.view()).collect::<Vec<_>>()))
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
