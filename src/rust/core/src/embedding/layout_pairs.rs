//! The pairs of cells that the layout loss sums over: weighted edges between neighbors, and anchors.

use compute::cpu::multiply_matrices;
use compute::random::{Rng, hash_counter};
use compute::rows::{gather_rows, invert_permutation, sort_by_bucket};
use compute::{Backend, Context, CsrMatrix, KnnResult, Result};
use ml::cluster::{KmeansOptions, fit_kmeans};
use ndarray::{Array1, Array2, ArrayView1, Axis, Zip};
use rayon::prelude::*;

use crate::integrate::{Components, symmetrize_graph};

/// A cell's edge weights decay exponentially with rank, with this fraction of the neighbor count as their scale.
/// Higher values smooth the embedding, and lower ones split it into smaller clusters.
const RANK_DECAY_FRACTION: f32 = 0.3;

pub const PHASE_COUNT: usize = 4;
/// No period raises an edge's weight above this. Higher values make steps faster and noisier.
const MAX_SAMPLED_WEIGHT: f32 = 0.1;

/// Fewer cells fit in cache, and are not sorted: cells that share their negative samples should be far apart.
const MIN_SORTED_CELL_COUNT: usize = 1 << 14;

const ANCHOR_COUNT: usize = 32;
/// Target distances are squared distances to this power, which keeps clusters compact and gaps wide.
const ANCHOR_DISTANCE_EXPONENT: f32 = 1.5;
/// The upper limits of a target distance and of a cell's mean target distance, as multiples of the mean.
/// Without them, a few outliers would take up most of the plot.
const MAX_DISTANCE_RATIO: f32 = 4.0;
const MAX_MEAN_DISTANCE_RATIO: f32 = 1.5;

/// A symmetric graph in which the edges of a cell sum to one on average. Its rows and columns hold the cells in the
/// given `order`.
pub fn build_attraction_graph(knn: &KnnResult, order: &[usize]) -> CsrMatrix {
    let (cell_count, neighbor_count) = knn.indices.dim();
    let decay_scale = RANK_DECAY_FRACTION * neighbor_count as f32;
    let mut weights = Array1::from_shape_fn(neighbor_count, |rank| (-(rank as f32) / decay_scale).exp());
    weights /= weights.sum();
    let row_of_cell = invert_permutation(order);
    let directed = CsrMatrix::from_rows(cell_count, cell_count, |row| {
        let neighbors = knn.indices.row(order[row]).into_iter();
        neighbors.map(|&other| row_of_cell[other as usize]).zip(weights.iter().copied())
    });
    symmetrize_graph(&directed, |edges| 0.5 * edges.iter().map(|edge| edge.1).sum::<f32>())
}

/// The edges of one of `PHASE_COUNT` steps. As in UMAP, a weak edge acts only in every second or fourth step, with
/// its weight multiplied by that period. Both directions of an edge act in the same steps.
pub fn sample_edges(graph: &CsrMatrix, phase: usize) -> CsrMatrix {
    CsrMatrix::from_rows(graph.nrows(), graph.ncols(), |row| {
        graph.row(row).iter().filter_map(move |&(column, weight)| {
            let is_allowed = |&period: &u32| period as f32 * weight <= MAX_SAMPLED_WEIGHT;
            let period = [4, 2].into_iter().find(is_allowed).unwrap_or(1);
            let key = hash_counter(column.min(row as u32), column.max(row as u32));
            (key.wrapping_add(phase as u32) & (period - 1) == 0).then_some((column, weight * period as f32))
        })
    })
}

pub struct Anchors {
    /// The cells, sorted by their nearest anchor, so that neighbors are close in memory.
    pub order: Vec<usize>,
    /// The anchors' indices in `order`.
    pub rows: Vec<u32>,
    /// For each cell of `order`, its target distance from each anchor, for a radius of one.
    pub distances: Array2<f32>,
}

/// The cells nearest to k-means centers.
pub fn select_anchors<B: Backend>(
    context: Context<B>,
    components: &Components,
    rng: &mut Rng,
) -> Result<Anchors> {
    let points = components.values.view();
    let (centers, clusters) = fit_kmeans(context, points, ANCHOR_COUNT, &KmeansOptions::default(), rng)?;
    let order = match clusters.len() {
        cell_count @ ..MIN_SORTED_CELL_COUNT => Vec::from_iter(0..cell_count),
        _ => sort_by_bucket(clusters.into_iter(), ANCHOR_COUNT)
            .0
            .into_iter()
            .map(|cell| cell as usize)
            .collect(),
    };
    let center_norms = centers.pow2().sum_axis(Axis(1));
    let mut distances = multiply_matrices(points, centers.t());
    Zip::from(distances.rows_mut())
        .and(points.rows())
        .and(components.imputation_variance.rows())
        .par_for_each(|mut row, point, variances| {
            let norm = point.dot(&point) + variances.sum();
            row.zip_mut_with(&center_norms, |value, center_norm| {
                *value = (norm + center_norm - 2.0 * *value).max(0.0).powf(ANCHOR_DISTANCE_EXPONENT);
            });
        });
    let mut distances = gather_rows(distances.view(), &order);
    let find_argmin = |column: ArrayView1<f32>| {
        (0..column.len()).min_by(|&a, &b| column[a].total_cmp(&column[b])).unwrap_or(0) as u32
    };
    let rows = distances.axis_iter(Axis(1)).into_par_iter().map(find_argmin).collect();

    let compute_mean = |values: &Array2<f32>| values.mean().unwrap_or(0.0).max(1e-12);
    let mean = compute_mean(&distances);
    distances
        .par_mapv_inplace(|value| value / mean / (1.0 + (value / mean / MAX_DISTANCE_RATIO).powi(2)).sqrt());
    let ratios = distances.mean_axis(Axis(1)).expect("there are anchors") / compute_mean(&distances);
    distances /= &ratios.mapv(|ratio| (ratio / MAX_MEAN_DISTANCE_RATIO).max(1.0)).insert_axis(Axis(1));
    // Points at a root mean square radius of one have a mean squared distance of two.
    let scale = (2.0 / compute_mean(&distances.pow2())).sqrt();
    Ok(Anchors { order, rows, distances: distances * scale })
}

#[cfg(test)]
mod tests {
    use ndarray::Array2;

    use super::*;
    use crate::testing::*;

    proptest::proptest! {
        #![proptest_config(seeded_config!(16))]
        #[test]
        fn sampled_edges_are_symmetric_and_average_to_the_graph(cell_count in 20..70usize, seed: u64) {
            let noise = draw_noise(seed, cell_count, cell_count);
            let weights = (&noise + &noise.t()).abs() * 0.04;
            let graph = CsrMatrix::from_rows(cell_count, cell_count, |row| (0..).zip(weights.row(row).to_vec()));
            let mut total = Array2::zeros(weights.dim());
            for phase in 0..PHASE_COUNT {
                let sample = sample_edges(&graph, phase);
                assert!(sample.entry_count() < graph.entry_count() * 4 / 5);
                assert_eq!(to_dense(&sample), to_dense(&sample).t());
                total += &to_dense(&sample);
            }
            assert_close((total / PHASE_COUNT as f32).view(), to_f64(&weights).view(), 1e-6);
        }
    }
}
