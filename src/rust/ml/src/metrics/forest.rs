//! A random forest classifier of fully grown Gini trees, as with scikit-learn's defaults.
//!
//! The regression forest in `tree` splits on quantile bins and has a leaf budget, which cannot
//! resolve the classes of a 2-D embedding. smartcore's trees scan every cell at every node. No tree is
//! stored: the queries are partitioned while it grows.

use compute::random::Rng;
use compute::{Progress, Result};
use ndarray::{Array2, ArrayView2};
use rand::seq::SliceRandom;
use rand::{RngExt as _, SeedableRng};
use rayon::prelude::*;

use super::classify::{LabeledPoints, argmax, count_classes};

/// A cell of a tree's bootstrap sample, with its value in the last dimension that was evaluated.
#[derive(Clone, Copy)]
struct BootstrapSample {
    value: f32,
    cell: u32,
    class: u32,
    multiplicity: u32,
}

struct ClassSplit {
    purity: f64,
    dimension: usize,
    /// The largest value that goes to the left child.
    threshold: f32,
}

/// Each tree's class for each query, as queries x trees.
pub fn collect_tree_votes(
    training: &LabeledPoints,
    queries: ArrayView2<f32>,
    tree_count: usize,
    rng: &mut Rng,
    progress: &Progress,
) -> Result<Array2<u32>> {
    let generators: Vec<Rng> = (0..tree_count).map(|_| Rng::from_rng(rng)).collect();
    let grow = |mut rng: Rng| progress.check().map(|()| grow_and_predict(training, queries, &mut rng));
    let votes: Vec<Vec<u32>> = generators.into_par_iter().map(grow).collect::<Result<_>>()?;
    Ok(Array2::from_shape_fn((queries.nrows(), tree_count), |(query, tree)| votes[tree][query]))
}

fn grow_and_predict(training: &LabeledPoints, queries: ArrayView2<f32>, rng: &mut Rng) -> Vec<u32> {
    let (cell_count, classes) = (training.classes.len(), count_classes(&training.classes));
    let mut bag: Vec<BootstrapSample> = (0..)
        .zip(&training.classes)
        .map(|(cell, &class)| BootstrapSample { value: 0.0, cell, class, multiplicity: 0 })
        .collect();
    (0..cell_count).for_each(|_| bag[rng.random_range(0..cell_count)].multiplicity += 1);
    bag.retain(|sample| sample.multiplicity > 0);
    let mut predicted = vec![0; queries.nrows()];
    let mut nodes = vec![(bag, (0..queries.nrows()).collect::<Vec<_>>())];
    while let Some((mut bag, query_indices)) = nodes.pop() {
        let mut totals = vec![0; classes];
        bag.iter().for_each(|sample| totals[sample.class as usize] += i64::from(sample.multiplicity));
        let needs_split = !query_indices.is_empty() && totals.iter().filter(|&&total| total > 0).count() > 1;
        match needs_split.then(|| find_best_split(training.points.view(), &mut bag, &totals, rng)).flatten() {
            Some(ClassSplit { dimension, threshold, .. }) => {
                let bags: (Vec<_>, _) = bag
                    .iter()
                    .partition(|sample| training.points[[sample.cell as usize, dimension]] <= threshold);
                let query_indices: (Vec<_>, _) =
                    query_indices.iter().partition(|&&query| queries[[query, dimension]] <= threshold);
                nodes.extend([(bags.0, query_indices.0), (bags.1, query_indices.1)]);
            }
            None => {
                let class = argmax(&totals);
                query_indices.iter().for_each(|&query| predicted[query] = class);
            }
        }
    }
    predicted
}

/// Evaluates `sqrt(dimension_count)` random dimensions, skipping those that are constant in `bag`.
fn find_best_split(
    points: ArrayView2<f32>,
    bag: &mut [BootstrapSample],
    totals: &[i64],
    rng: &mut Rng,
) -> Option<ClassSplit> {
    let mut dimensions: Vec<usize> = (0..points.ncols()).collect();
    dimensions.shuffle(rng);
    let splits = dimensions.into_iter().filter_map(|dimension| {
        bag.iter_mut().for_each(|sample| sample.value = points[[sample.cell as usize, dimension]]);
        bag.sort_unstable_by(|a, b| a.value.total_cmp(&b.value));
        find_best_threshold(bag, totals, dimension)
    });
    splits.take(points.ncols().isqrt()).max_by(|a, b| a.purity.total_cmp(&b.purity))
}

/// The lowest Gini impurity is the highest sum, over both sides, of squared class counts over size.
fn find_best_threshold(sorted: &[BootstrapSample], totals: &[i64], dimension: usize) -> Option<ClassSplit> {
    let mut left = vec![0; totals.len()];
    let mut sizes = (0, totals.iter().sum::<i64>());
    let mut squares = (0, totals.iter().map(|total| total * total).sum::<i64>());
    let mut best: Option<ClassSplit> = None;
    for (sample, next) in sorted.iter().zip(&sorted[1..]) {
        let (class, weight) = (sample.class as usize, i64::from(sample.multiplicity));
        squares.0 += weight * (2 * left[class] + weight);
        squares.1 -= weight * (2 * (totals[class] - left[class]) - weight);
        left[class] += weight;
        sizes = (sizes.0 + weight, sizes.1 - weight);
        let purity = squares.0 as f64 / sizes.0 as f64 + squares.1 as f64 / sizes.1 as f64;
        if sample.value < next.value && best.as_ref().is_none_or(|best| purity > best.purity) {
            let threshold = sample.value.midpoint(next.value).min(next.value.next_down());
            best = Some(ClassSplit { purity, dimension, threshold });
        }
    }
    best
}
