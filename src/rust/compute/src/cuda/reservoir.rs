//! Launches the reservoir kernels.

use super::Cuda;
use super::launch::*;
use super::memory::Matrix;
use super::source::*;
use super::sparse::Sparse;
use crate::GatedCell;

impl Cuda {
    pub(super) fn launch_reservoir(
        &self,
        rows: &mut Matrix,
        recurrent: &Sparse,
        step_count: usize,
        leak: f32,
    ) {
        let (row_count, unit_count) = rows.dim();
        assert_eq!([recurrent.row_count, recurrent.column_count], [unit_count; 2]);
        self.defer_error(|| {
            check_limit(unit_count, RESERVOIR_UNITS, "units in one reservoir")?;
            let blocks = row_count.div_ceil(RESERVOIR_CELLS);
            let (ranges, links) = (&*recurrent.ranges, &*recurrent.entries);
            launch!(
                self,
                update_reservoir_states[blocks](rows, ranges, links, row_count, unit_count, step_count, leak)
            );
            Ok(())
        });
    }

    pub(super) fn launch_gated_reservoir(
        &self,
        out: &mut Matrix,
        projections: &Matrix,
        recurrent: &Sparse,
        cell: GatedCell,
        step_count: usize,
        leak: f32,
    ) {
        let ((row_count, unit_count), gate_count) = (out.dim(), cell.gate_count());
        assert_eq!(projections.dim(), (row_count, gate_count * unit_count));
        assert_eq!([recurrent.row_count, recurrent.column_count], [gate_count * unit_count, unit_count]);
        self.defer_error(|| {
            check_limit(unit_count, RESERVOIR_UNITS, "units in one reservoir")?;
            let blocks = row_count.div_ceil(RESERVOIR_CELLS);
            let (ranges, links) = (&*recurrent.ranges, &*recurrent.entries);
            launch!(
                self,
                update_gated_states[blocks](
                    out,
                    projections,
                    ranges,
                    links,
                    row_count,
                    unit_count,
                    gate_count,
                    step_count,
                    leak
                )
            );
            Ok(())
        });
    }
}
