//! A metric that is fitted to the reference's labels: regularized linear discriminant analysis. Directions in which
//! no classes differ carry much of the difference between experiments, and count little in it.

use compute::Result;
use compute::cpu::multiply_matrices;
use compute::rows::{average_groups, gather_rows};
use ml::linalg::compute_symmetric_eigen;
use ndarray::{Array2, ArrayView2, Axis, Zip};

use super::{LabelColumn, UNLABELED};

/// This multiple of the mean variance within classes is added to their covariance. Higher values whiten less.
const WITHIN_RIDGE: f64 = 3.0;
/// The variance between classes that every direction is given. Higher values keep more of the unsupervised metric.
const BETWEEN_RIDGE: f64 = 0.03;
const MAX_SAMPLE_SIZE: usize = 20_000;

pub struct Discriminant {
    /// Dimensions x dimensions.
    map: Array2<f32>,
    length_offset: f32,
    /// The direction of each class's mean result of `transform`, or zero if it has no cells.
    pub centroids: Array2<f32>,
    /// The fraction of the variance between the centroids that exceeds chance. It is near zero for random labels.
    pub reliability: f32,
}

impl Discriminant {
    pub fn fit(points: ArrayView2<f32>, column: &LabelColumn) -> Result<Self> {
        let labeled = Vec::from_iter((0..points.nrows()).filter(|&cell| column.labels[cell] != UNLABELED));
        let cells =
            Vec::from_iter(labeled.iter().copied().step_by(labeled.len().div_ceil(MAX_SAMPLE_SIZE).max(1)));
        let classes = Vec::from_iter(cells.iter().map(|&cell| column.labels[cell]));
        let (sample, width) = (gather_rows(points, &cells), points.ncols());
        let (means, sizes) = average_groups(sample.view(), &classes, column.class_count);
        let compute_gram = |rows: Array2<f32>| multiply_matrices(rows.t(), rows.view()).mapv(f64::from);
        let within = compute_gram(&sample - gather_rows(means.view(), &classes)) / cells.len().max(1) as f64;
        let (variances, axes) = compute_symmetric_eigen(within.view())?;
        let ridge = WITHIN_RIDGE * variances.sum() / width as f64 + 1e-9;
        let whitening = axes / (variances + ridge).sqrt();

        // A class weighs as the root of its size, so that rare ones keep their directions.
        let weights = sizes.sqrt() / sizes.sqrt().sum().max(1.0);
        let between = compute_gram((&means - weights.dot(&means)) * weights.sqrt().insert_axis(Axis(1)));
        let (ratios, axes) = compute_symmetric_eigen(whitening.t().dot(&between).dot(&whitening).view())?;
        let scales = ratios.mapv(|ratio| ((ratio.max(0.0) + BETWEEN_RIDGE) / (ratio.max(0.0) + 1.0)).sqrt());
        let map = (whitening.dot(&axes) * scales).mapv(|x| x as f32);
        let mean_square =
            multiply_matrices(sample.view(), map.view()).pow2().sum() / cells.len().max(1) as f32;
        let length_offset = mean_square * (2.0 / width as f32).powi(2) + 1e-20;
        let mut discriminant =
            Self { map, length_offset, centroids: Array2::zeros((0, width)), reliability: 0.0 };
        let mapped = discriminant.transform(sample.view());
        let (centroids, _) = average_groups(mapped.view(), &classes, column.class_count);
        let center = sizes.dot(&centroids) / sizes.sum().max(1.0);
        let explained = (&centroids - &center).pow2().sum_axis(Axis(1)).dot(&sizes);
        let residual = (mapped - gather_rows(centroids.view(), &classes)).pow2().sum() / sizes.sum().max(1.0);
        let by_chance = residual * sizes.iter().filter(|&&size| size > 0.0).count() as f32;
        discriminant.reliability = (1.0 - by_chance / explained).max(0.0);
        discriminant.centroids =
            &centroids / (centroids.pow2().sum_axis(Axis(1)) + 1e-12).sqrt().insert_axis(Axis(1));
        Ok(discriminant)
    }

    /// Like the encoder's components, the results have almost unit length.
    pub fn transform(&self, points: ArrayView2<f32>) -> Array2<f32> {
        let mut mapped = multiply_matrices(points, self.map.view());
        Zip::from(mapped.rows_mut())
            .par_for_each(|mut row| row /= (row.dot(&row) + self.length_offset).sqrt());
        mapped
    }
}
