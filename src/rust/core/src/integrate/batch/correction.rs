//! Fits the model on a sample, and applies each of its steps to every cell on the device.

use compute::random::Rng;
use compute::{AffineMap, Backend, Context, Cpu, DeviceMatrix, Result, SoftClusters};
use ndarray::{Array1, Array2, Axis, s};
use rayon::prelude::*;

use super::clusters::{ClusterOptions, ClusterSums, assign_cells, fit_clusters};
use super::condition::fit_condition_effect;
use super::covariates::remove_covariates;
use super::design::{Design, Groups};
use super::gain::build_gain_map;
use super::hierarchy::Hierarchy;
use super::refinement::Refinement;
use super::report::{BatchReport, describe_levels};
use super::resident::ResidentCells;
use super::responses::BatchMatching;
use super::sample::GroupSample;
use super::tree::Tree;
use crate::ablation::is_enabled;
use crate::integrate::Components;

/// At a strength of one. More rounds of either kind mix distant batches further, and fit more noise.
const PAIR_ROUND_COUNT: f32 = 2.0;
const MOMENT_ROUND_COUNT: usize = 3;
/// For the tree and for pairs. Each cluster needs many cells of a small batch.
const WIDE_CLUSTERS: ClusterOptions = ClusterOptions { max_count: 50, temperature: 0.05 };
/// For moments. Each cluster holds one cell type.
const NARROW_CLUSTERS: ClusterOptions = ClusterOptions { max_count: 64, temperature: 0.025 };

pub struct BatchModel {
    pub report: BatchReport,
    groups: Groups,
    hierarchy: Hierarchy,
    /// Fitted on the corrected cells.
    clusters: SoftClusters,
}

impl BatchModel {
    /// `corrected` has every cell.
    pub fn match_cells(self, corrected: &Components) -> BatchMatching {
        let cells = Vec::from_iter(0..corrected.cell_count());
        let assign_chunk = |cells: &[usize]| {
            let memberships = assign_cells(&self.clusters, &corrected.select(cells));
            let find_largest = |row: ndarray::ArrayView1<f32>| {
                (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap_or(0) as u32
            };
            memberships.map_axis(Axis(1), find_largest).to_vec()
        };
        let cluster_of_cell = cells.par_chunks(1024).flat_map_iter(assign_chunk).collect();
        BatchMatching { groups: self.groups, hierarchy: self.hierarchy, cluster_of_cell }
    }
}

/// Removes the design's covariates and batch effects from every cell, and keeps its condition's effect. A `strength`
/// under one applies that fraction of the batch correction. One above accepts weaker evidence, and adds rounds.
/// Returns `None` if there are no batches to correct.
pub fn correct_batches<B: Backend>(
    context: Context<B>,
    components: &mut Components<B::Matrix>,
    design: &Design,
    strength: f32,
    rng: &mut Rng,
) -> Result<Option<BatchModel>> {
    let (backend, host, columns) = (context.backend, context.use_cpu(), 0..components.values.ncols());
    remove_covariates(backend, components, design)?;
    if strength == 0.0 || design.batches.is_empty() {
        return Ok(None);
    }
    let groups = design.build_groups(components.cell_count());
    let GroupSample { cells: sample, rows_of_group } =
        GroupSample::draw(&groups, components.present.view(), rng);
    let original = (strength < 1.0)
        .then(|| backend.select_columns(&components.values, columns.clone(), 1.0))
        .transpose()?;
    let mut target = ResidentCells { backend, components, groups: &groups, sample: &sample };
    let (uncorrected, leniency) = (target.download_sample()?, strength.max(1.0).powi(2));

    let clusters = fit_clusters(host, &uncorrected, WIDE_CLUSTERS, rng)?;
    let tree = Tree::build(
        &count_clusters(&clusters, &uncorrected, &rows_of_group),
        &rows_of_group,
        context.progress,
    )?;
    let mut hierarchy = Hierarchy::fit(host, tree, uncorrected.clone(), leniency, rng)?;
    if design.has_partial_panels {
        hierarchy.assume_batch_effects();
    }
    if hierarchy.has_batch_effect() {
        remove_effects(host, &mut target, &hierarchy, &rows_of_group, leniency, rng)?;
    }

    let mut corrected = target.download_sample()?;
    let clusters = fit_clusters(host, &corrected, NARROW_CLUSTERS, rng)?;
    let cluster_counts = count_clusters(&clusters, &corrected, &rows_of_group);
    let mut condition = None;
    if design.conditions.is_some() {
        let displacements =
            Components { values: &corrected.values - &uncorrected.values, ..uncorrected.clone() };
        let sums = ClusterSums::sum_groups(&clusters, &corrected, Some(&displacements), &rows_of_group);
        let effect = fit_condition_effect(design, &groups, &sums).expect("there is a condition");
        target.add_offsets(&clusters, &effect.offsets)?;
        (corrected, condition) = (target.download_sample()?, Some(effect.report));
    }
    if let Some(original) = original {
        backend.axpby(&mut components.values, strength, &original, 1.0 - strength);
    }
    let squares = (corrected.values - &uncorrected.values).pow2().sum_axis(Axis(1))
        * (strength.min(1.0).powi(2) / (uncorrected.values.pow2().sum() / sample.len() as f32 + 1e-20));
    let squares =
        Array1::from_iter(rows_of_group.iter().map(|rows| rows.iter().map(|&row| squares[row]).sum()));
    let report =
        BatchReport { levels: describe_levels(design, &groups, &cluster_counts, &squares), condition };
    Ok(Some(BatchModel { report, groups, hierarchy, clusters }))
}

/// Removes the common offsets, and then the local offsets and gains in several rounds.
fn remove_effects<B: Backend>(
    context: Context<Cpu>,
    target: &mut ResidentCells<B>,
    hierarchy: &Hierarchy,
    rows_of_group: &[Vec<usize>],
    leniency: f32,
    rng: &mut Rng,
) -> Result<()> {
    let translations = hierarchy.sum_translations(target.components.values.ncols())?;
    target.apply_maps(|group, columns, _| AffineMap {
        matrix: None,
        offset: translations[group].slice(s![columns]).to_owned(),
    })?;
    let pair_round_count = (PAIR_ROUND_COUNT * leniency).ceil() as usize;
    let round_count = pair_round_count + if is_enabled("batch_moments") { MOMENT_ROUND_COUNT } else { 0 };
    for round in 0..round_count {
        context.progress.report("Correcting batches", round, round_count)?;
        let (cells, uses_pairs) = (&target.download_sample()?, round < pair_round_count);
        let clusters =
            &fit_clusters(context, cells, if uses_pairs { WIDE_CLUSTERS } else { NARROW_CLUSTERS }, rng)?;
        let refinement = Refinement { context, hierarchy, cells, clusters };
        let corrections =
            if uses_pairs { refinement.match_pairs() } else { refinement.match_moments(rows_of_group) }?;
        let (offsets, gains): (Vec<_>, Vec<_>) =
            corrections.into_iter().map(|x| (x.offsets, x.gains)).unzip();
        target.add_offsets(clusters, &offsets)?;
        if gains.iter().any(|gains| !gains.is_empty()) {
            target.apply_maps(|group, columns, modality| {
                build_gain_map(gains[group].get(modality), columns.len())
            })?;
        }
    }
    Ok(())
}

/// Groups x clusters: the summed memberships of each group's rows of `cells`.
fn count_clusters(clusters: &SoftClusters, cells: &Components, rows_of_group: &[Vec<usize>]) -> Array2<f32> {
    compute::rows::build_rows((rows_of_group.len(), clusters.centroids.nrows()), |group, counts| {
        let memberships = assign_cells(clusters, &cells.select(&rows_of_group[group]));
        ndarray::aview_mut1(counts).assign(&memberships.sum_axis(Axis(0)));
    })
}
