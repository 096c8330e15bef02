//! Joint nearest neighbors, under per-cell modality weights.

use compute::random::Rng;
use compute::rows::gather_rows;
use compute::{Backend, Context, KnnResult, Result};
use ml::neighbors::{IvfIndex, IvfOptions};
use ndarray::{Array2, ArrayView1, ArrayView2, s};

use super::Components;
use super::reliability::estimate_reliabilities;
use super::weights::estimate_log_weights;
use crate::ablation::is_enabled;

/// Probe counts are numbers of IVF lists: higher values raise recall and time.
#[derive(Clone, Debug)]
pub struct NeighborOptions {
    /// The neighbors within one modality from which its weight is estimated.
    pub modality_neighbor_count: usize,
    pub modality_probe_count: usize,
    pub joint_probe_count: usize,
    /// The neighbors that imputation averages over.
    pub unweighted_neighbor_count: usize,
    pub unweighted_probe_count: usize,
    pub index: IvfOptions,
}

impl Default for NeighborOptions {
    fn default() -> Self {
        Self {
            modality_neighbor_count: 15,
            modality_probe_count: 3,
            joint_probe_count: 12,
            unweighted_neighbor_count: 20,
            unweighted_probe_count: 8,
            index: IvfOptions::default(),
        }
    }
}

impl NeighborOptions {
    /// Euclidean neighbors in `reference`, with equal weights for the modalities that a query cell has.
    pub fn find_unweighted_neighbors<B: Backend>(
        &self,
        context: Context<B>,
        reference: &Components,
        query: &Components,
        rng: &mut Rng,
    ) -> Result<KnnResult> {
        let variances = Some(reference.imputation_variance.view());
        let index =
            IvfIndex::new(context, reference.values.view(), &reference.widths, variances, &self.index, rng)?;
        let weights = query.present.mapv(f32::from);
        let (neighbor_count, probe_count) = (self.unweighted_neighbor_count, self.unweighted_probe_count);
        index.search(context, query.values.view(), Some(weights.view()), neighbor_count, probe_count)
    }
}

pub struct JointNeighbors {
    pub knn: KnnResult,
    /// Cells x modalities, with rows that sum to one.
    pub weights: Array2<f32>,
    /// Cells x modalities, before they are smoothed over neighbors. A query's weights are smoothed from these too.
    pub log_weights: Array2<f32>,
}

/// The cells' neighbors among themselves. The data multiplies each modality's `prior_weights`.
pub fn find_joint_neighbors<B: Backend>(
    context: Context<B>,
    components: &Components,
    prior_weights: ArrayView1<f32>,
    neighbor_count: usize,
    rng: &mut Rng,
) -> Result<JointNeighbors> {
    let (backend, options) = (context.backend, &NeighborOptions::default());
    let index = JointIndex::new(context, components, options, components.widths.len() > 1, rng)?;
    let points = backend.upload(components.values.view())?;
    let mut log_weights = Array2::zeros(components.present.dim()) + prior_weights.ln();
    let modality_knn = index.search_modalities(&points, options.modality_neighbor_count + 1)?.into_iter();
    let modality_knn =
        modality_knn.map(|knn| backend.remove_self_neighbors(knn)).collect::<Result<Vec<_>>>()?;
    if !modality_knn.is_empty() && is_enabled("modality_weights") {
        let reliabilities = estimate_reliabilities(context, components, options, rng)?;
        log_weights +=
            &estimate_log_weights(backend, components, &points, &modality_knn, reliabilities.view())?;
    }
    let weights = backend.smooth_modality_weights(
        &modality_knn,
        components.present.view(),
        &backend.upload(log_weights.view())?,
        &index.presence,
    )?;
    let knn =
        backend.remove_self_neighbors(index.search_weighted(&points, &weights, neighbor_count + 1)?)?;
    Ok(JointNeighbors {
        knn: backend.download_knn(knn)?,
        weights: backend.download_owned(weights)?,
        log_weights,
    })
}

/// An index of reference cells. Queries and results are in the device's memory.
pub struct JointIndex<'a, B: Backend> {
    context: Context<'a, B>,
    options: &'a NeighborOptions,
    /// Reference cells x modalities: one where measured, and zero elsewhere.
    presence: B::Matrix,
    joint_index: IvfIndex<B>,
    /// For each modality, an index of the cells that have it, and its first column.
    modality_indices: Vec<(IvfIndex<B>, usize)>,
}

impl<'a, B: Backend> JointIndex<'a, B> {
    /// Unless `is_multimodal`, queries may have only one modality.
    pub fn new(
        context: Context<'a, B>,
        reference: &Components,
        options: &'a NeighborOptions,
        is_multimodal: bool,
        rng: &mut Rng,
    ) -> Result<Self> {
        let points = reference.values.view();
        // Imputed values count as exact here. Otherwise cells that lack a modality would cluster apart.
        let joint_index = IvfIndex::new(context, points, &reference.widths, None, &options.index, rng)?;
        let index_modality = |modality: usize| {
            let (cells, columns) = (reference.find_cells_with(modality), reference.columns(modality));
            let block = gather_rows(points.slice(s![.., columns.clone()]), &cells);
            let index = IvfIndex::new(context, block.view(), &[block.ncols()], None, &options.index, rng)?;
            Ok((index.relabel(context.backend, &cells)?, columns.start))
        };
        let modality_indices =
            reference.modalities().filter(|_| is_multimodal).map(index_modality).collect::<Result<_>>()?;
        let presence = context.backend.upload(reference.present.mapv(f32::from))?;
        Ok(Self { context, options, presence, joint_index, modality_indices })
    }

    /// The neighbors of `points`, and their modality weights. `log_weights` are those of the reference cells.
    pub fn search(
        &self,
        points: &B::Matrix,
        present: ArrayView2<bool>,
        log_weights: &B::Matrix,
        neighbor_count: usize,
    ) -> Result<(B::Knn, B::Matrix)> {
        let modality_knn = self.search_modalities(points, self.options.modality_neighbor_count)?;
        let weights = self.context.backend.smooth_modality_weights(
            &modality_knn,
            present,
            log_weights,
            &self.presence,
        )?;
        Ok((self.search_weighted(points, &weights, neighbor_count)?, weights))
    }

    fn search_weighted(&self, points: &B::Matrix, weights: &B::Matrix, count: usize) -> Result<B::Knn> {
        self.joint_index.search_resident(
            self.context,
            (points, 0),
            Some(weights),
            count,
            self.options.joint_probe_count,
        )
    }

    fn search_modalities(&self, points: &B::Matrix, count: usize) -> Result<Vec<B::Knn>> {
        let search_modality = |(index, first_column): &(IvfIndex<B>, usize)| {
            index.search_resident(
                self.context,
                (points, *first_column),
                None,
                count,
                self.options.modality_probe_count,
            )
        };
        self.modality_indices.iter().map(search_modality).collect()
    }
}
