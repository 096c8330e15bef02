//! Unmeasured features. Under probabilistic PCA (Tipping and Bishop 1999), a cell's scores are their expectation
//! given the features that it has, with a flat prior on the nuisance directions.

use compute::cpu::multiply_matrices;
use compute::rows::{hstack, scale_columns};
use compute::{AffineMap, Backend, DeviceMatrix, Result};
use ml::linalg::solve_positive_definite;
use ndarray::{Array1, Array2, ArrayView1, Axis, concatenate, s};

use super::Encoder;
use crate::assay::Panels;

/// The prior precision of a nuisance direction, which only keeps the system regular.
const NUISANCE_PRECISION: f64 = 1e-6;

impl Encoder {
    /// Maps a cell's true scores, as a row, to the scores that it gets when only the features of `mask` are measured.
    pub fn compute_recovery_matrix(&self, mask: ArrayView1<f32>) -> Array2<f32> {
        let (gram, posterior) = self.compute_posterior(mask);
        gram.dot(&posterior).slice_move(s![..self.rank(), ..self.rank()])
    }

    /// The fraction of the scores' variance that a panel with this `recovery` matrix determines.
    pub fn compute_recovered_fraction(&self, recovery: &Array2<f32>) -> f32 {
        recovery.diag().dot(&self.compute_component_fractions())
    }

    /// What scaled rows are multiplied by. On a partial panel the nuisance is no longer orthogonal to the loadings,
    /// and so has columns of its own.
    pub(super) fn build_weights(&self, panels: &Panels) -> Array2<f32> {
        let weights = scale_columns(self.loadings.view(), self.component_scales.view());
        let is_partial = (0..panels.count()).any(|panel| panels.is_partial(panel));
        if is_partial { hstack(&[weights.view(), self.nuisance.view()]) } else { weights }
    }

    /// Turns the products of scaled rows with `build_weights` into scores.
    pub(super) fn convert_products<B: Backend>(
        &self,
        backend: &B,
        mut products: B::Matrix,
        panels: &Panels,
    ) -> Result<B::Matrix> {
        let (masks, width) = (panels.mask(), products.ncols());
        let offsets =
            -multiply_matrices((&masks * &self.scaler.center).view(), self.build_weights(panels).view());
        let build_map = |(panel, offset): (usize, ArrayView1<f32>)| {
            let matrix = panels.is_partial(panel).then(|| self.compute_posterior(masks.row(panel)).1);
            AffineMap {
                offset: matrix.as_ref().map_or(offset.to_owned(), |matrix| offset.dot(matrix)),
                matrix,
            }
        };
        let maps = Vec::from_iter(offsets.rows().into_iter().enumerate().map(build_map));
        backend.apply_affine_maps(&mut products, 0..width, &maps, &panels.panel_of_cell)?;
        if width == self.rank() {
            Ok(products)
        } else {
            backend.select_columns(&products, 0..self.rank(), 1.0)
        }
    }

    /// Two maps of rows of scores and nuisance coefficients: from the true values to the products on the features of
    /// `mask`, and from those products to the expected values.
    fn compute_posterior(&self, mask: ArrayView1<f32>) -> (Array2<f32>, Array2<f32>) {
        let (nuisance_count, noise) = (self.nuisance.ncols(), f64::from(self.noise_variance));
        let basis = hstack(&[self.loadings.view(), self.nuisance.view()]) * mask.insert_axis(Axis(1));
        let gram = multiply_matrices(basis.t(), basis.view()).mapv(f64::from);
        let precisions = concatenate![
            Axis(0),
            self.variances.mapv(|variance| noise / (f64::from(variance) - noise).max(1e-3 * noise)),
            Array1::from_elem(nuisance_count, NUISANCE_PRECISION)
        ];
        // A complete panel's scores include their noise, so the factor undoes the prior's shrinkage of those.
        let factors = Array2::from_diag(&(&precisions + 1.0));
        let posterior =
            solve_positive_definite((&gram + Array2::from_diag(&precisions)).view(), factors.view());
        let scales = concatenate![Axis(0), self.component_scales, Array1::ones(nuisance_count)];
        let rescale =
            |map: Array2<f64>| map.mapv(|x| x as f32) * &scales / scales.view().insert_axis(Axis(1));
        (rescale(gram), rescale(posterior))
    }
}
