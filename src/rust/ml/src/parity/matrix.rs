//! The parity checks of linear algebra and neighbor search.

use compute::GemmOperand::{Plain, Transposed};
use compute::*;

use super::{ParityRun, Shape};

impl<B: Backend> ParityRun<'_, B> {
    pub(super) fn check_row_operations(&mut self, (row_count, column_count, _): Shape) -> Result<()> {
        let mut table = self.draw_normal(row_count + 5, column_count)?;
        let (mut batch, other) =
            (self.draw_normal(row_count, column_count)?, self.draw_normal(row_count, column_count)?);
        let rows = self.draw_indices(row_count, row_count + 5)?;
        self.backend.scatter_add_rows(&mut table, &batch, &rows, 0.5);
        self.record("scatter_add_rows", &[&table])?;
        self.backend.gather_rows(&mut batch, &table, &rows, -2.0);
        self.record("gather_rows", &[&batch])?;
        for out_scale in [0.7, 0.0] {
            self.backend.axpby(&mut batch, out_scale, &other, 0.2);
            self.record("axpby", &[&batch])?;
        }
        self.backend.apply_dropout(&mut batch, 0.3, 0x9abc_def0);
        self.record("apply_dropout", &[&batch])?;
        table.set_nrows(row_count);
        self.backend.clear(&mut table);
        table.set_nrows(row_count + 5);
        self.record("clear", &[&table, &self.backend.zeros(row_count, column_count)?])
    }

    pub(super) fn check_products(&mut self, (m, n, k): Shape) -> Result<()> {
        let mut out = self.draw_normal(m, n)?;
        let (left, transposed_left) = (self.draw_normal(m, k)?, self.draw_normal(k, m)?);
        let (right, transposed_right) = (self.draw_normal(k, n)?, self.draw_normal(n, k)?);
        for (mode, left, right) in [
            (WriteMode::Add, Plain(&left), Plain(&right)),
            (WriteMode::Subtract, Transposed(&transposed_left), Plain(&right)),
            (WriteMode::Replace, Plain(&left), Transposed(&transposed_right)),
            (WriteMode::Add, Transposed(&transposed_left), Transposed(&transposed_right)),
        ] {
            self.backend.gemm(&mut out, mode, left, right);
            self.record("gemm", &[&out])?;
        }
        let (left, transposed_left) = (self.draw_sparse(m, k, 1.0)?, self.draw_sparse(k, m, 1.0)?);
        for left in [Plain(&left), Transposed(&transposed_left)] {
            self.backend.spmm(&mut out, left, &right);
            self.record("spmm", &[&out])?;
        }
        Ok(())
    }

    /// Positive values keep the relative error of TF32 products small.
    pub(super) fn check_gram(&mut self, (row_count, column_count, depth): Shape) -> Result<()> {
        let widths = [row_count.min(40), column_count, 33];
        let mut gram = self.backend.create_gram(&widths)?;
        for block_row_count in [depth, 3] {
            let panels = widths.iter().map(|&width| self.draw_positive(block_row_count, width));
            let panels = panels.collect::<Result<Vec<_>>>()?;
            self.backend.accumulate_gram(&mut gram, &Vec::from_iter(&panels), &Progress::default())?;
        }
        for (row, column) in [(1, 0), (1, 1), (2, 0), (2, 1), (2, 2)] {
            let mut block = self.backend.download(&self.backend.copy_gram_block(&gram, row, column)?)?;
            block.indexed_iter_mut().filter(|((i, j), _)| row == column && j > i).for_each(|(_, x)| *x = 0.0);
            self.results.push(("accumulate_gram", block));
        }
        Ok(())
    }
}
