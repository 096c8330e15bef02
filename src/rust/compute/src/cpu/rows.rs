//! `RowBackend`, in parallel over rows.

use std::ops::Range;

use ndarray::aview1;
use rayon::prelude::*;

use super::{Cpu, Matrix, clusters};
use crate::rows::build_rows;
use crate::*;

const MIN_ROWS_PER_TASK: usize = 512;

/// The `rows` of `values`, each with its index in that range.
fn iterate_rows(
    values: &mut Matrix,
    rows: Range<usize>,
) -> impl ParallelIterator<Item = (usize, &mut [f32])> {
    let width = values.ncols();
    let values = &mut values.values_mut()[rows.start * width..rows.end * width];
    values.par_chunks_mut(width.max(1)).enumerate().with_min_len(MIN_ROWS_PER_TASK)
}

impl RowBackend for Cpu {
    fn copy_submatrix(
        &self,
        out: &mut Matrix,
        (first_row, first_column): (usize, usize),
        source: &Matrix,
        (rows, columns): (RowSelection, Range<usize>),
        scale: f32,
    ) -> Result<()> {
        iterate_rows(out, first_row..first_row + rows.count_rows()).for_each(|(index, out)| {
            let row = match &rows {
                RowSelection::Range(rows) => rows.start + index,
                RowSelection::Indices(rows) => rows[index],
            };
            let pairs =
                out[first_column..][..columns.len()].iter_mut().zip(&source.row(row)[columns.clone()]);
            pairs.for_each(|(out, value)| *out = scale * value);
        });
        Ok(())
    }

    fn apply_affine_maps(
        &self,
        values: &mut Matrix,
        columns: Range<usize>,
        maps: &[AffineMap],
        map_of_row: &[u32],
    ) -> Result<()> {
        let maps = Vec::from_iter(maps.iter().map(|map| {
            (map.matrix.as_ref().map(|matrix| Vec::from_iter(matrix.iter().copied())), map.offset.to_vec())
        }));
        iterate_rows(values, 0..map_of_row.len()).for_each_init(Vec::new, |original, (index, row)| {
            let Some((matrix, offset)) = maps.get(map_of_row[index] as usize) else { return };
            let row = &mut row[columns.clone()];
            if let Some(matrix) = matrix {
                row.clone_into(original);
                row.fill(0.0);
                vectorized!(
                    |math| for (&value, weights) in original.iter().zip(matrix.chunks(columns.len())) {
                        row.iter_mut()
                            .zip(weights)
                            .for_each(|(sum, &weight)| *sum = math.mul_add(value, weight, *sum));
                    }
                );
            }
            row.iter_mut().zip(offset).for_each(|(value, offset)| *value += offset);
        });
        Ok(())
    }

    fn normalize_blocks(&self, values: &mut Matrix, block_widths: &[usize], offsets: &[f32]) -> Result<()> {
        iterate_rows(values, 0..values.nrows()).for_each(|(_, row)| {
            for (columns, offset) in list_block_columns(block_widths).zip(offsets) {
                let block = &mut row[columns];
                let factor = (aview1(block).dot(&aview1(block)) + offset).sqrt().recip();
                block.iter_mut().for_each(|value| *value *= factor);
            }
        });
        Ok(())
    }

    fn compute_row_distances(&self, left: &Matrix, right: Option<&Matrix>) -> Result<Matrix> {
        self.upload(build_rows((left.nrows(), 1), |row, out| {
            let values = left.row(row);
            out[0] = match right {
                Some(right) => values.iter().zip(right.row(row)).map(|(a, b)| (a - b).powi(2)).sum(),
                None => aview1(values).dot(&aview1(values)),
            };
        }))
    }

    fn add_cluster_offsets(&self, values: &mut Matrix, offsets: &ClusterOffsets) -> Result<()> {
        clusters::add_cluster_offsets(values.view_mut(), offsets);
        Ok(())
    }
}
