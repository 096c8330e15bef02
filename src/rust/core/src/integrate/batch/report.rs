//! What a correction found and did, for each batch.

use ndarray::{Array1, Array2, Axis, Zip};

use super::condition::ConditionReport;
use super::design::{Design, Groups, label_components};

/// A cluster is fully shared if other batches have this fraction of the batch's cells in it. Higher values discount
/// more stray cells, and more types that are rare in the other batches.
const FULL_SHARING_RATIO: f32 = 0.1;
/// Two batches are linked if one shares this fraction of its cells with the other. Higher values report more
/// batches as apart.
const MIN_LINK_FRACTION: f32 = 0.075;

#[derive(Clone, Debug, Default)]
pub struct BatchReport {
    /// The levels of all batch columns, in one sequence.
    pub levels: Vec<LevelReport>,
    pub condition: Option<ConditionReport>,
}

#[derive(Clone, Debug)]
pub struct LevelReport {
    /// The fraction of the level's cells that lie among cells of the column's other levels, after the correction.
    pub shared_fraction: f32,
    /// The root mean square distance that its cells moved, over that of all cells from their mean.
    pub displacement: f32,
    /// Within a column, levels have the same number if a chain of shared cells links them.
    pub component: u32,
}

/// `cluster_counts` are groups x clusters, and `squared_displacements` have a sum for each group.
pub fn describe_levels(
    design: &Design,
    groups: &Groups,
    cluster_counts: &Array2<f32>,
    squared_displacements: &Array1<f32>,
) -> Vec<LevelReport> {
    let totals = cluster_counts.sum_axis(Axis(0));
    let describe_column = |level_of_cell: &Vec<u32>| {
        let level_count = Design::count_levels(level_of_cell);
        let (mut counts, mut squares) = (Array2::zeros((level_count, totals.len())), vec![0.0; level_count]);
        for (group, &level) in groups.list_levels(level_of_cell).iter().enumerate() {
            counts.row_mut(level as usize).scaled_add(1.0, &cluster_counts.row(group));
            squares[level as usize] += squared_displacements[group];
        }
        let sizes = counts.sum_axis(Axis(1)) + 1e-20;
        let compute_shared_fraction = |level: usize, others: ndarray::ArrayView1<f32>| {
            Zip::from(counts.row(level)).and(others).fold(0.0, |sum, &own, &other| {
                sum + own * (other / (FULL_SHARING_RATIO * own + 1e-20)).clamp(0.0, 1.0).powi(2)
            }) / sizes[level]
        };
        let find_links = |level: usize| {
            let counts = &counts;
            (0..level_count)
                .filter(move |&other| compute_shared_fraction(level, counts.row(other)) > MIN_LINK_FRACTION)
                .map(move |other| [level, other])
        };
        let components = label_components(level_count, (0..level_count).flat_map(find_links));
        Vec::from_iter((0..level_count).map(|level| LevelReport {
            shared_fraction: compute_shared_fraction(level, (&totals - &counts.row(level)).view()),
            displacement: (squares[level] / sizes[level]).sqrt(),
            component: components[level],
        }))
    };
    design.batches.iter().flat_map(describe_column).collect()
}
