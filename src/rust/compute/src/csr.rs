use std::ops::Range;

use rayon::prelude::*;

use crate::rows::group_by_key;

/// Rows are stored in blocks of this size, so that threads fill them in parallel with no final concatenation.
const BLOCK_ROW_COUNT: usize = 256;

/// A float32 matrix in compressed sparse row format.
#[derive(Clone, Debug, Default)]
pub struct CsrMatrix {
    blocks: Vec<Block>,
    row_count: usize,
    column_count: usize,
}

#[derive(Clone, Debug)]
struct Block {
    indptr: Vec<usize>,
    entries: Vec<(u32, f32)>,
}

impl CsrMatrix {
    /// `fill` appends one row's `(column, value)` pairs. Each thread passes it a workspace made by `scratch`.
    pub fn build<S>(
        row_count: usize,
        column_count: usize,
        scratch: impl Fn() -> S + Sync + Send,
        fill: impl Fn(&mut S, usize, &mut Vec<(u32, f32)>) + Sync + Send,
    ) -> Self {
        let fill_block = |(scratch, entries): &mut (S, Vec<_>), block: usize| {
            entries.clear();
            let mut indptr = vec![0];
            for row in block * BLOCK_ROW_COUNT..row_count.min((block + 1) * BLOCK_ROW_COUNT) {
                fill(scratch, row, entries);
                indptr.push(entries.len());
            }
            let entries = entries.clone();
            Block { indptr, entries }
        };
        let blocks = (0..row_count.div_ceil(BLOCK_ROW_COUNT))
            .into_par_iter()
            .map_init(|| (scratch(), Vec::new()), fill_block)
            .collect();
        Self { blocks, row_count, column_count }
    }

    pub fn from_rows<I: IntoIterator<Item = (u32, f32)>>(
        row_count: usize,
        column_count: usize,
        row: impl Fn(usize) -> I + Sync + Send,
    ) -> Self {
        Self::build(row_count, column_count, || (), |(), i, out| out.extend(row(i)))
    }

    pub fn nrows(&self) -> usize {
        self.row_count
    }

    pub fn ncols(&self) -> usize {
        self.column_count
    }

    pub fn entry_count(&self) -> usize {
        self.blocks.iter().map(|block| block.entries.len()).sum()
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[(u32, f32)] {
        let block = &self.blocks[row / BLOCK_ROW_COUNT];
        &block.entries[block.indptr[row % BLOCK_ROW_COUNT]..block.indptr[row % BLOCK_ROW_COUNT + 1]]
    }

    #[inline(always)]
    pub fn entries(&self, row: usize) -> impl Iterator<Item = (usize, f32)> {
        (self.row(row).iter()).map(|&(column, value)| (column as usize, value))
    }

    /// The row offsets and the entries of each block of rows, in order.
    pub(crate) fn iterate_blocks(&self) -> impl Iterator<Item = (&[usize], &[(u32, f32)])> {
        self.blocks.iter().map(|block| (&block.indptr[..], &block.entries[..]))
    }

    /// A parallel transposition with sorted columns: ranges of rows bucket their entries by ranges of columns, and
    /// each bucket is then sorted in cache.
    pub fn transpose(&self) -> Self {
        const BUCKET_WIDTH: usize = 8 * BLOCK_ROW_COUNT;
        let (bucket_count, part_size) =
            (self.column_count.div_ceil(BUCKET_WIDTH), compute_part_size(self.row_count));
        let bucket_part = |first: usize| {
            let mut buckets = vec![Vec::new(); bucket_count];
            for row in first..self.row_count.min(first + part_size) {
                for (column, value) in self.entries(row) {
                    buckets[column / BUCKET_WIDTH]
                        .push(((column % BUCKET_WIDTH) as u32, (row as u32, value)));
                }
            }
            buckets
        };
        let parts: Vec<_> = (0..self.row_count).into_par_iter().step_by(part_size).map(bucket_part).collect();
        let sort_bucket = |bucket: usize| {
            let entries = parts.iter().flat_map(|part| &part[bucket]).copied();
            let (indptr, entries) =
                group_by_key(entries, BUCKET_WIDTH.min(self.column_count - bucket * BUCKET_WIDTH));
            let build_block = |first: usize| {
                let offsets = &indptr[first..indptr.len().min(first + BLOCK_ROW_COUNT + 1)];
                let entries = entries[offsets[0]..offsets[offsets.len() - 1]].to_vec();
                Block { indptr: offsets.iter().map(|offset| offset - offsets[0]).collect(), entries }
            };
            Vec::from_iter((0..indptr.len() - 1).step_by(BLOCK_ROW_COUNT).map(build_block))
        };
        let blocks = (0..bucket_count).into_par_iter().flat_map_iter(sort_bucket).collect();
        Self { blocks, row_count: self.column_count, column_count: self.row_count }
    }

    /// The transpose of some rows: column `c` has the entries `indptr[c]..indptr[c + 1]`, in order.
    pub fn transpose_rows(&self, rows: Range<usize>) -> (Vec<usize>, Vec<(u32, f32)>) {
        let list_entries =
            |row: usize| self.row(row).iter().map(move |&(column, value)| (column, (row as u32, value)));
        group_by_key(rows.flat_map(list_entries), self.column_count)
    }

    /// Replaces each stored value by `transform(row, column, value)`.
    pub fn update(&mut self, transform: impl Fn(usize, usize, f32) -> f32 + Sync) {
        self.blocks.par_iter_mut().enumerate().for_each(|(index, Block { indptr, entries })| {
            for (row, &[start, end]) in (index * BLOCK_ROW_COUNT..).zip(indptr.array_windows()) {
                for (column, value) in &mut entries[start..end] {
                    *value = transform(row, *column as usize, *value);
                }
            }
        });
    }

    /// For each column, the sums of `terms(column, value)` over its stored values.
    pub fn sum_columns<const N: usize>(
        &self,
        terms: impl Fn(usize, f64) -> [f64; N] + Sync,
    ) -> Vec<[f64; N]> {
        sum_columns_with(self.row_count, self.column_count, |row, sums| {
            for (column, value) in self.entries(row) {
                add(&mut sums[column], terms(column, value.into()));
            }
        })
    }
}

#[inline(always)]
pub fn add<const N: usize>(sums: &mut [f64; N], terms: [f64; N]) {
    (sums.iter_mut().zip(terms)).for_each(|(sum, term)| *sum += term);
}

/// Calls `visit` to add each row to per-column sums. The summation order is independent of the thread count.
pub fn sum_columns_with<const N: usize>(
    row_count: usize,
    column_count: usize,
    visit: impl Fn(usize, &mut [[f64; N]]) + Sync,
) -> Vec<[f64; N]> {
    sum_row_range(0..row_count, compute_part_size(row_count), column_count, &visit)
}

/// The number of rows in each task that has a workspace for every column.
fn compute_part_size(row_count: usize) -> usize {
    const MAX_PART_COUNT: usize = 64;
    row_count.div_ceil(MAX_PART_COUNT).max(BLOCK_ROW_COUNT)
}

/// Pairwise summation over parts of at most `part_size` rows.
fn sum_row_range<const N: usize>(
    rows: Range<usize>,
    part_size: usize,
    column_count: usize,
    visit: &(impl Fn(usize, &mut [[f64; N]]) + Sync),
) -> Vec<[f64; N]> {
    if rows.len() <= part_size {
        let mut sums = vec![[0.0; N]; column_count];
        rows.for_each(|row| visit(row, &mut sums));
        return sums;
    }
    let (middle, recurse) =
        (rows.start.midpoint(rows.end), |rows| sum_row_range(rows, part_size, column_count, visit));
    let (mut totals, second) = rayon::join(|| recurse(rows.start..middle), || recurse(middle..rows.end));
    (totals.iter_mut().zip(second)).for_each(|(total, sums)| add(total, sums));
    totals
}

#[cfg(test)]
mod tests {
    use super::CsrMatrix;
    use crate::random::hash_counter;

    proptest::proptest! {
        #![proptest_config(crate::seeded_config!(16))]
        #[test]
        fn transposition_keeps_every_entry_in_order(row_count in 0..900usize, column_count in 1..5000u32, key: u32) {
            let get_entry = |row: usize, column: u32| {
                let hash = hash_counter(key, row as u32 * column_count + column);
                hash.is_multiple_of(50).then_some(hash as f32)
            };
            let list_row = |row| (0..column_count).filter_map(move |column| Some((column, get_entry(row, column)?)));
            let transposed = CsrMatrix::from_rows(row_count, column_count as usize, list_row).transpose();
            assert_eq!((transposed.nrows(), transposed.ncols()), (column_count as usize, row_count));
            for column in 0..column_count {
                let expected = (0..row_count).filter_map(|row| Some((row, get_entry(row, column)?)));
                assert!(transposed.entries(column as usize).eq(expected));
            }
        }
    }
}
