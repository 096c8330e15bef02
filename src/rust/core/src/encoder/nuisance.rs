//! The directions in feature space along which depth and platforms move a cell.

use ndarray::{Array1, Array2, Axis, aview1, stack};

use crate::ablation::is_enabled;
use crate::preprocess::Scaler;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nuisance {
    None,
    /// A term that all of a cell's log counts share, as the staining of antibodies does.
    CommonOffset,
    /// A multiple of the mean profile.
    MeanProfile,
    /// The mean profile times a quadratic in its logarithm. log1p compresses a feature's counts more the higher
    /// they are, so depth changes each feature of a profile by a smooth function of its abundance.
    AbundanceTrend,
}

impl Nuisance {
    /// Scaled features x directions, with orthonormal columns.
    pub(super) fn build_basis(self, Scaler { multiplier, center, .. }: &Scaler) -> Array2<f32> {
        let directions = match self {
            Self::CommonOffset if is_enabled("antibody_offset") => {
                aview1(multiplier).to_owned().insert_axis(Axis(1))
            }
            Self::None | Self::CommonOffset => Array2::zeros((center.len(), 0)),
            Self::AbundanceTrend if is_enabled("abundance_trend") => {
                let abundances = center / aview1(multiplier).mapv(|x| x.max(f32::MIN_POSITIVE));
                let mut logs = abundances.mapv(|x| x.max(f32::MIN_POSITIVE).ln());
                logs -= abundances.dot(&logs) / abundances.sum();
                stack![Axis(1), *center, center * &logs, center * logs.pow2()]
            }
            Self::MeanProfile | Self::AbundanceTrend => center.clone().insert_axis(Axis(1)),
        };
        let varying_count = multiplier.iter().filter(|&&x| x != 0.0).count();
        let mut basis = orthonormalize_columns(&directions);
        basis.slice_collapse(ndarray::s![.., ..basis.ncols().min(varying_count.saturating_sub(1))]);
        basis.as_standard_layout().into_owned()
    }
}

/// Gram-Schmidt. A column in the span of the earlier ones is dropped.
pub fn orthonormalize_columns(columns: &Array2<f32>) -> Array2<f32> {
    let mut basis: Vec<Array1<f64>> = Vec::new();
    for column in columns.columns() {
        let mut unit = column.mapv(f64::from);
        let initial_norm = unit.dot(&unit);
        for other in &basis {
            let projection = other.dot(&unit);
            unit.scaled_add(-projection, other);
        }
        let squared_norm = unit.dot(&unit);
        if squared_norm > 1e-8 * initial_norm {
            basis.push(unit / squared_norm.sqrt());
        }
    }
    Array2::from_shape_fn((columns.nrows(), basis.len()), |(row, column)| basis[column][row] as f32)
}
