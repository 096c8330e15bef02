//! The gradient of the layout loss, with a moving point in each SIMD lane.

use std::array::from_fn;
use std::borrow::Cow;

use pulp::{Simd, WithSimd};
use rayon::prelude::*;

use super::sliced_rows::{SLICE_HEIGHT, SlicedRows};
use super::{Cpu, Matrix};
use crate::random::hash_counter;
use crate::{ANCHOR_EPSILON, DeviceMatrix, LAYOUT_GROUP_SIZE, LayoutLossWeights, LayoutPairs};

const ROWS_PER_TASK: usize = 32 * LAYOUT_GROUP_SIZE;

pub fn compute_gradient(
    gradient: &mut Matrix,
    moving: &Matrix,
    fixed: &Matrix,
    pairs: &LayoutPairs<Cpu>,
    weights: LayoutLossWeights,
) {
    let compute = match moving.ncols() {
        ..=2 => compute_padded::<2>,
        3 => compute_padded::<3>,
        4..=8 => compute_padded::<8>,
        9..=16 => compute_padded::<16>,
        17..=32 => compute_padded::<32>,
        33..=64 => compute_padded::<64>,
        _ => compute_padded::<128>,
    };
    compute(gradient, moving, fixed, pairs, weights);
}

/// The rows, padded with zeros to a length that is known at compile time.
fn pad_rows<const D: usize>(matrix: &Matrix) -> Cow<'_, [[f32; D]]> {
    if matrix.ncols() == D {
        return Cow::Borrowed(matrix.values().as_chunks().0);
    }
    let rows = matrix.values().chunks(matrix.ncols());
    rows.map(|row| from_fn(|d| row.get(d).copied().unwrap_or(0.0))).collect()
}

fn compute_padded<const D: usize>(
    gradient: &mut Matrix,
    moving: &Matrix,
    fixed: &Matrix,
    pairs: &LayoutPairs<Cpu>,
    weights: LayoutLossWeights,
) {
    let column_count = moving.ncols();
    let (moving, fixed) = (&*pad_rows::<D>(moving), &*pad_rows::<D>(fixed));
    assert!(pairs.graph.ncols() <= fixed.len());
    let tasks = gradient.values_mut().par_chunks_mut(ROWS_PER_TASK * column_count);
    tasks.zip(pairs.graph.get_sliced_rows(ROWS_PER_TASK)).enumerate().for_each(
        |(task, (gradient, edges))| {
            let first_row = task * ROWS_PER_TASK;
            let moving = &moving[first_row..][..gradient.len() / column_count];
            let mut sums = vec![[0.0; D]; moving.len()];
            pulp::Arch::new().dispatch(Kernel {
                sums: &mut sums,
                first_row,
                moving,
                fixed,
                edges,
                pairs,
                weights,
            });
            if column_count == D {
                return gradient.copy_from_slice(sums.as_flattened());
            }
            for (row, sums) in gradient.chunks_exact_mut(column_count).zip(sums) {
                row.copy_from_slice(&sums[..column_count]);
            }
        },
    );
}

/// Adds to `sums` the gradients of `moving`, which start at `first_row`. The compiler does not vectorize this well
/// by itself.
struct Kernel<'a, const D: usize> {
    sums: &'a mut [[f32; D]],
    first_row: usize,
    moving: &'a [[f32; D]],
    fixed: &'a [[f32; D]],
    /// Its columns are valid indices of `fixed`.
    edges: &'a SlicedRows,
    pairs: &'a LayoutPairs<Cpu>,
    weights: LayoutLossWeights,
}

/// One vector of `D` dimensions in each lane.
#[derive(Clone, Copy)]
struct Lanes<S: Simd, const D: usize>([S::f32s; D]);

impl<S: Simd, const D: usize> Lanes<S, D> {
    #[inline(always)]
    fn splat(simd: S, point: &[f32; D]) -> Self {
        Self(from_fn(
            #[inline(always)]
            |d| simd.splat_f32s(point[d]),
        ))
    }

    #[inline(always)]
    fn gather<'a>(get_point: impl Fn(usize) -> &'a [f32; D]) -> Self {
        let mut coordinates = [[0.0; SLICE_HEIGHT]; D];
        for lane in 0..S::F32_LANES {
            coordinates.iter_mut().zip(get_point(lane)).for_each(|(lanes, &x)| lanes[lane] = x);
        }
        Self(from_fn(|d| S::as_simd_f32s(&coordinates[d]).0[0]))
    }

    #[inline(always)]
    fn add_lane_to(&self, lane: usize, sum: &mut [f32; D]) {
        for (sum, lanes) in sum.iter_mut().zip(&self.0) {
            *sum += bytemuck::cast_slice::<_, f32>(std::slice::from_ref(lanes))[lane];
        }
    }

    /// `self - other`, and its squared length plus `squared_length`.
    #[inline(always)]
    fn subtract(mut self, simd: S, other: Self, mut squared_length: S::f32s) -> (Self, S::f32s) {
        for (offset, other) in self.0.iter_mut().zip(other.0) {
            *offset = simd.sub_f32s(*offset, other);
            squared_length = simd.mul_add_e_f32s(*offset, *offset, squared_length);
        }
        (self, squared_length)
    }

    #[inline(always)]
    fn add_scaled(&mut self, simd: S, scale: S::f32s, offset: Self) {
        for (sum, offset) in self.0.iter_mut().zip(offset.0) {
            *sum = simd.mul_add_e_f32s(scale, offset, *sum);
        }
    }
}

impl<const D: usize> Kernel<'_, D> {
    #[inline(always)]
    fn add_attraction<S: Simd>(&mut self, simd: S) {
        let Self { moving, fixed, weights, .. } = *self;
        let (zero, one) = (simd.splat_f32s(0.0), simd.splat_f32s(1.0));
        for (rows, edges) in self.edges.iterate_slices() {
            for (part, rows) in rows.chunks(S::F32_LANES).enumerate() {
                let points = Lanes::<S, D>::gather(|lane| &moving[rows[lane.min(rows.len() - 1)] as usize]);
                let mut sums = Lanes([zero; D]);
                for edges in edges {
                    let rows = &edges.columns[part * S::F32_LANES..][..S::F32_LANES];
                    // SAFETY: `SlicedRows` has checked its columns against the graph's width, and `compute_padded`
                    // that width against `fixed`.
                    let neighbors = Lanes::gather(|lane| unsafe { fixed.get_unchecked(rows[lane] as usize) });
                    let (offset, squared_distance) = points.subtract(simd, neighbors, zero);
                    // Both kernels share a denominator, which saves a division.
                    let narrow = simd.add_f32s(one, squared_distance);
                    let wide =
                        simd.mul_add_e_f32s(squared_distance, simd.splat_f32s(weights.wide_precision), one);
                    let numerator =
                        simd.mul_add_e_f32s(simd.splat_f32s(weights.wide_attraction), narrow, wide);
                    let is_apart = simd.greater_than_or_equal_f32s(
                        squared_distance,
                        simd.splat_f32s(weights.min_squared_distance),
                    );
                    let edge_weights =
                        simd.select_f32s(is_apart, S::as_simd_f32s(&edges.values).0[part], zero);
                    let scale =
                        simd.div_f32s(simd.mul_f32s(edge_weights, numerator), simd.mul_f32s(narrow, wide));
                    sums.add_scaled(simd, scale, offset);
                }
                (0..).zip(rows).for_each(|(lane, &row)| sums.add_lane_to(lane, &mut self.sums[row as usize]));
            }
        }
    }

    #[inline(always)]
    fn add_repulsion<S: Simd>(&mut self, simd: S) {
        let Self { first_row, moving, fixed, weights, .. } = *self;
        let (epsilon, strength) =
            (simd.splat_f32s(weights.repulsion_epsilon), simd.splat_f32s(-weights.repulsion));
        let complement = simd.splat_f32s(1.0 - weights.repulsion_epsilon);
        let mut sample_rows = vec![0; weights.sample_count as usize];
        let mut samples = vec![[0.0; D]; sample_rows.len()];
        let groups = moving.chunks(LAYOUT_GROUP_SIZE).zip(self.sums.chunks_mut(LAYOUT_GROUP_SIZE));
        for (group, (moving, totals)) in ((first_row / LAYOUT_GROUP_SIZE) as u32..).zip(groups) {
            let first_counter = group.wrapping_mul(weights.sample_count);
            for (sample, row) in sample_rows.iter_mut().enumerate() {
                let hash = hash_counter(weights.key, first_counter.wrapping_add(sample as u32));
                *row = ((u64::from(hash) * u64::from(fixed.len() as u32)) >> 32) as u32;
            }
            // A separate short loop overlaps the cache misses.
            samples.iter_mut().zip(&sample_rows).for_each(|(sample, &row)| *sample = fixed[row as usize]);
            for (moving, totals) in moving.chunks(S::F32_LANES).zip(totals.chunks_mut(S::F32_LANES)) {
                let points = Lanes::<S, D>::gather(|lane| &moving[lane.min(moving.len() - 1)]);
                let mut sums = Lanes([simd.splat_f32s(0.0); D]);
                for sample in &samples {
                    let (offset, softened) = points.subtract(simd, Lanes::splat(simd, sample), epsilon);
                    let denominator = simd.mul_f32s(softened, simd.add_f32s(softened, complement));
                    sums.add_scaled(simd, simd.div_f32s(strength, denominator), offset);
                }
                totals.iter_mut().enumerate().for_each(|(lane, total)| sums.add_lane_to(lane, total));
            }
        }
    }

    #[inline(always)]
    fn add_stress<S: Simd>(&mut self, simd: S) {
        let Self { first_row, moving, fixed, pairs, weights, .. } = *self;
        let (epsilon, strength) = (simd.splat_f32s(ANCHOR_EPSILON), simd.splat_f32s(weights.stress));
        let parts = moving.chunks(S::F32_LANES).zip(self.sums.chunks_mut(S::F32_LANES));
        for (first, (moving, totals)) in (first_row..).step_by(S::F32_LANES).zip(parts) {
            let points = Lanes::<S, D>::gather(|lane| &moving[lane.min(moving.len() - 1)]);
            let mut sums = Lanes([simd.splat_f32s(0.0); D]);
            for (index, &anchor) in pairs.anchors.iter().enumerate() {
                let distances = &pairs.anchor_distances.row(index)[first..][..moving.len()];
                let targets = match S::as_simd_f32s(distances).0 {
                    [targets] => *targets,
                    _ => simd.partial_load_f32s(distances),
                };
                let (offset, squared_distance) =
                    points.subtract(simd, Lanes::splat(simd, &fixed[anchor as usize]), epsilon);
                let ratio = simd.div_f32s(targets, simd.sqrt_f32s(squared_distance));
                sums.add_scaled(simd, simd.negate_mul_add_e_f32s(strength, ratio, strength), offset);
            }
            totals.iter_mut().enumerate().for_each(|(lane, total)| sums.add_lane_to(lane, total));
        }
    }
}

impl<const D: usize> WithSimd for Kernel<'_, D> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        self.add_attraction(simd);
        if self.weights.sample_count > 0 {
            self.add_repulsion(simd);
        }
        if !self.pairs.anchors.is_empty() {
            self.add_stress(simd);
        }
    }
}
