//! `CountBackend`: uploads counts as a sparse matrix of cells x features, and launches the kernels on it.

use rayon::prelude::*;

use super::Cuda;
use super::device::MAX_TRANSFER_BYTES;
use super::launch::*;
use super::memory::{Buffer, Matrix};
use super::sparse::{Entry, EntryRange, Sparse};
use crate::counts::*;
use crate::*;

/// A task converts about one transfer's entries, which stay in its cache.
const ENTRIES_PER_TASK: usize = MAX_TRANSFER_BYTES / size_of::<Entry>();
/// Column sums are computed in at most this many parts.
const MAX_PART_COUNT: usize = 1024;
/// Each part has at least this many entries per column, which bounds the memory of its sums.
const MIN_ENTRIES_PER_COLUMN: usize = 4;

pub struct Counts {
    values: Sparse,
    layer_of_cell: Buffer,
}

/// Appends one cell's entries. An unused row becomes a zero, and rows that share a feature are added up.
fn append_entries(
    out: &mut Vec<Entry>,
    cell: ColumnView,
    (feature_of_row, has_shared_features): (&[u32], bool),
    buffer: &mut RowBuffer,
) {
    if let Some(rows) = cell.rows.filter(|_| !has_shared_features && cell.has_sorted_rows()) {
        return out.extend(rows.iter().zip(cell.values).map(|(&row, &value)| {
            match feature_of_row[row as usize] {
                UNUSED => [0, 0],
                feature => [feature, (value as f32).to_bits()],
            }
        }));
    }
    buffer.read_cell(cell, feature_of_row);
    buffer.sort_by_column();
    let (features, values) = buffer.get_entries();
    out.extend(features.iter().zip(values).map(|(&feature, value)| [feature, value.to_bits()]));
}

impl Cuda {
    fn sum_columns(&self, values: &Sparse, rows: &[usize], terms: FeatureTerms) -> Result<Vec<[f64; 2]>> {
        let (queue, column_count) = (&self.queue, values.column_count);
        let entry_count = values.capacity * rows.len() / values.row_count.max(1);
        let max_part_count = entry_count / (MIN_ENTRIES_PER_COLUMN * column_count.max(1));
        let rows_per_part = rows.len().div_ceil(max_part_count.clamp(1, MAX_PART_COUNT)).max(1);
        let (part_count, count) = (rows.len().div_ceil(rows_per_part), 2 * column_count);
        let (means, limits) = match terms {
            FeatureTerms::ExcessSquares { means, limits } => Some((means, limits)),
            _ => None,
        }
        .inspect(|(means, limits)| assert_eq!([means.len(), limits.len()], [column_count; 2]))
        .unzip();
        let (means, limits) = (queue.upload_optional(means)?, queue.upload_optional(limits)?);
        let mut parts = queue.allocate_buffer(part_count * count * size_of::<f64>())?;
        let mut sums = queue.allocate_buffer(count * size_of::<f64>())?;
        let (row_count, rows) = (rows.len(), queue.upload_rows(rows, values.row_count)?);
        let (ranges, entries, is_logarithmic) =
            (&*values.ranges, &*values.entries, matches!(terms, FeatureTerms::Log1p));
        let (means, limits) = (means.as_ref(), limits.as_ref());
        launch!(
            self,
            sum_columns[part_count](
                &mut parts,
                ranges,
                entries,
                &rows,
                means,
                limits,
                row_count,
                rows_per_part,
                column_count,
                is_logarithmic
            )
        );
        launch!(self, sum_double_parts[blocks_for_threads(count)](&mut sums, &parts, count, part_count));
        sums.download(column_count)
    }

    /// The multipliers and the limits.
    fn upload_scaling(
        &self,
        scaling: Option<ColumnScaling>,
        column_count: usize,
    ) -> Result<[Option<Buffer>; 2]> {
        let (multipliers, limits) = scaling.map(|scaling| (scaling.multipliers, scaling.limits)).unzip();
        assert!(multipliers.iter().chain(&limits).all(|values| values.len() == column_count));
        Ok([self.queue.upload_optional(multipliers)?, self.queue.upload_optional(limits)?])
    }
}

impl CountBackend for Cuda {
    type Counts<'a> = Counts;

    /// Threads convert ranges of cells while earlier ones are being transferred.
    fn upload_counts(&self, cells: CellBlock) -> Result<Counts> {
        let count_entries =
            |at: &Option<CellLocation>| at.map_or(0, |at| cells.get_column(at).bound_nonzero_count());
        let lengths: Vec<usize> = cells.columns.par_iter().with_min_len(1024).map(count_entries).collect();
        let (mut tasks, mut capacity) = (vec![(0..0, 0)], 0);
        for (cell, length) in lengths.into_iter().enumerate() {
            match tasks.last_mut() {
                Some((range, start)) if capacity + length <= *start + ENTRIES_PER_TASK => range.end += 1,
                _ => tasks.push((cell..cell + 1, capacity)),
            }
            capacity += length;
        }
        let values =
            Sparse::allocate_with_ranges(&self.queue, (cells.cell_count(), cells.feature_count), capacity)?;
        let tables = Vec::from_iter(cells.layers.iter().map(|Layer { feature_of_row, .. }| {
            (&feature_of_row[..], has_shared_targets(feature_of_row, cells.feature_count))
        }));
        values.entries.begin_upload(capacity * size_of::<Entry>())?;
        let create_workspace = || (Vec::with_capacity(ENTRIES_PER_TASK), RowBuffer::new(cells.feature_count));
        let upload_task = |(entries, buffer): &mut (Vec<Entry>, RowBuffer), (range, offset)| {
            entries.clear();
            let append_cell = |at: &Option<CellLocation>| {
                let start = entries.len();
                at.inspect(|&at| {
                    append_entries(entries, cells.get_column(at), tables[at.layer as usize], buffer)
                });
                [start, entries.len()].map(|index| (offset + index) as u64)
            };
            let locations: &[Option<CellLocation>] = &cells.columns[range];
            let ranges: Vec<EntryRange> = locations.iter().map(append_cell).collect();
            values.entries.write(offset, entries).map(|()| ranges)
        };
        let ranges: Vec<_> =
            tasks.into_par_iter().map_init(create_workspace, upload_task).collect::<Result<_>>()?;
        values.ranges.upload(&[&ranges.concat()])?;
        let layers = Vec::from_iter(cells.columns.iter().map(|at| at.map_or(0, |at| at.layer)));
        Ok(Counts { values, layer_of_cell: self.queue.upload_buffer(&layers)? })
    }

    fn sum_features(&self, counts: &Counts, rows: &[usize], terms: FeatureTerms) -> Result<Vec<[f64; 2]>> {
        self.sum_columns(&counts.values, rows, terms)
    }

    fn compute_cell_sizes(&self, counts: &Counts, transform: &CountTransform) -> Result<Matrix> {
        let (Counts { values, layer_of_cell }, queue) = (counts, &self.queue);
        assert_eq!(transform.size_weights.len(), values.column_count);
        let weights = queue.upload_buffer(&transform.size_weights)?;
        let corrections =
            queue.upload_buffer(&Vec::from_iter(transform.size_corrections.iter().map(|&x| x as f32)))?;
        let (cell_count, is_logarithmic) = (values.row_count, transform.normalization.has_log_size());
        let (mut sizes, ranges, entries) =
            (queue.allocate_matrix(cell_count, 1)?, &*values.ranges, &*values.entries);
        launch!(
            self,
            compute_cell_sizes[blocks_for_warps(cell_count)](
                &mut sizes,
                ranges,
                entries,
                &weights,
                layer_of_cell,
                &corrections,
                cell_count,
                is_logarithmic
            )
        );
        Ok(sizes)
    }

    fn normalize_counts(&self, counts: &Counts, transform: &CountTransform) -> Result<Sparse> {
        let (values, queue, column_count) = (&counts.values, &self.queue, transform.features.len());
        let sizes = self.compute_cell_sizes(counts, transform)?;
        let columns = queue.upload_buffer(&transform.list_feature_columns())?;
        let factors = queue.upload_optional(transform.column_factors.as_deref())?;
        let [multipliers, limits] = self.upload_scaling(transform.scaling, column_count)?;
        let mut out = Sparse::allocate_with_ranges(queue, (values.row_count, column_count), values.capacity)?;
        let [out_ranges, out_entries] = out.get_outputs();
        launch!(
            self,
            normalize_counts[blocks_for_warps(values.row_count)](
                out_ranges,
                out_entries,
                &*values.ranges,
                &*values.entries,
                &sizes,
                &columns,
                factors.as_ref(),
                multipliers.as_ref(),
                limits.as_ref(),
                values.row_count,
                column_count,
                transform.normalization as u32,
                transform.target_depth as f32,
                transform.count_size_features() as f32
            )
        );
        Ok(out)
    }

    fn sum_cell_groups(
        &self,
        counts: &Counts,
        transform: &CountTransform,
        groups: &[&[usize]],
    ) -> Result<Matrix> {
        let values = self.normalize_counts(counts, transform)?;
        let rows = self.queue.upload_rows(&groups.concat(), values.row_count)?;
        let offsets = self.queue.upload_offsets(&Vec::from_iter(groups.iter().map(|group| group.len())))?;
        let (mut sums, ranges, entries) =
            (self.zeros(groups.len(), values.column_count)?, &*values.ranges, &*values.entries);
        launch!(
            self,
            sum_row_groups[groups.len()](&mut sums, ranges, entries, &rows, &offsets, values.column_count)
        );
        Ok(sums)
    }

    fn sum_sparse_columns(&self, sparse: &Sparse) -> Result<Vec<[f64; 2]>> {
        self.sum_columns(sparse, &Vec::from_iter(0..sparse.row_count), FeatureTerms::Moments)
    }

    fn scale_sparse(&self, sparse: Sparse, scaling: SparseScaling) -> Result<Sparse> {
        let (row_factors, scaling) = match scaling {
            SparseScaling::Rows(factors) => (Some(&factors[..sparse.row_count]), None),
            SparseScaling::Columns(scaling) => (None, Some(scaling)),
        };
        let [multipliers, limits] = self.upload_scaling(scaling, sparse.column_count)?;
        let row_factors = self.queue.upload_optional(row_factors)?;
        let mut out = Sparse::allocate(&self.queue, sparse.ranges.clone(), sparse.dim(), sparse.capacity)?;
        launch!(
            self,
            scale_sparse[blocks_for_warps(sparse.row_count)](
                std::sync::Arc::get_mut(&mut out.entries).expect("the matrix is new"),
                &*sparse.ranges,
                &*sparse.entries,
                row_factors.as_ref(),
                multipliers.as_ref(),
                limits.as_ref(),
                sparse.row_count
            )
        );
        Ok(out)
    }
}
