//! Sparse matrices on the device. The first transposed product builds a second copy of the entries.

use std::sync::{Arc, OnceLock};

use super::Cuda;
use super::launch::*;
use super::memory::{Buffer, Matrix, SharedQueue};
use super::source::WARP;
use crate::{CsrMatrix, GemmOperand, Result};

/// The number of row ranges that are transposed in parallel.
const MAX_PART_COUNT: usize = 64;
/// Each range has at least this many entries per column, which amortizes its partial sums.
const MIN_ENTRIES_PER_COLUMN: usize = 32;

/// The kernels' `Range`: the start and the end of a row's entries.
pub type EntryRange = [u64; 2];
/// The kernels' `Entry`: a column, and the bits of its value.
pub type Entry = [u32; 2];

/// Rows are in order, and may have gaps between them. A kernel can so drop entries without counting them first.
#[derive(Clone)]
pub struct Sparse {
    pub(super) ranges: Arc<Buffer>,
    pub(super) entries: Arc<Buffer>,
    pub(super) row_count: usize,
    pub(super) column_count: usize,
    /// The length of `entries`, gaps included.
    pub(super) capacity: usize,
    transposed: OnceLock<Arc<Sparse>>,
}

impl Sparse {
    /// The matrix has the `ranges`, and uninitialized entries.
    pub(super) fn allocate(
        queue: &SharedQueue,
        ranges: impl Into<Arc<Buffer>>,
        (row_count, column_count): (usize, usize),
        capacity: usize,
    ) -> Result<Self> {
        let (ranges, entries) = (ranges.into(), queue.allocate_buffer(capacity * size_of::<Entry>())?.into());
        Ok(Self { ranges, entries, row_count, column_count, capacity, transposed: OnceLock::new() })
    }

    /// The ranges are uninitialized too.
    pub(super) fn allocate_with_ranges(
        queue: &SharedQueue,
        shape: (usize, usize),
        capacity: usize,
    ) -> Result<Self> {
        Self::allocate(queue, queue.allocate_buffer(shape.0 * size_of::<EntryRange>())?, shape, capacity)
    }

    /// The ranges and the entries of a new matrix, as a kernel's outputs.
    pub(super) fn get_outputs(&mut self) -> [&mut Buffer; 2] {
        [&mut self.ranges, &mut self.entries].map(|buffer| Arc::get_mut(buffer).expect("the matrix is new"))
    }

    pub(super) fn dim(&self) -> (usize, usize) {
        (self.row_count, self.column_count)
    }

    pub(super) fn upload(queue: &SharedQueue, host: &CsrMatrix) -> Result<Self> {
        let (mut ranges, mut parts, mut capacity) = (Vec::with_capacity(host.nrows()), Vec::new(), 0);
        for (offsets, entries) in host.iterate_blocks() {
            ranges.extend(
                offsets.array_windows::<2>().map(|range| range.map(|offset| (capacity + offset) as u64)),
            );
            parts.push(cast_entries(entries));
            capacity += entries.len();
        }
        let matrix =
            Self::allocate(queue, queue.upload_buffer(&ranges)?, (host.nrows(), host.ncols()), capacity)?;
        matrix.entries.upload(&parts).map(|()| matrix)
    }

    /// Closes the gaps first, which are uninitialized, and may be most of the buffer.
    pub(super) fn download(&self, cuda: &Cuda) -> Result<CsrMatrix> {
        let (row_count, mut offsets) = (self.row_count, vec![0]);
        for (row, [start, end]) in self.ranges.download::<EntryRange>(row_count)?.into_iter().enumerate() {
            offsets.push(offsets[row] + end - start);
        }
        let entry_count = offsets[row_count] as usize;
        let mut compact = cuda.queue.allocate_buffer(entry_count * size_of::<Entry>())?;
        let (starts, ranges, entries) = (cuda.queue.upload_buffer(&offsets)?, &*self.ranges, &*self.entries);
        launch!(
            cuda,
            compact_rows[blocks_for_warps(row_count)](&mut compact, &starts, ranges, entries, row_count)
        );
        let entries = compact.download::<Entry>(entry_count)?;
        Ok(CsrMatrix::from_rows(row_count, self.column_count, |row| {
            let entries = entries[offsets[row] as usize..offsets[row + 1] as usize].iter();
            entries.map(|&[column, bits]| (column, f32::from_bits(bits)))
        }))
    }

    /// The transposes of a few row ranges, stacked vertically. A product with them needs no atomic additions of
    /// floats, whose order would change the result.
    fn get_transposed(&self, cuda: &Cuda) -> Result<&Self> {
        if let Some(transposed) = self.transposed.get() {
            return Ok(transposed);
        }
        let (row_count, column_count) = self.dim();
        let max_part_count = self.capacity / (MIN_ENTRIES_PER_COLUMN * column_count.max(1));
        let rows_per_part = row_count.div_ceil(max_part_count.clamp(1, MAX_PART_COUNT)).max(1);
        let part_count = row_count.div_ceil(rows_per_part);
        let mut out =
            Self::allocate_with_ranges(&cuda.queue, (part_count * column_count, row_count), self.capacity)?;
        let mut cursors = cuda.queue.allocate_buffer(out.row_count * size_of::<u32>())?;
        let ([out_ranges, out_entries], ranges, entries) = (out.get_outputs(), &*self.ranges, &*self.entries);
        launch!(
            cuda,
            transpose_parts[part_count](
                out_ranges,
                out_entries,
                &mut cursors,
                ranges,
                entries,
                row_count,
                column_count,
                rows_per_part
            )
        );
        Ok(self.transposed.get_or_init(|| out.into()))
    }
}

impl Cuda {
    pub(super) fn launch_spmm(
        &self,
        out: &mut Matrix,
        left: GemmOperand<Sparse>,
        right: &Matrix,
    ) -> Result<()> {
        let (shape, left) = match left {
            GemmOperand::Plain(left) => (left.dim(), left),
            GemmOperand::Transposed(left) => {
                ((left.column_count, left.row_count), left.get_transposed(self)?)
            }
        };
        assert_eq!((shape, out.column_count), ((out.row_count, right.row_count), right.column_count));
        let (row_count, column_count, count) = (left.row_count, right.column_count, out.count());
        let multiply = |out: &mut Matrix| {
            let block_count = blocks_for_warps(row_count * column_count.div_ceil(WARP));
            launch!(
                self,
                spmm[block_count](out, &*left.ranges, &*left.entries, right, row_count, column_count)
            );
        };
        if row_count == out.row_count {
            multiply(out);
        } else {
            let mut partial_sums = self.queue.allocate_matrix(row_count, column_count)?;
            multiply(&mut partial_sums);
            launch!(
                self,
                sum_parts[blocks_for_threads(count)](out, &partial_sums, count, row_count / shape.0)
            );
        }
        Ok(())
    }
}

fn cast_entries(entries: &[(u32, f32)]) -> &[Entry] {
    const { assert!(size_of::<(u32, f32)>() == 8 && std::mem::offset_of!((u32, f32), 1) == 4) };
    // SAFETY: the tuple has the layout asserted above, and every bit pattern is a valid integer.
    unsafe { std::slice::from_raw_parts(entries.as_ptr().cast(), entries.len()) }
}
