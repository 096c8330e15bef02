//! Batch correction on components. No step assumes that batches have the same composition.
//!
//! Each batch column is corrected in turn, from coarse to fine:
//! 1. a translation, by iterated mutual nearest neighbors (MNN, Haghverdi et al. 2018);
//! 2. an offset in each soft cluster, from MNN pairs;
//! 3. a linear map that matches covariances over the clusters that batches share;
//! 4. a ridge estimate of the remaining offset in each cluster, as in Harmony (Korsunsky et al. 2019), but
//!    without its diversity penalty.
//!
//! Every step is fitted on a sample, as many small problems on the CPU. The device then applies it to every cell
//! by its batch label.

mod cluster_offsets;
mod clusters;
mod covariance;
mod covariates;
mod design;
mod mixing;
mod mnn;
mod strata;
#[cfg(test)]
mod tests;

use compute::random::Rng;
use compute::{Backend, Context, DeviceMatrix, Result};
pub use design::Design;

use self::clusters::{ClusterOptions, fit_clusters};
use self::strata::Strata;
use super::Components;

const TRANSLATION_ROUND_COUNT: usize = 4;
/// At strength one. More rounds mix distant batches further, and merge more types that only one batch has.
const MNN_ROUND_COUNT: f32 = 1.0;
const COVARIANCE_ROUND_COUNT: usize = 3;
/// Wide clusters, since each needs many MNN pairs.
const MNN_CLUSTERS: ClusterOptions = ClusterOptions { max_count: 50, temperature: 0.05 };
/// Narrow clusters, so that each holds one cell type.
const FINE_CLUSTERS: ClusterOptions = ClusterOptions { max_count: 100, temperature: 0.025 };

/// Removes the design's covariates and batch effects from every cell, and keeps its condition's effect.
/// A `strength` under one applies that fraction of the batch correction, and one above adds MNN rounds.
pub fn correct_batches<B: Backend>(
    context: Context<B>,
    components: &mut Components<B::Matrix>,
    design: &Design,
    strength: f32,
    rng: &mut Rng,
) -> Result<()> {
    let (backend, columns) = (context.backend, 0..components.values.ncols());
    covariates::remove_covariates(backend, components, design)?;
    if strength == 0.0 {
        return Ok(());
    }
    let uncorrected =
        (strength < 1.0).then(|| backend.select_columns(&components.values, columns, 1.0)).transpose()?;
    let mnn_round_count = (MNN_ROUND_COUNT * strength.max(1.0).powi(2)).ceil() as usize;
    for batches in design.list_batches_coarse_first() {
        let strata = Strata::sample(batches, design.conditions.as_deref(), rng);
        correct_column(context, components, &strata, mnn_round_count, rng)?;
    }
    if let Some(uncorrected) = uncorrected {
        backend.axpby(&mut components.values, strength, &uncorrected, 1.0 - strength);
    }
    Ok(())
}

fn correct_column<B: Backend>(
    context: Context<B>,
    components: &mut Components<B::Matrix>,
    strata: &Strata,
    mnn_round_count: usize,
    rng: &mut Rng,
) -> Result<()> {
    if !mixing::has_batch_effect(context, components, strata, rng)? {
        return Ok(());
    }
    let (mut step, step_count) = (0, TRANSLATION_ROUND_COUNT + mnn_round_count + COVARIANCE_ROUND_COUNT);
    let mut report_step = || {
        step += 1;
        context.progress.report("Correcting batches", step - 1, step_count)
    };
    for _ in 0..TRANSLATION_ROUND_COUNT {
        report_step()?;
        mnn::translate_batches(context, components, strata)?;
    }
    for _ in 0..mnn_round_count {
        report_step()?;
        let clusters = fit_clusters(context, components, strata, MNN_CLUSTERS, rng)?;
        mnn::shift_clusters(context, components, strata, &clusters)?;
    }
    for _ in 0..COVARIANCE_ROUND_COUNT {
        report_step()?;
        let clusters = fit_clusters(context, components, strata, FINE_CLUSTERS, rng)?;
        covariance::match_covariances(context.backend, components, strata, &clusters)?;
        cluster_offsets::remove_cluster_offsets(context.backend, components, strata, &clusters)?;
    }
    Ok(())
}
