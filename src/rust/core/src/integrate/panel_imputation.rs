//! Completes the components of cells whose panel leaves some of them undetermined.
//!
//! Probabilistic PCA shrinks an undetermined direction to zero, so cells of different panels would separate.
//! Here its prior mean is the value of the nearest cells of a complementary panel (hot-deck imputation).

use compute::cpu::average_neighbors;
use compute::cpu::multiply_matrices;
use compute::random::{Rng, sample_items};
use compute::{Backend, Context, KnnResult, Result};
use ndarray::{Array2, s};

use super::{Components, NeighborOptions};
use crate::assay::{Assay, Panels};
use crate::encoder::Encoder;

/// A panel is imputed if its features leave more than this fraction of the components' variance undetermined.
const MIN_UNDETERMINED_FRACTION: f32 = 0.05;
/// With more than this undetermined, scores of different panels are not comparable, and match no cells.
const MAX_COMPARABLE_FRACTION: f32 = 0.25;
/// More neighbors average away the variance that measured cells have, and fewer copy more of their noise.
const NEIGHBOR_COUNT: usize = 10;
/// Neighbors are drawn from a sample of four cells for each imputed cell, within these bounds.
const MIN_SOURCE_COUNT: usize = 3000;
const MAX_SOURCE_COUNT: usize = 20_000;

/// The cells of one modality that share a panel, and the cells that complete them.
pub struct IncompletePanel {
    modality: usize,
    cells: Vec<usize>,
    /// Maps a cell's true scores, as a row, to their expectation given this panel's features.
    recovery: Array2<f32>,
    is_comparable: bool,
    /// The cells of the panels that measure most of what this one lacks.
    sources: Vec<usize>,
}

impl IncompletePanel {
    pub fn find_all(modality: usize, assay: &Assay, encoder: &Encoder) -> Vec<Self> {
        let panels = Panels::from_all_cells(assay, &encoder.features);
        let masks = panels.mask();
        let build_panel = |panel: usize| {
            let recovery = encoder.compute_recovery_matrix(masks.row(panel));
            let undetermined = 1.0 - encoder.compute_recovered_fraction(&recovery);
            let coverages = masks.dot(&((1.0 - &masks.row(panel)) * encoder.compute_variance_fractions()));
            let min_coverage = 0.5 * coverages.fold(0.0, |max, &coverage| coverage.max(max));
            let sources = (0..panels.count()).filter(|&other| coverages[other] > min_coverage);
            let sources = Vec::from_iter(sources.flat_map(|other| panels.list_cells(other)));
            (undetermined > MIN_UNDETERMINED_FRACTION && !sources.is_empty()).then(|| Self {
                modality,
                cells: panels.list_cells(panel),
                recovery,
                is_comparable: undetermined <= MAX_COMPARABLE_FRACTION,
                sources,
            })
        };
        (0..panels.count()).filter(|&panel| panels.is_partial(panel)).filter_map(build_panel).collect()
    }

    /// Marks the modality as missing in those of the panel's cells that have another one.
    fn hide_modality(&self, components: &mut Components) {
        let columns = components.columns(self.modality);
        for &cell in &self.cells {
            if components.present.row(cell).iter().filter(|&&is_present| is_present).count() > 1 {
                components.values.slice_mut(s![cell, columns.clone()]).fill(0.0);
                components.present[[cell, self.modality]] = false;
                components.imputation_variance[[cell, self.modality]] = 1.0;
            }
        }
    }

    /// The nearest sources to this panel's cells, as indices into `aligned`, by all that the panel determines.
    fn find_sources<B: Backend>(
        &self,
        context: Context<B>,
        aligned: &Components,
        rng: &mut Rng,
    ) -> Result<KnnResult> {
        let sources = sample_items(
            rng,
            &self.sources,
            (4 * self.cells.len()).clamp(MIN_SOURCE_COUNT, MAX_SOURCE_COUNT),
        );
        let [reference, query] = [&sources, &self.cells].map(|cells| {
            let mut points = aligned.select(cells);
            let determined = multiply_matrices(points.block(self.modality), self.recovery.view());
            points.values.slice_mut(s![.., aligned.columns(self.modality)]).assign(&determined);
            points
        });
        let options =
            NeighborOptions { unweighted_neighbor_count: NEIGHBOR_COUNT, ..NeighborOptions::default() };
        let mut knn = options.find_unweighted_neighbors(context, &reference, &query, rng)?;
        knn.indices.mapv_inplace(|row| sources[row as usize] as u32);
        Ok(knn)
    }
}

/// Adds to each panel's cells the undetermined part of their neighbors' scores. `align` is applied to
/// the copy of `components` in which neighbors are found.
pub fn impute_panels<B: Backend>(
    context: Context<B>,
    panels: &[IncompletePanel],
    components: Components<B::Matrix>,
    align: impl FnOnce(&mut Components<B::Matrix>, &mut Rng) -> Result<()>,
    rng: &mut Rng,
) -> Result<Components<B::Matrix>> {
    if panels.is_empty() {
        return Ok(components);
    }
    let mut components = components.download(context.backend)?;
    let (original, mut aligned) = (components.values.clone(), components.clone());
    panels.iter().filter(|panel| !panel.is_comparable).for_each(|panel| panel.hide_modality(&mut aligned));
    let mut aligned = aligned.upload(context.backend)?;
    align(&mut aligned, rng)?;
    let aligned = aligned.download(context.backend)?;
    for panel in panels {
        let (columns, knn) =
            (components.columns(panel.modality), panel.find_sources(context, &aligned, rng)?);
        let prior_means = average_neighbors(original.slice(s![.., columns.clone()]), &knn);
        let undetermined = &prior_means - multiply_matrices(prior_means.view(), panel.recovery.view());
        for (&cell, row) in panel.cells.iter().zip(undetermined.rows()) {
            components.values.slice_mut(s![cell, columns.clone()]).scaled_add(1.0, &row);
        }
    }
    components.upload(context.backend)
}
