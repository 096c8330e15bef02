//! The order in which groups are merged: the most similar first, so that the samples of a study are pooled before
//! that study is compared with another.

use compute::{Progress, Result};
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;

use crate::integrate::Components;

/// A node is compared through at most this many of its cells. Higher values give partners to rarer types, at a
/// quadratic cost.
pub const MAX_NODE_ROW_COUNT: usize = 1000;
/// All merges together may cost as much as this many at full size. Higher values compare more cells of small batches.
const TOTAL_EFFORT: f32 = 6.0;

/// Node `g` is group `g`, and node `group count + m` is merge `m`.
pub struct Merge {
    pub children: [usize; 2],
    /// For each child, a random subset of its rows in the sample, in random order.
    pub rows: [Vec<usize>; 2],
    /// The second child's fraction of the sampled cells. The first child moves by this fraction of their difference
    /// and the second by the rest, so that they meet at their weighted mean.
    pub fraction: f32,
    /// Merges of one height have no group in common.
    pub height: usize,
    /// Proportional to the cell count of the smaller child, with a sum of `TOTAL_EFFORT`.
    effort: f32,
}

impl Merge {
    /// The multiple of the difference, second child minus first, that is added to each child.
    pub fn get_steps(&self) -> [f32; 2] {
        [self.fraction, self.fraction - 1.0]
    }

    /// The number of cells of each side that a step with a quadratic cost may compare, out of its `full_count`.
    pub fn scale_count(&self, full_count: usize) -> usize {
        (full_count as f32 * self.effort.min(1.0).sqrt()) as usize
    }

    /// At most `max_count` cells of each child, from the sample's `cells`.
    pub fn select_sides(&self, cells: &Components, max_count: usize) -> [Components; 2] {
        self.rows.each_ref().map(|rows| cells.select(&rows[..max_count.min(rows.len())]))
    }
}

pub struct Tree {
    /// Children come before their parents.
    pub merges: Vec<Merge>,
}

impl Tree {
    /// Average linkage on the Bhattacharyya coefficient of the groups' `cluster_counts`, groups x clusters, by
    /// nearest-neighbor chains.
    pub fn build(
        cluster_counts: &Array2<f32>,
        rows_of_group: &[Vec<usize>],
        progress: &Progress,
    ) -> Result<Self> {
        struct Node {
            index: usize,
            profile: Array1<f32>,
            rows: Vec<usize>,
            size: f32,
            height: usize,
        }
        let profiles =
            (cluster_counts / &(cluster_counts.sum_axis(Axis(1)) + 1e-20).insert_axis(Axis(1))).sqrt();
        let build_leaf = |(index, rows): (usize, &Vec<usize>)| Node {
            index,
            profile: profiles.row(index).to_owned(),
            rows: rows[..rows.len().min(MAX_NODE_ROW_COUNT)].to_vec(),
            size: rows.len() as f32 + 1e-6,
            height: 0,
        };
        let mut roots = Vec::from_iter(rows_of_group.iter().enumerate().map(build_leaf));
        let (mut chain, mut merges) = (Vec::<Node>::new(), Vec::new());
        while roots.len() + chain.len() > 1 {
            progress.check()?;
            let tip = chain.pop().unwrap_or_else(|| roots.remove(0));
            let compute_similarity = |node: &Node| node.profile.dot(&tip.profile);
            let nearest = roots.iter().map(compute_similarity).enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
            if let Some((root, similarity)) = nearest
                && chain.last().is_none_or(|previous| similarity > compute_similarity(previous))
            {
                chain.extend([tip, roots.remove(root)]);
                continue;
            }
            let [first, second] = [chain.pop().expect("the tip has a nearest node"), tip];
            let (size, height) = (first.size + second.size, 1 + first.height.max(second.height));
            let fraction = second.size / size;
            let mut rows = [&first.rows[..], &second.rows].concat();
            rows.sort();
            rows.truncate(MAX_NODE_ROW_COUNT);
            let profile = first.profile * (1.0 - fraction) + second.profile * fraction;
            roots.push(Node { index: rows_of_group.len() + merges.len(), profile, rows, size, height });
            let (children, effort) = ([first.index, second.index], first.size.min(second.size));
            merges.push(Merge { children, rows: [first.rows, second.rows], fraction, height, effort });
        }
        let scale = TOTAL_EFFORT / merges.iter().map(|merge| merge.effort).sum::<f32>();
        merges.iter_mut().for_each(|merge| merge.effort *= scale);
        Ok(Self { merges })
    }

    /// The indices of the merges of each height, from the lowest.
    pub fn list_levels(&self) -> Vec<Vec<usize>> {
        let mut levels = vec![Vec::new(); self.merges.last().map_or(0, |root| root.height)];
        self.merges.iter().enumerate().for_each(|(index, merge)| levels[merge.height - 1].push(index));
        levels
    }

    /// A value for every node, from those of the groups.
    pub fn accumulate<T>(&self, mut values: Vec<T>, combine: impl Fn(&T, &T) -> T) -> Vec<T> {
        for Merge { children: [first, second], .. } in &self.merges {
            values.push(combine(&values[*first], &values[*second]));
        }
        values
    }

    /// For each group, the sum of the terms of the merges above it. `compute_terms(merge index)` has one term for
    /// each child, or none.
    pub fn distribute<T: Clone + Send>(
        &self,
        zero: T,
        compute_terms: impl Fn(usize) -> Result<Option<[T; 2]>> + Send + Sync,
        add: impl Fn(T, &T) -> T,
    ) -> Result<Vec<T>> {
        let terms: Vec<_> =
            (0..self.merges.len()).into_par_iter().map(compute_terms).collect::<Result<_>>()?;
        let mut sums = vec![None; 2 * self.merges.len()];
        sums.push(Some(zero));
        for (merge, terms) in self.merges.iter().zip(terms).rev() {
            let parent = sums.pop().flatten().expect("a parent comes before its children");
            let children = match terms {
                Some(terms) => terms.map(|term| add(term, &parent)),
                None => [parent.clone(), parent],
            };
            merge.children.into_iter().zip(children).for_each(|(child, sum)| sums[child] = Some(sum));
        }
        Ok(sums.into_iter().flatten().collect())
    }
}
