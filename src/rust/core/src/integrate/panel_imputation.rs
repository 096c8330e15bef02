//! Completes the components of cells whose panel leaves some of them undetermined.
//!
//! Probabilistic PCA shrinks an undetermined direction to zero, so cells of different panels would separate.
//! Here its prior mean is the value of the nearest cells of a complementary panel (hot-deck imputation).

use std::collections::BTreeMap;

use compute::cpu::average_neighbors;
use compute::cpu::multiply_matrices;
use compute::random::{Rng, sample_items};
use compute::{Backend, Context, KnnResult, Result};
use ndarray::{Array1, Array2, s};

use super::{Components, NeighborOptions};
use crate::assay::Assay;
use crate::preprocess::PcaModel;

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
    pub fn find_all(modality: usize, assay: &Assay, pca: &PcaModel) -> Vec<Self> {
        if assay.layers.iter().all(|layer| layer.unmeasured.is_empty()) {
            return Vec::new();
        }
        let panels = group_cells_by_panel(assay, &pca.features);
        let variance_fractions = pca.compute_variance_fractions();
        let build_panel = |(mask, cells): &(Array1<f32>, Vec<usize>)| {
            let recovery = pca.compute_recovery_matrix(mask.view());
            let undetermined = 1.0 - recovery.diag().dot(&pca.variances) / pca.variances.sum();
            let missing_fractions = (1.0 - mask) * &variance_fractions;
            let coverages: Vec<f32> = panels.iter().map(|(other, _)| other.dot(&missing_fractions)).collect();
            let min_coverage = 0.5 * coverages.iter().fold(0.0, |max, &coverage| coverage.max(max));
            let sources = panels.iter().zip(coverages).filter(|panel| panel.1 > min_coverage);
            let sources: Vec<usize> = sources.flat_map(|((_, cells), _)| cells.iter().copied()).collect();
            (undetermined > MIN_UNDETERMINED_FRACTION && !sources.is_empty()).then(|| Self {
                modality,
                cells: cells.clone(),
                recovery,
                is_comparable: undetermined <= MAX_COMPARABLE_FRACTION,
                sources,
            })
        };
        panels.iter().filter_map(build_panel).collect()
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

/// Adds to each panel's cells the undetermined part of their neighbors' scores. `correct_batches` is applied to
/// the copy of `components` in which neighbors are found.
pub fn impute_panels<B: Backend>(
    context: Context<B>,
    panels: &[IncompletePanel],
    components: Components<B::Matrix>,
    correct_batches: impl FnOnce(&mut Components<B::Matrix>, &mut Rng) -> Result<()>,
    rng: &mut Rng,
) -> Result<Components<B::Matrix>> {
    if panels.is_empty() {
        return Ok(components);
    }
    let mut components = components.download(context.backend)?;
    let (original, mut aligned) = (components.values.clone(), components.clone());
    panels.iter().filter(|panel| !panel.is_comparable).for_each(|panel| panel.hide_modality(&mut aligned));
    let mut aligned = aligned.upload(context.backend)?;
    correct_batches(&mut aligned, rng)?;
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

/// Each distinct mask of measured `features`, with its cells.
fn group_cells_by_panel(assay: &Assay, features: &[u32]) -> Vec<(Array1<f32>, Vec<usize>)> {
    let mut cells_of_layer = vec![Vec::new(); assay.layers.len()];
    for (cell, location) in assay.columns.iter().enumerate() {
        location.inspect(|location| cells_of_layer[location.layer as usize].push(cell));
    }
    let mut panels = BTreeMap::<Vec<bool>, Vec<usize>>::new();
    for (layer, cells) in assay.layers.iter().zip(cells_of_layer).filter(|layer| !layer.1.is_empty()) {
        let mut is_measured = vec![true; features.len()];
        let positions = layer.unmeasured.iter().filter_map(|feature| features.binary_search(feature).ok());
        positions.for_each(|position| is_measured[position] = false);
        panels.entry(is_measured).or_default().extend(cells);
    }
    let build_panel = |(is_measured, mut cells): (Vec<bool>, Vec<usize>)| {
        cells.sort_unstable();
        (is_measured.into_iter().map(f32::from).collect(), cells)
    };
    panels.into_iter().map(build_panel).collect()
}
