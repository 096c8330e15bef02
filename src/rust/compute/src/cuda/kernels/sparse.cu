// Operations on a sparse matrix.

// A warp computes WARP columns of one row.
KERNEL spmm(float* __restrict__ out, const Range* __restrict__ ranges,
                      const Entry* __restrict__ entries, const float* __restrict__ right, u32 row_count, u32 column_count) {
    u32 warps_per_row = (column_count + WARP - 1) / WARP;
    u32 row = global_warp_index() / warps_per_row, column = global_warp_index() % warps_per_row * WARP + lane_index();
    if (row >= row_count || column >= column_count) return;
    float sum = 0.0f;
#pragma unroll 8
    for (u64 index = ranges[row].start, end = ranges[row].end; index < end; index++) {
        Entry entry = entries[index];
        sum += entry.value * right[entry.column * column_count + column];
    }
    out[row * column_count + column] = sum;
}

// Sums `part_count` consecutive matrices of `count` values.
KERNEL sum_parts(float* __restrict__ out, const float* __restrict__ source, u32 count, u32 part_count) {
    u32 i = global_thread_index();
    if (i >= count) return;
    float sum = 0.0f;
    for (u32 part = 0; part < part_count; part++) sum += source[part * count + i];
    out[i] = sum;
}

// A block transposes one part of the rows, into the range of entries that they occupy. It takes one row at a time,
// which keeps each column in order. `cursors` is a workspace of parts x columns.
KERNEL transpose_parts(Range* out_ranges, Entry* out_entries, u32* cursors, const Range* ranges, const Entry* entries,
                       u32 row_count, u32 column_count, u32 rows_per_part) {
    u32 first_row = blockIdx.x * rows_per_part, end_row = min(row_count, first_row + rows_per_part);
    u64 base = ranges[first_row].start;
    cursors += blockIdx.x * column_count;
    out_ranges += blockIdx.x * column_count;
    for (u32 column = threadIdx.x; column < column_count; column += THREADS) cursors[column] = 0;
    __syncthreads();
    for (u32 row = first_row + threadIdx.x / WARP; row < end_row; row += THREADS / WARP) {
        for (u64 index = ranges[row].start + lane_index(), end = ranges[row].end; index < end; index += WARP) {
            atomicAdd(cursors + entries[index].column, 1u);
        }
    }
    block_exclusive_scan(cursors, column_count);
    for (u32 column = threadIdx.x; column < column_count; column += THREADS) {
        out_ranges[column].start = base + cursors[column];
    }
    __syncthreads();
    for (u32 row = first_row; row < end_row; row++) {
        for (u64 index = ranges[row].start + threadIdx.x, end = ranges[row].end; index < end; index += THREADS) {
            Entry entry = entries[index];
            out_entries[base + atomicAdd(cursors + entry.column, 1u)] = Entry{row, entry.value};
        }
        __syncthreads();
    }
    for (u32 column = threadIdx.x; column < column_count; column += THREADS) {
        out_ranges[column].end = base + cursors[column];
    }
}

// A warp copies one row to `out`, from its index in `starts`.
KERNEL compact_rows(Entry* out, const u64* starts, const Range* ranges, const Entry* entries, u32 row_count) {
    u32 row = global_warp_index();
    if (row >= row_count) return;
    Range range = ranges[row];
    for (u64 i = lane_index(); i < range.end - range.start; i += WARP) out[starts[row] + i] = entries[range.start + i];
}

// A warp scales one row: by `row_factors`, or else by `multipliers` and up to `limits`.
KERNEL scale_sparse(Entry* __restrict__ out, const Range* ranges, const Entry* __restrict__ entries,
                    const float* row_factors, const float* multipliers, const float* limits, u32 row_count) {
    u32 row = global_warp_index();
    if (row >= row_count) return;
    for (u64 index = ranges[row].start + lane_index(), end = ranges[row].end; index < end; index += WARP) {
        Entry entry = entries[index];
        entry.value = row_factors ? entry.value * row_factors[row]
                                  : fminf(entry.value * multipliers[entry.column], limits[entry.column]);
        out[index] = entry;
    }
}
