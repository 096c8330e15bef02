//! A workspace that holds one cell's values, and orders them by their output columns.

use super::{ColumnView, UNUSED};
use crate::rows::visit_pairs;

pub struct RowBuffer {
    columns: Vec<u32>,
    values: Vec<f32>,
    entry_count: usize,
    sums: Vec<f32>,
    /// A bit for each column of `sums` that holds a value.
    occupied: Vec<u64>,
}

impl RowBuffer {
    pub fn new(column_count: usize) -> Self {
        Self {
            columns: Vec::new(),
            values: Vec::new(),
            entry_count: 0,
            sums: vec![0.0; column_count],
            occupied: vec![0; column_count.div_ceil(64)],
        }
    }

    /// Keeps the cell's nonzero values whose `column_of_row` is not `UNUSED`.
    #[inline(never)]
    pub fn read_cell(&mut self, cell: ColumnView, column_of_row: &[u32]) {
        let capacity = self.columns.len().max(cell.values.len());
        self.columns.resize(capacity, 0);
        self.values.resize(capacity, 0.0);
        let (columns, values, mut count) = (&mut self.columns[..capacity], &mut self.values[..capacity], 0);
        cell.visit_mapped(column_of_row, |column, value| {
            // An unconditional write avoids an unpredictable branch.
            (columns[count], values[count]) = (column, value as f32);
            count += usize::from((column != UNUSED) & (value != 0.0));
        });
        self.entry_count = count;
    }

    /// Sorts the entries by column, and adds up those of the same column.
    #[inline(never)]
    pub fn sort_by_column(&mut self) {
        let (sums, occupied) = (&mut self.sums[..], &mut self.occupied[..]);
        let (columns, values) = (&mut self.columns[..self.entry_count], &mut self.values[..self.entry_count]);
        if columns.is_sorted_by(|a, b| a < b) {
            return;
        }
        visit_pairs(
            columns,
            values,
            |column| column,
            |column, value| {
                sums[column as usize] += value;
                occupied[column as usize / 64] |= 1 << (column % 64);
            },
        );
        let mut count = 0;
        for (word, bits) in occupied.iter_mut().enumerate() {
            let mut bits = std::mem::take(bits);
            while bits != 0 {
                let column = word * 64 + bits.trailing_zeros() as usize;
                (columns[count], values[count]) = (column as u32, std::mem::take(&mut sums[column]));
                (bits, count) = (bits & (bits - 1), count + 1);
            }
        }
        self.entry_count = count;
    }

    pub fn get_entries(&mut self) -> (&[u32], &mut [f32]) {
        (&self.columns[..self.entry_count], &mut self.values[..self.entry_count])
    }
}
