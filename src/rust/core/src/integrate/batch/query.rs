//! The common offset of a query batch from a fixed reference, which is given as the means of its clusters.
//!
//! The offset needs the same evidence as in a fit. The batch is then modeled as `gain * cluster mean + offset`, by
//! alternating between assignment to clusters and least squares. There are no local offsets, so a type that the
//! reference lacks keeps its distance from the reference's types.

use compute::cpu::multiply_matrices;
use compute::random::create_rng;
use compute::{Context, Cpu, Result, SoftClusters};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, Zip};
use rand::seq::SliceRandom;

use super::clusters::assign_cells;
use super::translation::{MAX_CELL_COUNT, Relation, Translation};
use crate::integrate::Components;

/// An offset is estimated from at most this many cells. Higher values lower its noise, and cost time.
const MAX_SAMPLE_SIZE: usize = 3000;
/// Higher values bring the assignments closer to convergence.
const ROUND_COUNT: usize = 4;
/// The decrease in cosine similarity that divides a membership by e. Higher values give softer assignments.
const TEMPERATURE: f32 = 0.02;
/// The weight of the uncentered moments in the gain, which a batch of one type does not otherwise determine. Higher
/// values take more of an offset for a gain.
const UNCENTERED_WEIGHT: f32 = 0.1;

/// The correspondence between a sample of a batch's cells and the reference's clusters.
pub struct QueryAlignment {
    /// Cells x clusters, with a sum of one.
    weights: Array2<f32>,
}

impl QueryAlignment {
    /// The sample of a batch's `rows` that an alignment is fitted on, in random order.
    pub fn sample_rows(rows: &[usize]) -> Vec<usize> {
        let mut rows = rows.to_vec();
        rows.shuffle(&mut create_rng(0, 0));
        rows.truncate(MAX_SAMPLE_SIZE);
        rows
    }

    /// `directions` are the clusters' unit vectors, and `fractions` their relative sizes. `locate` returns the sampled
    /// cells as unit vectors, less the offsets of the given alignment. Returns `None` if nothing shows that the batch
    /// shares a type with the reference, or if the offset brings its cells no closer.
    pub fn fit(
        context: Context<Cpu>,
        (directions, fractions): (ArrayView2<f32>, ArrayView1<f32>),
        mut locate: impl FnMut(Option<&Self>) -> Array2<f32>,
    ) -> Result<Option<Self>> {
        // With one cluster, an offset cannot be told from the composition.
        if directions.nrows() < 2 {
            return Ok(None);
        }
        let cells = to_components(locate(None));
        let first_cells = cells.select(&Vec::from_iter(0..cells.cell_count().min(MAX_CELL_COUNT)));
        let sides = [&first_cells, &to_components(directions.to_owned())];
        if Translation::fit(context, sides, 0.0, 1.0, &mut create_rng(0, 1))?.relation == Relation::Disjoint {
            return Ok(None);
        }
        let block_norms = Array2::ones((1, directions.nrows()));
        let clusters =
            SoftClusters { centroids: directions.to_owned(), block_norms, temperature: TEMPERATURE };
        let mut alignment = Self::new(assign_cells(&clusters, &cells), fractions);
        for _ in 1..ROUND_COUNT {
            alignment =
                Self::new(assign_cells(&clusters, &to_components(locate(Some(&alignment)))), fractions);
        }
        // A few stray cells can draw a batch of one type towards a related type. Most cells then fit worse.
        let sum_similarities = |cells: ArrayView2<f32>| {
            multiply_matrices(cells, directions.t()).fold_axis(Axis(1), -1.0f32, |max, &x| max.max(x)).sum()
        };
        let is_closer =
            sum_similarities(locate(Some(&alignment)).view()) > sum_similarities(cells.values.view());
        Ok(is_closer.then_some(alignment))
    }

    /// As in a fit, a cluster weighs the harmonic mean of its sizes on both sides. An unknown type crowds into a few
    /// small clusters, so it cannot draw the offset towards itself.
    fn new(memberships: Array2<f32>, fractions: ArrayView1<f32>) -> Self {
        let own_fractions = memberships.sum_axis(Axis(0)) / memberships.nrows() as f32;
        let weights = memberships
            * Zip::from(&own_fractions)
                .and(fractions)
                .map_collect(|own, other| other / (own + other + 1e-20));
        Self { weights: &weights / (weights.sum() + 1e-20) }
    }

    /// The least-squares offset of the sample's `values`, cells x columns, from a multiple of their `cluster_means`.
    /// Both are centered on the reference's mean.
    pub fn fit_offset(&self, values: ArrayView2<f32>, cluster_means: ArrayView2<f32>) -> Array1<f32> {
        let (sums, cluster_weights) =
            (multiply_matrices(self.weights.t(), values), self.weights.sum_axis(Axis(0)));
        let (mean, expected_mean) = (sums.sum_axis(Axis(0)), cluster_weights.dot(&cluster_means));
        let centering = 1.0 / (1.0 + UNCENTERED_WEIGHT);
        let covariance = (sums * cluster_means).sum() - centering * mean.dot(&expected_mean);
        let variance =
            cluster_weights.dot(&cluster_means.pow2()).sum() - centering * expected_mean.dot(&expected_mean);
        mean - covariance / variance.max(1e-30) * expected_mean
    }
}

fn to_components(values: Array2<f32>) -> Components {
    let shape = (values.nrows(), 1);
    Components {
        widths: vec![values.ncols()],
        values,
        present: Array2::from_elem(shape, true),
        imputation_variance: Array2::zeros(shape),
    }
}
