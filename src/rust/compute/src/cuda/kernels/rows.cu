// Operations on each row of a matrix of cells. Block `b` is the columns `block_offsets[b]..block_offsets[b + 1]`.

// A thread copies one value. Without `rows`, the source's rows are consecutive from `source_row`.
KERNEL copy_submatrix(float* __restrict__ out, const float* __restrict__ source, const u32* rows, u32 out_offset,
                      u32 out_width, u32 source_row, u32 source_column, u32 source_width, u32 count, u32 width,
                      float scale) {
    u32 i = global_thread_index(), row = i / width, column = i % width;
    if (i >= count) return;
    float value = source[(rows ? rows[row] : source_row + row) * source_width + source_column + column];
    out[out_offset + row * out_width + column] = scale * value;
}

// A thread computes one value. `original` is a copy of the mapped columns, and is null if `matrices` is.
KERNEL apply_affine_maps(float* __restrict__ values, const float* __restrict__ original, const float* matrices,
                         const float* offsets, const u32* map_of_row, u32 count, u32 width, u32 first_column,
                         u32 column_count) {
    u32 i = global_thread_index(), row = i / width, column = i % width;
    if (i >= count || map_of_row[row] == NO_GROUP) return;
    u32 map = map_of_row[row];
    float* out = values + row * column_count + first_column + column;
    float sum = matrices ? 0.0f : *out;
    for (u32 d = 0; matrices && d < width; d++) {
        sum += original[row * width + d] * matrices[(map * width + d) * width + column];
    }
    *out = sum + offsets[map * width + column];
}

// A thread normalizes one block of one row.
KERNEL normalize_blocks(float* values, const u32* block_starts, const float* offsets, u32 row_count, u32 block_count) {
    u32 row = global_thread_index() / block_count, block = global_thread_index() % block_count;
    if (row >= row_count) return;
    u32 start = block_starts[block], end = block_starts[block + 1];
    values += row * block_starts[block_count];
    float sum = offsets[block];
    for (u32 column = start; column < end; column++) sum += values[column] * values[column];
    float factor = 1.0f / sqrtf(sum);
    for (u32 column = start; column < end; column++) values[column] *= factor;
}

// `right` may be null.
KERNEL compute_row_distances(float* out, const float* left, const float* right, u32 row_count, u32 column_count) {
    u32 row = global_thread_index();
    if (row >= row_count) return;
    float sum = 0.0f;
    for (u32 i = row * column_count; i < (row + 1) * column_count; i++) {
        float difference = left[i] - (right ? right[i] : 0.0f);
        sum += difference * difference;
    }
    out[row] = sum;
}

// A warp corrects one row, with a cluster in each lane and then a column. `centroids` is columns x clusters.
KERNEL add_cluster_offsets(float* values, const float* centroids, const float* block_norms, const float* offsets,
                           const u32* group_of_row, const u32* block_offsets, const float* presence, u32 row_count,
                           u32 block_count, u32 cluster_count, float temperature) {
    __shared__ float all_scores[THREADS / WARP][SOFT_CLUSTERS];
    u32 row = global_warp_index(), lane = lane_index(), column_count = block_offsets[block_count];
    if (row >= row_count || group_of_row[row] == NO_GROUP) return;
    float *scores = all_scores[threadIdx.x / WARP], squared_norm = 0.0f, largest = -3e38f, total = 0.0f;
    values += row * column_count;
    presence += row * block_count;
    offsets += group_of_row[row] * cluster_count * column_count;
    for (u32 column = lane; column < column_count; column += WARP) squared_norm += values[column] * values[column];
    float scale = 1.0f / (temperature * sqrtf(warp_sum(squared_norm) + 1e-12f));
    for (u32 cluster = lane; cluster < cluster_count; cluster += WARP) {
        float product = 0.0f, norm = 1e-12f;
        for (u32 d = 0; d < column_count; d++) product += values[d] * centroids[d * cluster_count + cluster];
        for (u32 b = 0; b < block_count; b++) norm += presence[b] * block_norms[b * cluster_count + cluster];
        scores[cluster] = product * scale / sqrtf(norm);
        largest = fmaxf(largest, scores[cluster]);
    }
    for (u32 distance = WARP / 2; distance > 0; distance /= 2) {
        largest = fmaxf(largest, __shfl_xor_sync(FULL_MASK, largest, distance));
    }
    for (u32 cluster = lane; cluster < cluster_count; cluster += WARP) {
        total += scores[cluster] = expf(fmaxf(scores[cluster] - largest, MIN_LOG_MEMBERSHIP));
    }
    float inverse_total = 1.0f / warp_sum(total);
    __syncwarp();
    for (u32 column = lane, block = 0; column < column_count; column += WARP) {
        while (column >= block_offsets[block + 1]) block++;
        float value = values[column];
        for (u32 cluster = 0; cluster < cluster_count; cluster++) {
            float membership = scores[cluster] * inverse_total;
            if (membership > MIN_MEMBERSHIP) value += membership * offsets[cluster * column_count + column];
        }
        values[column] = presence[block] != 0.0f ? value : 0.0f;
    }
}
