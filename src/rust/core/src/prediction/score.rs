//! Scores of held-out predictions against the measured values.

use std::collections::BTreeMap;

use compute::rows::gather_rows;
use compute::{Backend, CsrMatrix, Result, random};
use ml::cluster::{KmeansOptions, fit_kmeans};
use ndarray::{Array1, Array2, Zip};
use rayon::prelude::*;

use super::fold::Trainer;
use super::output::{Part, get_block_size};
use super::stream;
use super::targets::Targets;

/// The clusters of a fold's predictions, within which features are scored too.
const MAX_CLUSTER_COUNT: usize = 10;
const MIN_CELLS_PER_CLUSTER: usize = 12;
/// This many blocks are scored at a time, which bounds the memory of their sums.
const CONCURRENT_BLOCK_COUNT: usize = 32;

/// Over pairs of a predicted value `p` and a measured value `m`, the sums of 1, p, m, pp, mm and pm.
#[derive(Clone, Copy, Debug, Default)]
struct PairSums([f64; 6]);

impl PairSums {
    fn merge(self, other: &Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }

    /// The sums after subtracting both means. A variance that is only rounding becomes zero.
    fn center(&self) -> Self {
        let [count, p, m, pp, mm, pm] = self.0;
        let center_squares = |squares: f64, sum: f64| {
            Some(squares - sum * sum / count).filter(|&x| x > 1e-10 * squares).unwrap_or(0.0)
        };
        Self([count, 0.0, 0.0, center_squares(pp, p), center_squares(mm, m), pm - p * m / count.max(1.0)])
    }

    /// NaN where the measured values are constant, and zero where only the predictions are.
    fn compute_correlation(&self) -> f64 {
        match self.center().0 {
            [.., 0.0, _] => f64::NAN,
            [.., 0.0, _, _] => 0.0,
            [.., pp, mm, pm] => pm / (pp * mm).sqrt(),
        }
    }

    /// The sums after scaling both values to unit variance, or zeros if the measured values are constant. The
    /// correlation of several such sums is the mean of theirs, weighted by count.
    fn standardize(&self) -> Self {
        let (count, correlation) = (self.0[0], self.compute_correlation());
        if correlation.is_nan() {
            Self::default()
        } else {
            Self([count, 0.0, 0.0, count, count, count * correlation])
        }
    }

    fn compute_squared_error(&self) -> f64 {
        let [count, _, _, pp, mm, pm] = self.0;
        (pp + mm - 2.0 * pm).max(0.0) / count
    }
}

/// The sums for each feature, and for each cell. Only the sums of p and pp need a pass over every value.
fn sum_pairs(predicted: &Array2<f32>, measured: &CsrMatrix) -> (Vec<PairSums>, Vec<PairSums>) {
    let (cell_count, feature_count) = predicted.dim();
    let [mut row, mut sums, mut squares] = [(); 3].map(|()| Array1::<f64>::zeros(feature_count));
    let mut by_feature = vec![PairSums::default(); feature_count];
    let sum_cell = |cell: usize| {
        Zip::from(&mut row).and(&mut sums).and(&mut squares).and(predicted.row(cell)).for_each(
            |p, sum, square, &x| {
                *p = f64::from(x);
                (*sum, *square) = (*sum + *p, *square + *p * *p);
            },
        );
        let mut cell_sums = PairSums([feature_count as f64, row.sum(), 0.0, row.dot(&row), 0.0, 0.0]);
        for (feature, m) in measured.entries(cell).map(|(feature, m)| (feature, f64::from(m))) {
            let terms = PairSums([0.0, 0.0, m, 0.0, m * m, row[feature] * m]);
            (cell_sums, by_feature[feature]) = (cell_sums.merge(&terms), by_feature[feature].merge(&terms));
        }
        cell_sums
    };
    let by_cell = (0..cell_count).map(sum_cell).collect();
    for ((pairs, sum), square) in by_feature.iter_mut().zip(sums).zip(squares) {
        *pairs = pairs.merge(&PairSums([cell_count as f64, sum, 0.0, square, 0.0, 0.0]));
    }
    (by_feature, by_cell)
}

/// A score with no held-out cells is NaN.
#[derive(Clone, Debug)]
pub struct Scores {
    /// Folds x features.
    by_feature: Array2<PairSums>,
    /// For each feature, over all folds. With batches, each batch of each fold is centered first.
    overall: Array1<PairSums>,
    /// For each feature, the sums after standardizing each cluster of each fold.
    within_clusters: Array1<PairSums>,
    /// For each cell of the job, a fold that held it out.
    by_cell: Vec<(usize, PairSums)>,
}

impl Scores {
    pub(super) fn new(cell_count: usize, feature_count: usize) -> Self {
        Self {
            by_feature: Array2::default((0, feature_count)),
            overall: Array1::default(feature_count),
            within_clusters: Array1::default(feature_count),
            by_cell: vec![Default::default(); cell_count],
        }
    }

    pub(super) fn add<B: Backend>(
        &mut self,
        trainer: &Trainer<B>,
        fold: usize,
        part: &Part,
        targets: &Targets,
    ) -> Result<()> {
        while self.by_feature.nrows() <= fold {
            let empty = Array1::default(self.by_feature.ncols());
            self.by_feature.push_row(empty.view()).expect("the row has every feature");
        }
        let mut rows_by_batch = BTreeMap::<_, Vec<u32>>::new();
        for (row, &cell) in (0..).zip(&part.cells) {
            let batch = trainer.inputs.batches.as_ref().map(|batches| batches.matching.get_group(cell));
            rows_by_batch.entry(batch).or_default().push(row);
        }
        for (batch, rows) in rows_by_batch {
            let by_cluster = self.sum_clusters(trainer, fold, part, &rows, targets)?;
            for (&feature, by_cluster) in part.features.iter().zip(by_cluster.columns()) {
                let (feature, total) =
                    (feature as usize, by_cluster.fold(PairSums::default(), PairSums::merge));
                self.by_feature[[fold, feature]] = total.merge(&self.by_feature[[fold, feature]]);
                self.overall[feature] =
                    if batch.is_some() { total.center() } else { total }.merge(&self.overall[feature]);
                self.within_clusters[feature] = by_cluster
                    .fold(self.within_clusters[feature], |sums, pairs| sums.merge(&pairs.standardize()));
            }
        }
        Ok(())
    }

    /// Clusters some `rows` of a part, and returns the sums for each cluster and feature. Adds to `by_cell`.
    fn sum_clusters<B: Backend>(
        &mut self,
        trainer: &Trainer<B>,
        fold: usize,
        part: &Part,
        rows: &[u32],
        targets: &Targets,
    ) -> Result<Array2<PairSums>> {
        let Trainer { context, seed, .. } = *trainer;
        let cluster_count = (rows.len() / MIN_CELLS_PER_CLUSTER).clamp(1, MAX_CLUSTER_COUNT);
        let options = KmeansOptions { iteration_count: 10, points_per_centroid: 100 };
        let rng = &mut random::create_rng(seed, stream::CLUSTERS);
        let mut rows_by_cluster = vec![Vec::new(); cluster_count];
        let (_, clusters) =
            fit_kmeans(context, gather_rows(part.scores.view(), rows).view(), cluster_count, &options, rng)?;
        rows.iter().zip(clusters).for_each(|(&row, cluster)| rows_by_cluster[cluster as usize].push(row));
        let block_size = get_block_size(part.features.len());
        let blocks = rows_by_cluster.iter().enumerate();
        let blocks = Vec::from_iter(
            blocks.flat_map(|(cluster, rows)| rows.chunks(block_size).map(move |rows| (cluster, rows))),
        );
        let score_block = |&(cluster, rows): &(usize, &[u32])| {
            let (cells, predicted) = part.expand_rows(rows);
            context.progress.check()?;
            Ok((cluster, sum_pairs(&predicted, &targets.read(&cells)?), cells))
        };
        let mut by_cluster = Array2::<PairSums>::default((cluster_count, part.features.len()));
        for (index, chunk) in blocks.chunks(CONCURRENT_BLOCK_COUNT).enumerate() {
            context.progress.report("Scoring", index * CONCURRENT_BLOCK_COUNT, blocks.len())?;
            for (cluster, (by_feature, by_cell), cells) in
                chunk.par_iter().map(score_block).collect::<Result<Vec<_>>>()?
            {
                (by_cluster.row_mut(cluster).iter_mut().zip(by_feature))
                    .for_each(|(sums, pairs)| *sums = pairs.merge(sums));
                for (cell, pairs) in cells.into_iter().zip(by_cell) {
                    self.by_cell[cell as usize] = (fold, pairs.merge(&self.by_cell[cell as usize].1));
                }
            }
        }
        Ok(by_cluster)
    }

    /// Each feature's correlation over all the held-out cells.
    pub fn compute_correlations(&self) -> Array1<f64> {
        self.overall.map(PairSums::compute_correlation)
    }

    /// The features that no fold could hold out.
    pub fn list_unscored_features(&self) -> Vec<u32> {
        (0..).zip(&self.overall).filter_map(|(feature, sums)| (sums.0[0] == 0.0).then_some(feature)).collect()
    }

    /// Each feature's mean correlation within k-means clusters of the held-out predictions.
    pub fn compute_within_cluster_correlations(&self) -> Array1<f64> {
        self.within_clusters.map(PairSums::compute_correlation)
    }

    /// Folds x features.
    pub fn compute_fold_correlations(&self) -> Array2<f64> {
        self.by_feature.map(PairSums::compute_correlation)
    }

    /// Folds x features.
    pub fn compute_fold_squared_errors(&self) -> Array2<f64> {
        self.by_feature.map(PairSums::compute_squared_error)
    }

    /// For each fold, the mean over its cells of the correlation across features.
    pub fn compute_fold_cell_correlations(&self) -> Vec<f64> {
        let mut sums = vec![(0.0, 0.0); self.by_feature.nrows()];
        let correlations = self.by_cell.iter().map(|(fold, pairs)| (*fold, pairs.compute_correlation()));
        for (fold, correlation) in correlations.filter(|(_, correlation)| !correlation.is_nan()) {
            sums[fold] = (sums[fold].0 + correlation, sums[fold].1 + 1.0);
        }
        sums.into_iter().map(|(sum, count)| sum / count).collect()
    }

    pub fn count_held_out_cells(&self) -> usize {
        self.by_cell.iter().filter(|(_, pairs)| pairs.0[0] > 0.0).count()
    }
}
