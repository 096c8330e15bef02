//! Reads and normalizes one cell at a time.

use std::sync::LazyLock;

use crate::counts::*;
use crate::simd::apply_log1p;

/// `ln(1 + count)` for the small integers that nearly all counts are.
static LOG1P_TABLE: LazyLock<[f64; 256]> =
    LazyLock::new(|| std::array::from_fn(|count| (1.0 + count as f64).ln()));

#[inline(always)]
pub fn compute_log1p(value: f64) -> f64 {
    let index = value as u8;
    if f64::from(index) == value { LOG1P_TABLE[usize::from(index)] } else { (1.0 + value).ln() }
}

/// How the rows of one layer enter the output.
struct LayerMapping {
    column_of_row: Vec<u32>,
    /// Whether several rows have the same column.
    has_shared_columns: bool,
    /// Each row's weight in a cell's size, or `None` if all are one.
    size_weights: Option<Vec<f32>>,
}

pub struct CellReader<'a> {
    transform: &'a CountTransform<'a>,
    cells: &'a CellBlock<'a>,
    mappings: Vec<LayerMapping>,
    size_feature_count: f64,
    /// Whether a cell's size is the plain sum over the output columns, which saves a pass over its counts.
    is_sized_by_columns: bool,
}

impl<'a> CellReader<'a> {
    pub fn new(transform: &'a CountTransform<'a>, cells: &'a CellBlock<'a>) -> Self {
        let column_of_feature = transform.list_feature_columns();
        let map_layer = |Layer { feature_of_row, .. }: &Layer| {
            let row_features = || feature_of_row.iter().map(|&feature| feature as usize);
            let column_of_row =
                Vec::from_iter(row_features().map(|i| *column_of_feature.get(i).unwrap_or(&UNUSED)));
            let size_weights =
                Vec::from_iter(row_features().map(|i| *transform.size_weights.get(i).unwrap_or(&0.0)));
            LayerMapping {
                has_shared_columns: has_shared_targets(&column_of_row, transform.features.len()),
                column_of_row,
                size_weights: size_weights.iter().any(|&weight| weight != 1.0).then_some(size_weights),
            }
        };
        let mappings = cells.layers.iter().map(map_layer).collect();
        let is_sized_by_columns = (column_of_feature.iter().zip(&transform.size_weights))
            .all(|(&column, &weight)| weight == f32::from(column != UNUSED));
        let size_feature_count = transform.count_size_features() as f64;
        Self { transform, cells, mappings, size_feature_count, is_sized_by_columns }
    }

    pub fn create_buffer(&self) -> RowBuffer {
        RowBuffer::new(self.transform.features.len())
    }

    pub fn compute_size(&self, location: CellLocation) -> f64 {
        let (mapping, column) = (&self.mappings[location.layer as usize], self.cells.get_column(location));
        let mut size = 0.0;
        match (&mapping.size_weights, self.transform.normalization.has_log_size()) {
            (None, false) => size = column.sum(),
            (None, true) => column.visit(|_, value| size += compute_log1p(value)),
            (Some(weights), false) => column.visit(|row, value| size += f64::from(weights[row]) * value),
            (Some(weights), true) => {
                column.visit(|row, value| size += f64::from(weights[row]) * compute_log1p(value))
            }
        }
        size * self.transform.size_corrections[location.layer as usize]
    }

    /// The distinct columns of the block's `cell` that are not zero, and their normalized values.
    pub fn read_normalized<'b>(
        &self,
        buffer: &'b mut RowBuffer,
        cell: usize,
        is_sorted: bool,
    ) -> (&'b [u32], &'b [f32]) {
        let Some(location) = self.cells.columns[cell] else { return (&[], &[]) };
        let mapping = &self.mappings[location.layer as usize];
        buffer.read_cell(self.cells.get_column(location), &mapping.column_of_row);
        if is_sorted || mapping.has_shared_columns {
            buffer.sort_by_column();
        }
        let (columns, values) = buffer.get_entries();
        let scale = |values: &mut [f32], factor: f64| values.iter_mut().for_each(|x| *x *= factor as f32);
        match self.transform.normalization {
            Normalization::LogNormalize | Normalization::TfIdf => {
                scale(values, self.transform.target_depth / self.compute_size(location).max(1.0));
                if let Some(factors) = &self.transform.column_factors {
                    values.iter_mut().zip(columns).for_each(|(x, &column)| *x *= factors[column as usize]);
                }
                apply_log1p(values);
            }
            Normalization::Clr => {
                scale(values, (-self.compute_size(location) / self.size_feature_count).exp());
                apply_log1p(values);
            }
            Normalization::Log => apply_log1p(values),
            Normalization::LogProfile => {
                apply_log1p(values);
                let size = if self.is_sized_by_columns {
                    f64::from(ndarray::aview1(values).sum())
                        * self.transform.size_corrections[location.layer as usize]
                } else {
                    self.compute_size(location)
                };
                scale(values, size.max(1.0).recip());
            }
            Normalization::Identity => {}
        }
        if let Some(scaling) = self.transform.scaling {
            values.iter_mut().zip(columns).for_each(|(x, &column)| *x = scaling.scale(column as usize, *x));
        }
        (columns, values)
    }
}
