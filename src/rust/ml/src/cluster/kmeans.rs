//! Lloyd's k-means on a sample of the points.

use compute::random::{self, Rng};
use compute::rows::gather_rows;
use compute::{Backend, Context, Result};
use ndarray::{Array2, ArrayView2};

use crate::neighbors::IvfIndex;

#[derive(Clone, Debug)]
pub struct KmeansOptions {
    pub iteration_count: usize,
    /// The size of the training sample, for each centroid.
    pub points_per_centroid: usize,
}

impl Default for KmeansOptions {
    fn default() -> Self {
        Self { iteration_count: 4, points_per_centroid: 24 }
    }
}

/// Centroids from a few iterations on a sample, and the nearest centroid of every point.
pub fn fit_kmeans<B: Backend>(
    context: Context<B>,
    points: ArrayView2<f32>,
    cluster_count: usize,
    options: &KmeansOptions,
    rng: &mut Rng,
) -> Result<(Array2<f32>, Vec<u32>)> {
    let gather_sample = |rows: &[usize]| Ok(gather_rows(points, rows));
    let centroids = fit_centroids(context, (points.nrows(), gather_sample), cluster_count, options, rng)?;
    assign_points(context, points, &centroids).map(|assignments| (centroids, assignments))
}

/// The centroids alone. `gather_sample` returns the given rows of the `point_count` points.
pub fn fit_centroids<B: Backend>(
    context: Context<B>,
    (point_count, gather_sample): (usize, impl FnOnce(&[usize]) -> Result<Array2<f32>>),
    cluster_count: usize,
    options: &KmeansOptions,
    rng: &mut Rng,
) -> Result<Array2<f32>> {
    let mut sample_rows = |row_count, count| random::sample_items(rng, &Vec::from_iter(0..row_count), count);
    let sample = gather_sample(&sample_rows(point_count, cluster_count * options.points_per_centroid))?;
    let mut centroids = gather_rows(sample.view(), &sample_rows(sample.nrows(), cluster_count));
    for _ in 0..options.iteration_count {
        let mut sizes = vec![0.0; centroids.nrows()];
        for (point, centroid) in
            sample.rows().into_iter().zip(assign_points(context, sample.view(), &centroids)?)
        {
            sizes[centroid as usize] += 1.0;
            let rate = 1.0 / sizes[centroid as usize];
            centroids.row_mut(centroid as usize).zip_mut_with(&point, |mean, x| *mean += rate * (x - *mean));
        }
    }
    Ok(centroids)
}

fn assign_points<B: Backend>(
    context: Context<B>,
    points: ArrayView2<f32>,
    centroids: &Array2<f32>,
) -> Result<Vec<u32>> {
    let nearest = IvfIndex::exact(context.backend, centroids.view())?.search(context, points, None, 1, 1)?;
    Ok(nearest.indices.into_iter().collect())
}
