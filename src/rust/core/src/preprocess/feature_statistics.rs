//! Each feature's moments, from one pass over the cells.

use compute::counts::FeatureTerms;
use compute::csr::add;
use compute::{Backend, Result, map_concurrent};
use ndarray::Array1;

use super::BatchGroups;
use crate::assay::LoadedCells;

/// A few groups at a time bound the memory of their sums.
const GROUPS_PER_CHUNK: usize = 16;

/// Cells in which a feature is unmeasured are left out.
pub struct FeatureStatistics {
    /// The sum of the values, and of their squares.
    pub moment_sums: Vec<[f64; 2]>,
    pub cell_counts: Vec<f64>,
    /// The sum of squares between the groups of a condition, as in a one-way ANOVA.
    pub between_squares: Array1<f64>,
}

impl FeatureStatistics {
    pub fn compute<B: Backend>(cells: &LoadedCells<B>, batches: Option<&BatchGroups>) -> Result<Self> {
        let zeros = Array1::<f64>::zeros(cells.assay.feature_count);
        let (mut moment_sums, mut between_squares) = (vec![[0.0; 2]; zeros.len()], zeros.clone());
        let sum_group = |rows: &Vec<usize>| {
            let sums = cells.backend.sum_features(&cells.counts, rows, FeatureTerms::Moments)?;
            Ok((sums, Array1::from(cells.count_measured_cells(rows))))
        };
        let compute_squares =
            |sums: &Array1<f64>, counts: &Array1<f64>| sums.pow2() / counts.mapv(|n| n.max(1.0));
        for groups in batches.map_or_else(|| vec![vec![cells.list_rows()]], BatchGroups::list_cells) {
            let (mut total_sums, mut total_counts) = (zeros.clone(), zeros.clone());
            for groups in groups.chunks(GROUPS_PER_CHUNK) {
                for (moments, counts) in map_concurrent(cells.backend, Vec::from_iter(groups), sum_group)? {
                    let sums = Array1::from_iter(moments.iter().map(|[sum, _]| *sum));
                    between_squares += &compute_squares(&sums, &counts);
                    (total_sums, total_counts) = (total_sums + sums, total_counts + counts);
                    moment_sums.iter_mut().zip(moments).for_each(|(total, moments)| add(total, moments));
                }
            }
            between_squares -= &compute_squares(&total_sums, &total_counts);
        }
        Ok(Self { moment_sums, cell_counts: cells.count_measured_cells(&cells.list_rows()), between_squares })
    }
}
