//! A linear map from one modality's scores to another's, and the matrix functions that fit it.

use compute::Result;
use ml::linalg::compute_symmetric_eigen;
use ndarray::{Array1, Array2};

#[derive(Clone, Debug)]
pub struct LinearMap {
    /// Source components x target components.
    pub weights: Array2<f32>,
    /// Maps true target scores to what `weights` gives for the same cell. It shrinks the undetermined directions.
    pub recovery: Array2<f32>,
    /// The effective number of target directions that the map determines.
    pub information: f32,
}

/// The singular values of a source x target matrix, and its right singular vectors.
pub struct CrossSpectrum {
    matrix: Array2<f64>,
    pub values: Array1<f64>,
    axes: Array2<f64>,
}

impl CrossSpectrum {
    pub fn new(matrix: Array2<f64>) -> Result<Self> {
        let (squares, axes) = compute_symmetric_eigen(matrix.t().dot(&matrix).view())?;
        Ok(Self { matrix, values: squares.mapv(|square| square.max(1e-30).sqrt()), axes })
    }

    /// Returns the matrix with its singular values replaced by `gains`, and the target x target matrix with those
    /// eigenvalues. With gains of one, the first is the orthogonal Procrustes solution.
    pub fn replace_values(&self, gains: &Array1<f64>) -> (Array2<f64>, Array2<f64>) {
        let compose = |eigenvalues: &Array1<f64>| (&self.axes * eigenvalues).dot(&self.axes.t());
        (self.matrix.dot(&compose(&(gains / &self.values))), compose(gains))
    }
}

pub fn convert_to_f32(matrix: Array2<f64>) -> Array2<f32> {
    matrix.mapv(|x| x as f32)
}
