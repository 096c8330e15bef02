//! One pass that validates a user's matrix and summarizes each of its columns.

use compute::vectorized;
use rayon::prelude::*;

use super::MatrixView;

/// Squares and sums of larger values overflow float32.
const MAX_MAGNITUDE: f64 = 1e15;
/// Adding and subtracting 2^52 rounds a smaller magnitude to a whole number, with no library call.
const ROUNDING_OFFSET: f64 = 4_503_599_627_370_496.0;

#[derive(Debug, PartialEq)]
pub enum ValidationError {
    /// The sparse index arrays do not describe a matrix of this size.
    Structure,
    /// The first value that is not finite, or is larger than `MAX_MAGNITUDE`.
    Value { row: usize, column: usize },
}

/// The same for a dense and a sparse copy of a column.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ColumnSummary {
    /// The sum of absolute values.
    pub total: f64,
    /// At most zero.
    pub minimum: f64,
    /// At least zero.
    pub maximum: f64,
    pub nonzero_count: u32,
    pub is_fractional: bool,
}

/// For a matrix whose class promises that the rows of each column are sorted.
pub fn validate_matrix(
    matrix: MatrixView,
    row_count: usize,
    column_count: usize,
) -> Result<Vec<ColumnSummary>, ValidationError> {
    validate_columns::<true>(matrix, row_count, column_count)
}

/// For a block from disk, whose rows may be in any order.
pub fn validate_unsorted_matrix(
    matrix: MatrixView,
    row_count: usize,
    column_count: usize,
) -> Result<Vec<ColumnSummary>, ValidationError> {
    validate_columns::<false>(matrix, row_count, column_count)
}

fn validate_columns<const IS_SORTED: bool>(
    matrix: MatrixView,
    row_count: usize,
    column_count: usize,
) -> Result<Vec<ColumnSummary>, ValidationError> {
    if !has_shape(matrix, row_count, column_count) {
        return Err(ValidationError::Structure);
    }
    let summaries: Vec<_> = (0..column_count)
        .into_par_iter()
        .with_min_len(64)
        .map(|column| validate_column::<IS_SORTED>(matrix, row_count, column))
        .collect();
    // Collected serially, so that the error is the first in storage order for any thread count.
    summaries.into_iter().collect()
}

/// Whether the index arrays describe a matrix of this size, with its rows in any order.
pub fn has_valid_structure(matrix: MatrixView, row_count: usize, column_count: usize) -> bool {
    has_shape(matrix, row_count, column_count)
        && (0..column_count)
            .all(|column| has_rows_below(matrix.get_column(column).rows.unwrap_or_default(), row_count))
}

/// Unlike `all`, a fold has no early exit, and so is vectorized.
fn has_rows_below(rows: &[i32], row_count: usize) -> bool {
    vectorized!(rows.iter().fold(true, |is_valid, &row| is_valid & ((row as u32) < row_count as u32)))
}

fn has_shape(matrix: MatrixView, row_count: usize, column_count: usize) -> bool {
    match matrix {
        MatrixView::Dense { rows, values } => rows == row_count && values.len() == rows * column_count,
        MatrixView::Sparse { indptr, rows, values } => {
            indptr.len() == column_count + 1
                && indptr[0] == 0
                && indptr.is_sorted()
                && indptr[column_count] as usize == rows.len()
                && rows.len() == values.len()
        }
    }
}

fn validate_column<const IS_SORTED: bool>(
    matrix: MatrixView,
    row_count: usize,
    column: usize,
) -> Result<ColumnSummary, ValidationError> {
    let entries = matrix.get_column(column);
    let rows = entries.rows.unwrap_or_default();
    let is_valid = has_rows_below(rows, row_count) && (!IS_SORTED || entries.has_sorted_rows());
    let summary = vectorized!(summarize_values(entries.values));
    if !is_valid || summary.nonzero_count as usize > row_count {
        return Err(ValidationError::Structure);
    }
    let mut invalid_row = None;
    if summary.total.is_nan() || summary.total > MAX_MAGNITUDE {
        entries.visit(|row, value| {
            if value.is_nan() || value.abs() > MAX_MAGNITUDE {
                invalid_row.get_or_insert(row);
            }
        });
    }
    invalid_row.map_or(Ok(summary), |row| Err(ValidationError::Value { row, column }))
}

/// The extremes are those of the values' bits, because integer comparisons are vectorized. Among positive values,
/// the largest has the largest signed bits. Among negative values, the smallest has the largest unsigned bits.
#[inline(always)]
fn summarize_values(values: &[f64]) -> ColumnSummary {
    let (mut total, mut max_signed, mut max_unsigned) = (0.0f64, 0i64, 0u64);
    let (mut nonzero_count, mut fraction_bits) = (0u64, 0u64);
    for &value in values {
        let (magnitude, bits) = (value.abs(), value.to_bits());
        total = total.algebraic_add(magnitude);
        (max_signed, max_unsigned) = (max_signed.max(bits as i64), max_unsigned.max(bits));
        nonzero_count += u64::from(value != 0.0);
        fraction_bits |= ((magnitude + ROUNDING_OFFSET) - ROUNDING_OFFSET).to_bits() ^ magnitude.to_bits();
    }
    ColumnSummary {
        total,
        minimum: Some(f64::from_bits(max_unsigned)).filter(|&value| value < 0.0).unwrap_or(0.0),
        maximum: f64::from_bits(max_signed as u64),
        nonzero_count: nonzero_count.min(u32::MAX.into()) as u32,
        is_fractional: fraction_bits != 0,
    }
}
