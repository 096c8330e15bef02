//! The part of the removed offsets that belongs to the condition.
//!
//! Offsets are removed whatever their cause. In each cluster, the offsets of the replicates are then regressed on the
//! condition, and the fitted effect is restored as far as it exceeds their residual variation. A replicate is a
//! batch that is nested in one condition, such as a donor. A batch that spans conditions is a fixed effect.

use std::collections::BTreeMap;

use compute::cpu::multiply_matrices;
use ml::linalg::solve_positive_definite;
use ndarray::{Array1, Array2, ArrayView2, Axis, s};

use super::clusters::ClusterSums;
use super::design::{Design, Groups, label_components, renumber_levels};
use crate::ablation::is_enabled;

/// None of the effect is restored below the first z-score, and all of it from the second. These are the 5% and 1%
/// levels. Higher values restore fewer chance effects, and fewer real ones.
const Z_SCORE_RANGE: [f64; 2] = [1.64, 2.33];
/// A single cluster needs a z-score that is higher by this much, since dozens are tested.
const MULTIPLICITY_PENALTY: f64 = 1.5;
/// A replicate's offset in a cluster is shrunk to its mean offset by this many cells. Higher values dilute an effect
/// on one type.
const PRIOR_CELL_COUNT: f32 = 0.25;

pub struct ConditionEffect {
    /// For each group, clusters x columns: what to add to its corrected cells.
    pub offsets: Vec<Array2<f32>>,
    pub report: ConditionReport,
}

#[derive(Clone, Copy, Debug)]
pub struct ConditionReport {
    pub replicate_count: usize,
    /// The restored fraction of the effect that the correction removed, by root mean square over cells.
    pub retained_fraction: f32,
}

/// `displacements` are each group's sums of its corrected values minus its uncorrected ones.
pub fn fit_condition_effect(
    design: &Design,
    groups: &Groups,
    displacements: &[ClusterSums],
) -> Option<ConditionEffect> {
    let conditions = renumber_levels(groups.list_levels(design.conditions.as_ref()?));
    let sizes =
        Array1::from_iter(displacements.iter().map(|sums| f64::from(sums.compute_sizes().sum()) + 1e-9));
    let layout = Layout::new(design, groups, &conditions, &sizes);
    let (cluster_count, column_count) = displacements[0].sums.dim();
    let mut totals = vec![ClusterSums::zeros((cluster_count, column_count)); layout.blocks.nrows()];
    for (sums, &replicate) in displacements.iter().zip(&layout.replicate_of_group) {
        totals[replicate as usize] = totals[replicate as usize].add(sums);
    }
    let mut offsets = Array2::zeros((totals.len(), cluster_count * column_count));
    for (mut row, ClusterSums { sums, counts }) in offsets.rows_mut().into_iter().zip(&totals) {
        let mean = sums.sum_axis(Axis(0)) / (counts.sum_axis(Axis(0)) + 1e-20);
        row.assign(&((sums + mean * PRIOR_CELL_COUNT) / (counts + PRIOR_CELL_COUNT)).flatten());
    }
    let cluster_sizes =
        totals.iter().fold(Array1::zeros(cluster_count), |sum, sums| sum + sums.compute_sizes());

    let (block_solver, block_rank) = invert_design(&layout.blocks, 1e-9);
    let contrasts = &layout.conditions - layout.blocks.dot(&block_solver.dot(&layout.conditions));
    let (solver, rank) = invert_design(&contrasts, 1e-4);
    let effects = multiply(&solver, &offsets);
    let degrees_of_freedom = [rank, totals.len() as f64 - block_rank - rank];
    // Without residual degrees of freedom, the effect was estimated within batches too.
    let retained = if layout.is_crossed || degrees_of_freedom[1] < 0.5 || !is_enabled("condition_test") {
        Array1::ones(cluster_count)
    } else {
        let fitted = multiply(&contrasts, &effects);
        let residuals = &offsets - multiply(&layout.blocks, &multiply(&block_solver, &offsets)) - &fitted;
        compute_retained_fractions([fitted, residuals], degrees_of_freedom, &cluster_sizes)
    };

    let mut fractions = Array1::<f32>::zeros(effects.nrows());
    conditions
        .iter()
        .zip(&sizes / sizes.sum())
        .for_each(|(&level, size)| fractions[level as usize] += size as f32);
    let effects = (fractions.dot(&effects) - effects)
        .into_shape_clone((fractions.len(), cluster_count, column_count))
        .expect("the sizes are equal");
    let squares = fractions.dot(&effects.pow2().sum_axis(Axis(2))) * cluster_sizes;
    let retained_fraction = ((squares.dot(&retained.pow2()) + 1e-20) / (squares.sum() + 1e-20)).sqrt();
    let restore =
        |&level: &u32| &effects.index_axis(Axis(0), level as usize) * &retained.view().insert_axis(Axis(1));
    Some(ConditionEffect {
        offsets: conditions.iter().map(restore).collect(),
        report: ConditionReport { replicate_count: totals.len(), retained_fraction },
    })
}

/// The regression's design. Groups that share a nested batch are one replicate.
struct Layout {
    replicate_of_group: Vec<u32>,
    /// Replicates x (a constant, and each batch that spans conditions): the replicate's fraction in that batch.
    blocks: Array2<f64>,
    /// Replicates x conditions, as indicators.
    conditions: Array2<f64>,
    /// Whether most cells can be compared with another condition under the same level of every batch column. The
    /// condition's effect is then no batch effect, and needs no test.
    is_crossed: bool,
}

impl Layout {
    fn new(design: &Design, groups: &Groups, conditions: &[u32], sizes: &Array1<f64>) -> Self {
        let levels = Vec::from_iter(design.batches.iter().map(|levels| groups.list_levels(levels)));
        let list_members = |keys: &[u32]| {
            let mut members = BTreeMap::<u32, Vec<usize>>::new();
            keys.iter().enumerate().for_each(|(group, &key)| members.entry(key).or_default().push(group));
            members.into_values()
        };
        let is_spanning =
            |members: &Vec<usize>| members.iter().any(|&g| conditions[g] != conditions[members[0]]);
        let (mut spanning, nested): (Vec<_>, Vec<_>) =
            levels.iter().flat_map(|levels| list_members(levels)).partition(is_spanning);
        spanning.sort();
        spanning.insert(0, Vec::from_iter(0..conditions.len()));
        let edges = nested.iter().flat_map(|members| members.iter().map(|&group| [members[0], group]));
        let replicate_of_group = label_components(conditions.len(), edges);
        let replicate_count = Design::count_levels(&replicate_of_group);
        let mut blocks = Array2::zeros((replicate_count, spanning.len()));
        for (block, members) in spanning.iter().enumerate() {
            members
                .iter()
                .for_each(|&group| blocks[[replicate_of_group[group] as usize, block]] += sizes[group]);
        }
        let mut indicators = Array2::zeros((replicate_count, Design::count_levels(conditions)));
        for (&replicate, &condition) in replicate_of_group.iter().zip(conditions) {
            indicators[[replicate as usize, condition as usize]] = 1.0;
        }
        let combinations =
            (0..conditions.len()).map(|group| Vec::from_iter(levels.iter().map(|column| column[group])));
        let crossed = list_members(&renumber_levels(combinations)).filter(is_spanning).flatten();
        Self {
            replicate_of_group,
            blocks: &blocks / &blocks.slice(s![.., ..1]),
            conditions: indicators,
            is_crossed: crossed.map(|group| sizes[group]).sum::<f64>() > 0.5 * sizes.sum(),
        }
    }
}

/// The matrix that gives the ridge coefficients of the `predictors`, and their rank.
fn invert_design(predictors: &Array2<f64>, ridge: f64) -> (Array2<f64>, f64) {
    let gram = predictors.t().dot(predictors) + Array2::<f64>::eye(predictors.ncols()) * ridge;
    let solver = solve_positive_definite(gram.view(), predictors.t());
    let rank = (&solver * &predictors.t()).sum().round();
    (solver, rank)
}

fn multiply(left: &Array2<f64>, right: &Array2<f32>) -> Array2<f32> {
    multiply_matrices(left.mapv(|x| x as f32).view(), right.view())
}

/// For each cluster, the fraction of its effect to restore. `terms` are the fitted values and the residuals, as
/// replicates x (clusters x columns).
fn compute_retained_fractions(
    terms: [Array2<f32>; 2],
    degrees_of_freedom: [f64; 2],
    sizes: &Array1<f32>,
) -> Array1<f32> {
    let width = terms[0].ncols() / sizes.len();
    let scales = Array1::from_shape_fn(terms[0].ncols(), |column| sizes[column / width].sqrt());
    let [fitted, residuals] = terms.map(|values| values * &scales);
    let (_, pooled_z_score) = test_effect(fitted.view(), residuals.view(), degrees_of_freedom);
    Array1::from_shape_fn(sizes.len(), |cluster| {
        let columns = s![.., cluster * width..(cluster + 1) * width];
        let (ratio, z_score) =
            test_effect(fitted.slice(columns), residuals.slice(columns), degrees_of_freedom);
        let ([low, high], z_score) = (Z_SCORE_RANGE, pooled_z_score.max(z_score - MULTIPLICITY_PENALTY));
        (((z_score - low) / (high - low)).clamp(0.0, 1.0) * (1.0 - 1.0 / ratio).max(0.0)) as f32
    })
}

/// The ratio of mean squares, and its z-score. As in Box's approximation, both degrees of freedom are multiplied by
/// the number of independent columns, which is estimated from the residuals.
fn test_effect(fitted: ArrayView2<f32>, residuals: ArrayView2<f32>, [effect, error]: [f64; 2]) -> (f64, f64) {
    let sum_squares = |values: ArrayView2<f32>| values.fold(1e-30, |sum, &x| sum + f64::from(x).powi(2));
    let tall = if residuals.nrows() < residuals.ncols() { residuals.t() } else { residuals.view() };
    let (trace, squared_trace) =
        (sum_squares(residuals), sum_squares(multiply_matrices(tall.t(), tall).view()));
    // The unbiased estimate for Wishart matrices. A few replicates cannot show many dimensions.
    let dimension_count = ((error - 1.0) * (error + 2.0)
        / (error * error * squared_trace / trace.powi(2) - error).max(1e-9))
    .clamp(1.0, 2.0 * error);
    let ratio = sum_squares(fitted) / effect.max(1.0) / (trace / error);
    // Paulson's normal approximation of the F distribution.
    let ([a, b], root) =
        ([effect.max(1.0), error].map(|count| 2.0 / (9.0 * count * dimension_count)), ratio.cbrt());
    (ratio, ((1.0 - b) * root - (1.0 - a)) / (a + b * root * root).sqrt())
}
