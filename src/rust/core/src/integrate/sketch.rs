//! Importance sampling of the cells to fit on, as in a lightweight coreset.

use compute::random::Rng;
use compute::{Backend, Context, Result};
use ml::cluster::{KmeansOptions, fit_centroids};
use ml::neighbors::IvfIndex;
use rand::RngExt as _;

use super::Components;

const CLUSTER_COUNT: usize = 200;
/// A cell's sampling weight is its squared distance to its centroid over the mean, from one up to this.
const MAX_SAMPLING_WEIGHT: f32 = 10.0;
/// The inverse of the fraction of the sketch that is reserved for modalities that some cells lack.
const RESERVED_DIVISOR: usize = 10;

/// At most `max_cell_count` sorted cell indices. Cells of a type too rare to have a centroid are far from
/// every centroid, and so are oversampled, as are those of a modality that few cells have.
pub fn select_sketch<B: Backend>(
    context: Context<B>,
    components: &Components<B::Matrix>,
    max_cell_count: usize,
    rng: &mut Rng,
) -> Result<Vec<usize>> {
    let cell_count = components.cell_count();
    let mut selected: Vec<usize> = (0..cell_count).collect();
    if cell_count <= max_cell_count {
        return Ok(selected);
    }
    let (backend, cluster_count) = (context.backend, CLUSTER_COUNT.min(max_cell_count));
    let download_sample = |cells: &[usize]| Ok(components.download_cells(backend, cells)?.values);
    let centroids =
        fit_centroids(context, (cell_count, download_sample), cluster_count, &KmeansOptions::default(), rng)?;
    let nearest = IvfIndex::exact(backend, centroids.view())?.search_resident(
        context,
        (&components.values, 0),
        None,
        1,
        1,
    )?;
    let distances = backend.download_knn(nearest)?.distances;
    let mean = (distances.iter().map(|&x| f64::from(x)).sum::<f64>() / cell_count as f64) as f32 + 1e-12;
    // Efraimidis-Spirakis sampling: the smallest exponential keys are a weighted sample without replacement.
    let draw_key = |distance: &f32| {
        rng.sample::<f32, _>(rand_distr::Exp1) / (distance / mean).clamp(1.0, MAX_SAMPLING_WEIGHT)
    };
    let mut keys: Vec<f32> = distances.iter().map(draw_key).collect();
    let reserved_count = max_cell_count.div_ceil(RESERVED_DIVISOR * components.widths.len());
    for modality in components.modalities() {
        let cells = components.find_cells_with(modality);
        if cells.len() < cell_count {
            let stride = cells.len().div_ceil(reserved_count).max(1);
            cells.iter().step_by(stride).for_each(|&cell| keys[cell] = 0.0);
        }
    }
    selected.select_nth_unstable_by(max_cell_count, |&a, &b| keys[a].total_cmp(&keys[b]));
    selected.truncate(max_cell_count);
    selected.sort_unstable();
    Ok(selected)
}
