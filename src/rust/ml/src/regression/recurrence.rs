//! The fixed recurrent connections of a reservoir.

use compute::{CsrMatrix, GatedCell};
use ndarray::Array2;

#[derive(Clone, Debug)]
pub struct Recurrence {
    /// The `(source unit, weight)` pairs of each unit of the first gate, then of the second, and so on.
    pub links: Array2<(u32, f32)>,
    pub cell: Option<GatedCell>,
    pub step_count: usize,
    pub leak: f32,
}

pub fn count_gates(cell: Option<GatedCell>) -> usize {
    cell.map_or(1, GatedCell::gate_count)
}

impl Recurrence {
    pub fn unit_count(&self) -> usize {
        self.links.nrows() / count_gates(self.cell)
    }

    pub fn to_matrix(&self) -> CsrMatrix {
        CsrMatrix::from_rows(self.links.nrows(), self.unit_count(), |row| {
            self.links.row(row).into_iter().copied()
        })
    }
}
