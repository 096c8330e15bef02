//! Parallel row operations on host matrices.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, Zip};
use rayon::prelude::*;

const MIN_VALUES_PER_TASK: usize = 1 << 15;

/// `vec![T::default(); length]`, initialized in parallel. `calloc` clears reused heap memory on one thread.
pub(crate) fn allocate_default<T: Clone + Default + Send>(length: usize) -> Vec<T> {
    rayon::iter::repeat_n(T::default(), length).with_min_len(4 * MIN_VALUES_PER_TASK).collect()
}

/// Builds a matrix in parallel. `fill` receives each row's index and its default-initialized values.
pub fn build_rows<T: Clone + Default + Send>(
    (row_count, column_count): (usize, usize),
    fill: impl Fn(usize, &mut [T]) + Sync,
) -> Array2<T> {
    let mut values = allocate_default(row_count * column_count);
    let chunks = values.par_chunks_mut(column_count.max(1)).enumerate();
    chunks
        .with_min_len(MIN_VALUES_PER_TASK.div_ceil(column_count.max(1)))
        .for_each(|(row, out)| fill(row, out));
    Array2::from_shape_vec((row_count, column_count), values).expect("the length matches the shape")
}

/// A parallel `matrix.select(Axis(0), rows)` for any integer index type.
pub fn gather_rows<T: Copy + Default + Send + Sync>(
    matrix: ArrayView2<T>,
    rows: &[impl Copy + Sync + TryInto<usize>],
) -> Array2<T> {
    build_rows((rows.len(), matrix.ncols()), |i, out| {
        copy_row(out, matrix, rows[i].try_into().unwrap_or(usize::MAX));
    })
}

/// `matrix * scales`, with a scale for each column.
pub fn scale_columns(matrix: ArrayView2<f32>, scales: ArrayView1<f32>) -> Array2<f32> {
    let scales = scales.to_vec();
    build_rows(matrix.dim(), |row, out| {
        copy_row(out, matrix, row);
        out.iter_mut().zip(&scales).for_each(|(value, scale)| *value *= scale);
    })
}

pub fn hstack(blocks: &[ArrayView2<f32>]) -> Array2<f32> {
    let shape = (blocks[0].nrows(), blocks.iter().map(ArrayView2::ncols).sum());
    build_rows(shape, |row, mut out| {
        for &block in blocks {
            copy_row(out.split_off_mut(..block.ncols()).expect("the widths were summed"), block, row);
        }
    })
}

/// Groups x columns: the mean of each group's rows, or zero if it has none. Also returns the groups' sizes.
pub fn average_groups(
    matrix: ArrayView2<f32>,
    group_of_row: &[u32],
    group_count: usize,
) -> (Array2<f32>, Array1<f32>) {
    let (mut sums, mut sizes) =
        (Array2::zeros((group_count, matrix.ncols())), Array1::<f32>::zeros(group_count));
    for (row, &group) in matrix.rows().into_iter().zip(group_of_row) {
        sums.row_mut(group as usize).scaled_add(1.0, &row);
        sizes[group as usize] += 1.0;
    }
    (sums / sizes.mapv(|size| size.max(1.0)).insert_axis(Axis(1)), sizes)
}

/// `out[rows[i]] = source[i]`
pub fn scatter_rows<T: Copy>(
    out: &mut Array2<T>,
    rows: &[impl Copy + TryInto<usize>],
    source: ArrayView2<T>,
) {
    for (i, &row) in rows.iter().enumerate() {
        let out = out.row_mut(row.try_into().unwrap_or(usize::MAX));
        copy_row(out.into_slice().expect("rows are contiguous"), source, i);
    }
}

#[inline]
pub fn copy_row<T: Copy>(out: &mut [T], matrix: ArrayView2<T>, row: usize) {
    let row = matrix.row(row);
    match row.as_slice() {
        Some(values) => out.copy_from_slice(values),
        None => Zip::from(out).and(row).for_each(|out, &x| *out = x),
    }
}

/// Calls `visit(map(key), value)` for each pair, in order. The keys are mapped several at a time, so that a store
/// to a mapped address does not delay the loads of the next key.
#[inline(always)]
pub fn visit_pairs<K: Copy, M: Copy, V: Copy>(
    keys: &[K],
    values: &[V],
    map: impl Fn(K) -> M,
    mut visit: impl FnMut(M, V),
) {
    let ((key_chunks, key_tail), (value_chunks, value_tail)) =
        (keys.as_chunks::<8>(), values.as_chunks::<8>());
    for (keys, &values) in key_chunks.iter().zip(value_chunks) {
        let keys: [M; 8] = std::array::from_fn(|i| map(keys[i]));
        for i in 0..8 {
            visit(keys[i], values[i]);
        }
    }
    key_tail.iter().zip(value_tail).for_each(|(&key, &value)| visit(map(key), value));
}

/// Loads one value from each cache line of each of `rows`. The misses overlap, unlike those of a longer loop.
#[inline(always)]
pub fn prefetch_rows<'a, T: bytemuck::Pod>(rows: impl Iterator<Item = &'a [T]>) {
    let lines = rows.flat_map(|row| bytemuck::cast_slice::<T, u8>(row).iter().step_by(64));
    std::hint::black_box(lines.fold(0, |bits, byte| bits | byte));
}

/// `inverse[permutation[i]] = i`
pub fn invert_permutation(permutation: &[impl Copy + TryInto<usize>]) -> Vec<u32> {
    let mut inverse = vec![0; permutation.len()];
    (0..).zip(permutation).for_each(|(index, &item)| inverse[item.try_into().unwrap_or(usize::MAX)] = index);
    inverse
}

/// Counting sort: key `k` has the items `offsets[k]..offsets[k + 1]`, in their original order.
#[inline(always)]
pub fn group_by_key<T: Copy + Default>(
    items: impl Iterator<Item = (u32, T)> + Clone,
    key_count: usize,
) -> (Vec<usize>, Vec<T>) {
    // `offsets[k + 1]` starts as the offset of key `k`, and advances to its end.
    let mut offsets = vec![0; key_count + 2];
    items.clone().for_each(|(key, _)| offsets[key as usize + 2] += 1);
    (2..offsets.len()).for_each(|index| offsets[index] += offsets[index - 1]);
    let mut sorted = vec![T::default(); offsets.pop().expect("there are two extra offsets")];
    items.for_each(|(key, item)| {
        sorted[offsets[key as usize + 1]] = item;
        offsets[key as usize + 1] += 1;
    });
    (offsets, sorted)
}

/// The indices of `buckets` in stable sorted order, and each bucket's offset in them.
pub fn sort_by_bucket(
    buckets: impl Iterator<Item = u32> + Clone,
    bucket_count: usize,
) -> (Vec<u32>, Vec<u32>) {
    let (offsets, order) = group_by_key(buckets.zip(0..), bucket_count);
    (order, offsets.into_iter().map(|offset| offset as u32).collect())
}
