//! A sparse matrix in the sliced ELLPACK format SELL-C-sigma (Kreutzer et al. 2014), in which each SIMD lane
//! follows its own row.

use std::array::from_fn;
use std::ops::Range;

use crate::CsrMatrix;

/// The lane count of AVX-512, which is a multiple of every other.
pub const SLICE_HEIGHT: usize = 16;

/// One entry of each of a slice's rows. A shorter row is padded with zeros in column zero.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct SliceEntries {
    pub columns: [u32; SLICE_HEIGHT],
    pub values: [f32; SLICE_HEIGHT],
}

/// A range of rows, sorted by length, so that little of each slice is padding.
pub struct SlicedRows {
    /// Each slice's rows, relative to the first of the range, and its range in `entries`.
    slices: Vec<(Vec<u32>, Range<usize>)>,
    entries: Vec<SliceEntries>,
}

impl SlicedRows {
    /// Every column of the result is less than `matrix.ncols()`.
    pub fn new(matrix: &CsrMatrix, rows: Range<usize>) -> Self {
        let get_row = |row: u32| matrix.row(rows.start + row as usize);
        let mut order = Vec::from_iter(0..rows.len() as u32);
        order.sort_by_cached_key(|&row| std::cmp::Reverse(get_row(row).len()));
        let entry_count = order.iter().step_by(SLICE_HEIGHT).map(|&row| get_row(row).len()).sum();
        let (mut slices, mut entries) = (Vec::new(), Vec::with_capacity(entry_count));
        for slice in order.chunks(SLICE_HEIGHT) {
            let lanes: [&[(u32, f32)]; SLICE_HEIGHT] =
                from_fn(|lane| slice.get(lane).map_or(&[][..], |&row| get_row(row)));
            slices.push((slice.to_vec(), entries.len()..entries.len() + lanes[0].len()));
            for position in 0..lanes[0].len() {
                let pairs = lanes.map(|row| row.get(position).copied().unwrap_or_default());
                assert!(pairs.iter().all(|pair| (pair.0 as usize) < matrix.ncols()));
                entries.push(SliceEntries {
                    columns: pairs.map(|pair| pair.0),
                    values: pairs.map(|pair| pair.1),
                });
            }
        }
        Self { slices, entries }
    }

    #[inline(always)]
    pub fn iterate_slices(&self) -> impl Iterator<Item = (&[u32], &[SliceEntries])> {
        self.slices.iter().map(|(rows, range)| (&rows[..], &self.entries[range.clone()]))
    }
}
