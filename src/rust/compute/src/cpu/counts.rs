//! `CountBackend` on the caller's own matrices, which are never copied.

use std::sync::Arc;

use rayon::prelude::*;

use super::cell_reader::{CellReader, compute_log1p};
use super::{Cpu, Matrix, Sparse};
use crate::counts::*;
use crate::csr::{add, sum_columns_with};
use crate::rows::{build_rows, visit_pairs};
use crate::{CountBackend, CsrMatrix, MatrixBackend, Result};

/// The transformed `cells`, with sorted columns.
pub fn normalize_counts(cells: &CellBlock, transform: &CountTransform) -> CsrMatrix {
    let reader = CellReader::new(transform, cells);
    let create_buffer = || reader.create_buffer();
    CsrMatrix::build(cells.cell_count(), transform.features.len(), create_buffer, |buffer, cell, out| {
        let (columns, values) = reader.read_normalized(buffer, cell, true);
        out.extend(columns.iter().copied().zip(values.iter().copied()));
    })
}

fn sum_terms(
    cells: &CellBlock,
    rows: &[usize],
    compute_terms: impl Fn(usize, f64) -> Option<[f64; 2]> + Sync,
) -> Vec<[f64; 2]> {
    sum_columns_with(rows.len(), cells.feature_count, |index, sums| {
        cells.visit_features(rows[index], |feature, value| {
            if let Some(terms) = compute_terms(feature, value) {
                add(&mut sums[feature], terms);
            }
        });
    })
}

impl CountBackend for Cpu {
    type Counts<'a> = CellBlock<'a>;

    fn upload_counts<'a>(&self, cells: CellBlock<'a>) -> Result<CellBlock<'a>> {
        Ok(cells)
    }

    fn sum_features(&self, cells: &CellBlock, rows: &[usize], terms: FeatureTerms) -> Result<Vec<[f64; 2]>> {
        Ok(match terms {
            FeatureTerms::Moments => sum_terms(cells, rows, |_, x| Some([x, x * x])),
            FeatureTerms::Log1p => sum_terms(cells, rows, |_, x| Some([compute_log1p(x), 0.0])),
            FeatureTerms::ExcessSquares { means, limits } => sum_terms(cells, rows, move |feature, x| {
                let limit = f64::from(limits[feature]);
                (x > limit).then(|| [(x - means[feature]).powi(2) - (limit - means[feature]).powi(2), 0.0])
            }),
        })
    }

    fn compute_cell_sizes(&self, cells: &CellBlock, transform: &CountTransform) -> Result<Matrix> {
        let reader = CellReader::new(transform, cells);
        let compute_size = |at: &Option<CellLocation>| at.map_or(0.0, |at| reader.compute_size(at) as f32);
        Ok(Matrix::from_column(cells.columns.par_iter().map(compute_size).collect()))
    }

    fn normalize_counts(&self, cells: &CellBlock, transform: &CountTransform) -> Result<Sparse> {
        Ok(Sparse::new(Arc::new(normalize_counts(cells, transform))))
    }

    fn sum_cell_groups(
        &self,
        cells: &CellBlock,
        transform: &CountTransform,
        groups: &[&[usize]],
    ) -> Result<Matrix> {
        let reader = CellReader::new(transform, cells);
        self.upload(build_rows((groups.len(), transform.features.len()), |group, sums: &mut [f32]| {
            let buffer = &mut reader.create_buffer();
            for &cell in groups[group] {
                let (columns, values) = reader.read_normalized(buffer, cell, false);
                visit_pairs(columns, values, |column| column as usize, |column, value| sums[column] += value);
            }
        }))
    }

    fn sum_sparse_columns(&self, sparse: &Sparse) -> Result<Vec<[f64; 2]>> {
        Ok(sparse.sum_columns(|_, x| [x, x * x]))
    }

    fn scale_sparse(&self, sparse: Sparse, scaling: SparseScaling) -> Result<Sparse> {
        let mut rows = Arc::unwrap_or_clone(sparse.into_rows());
        match scaling {
            SparseScaling::Columns(scaling) => rows.update(|_, column, value| scaling.scale(column, value)),
            SparseScaling::Rows(factors) => rows.update(|row, _, value| factors[row] * value),
        }
        Ok(Sparse::new(Arc::new(rows)))
    }
}
