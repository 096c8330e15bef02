// The weighted squared error and its gradient, with one block per cell.

// The target is `dense`, or else the sparse matrix `ranges` and `entries`. A sparse row is expanded in shared
// memory, one segment of columns at a time.
KERNEL compute_squared_error(float* __restrict__ prediction, float* __restrict__ errors,
                             const float* __restrict__ dense, const Range* __restrict__ ranges,
                             const Entry* __restrict__ entries, const float* __restrict__ weights,
                             const u32* __restrict__ weight_row_of_cell, const u32* __restrict__ cells,
                             u32 column_count, float scale) {
    constexpr u32 VALUES_PER_THREAD = 8, SEGMENT_LENGTH = VALUES_PER_THREAD * THREADS;
    __shared__ float targets[SEGMENT_LENGTH];
    u32 cell = cells[blockIdx.x];
    u64 first_entry = dense ? 0 : ranges[cell].start, end_entry = dense ? 0 : ranges[cell].end;
    float* row = prediction + blockIdx.x * column_count;
    weights += weight_row_of_cell[cell] * column_count;
    float sum = 0.0f;
    for (u32 first = 0; first < column_count; first += SEGMENT_LENGTH) {
        float differences[VALUES_PER_THREAD], column_weights[VALUES_PER_THREAD];
#pragma unroll
        for (u32 i = 0; i < VALUES_PER_THREAD; i++) {
            u32 offset = i * THREADS + threadIdx.x, column = first + offset;
            bool is_valid = column < column_count;
            differences[i] = is_valid ? row[column] : 0.0f;
            column_weights[i] = is_valid ? weights[column] : 0.0f;
            targets[offset] = is_valid && dense ? dense[cell * column_count + column] : 0.0f;
        }
        __syncthreads();
        for (u64 start = first_entry + threadIdx.x; start < end_entry; start += SEGMENT_LENGTH) {
            // All loads are issued before any is used, which hides their latency.
            Entry loaded[VALUES_PER_THREAD];
#pragma unroll
            for (u32 i = 0; i < VALUES_PER_THREAD; i++) {
                loaded[i] = start + i * THREADS < end_entry ? entries[start + i * THREADS] : Entry{first - 1, 0.0f};
            }
#pragma unroll
            for (u32 i = 0; i < VALUES_PER_THREAD; i++) {
                if (loaded[i].column - first < SEGMENT_LENGTH) targets[loaded[i].column - first] = loaded[i].value;
            }
        }
        __syncthreads();
#pragma unroll
        for (u32 i = 0; i < VALUES_PER_THREAD; i++) {
            u32 offset = i * THREADS + threadIdx.x;
            float difference = differences[i] - targets[offset], weighted = column_weights[i] * difference;
            sum += weighted * difference;
            if (first + offset < column_count) row[first + offset] = 2.0f * scale * weighted;
        }
    }
    sum = block_sum(sum, 1);
    if (threadIdx.x == 0) errors[cell] = sum;
}
