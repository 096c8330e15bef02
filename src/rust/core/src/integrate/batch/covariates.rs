//! Linear regression of the components on numeric covariates.

use compute::GemmOperand::{Plain, Transposed};
use compute::cpu::multiply_matrices;
use compute::rows::{gather_rows, scatter_rows};
use compute::{Backend, DeviceMatrix, Result, WriteMode};
use ml::linalg::solve_positive_definite;
use ndarray::{Array2, ArrayView2, Axis, s};

use super::Design;
use crate::integrate::Components;

/// The ridge penalty on standardized covariates, as a fraction of the cell count. It gives a slope of zero
/// to a covariate that is constant within every batch, whose effect the batch correction removes.
const RIDGE_FRACTION: f64 = 1e-3;

/// Slopes are fitted within the groups of batch and condition, so that neither is taken for a covariate's
/// effect. Covariates are centered within each condition, which keeps the differences between conditions.
pub fn remove_covariates<B: Backend>(
    backend: &B,
    components: &mut Components<B::Matrix>,
    design: &Design,
) -> Result<()> {
    let Some(covariates) = &design.covariates else { return Ok(()) };
    let cell_count = components.cell_count();
    let covariates =
        covariates / &covariates.std_axis(Axis(0), 0.0).mapv(|deviation| deviation.max(f32::MIN_POSITIVE));
    let groups = design.build_groups(cell_count).group_of_cell;
    let conditions = design.conditions.clone().unwrap_or_else(|| vec![0; cell_count]);
    let centered = center_within_groups(covariates.view(), &conditions);
    for modality in components.modalities() {
        let (cells, columns) = (components.find_cells_with(modality), components.columns(modality));
        let cell_groups: Vec<u32> = cells.iter().map(|&cell| groups[cell]).collect();
        // The cells that lack the modality have zeros.
        let mut predictors = Array2::zeros(covariates.dim());
        let measured = center_within_groups(gather_rows(covariates.view(), &cells).view(), &cell_groups);
        scatter_rows(&mut predictors, &cells, measured.view());
        let ridge = Array2::<f64>::eye(predictors.ncols()) * (RIDGE_FRACTION * cells.len().max(1) as f64);
        let gram = multiply_matrices(measured.t(), measured.view()).mapv(f64::from) + ridge;
        let mut moments = backend.zeros(covariates.ncols(), components.values.ncols())?;
        backend.gemm(
            &mut moments,
            WriteMode::Replace,
            Transposed(&backend.upload(predictors)?),
            Plain(&components.values),
        );
        let (moments, mut slopes) =
            (backend.download(&moments)?, Array2::zeros((moments.nrows(), moments.ncols())));
        let solution = solve_positive_definite(
            gram.view(),
            moments.slice(s![.., columns.clone()]).mapv(f64::from).view(),
        );
        slopes.slice_mut(s![.., columns]).assign(&solution.mapv(|x| x as f32));
        let effects = backend
            .upload(&centered * &components.present.slice(s![.., modality..=modality]).mapv(f32::from))?;
        backend.gemm(
            &mut components.values,
            WriteMode::Subtract,
            Plain(&effects),
            Plain(&backend.upload(slopes)?),
        );
    }
    Ok(())
}

fn center_within_groups(values: ArrayView2<f32>, groups: &[u32]) -> Array2<f32> {
    let group_count = Design::count_levels(groups);
    let (mut sums, mut sizes) = (Array2::<f64>::zeros((group_count, values.ncols())), vec![0.0; group_count]);
    for (row, &group) in values.rows().into_iter().zip(groups) {
        sums.row_mut(group as usize).zip_mut_with(&row, |sum, &x| *sum += f64::from(x));
        sizes[group as usize] += 1.0;
    }
    Array2::from_shape_fn(values.dim(), |(row, column)| {
        let group = groups[row] as usize;
        (f64::from(values[[row, column]]) - sums[[group, column]] / sizes[group]) as f32
    })
}
