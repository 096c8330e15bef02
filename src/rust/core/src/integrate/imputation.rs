//! kNN imputation of the components of missing modalities.

use compute::cpu::average_neighbors;
use compute::random::Rng;
use compute::{Backend, Context, Result};
use ndarray::s;

use super::{Components, NeighborOptions};

/// Estimates each missing block, and its variance, from the nearest cells that have the modality. Imputed
/// values guide the layout only: the decoder is never trained on them.
pub fn impute_missing_modalities<B: Backend>(
    context: Context<B>,
    components: &mut Components,
    rng: &mut Rng,
) -> Result<()> {
    for modality in components.modalities() {
        let missing_cells: Vec<usize> =
            (0..components.cell_count()).filter(|&cell| !components.present[[cell, modality]]).collect();
        if missing_cells.is_empty() {
            continue;
        }
        let reference = components.select(&components.find_cells_with(modality));
        let query = components.select(&missing_cells);
        let knn = NeighborOptions::default().find_unweighted_neighbors(context, &reference, &query, rng)?;
        let means = average_neighbors(reference.block(modality), &knn);
        let mean_squares = average_neighbors(reference.block(modality).pow2().view(), &knn);
        let columns = components.columns(modality);
        for ((&cell, mean), mean_square) in missing_cells.iter().zip(means.rows()).zip(mean_squares.rows()) {
            components.values.slice_mut(s![cell, columns.clone()]).assign(&mean);
            components.imputation_variance[[cell, modality]] = (mean_square.sum() - mean.dot(&mean)).max(0.0);
        }
    }
    Ok(())
}
