//! Cache-blocked sparse x dense products.
//!
//! The dense operand is split into strips of columns that fill a few registers, and the sparse operand into
//! bands of columns. The strips of one band fit in the L2 cache.

use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::Matrix;
use super::sliced_rows::SlicedRows;
use crate::simd::Arithmetic;
use crate::{CsrMatrix, DeviceMatrix};

const STRIP_WIDTH: usize = 32;
const BAND_WIDTH: usize = 2048;
/// A chunk of rows has about this many entries per column, which amortizes the packing of each band.
const ENTRIES_PER_COLUMN: usize = 24;
const MIN_CHUNK_ROW_COUNT: usize = 256;
const MAX_CHUNK_ROW_COUNT: usize = 4096;
/// With fewer bands than this, the transposed product is also split by rows, into partial sums.
const MIN_TASK_COUNT: usize = 32;
const TRANSPOSED_BLOCK_ROW_COUNT: usize = 512;

type Entry = (u32, f32);

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Strip([f32; STRIP_WIDTH]);

impl Strip {
    #[inline(always)]
    fn load(row: &[f32], first: usize) -> Self {
        match row[first..].first_chunk() {
            Some(values) => Self(*values),
            None => {
                let mut strip = Self::default();
                strip.0[..row.len() - first].copy_from_slice(&row[first..]);
                strip
            }
        }
    }

    #[inline(always)]
    fn add_to(self, row: &mut [f32], first: usize) {
        let add = |row: &mut [f32], values: &[f32]| row.iter_mut().zip(values).for_each(|(sum, x)| *sum += x);
        match row[first..].first_chunk_mut::<STRIP_WIDTH>() {
            Some(values) => add(values, &self.0),
            None => add(&mut row[first..], &self.0),
        }
    }

    #[inline(always)]
    fn add_scaled(&mut self, math: Arithmetic, scale: f32, other: &Self) {
        for i in 0..STRIP_WIDTH {
            self.0[i] = math.mul_add(scale, other.0[i], self.0[i]);
        }
    }
}

pub struct Sparse {
    rows: Arc<CsrMatrix>,
    /// For each chunk of rows, one tile per band. The first product builds them.
    tiles: OnceLock<Vec<Vec<Tile>>>,
    /// For a single band, the first transposed product builds these. Gathering is twice as fast as scattering, but
    /// a wider matrix already has a second copy of its entries in `tiles`.
    transposed_blocks: OnceLock<Vec<TransposedBlock>>,
    /// The first layout gradient builds these.
    sliced_rows: OnceLock<Vec<SlicedRows>>,
}

/// A range of rows in compressed sparse column format.
struct TransposedBlock {
    rows: Range<usize>,
    indptr: Vec<usize>,
    entries: Vec<Entry>,
}

/// The entries of a chunk of rows that lie in one band.
#[derive(Default)]
struct Tile {
    entries: Vec<Entry>,
    /// Each run's row index, and its range in `entries`.
    runs: Vec<(u32, Range<u32>)>,
}

impl Deref for Sparse {
    type Target = CsrMatrix;

    #[inline(always)]
    fn deref(&self) -> &CsrMatrix {
        &self.rows
    }
}

impl Clone for Sparse {
    fn clone(&self) -> Self {
        Self::new(self.rows.clone())
    }
}

impl Sparse {
    pub(super) fn new(rows: Arc<CsrMatrix>) -> Self {
        Self {
            rows,
            tiles: OnceLock::new(),
            transposed_blocks: OnceLock::new(),
            sliced_rows: OnceLock::new(),
        }
    }

    pub(super) fn into_rows(self) -> Arc<CsrMatrix> {
        self.rows
    }

    fn band_count(&self) -> usize {
        self.ncols().div_ceil(BAND_WIDTH).max(1)
    }

    fn chunk_row_count(&self) -> usize {
        let row_count = ENTRIES_PER_COLUMN * self.ncols() * self.nrows() / self.entry_count().max(1);
        row_count.clamp(MIN_CHUNK_ROW_COUNT, MAX_CHUNK_ROW_COUNT)
    }

    /// Calls `build` on each chunk of `size` rows, once. That happens outside `get_or_init`, where rayon's work
    /// stealing could deadlock.
    fn get_or_build<'a, T: Send>(
        &self,
        cache: &'a OnceLock<Vec<T>>,
        size: usize,
        build: impl Fn(Range<usize>) -> T + Sync,
    ) -> &'a [T] {
        if let Some(chunks) = cache.get() {
            return chunks;
        }
        let starts = (0..self.nrows()).into_par_iter().step_by(size);
        let chunks = starts.map(|first| build(first..self.nrows().min(first + size))).collect();
        cache.get_or_init(|| chunks)
    }

    fn get_tiles(&self) -> &[Vec<Tile>] {
        self.get_or_build(&self.tiles, self.chunk_row_count(), |rows| self.build_tiles(rows))
    }

    fn get_transposed_blocks(&self) -> &[TransposedBlock] {
        self.get_or_build(&self.transposed_blocks, TRANSPOSED_BLOCK_ROW_COUNT, |rows| {
            let (indptr, entries) = self.transpose_rows(rows.clone());
            TransposedBlock { rows, indptr, entries }
        })
    }

    /// Every call must pass the same `chunk_row_count`.
    pub(super) fn get_sliced_rows(&self, chunk_row_count: usize) -> &[SlicedRows] {
        self.get_or_build(&self.sliced_rows, chunk_row_count, |rows| SlicedRows::new(self, rows))
    }

    /// Copies the rows' entries into a tile for each band. A single band is read in place.
    fn build_tiles(&self, rows: Range<usize>) -> Vec<Tile> {
        if self.band_count() == 1 {
            return vec![Tile { entries: Vec::new(), runs: rows.map(|row| (row as u32, 0..0)).collect() }];
        }
        let band = |entry: &Entry| entry.0 as usize / BAND_WIDTH;
        let mut tiles: Vec<Tile> = (0..self.band_count()).map(|_| Tile::default()).collect();
        // Each run first stores its range within its row, so that `entries` is allocated once.
        for row in rows {
            let mut end = 0;
            for run in self.row(row).chunk_by(|a, b| band(a) == band(b)) {
                tiles[band(&run[0])].runs.push((row as u32, end..end + run.len() as u32));
                end += run.len() as u32;
            }
        }
        for Tile { entries, runs } in &mut tiles {
            entries.reserve_exact(runs.iter().map(|(_, range)| range.len()).sum());
            for (row, range) in runs {
                entries.extend_from_slice(&self.row(*row as usize)[range.start as usize..range.end as usize]);
                *range = (entries.len() - range.len()) as u32..entries.len() as u32;
            }
        }
        tiles
    }

    /// Each run's row and entries.
    #[inline(always)]
    fn iterate_runs<'a>(&'a self, tile: &'a Tile) -> impl Iterator<Item = (usize, &'a [Entry])> {
        tile.runs.iter().map(|(row, range)| match tile.entries.is_empty() {
            true => (*row as usize, self.row(*row as usize)),
            false => (*row as usize, &tile.entries[range.start as usize..range.end as usize]),
        })
    }
}

/// The strips of one band, indexed by the column modulo `BAND_WIDTH`.
fn allocate_strips() -> Box<[Strip; BAND_WIDTH]> {
    vec![Strip::default(); BAND_WIDTH].try_into().ok().expect("the length is BAND_WIDTH")
}

pub fn spmm(out: &mut Matrix, left: &Sparse, right: &Matrix) {
    let (chunk_row_count, column_count) = (left.chunk_row_count(), right.ncols());
    let chunks =
        out.values_mut().par_chunks_mut(chunk_row_count * column_count).zip(left.get_tiles()).enumerate();
    chunks.for_each_init(allocate_strips, |strips, (chunk, (out, tiles))| {
        out.fill(0.0);
        let (first_row, strips) = (chunk * chunk_row_count, &mut **strips);
        vectorized!(|math| for (tile, band) in
            tiles.iter().zip(right.values().chunks(BAND_WIDTH * column_count))
        {
            for first in (0..column_count).step_by(STRIP_WIDTH) {
                for (strip, row) in strips.iter_mut().zip(band.chunks_exact(column_count)) {
                    *strip = Strip::load(row, first);
                }
                for (row, entries) in left.iterate_runs(tile) {
                    gather_strips(math, strips, entries)
                        .add_to(&mut out[(row - first_row) * column_count..][..column_count], first);
                }
            }
        });
    });
}

/// Two accumulators hide the latency of the fused multiply-add.
#[inline(always)]
fn gather_strips(math: Arithmetic, strips: &[Strip; BAND_WIDTH], entries: &[Entry]) -> Strip {
    let (mut even, mut odd, (pairs, last)) = (Strip::default(), Strip::default(), entries.as_chunks());
    for [first, second] in pairs {
        even.add_scaled(math, first.1, &strips[first.0 as usize % BAND_WIDTH]);
        odd.add_scaled(math, second.1, &strips[second.0 as usize % BAND_WIDTH]);
    }
    for &(column, value) in last {
        even.add_scaled(math, value, &strips[column as usize % BAND_WIDTH]);
    }
    even.add_scaled(math, 1.0, &odd);
    even
}

/// Row ranges give partial sums, so that a matrix with few bands still has enough tasks.
pub fn spmm_transposed(out: &mut Matrix, left: &Sparse, right: &Matrix) {
    let (out, part_count) = (out.values_mut(), MIN_TASK_COUNT.div_ceil(left.band_count()));
    if left.band_count() == 1 {
        let blocks = left.get_transposed_blocks();
        sum_parts(out, blocks, part_count, &|out, blocks| add_by_gather(out, blocks, right));
    } else {
        sum_parts(out, left.get_tiles(), part_count, &|out, chunks| add_by_scatter(out, left, chunks, right));
    }
}

/// Splits `items` into at most `part_count` parts, and sets `out` to the pairwise sum of what `add` adds for each.
fn sum_parts<T: Sync>(
    out: &mut [f32],
    items: &[T],
    part_count: usize,
    add: &(impl Fn(&mut [f32], &[T]) + Sync),
) {
    if part_count < 2 || items.len() < 2 {
        out.fill(0.0);
        return add(out, items);
    }
    let ((first, second), mut sums) = (items.split_at(items.len() / 2), vec![0.0; out.len()]);
    rayon::join(
        || sum_parts(out, first, part_count / 2, add),
        || sum_parts(&mut sums, second, part_count / 2, add),
    );
    (out.iter_mut().zip(sums)).for_each(|(out, sum)| *out += sum);
}

fn add_by_gather(out: &mut [f32], blocks: &[TransposedBlock], right: &Matrix) {
    let (column_count, strips) = (right.ncols(), &mut *allocate_strips());
    vectorized!(|math| for TransposedBlock { rows, indptr, entries } in blocks {
        for first in (0..column_count).step_by(STRIP_WIDTH) {
            for row in rows.clone() {
                strips[row % BAND_WIDTH] = Strip::load(right.row(row), first);
            }
            for (out, &[start, end]) in out.chunks_exact_mut(column_count).zip(indptr.array_windows()) {
                gather_strips(math, strips, &entries[start..end]).add_to(out, first);
            }
        }
    });
}

fn add_by_scatter(out: &mut [f32], left: &Sparse, chunks: &[Vec<Tile>], right: &Matrix) {
    let column_count = right.ncols();
    out.par_chunks_mut(BAND_WIDTH * column_count).enumerate().for_each_init(
        allocate_strips,
        |sums, (band, out)| {
            let sums = &mut **sums;
            vectorized!(|math| for first in (0..column_count).step_by(STRIP_WIDTH) {
                for tiles in chunks {
                    for (row, entries) in left.iterate_runs(&tiles[band]) {
                        scatter_strip(math, sums, entries, Strip::load(right.row(row), first));
                    }
                }
                for (out, sum) in out.chunks_exact_mut(column_count).zip(&mut *sums) {
                    std::mem::take(sum).add_to(out, first);
                }
            });
        },
    );
}

#[inline(always)]
fn scatter_strip(math: Arithmetic, sums: &mut [Strip; BAND_WIDTH], entries: &[Entry], strip: Strip) {
    for &(column, value) in entries {
        sums[column as usize % BAND_WIDTH].add_scaled(math, value, &strip);
    }
}
