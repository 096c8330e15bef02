//! Best-first growth of one regression tree, with splits found from histograms.

use std::collections::BinaryHeap;
use std::ops::Range;

use compute::random::{self, Rng};
use compute::{Progress, Result, vectorized};
use ndarray::{Array2, ArrayView2};

use super::bins::{BIN_COUNT, Bins};
use super::{ForestOptions, Node, Tree};

/// Splits are scored on this many leading targets. With a weight, they fill one cache line.
const SCORED_TARGET_COUNT: usize = 15;
/// Inputs whose histograms are filled in one pass over a leaf's rows.
const INPUTS_PER_PASS: usize = 4;

/// Weighted targets, then the weight.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Sums([f32; SCORED_TARGET_COUNT + 1]);

impl Sums {
    #[inline(always)]
    fn add(&mut self, other: &Self) {
        (self.0.iter_mut().zip(other.0)).for_each(|(sum, x)| *sum += x);
    }

    #[inline(always)]
    fn weight(&self) -> f32 {
        self.0[SCORED_TARGET_COUNT]
    }
}

#[derive(Clone, Copy, Default)]
struct NodeSplit {
    gain: f32,
    input: usize,
    /// The last bin on the left.
    bin: usize,
}

struct Leaf {
    node: usize,
    /// Its range in the tree's list of rows.
    rows: Range<usize>,
    split: NodeSplit,
}

/// `multiplicities` holds the number of times that each row is in the bootstrap sample.
pub fn grow_tree(
    bins: &Bins,
    targets: ArrayView2<f32>,
    multiplicities: &[f32],
    options: &ForestOptions,
    rng: &mut Rng,
    progress: &Progress,
) -> Result<Tree> {
    let mut rows: Vec<u32> =
        (0..multiplicities.len() as u32).filter(|&row| multiplicities[row as usize] > 0.0).collect();
    let weight_targets = |(targets, &multiplicities): (ndarray::ArrayView1<f32>, &f32)| {
        let mut sums = Sums::default();
        (sums.0.iter_mut().zip(targets)).for_each(|(sum, x)| *sum = multiplicities * x);
        sums.0[SCORED_TARGET_COUNT] = multiplicities;
        sums
    };
    let scored: Vec<Sums> = targets.rows().into_iter().zip(multiplicities).map(weight_targets).collect();
    let inputs: Vec<usize> = (0..bins.codes.len()).collect();
    let candidate_count = (options.input_fraction * inputs.len() as f32).ceil() as usize;
    let (mut nodes, mut leaves, mut queue) = (vec![Node::Leaf(0)], Vec::<Leaf>::new(), BinaryHeap::new());
    let (mut new_leaves, mut centered) = (vec![(0, 0..rows.len())], Vec::new());
    loop {
        progress.check()?;
        for (node, range) in new_leaves.drain(..) {
            let (rows, min_leaf_size) = (&rows[range.clone()], options.min_leaf_size as f32);
            let inputs = random::sample_items(rng, &inputs, candidate_count);
            let split =
                vectorized!(find_best_split(bins, &inputs, rows, &scored, &mut centered, min_leaf_size));
            // The bits of a positive float sort as it does.
            queue.push((split.gain.to_bits(), leaves.len()));
            leaves.push(Leaf { node, rows: range, split });
        }
        let (gain, best) = *queue.peek().expect("a tree has a leaf");
        if gain == 0 || queue.len() >= options.max_leaf_count {
            break;
        }
        queue.pop();
        let Leaf { node, rows: ref range, split: NodeSplit { input, bin, .. } } = leaves[best];
        let get_bin = |row: &u32| bins.codes[input][*row as usize] as usize;
        let (left, right): (Vec<u32>, Vec<u32>) =
            rows[range.clone()].iter().partition(|&row| get_bin(row) <= bin);
        let middle = range.start + left.len();
        rows[range.start..middle].copy_from_slice(&left);
        rows[middle..range.end].copy_from_slice(&right);
        new_leaves.extend([(nodes.len(), range.start..middle), (nodes.len() + 1, middle..range.end)]);
        nodes[node] = Node::Split(input as u32, bins.edges[input][bin], nodes.len() as u32);
        nodes.extend([Node::Leaf(0); 2]);
    }
    let mut means = Array2::zeros((queue.len(), targets.ncols()));
    for (leaf_index, (_, leaf)) in queue.into_sorted_vec().into_iter().enumerate() {
        let rows = rows[leaves[leaf].rows.clone()].iter().map(|&row| row as usize);
        let (mut mean, total) =
            (means.row_mut(leaf_index), rows.clone().map(|row| multiplicities[row]).sum::<f32>());
        rows.for_each(|row| mean.scaled_add(multiplicities[row] / total, &targets.row(row)));
        nodes[leaves[leaf].node] = Node::Leaf(leaf_index as u32);
    }
    Ok(Tree { nodes, means })
}

#[inline(always)]
fn find_best_split(
    bins: &Bins,
    inputs: &[usize],
    rows: &[u32],
    scored: &[Sums],
    centered: &mut Vec<Sums>,
    min_leaf_size: f32,
) -> NodeSplit {
    let (mut best, mut total) = (NodeSplit::default(), Sums::default());
    rows.iter().for_each(|&row| total.add(&scored[row as usize]));
    if rows.len() < 2 || total.weight() < 2.0 * min_leaf_size {
        return best;
    }
    // Centered sums lose nothing to cancellation, and those on the right are minus those on the left.
    let mut mean = total.0.map(|sum| sum / total.weight());
    mean[SCORED_TARGET_COUNT] = 0.0;
    centered.clear();
    for &row in rows {
        let mut sums = scored[row as usize];
        let weight = sums.weight();
        (sums.0.iter_mut().zip(mean)).for_each(|(sum, mean)| *sum -= weight * mean);
        centered.push(sums);
    }
    for inputs in inputs.chunks(INPUTS_PER_PASS) {
        let codes: [&[u8]; INPUTS_PER_PASS] =
            std::array::from_fn(|i| &bins.codes[inputs[i % inputs.len()]][..]);
        let mut histograms = [[Sums::default(); BIN_COUNT]; INPUTS_PER_PASS];
        for (&row, &sums) in rows.iter().zip(&*centered) {
            for (histogram, codes) in histograms.iter_mut().zip(codes) {
                histogram[codes[row as usize] as usize % BIN_COUNT].add(&sums);
            }
        }
        for (&input, histogram) in inputs.iter().zip(&histograms) {
            scan_histogram(
                &mut best,
                input,
                &histogram[..bins.edges[input].len()],
                total.weight(),
                min_leaf_size,
            );
        }
    }
    best
}

#[inline(always)]
fn scan_histogram(best: &mut NodeSplit, input: usize, histogram: &[Sums], total: f32, min_leaf_size: f32) {
    let mut left = Sums::default();
    for (bin, sums) in histogram.iter().enumerate() {
        left.add(sums);
        let mut squares = left.0.map(|sum| sum * sum);
        squares[SCORED_TARGET_COUNT] = 0.0;
        let eights: [f32; 8] = std::array::from_fn(|i| squares[i] + squares[i + 8]);
        let fours: [f32; 4] = std::array::from_fn(|i| eights[i] + eights[i + 4]);
        let square = (fours[0] + fours[2]) + (fours[1] + fours[3]);
        let (weight, right_weight) = (left.weight(), total - left.weight());
        let gain = square * total / (weight * right_weight);
        if (gain > best.gain) & (weight >= min_leaf_size) & (right_weight >= min_leaf_size) {
            *best = NodeSplit { gain, input, bin };
        }
    }
}
