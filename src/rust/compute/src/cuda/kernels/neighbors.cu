// The steps around a neighbor search, and averages over its results. Each query has `k` indices and distances.

// Matches `cpu::compute_kernel_weights`.
DEVICE_INLINE float compute_kernel_weight(const float* distances, u32 k, u32 rank) {
    float farthest = distances[k - 1];
    return (farthest - distances[rank]) / fmaxf(farthest - distances[0], 1e-6f) + 1e-6f;
}

// A thread augments one query. `weights` may be null.
KERNEL augment_queries(float* __restrict__ out, float* __restrict__ constants, const float* __restrict__ values,
                       const float* weights, const u32* block_offsets, u32 query_count, u32 first_row,
                       u32 first_column, u32 column_count, u32 block_count) {
    u32 query = global_thread_index(), row = first_row + query, width = block_offsets[block_count];
    if (query >= query_count) return;
    out += query * (width + block_count);
    values += row * column_count + first_column;
    float constant = 0.0f;
    for (u32 block = 0; block < block_count; block++) {
        float weight = weights ? weights[row * block_count + block] : 1.0f, sum = 0.0f;
        for (u32 column = block_offsets[block]; column < block_offsets[block + 1]; column++) {
            out[column] = values[column] * (-2.0f * weight);
            sum += values[column] * values[column];
        }
        out[width + block] = weight;
        constant += weight * sum;
    }
    constants[query] = constant;
}

// A query that is not finite has no neighbor, and must not cause a read out of bounds.
KERNEL store_neighbors(u32* out_indices, float* out_distances, const u32* indices, const float* products,
                       const u32* labels, const float* constants, u32 out_offset, u32 count, u32 k) {
    u32 i = global_thread_index();
    if (i >= count) return;
    out_indices[out_offset + i] = labels[indices[i] == NO_NEIGHBOR ? 0 : indices[i]];
    out_distances[out_offset + i] = fmaxf(products[i] + constants[i / k], 0.0f);
}

KERNEL remove_self_neighbors(u32* out_indices, float* out_distances, const u32* indices, const float* distances,
                             u32 query_count, u32 k) {
    u32 query = global_thread_index(), shift = 0;
    if (query >= query_count) return;
    for (u32 rank = 0; rank + 1 < k; rank++) {
        shift |= indices[query * k + rank] == query;
        out_indices[query * (k - 1) + rank] = indices[query * k + rank + shift];
        out_distances[query * (k - 1) + rank] = distances[query * k + rank + shift];
    }
}

KERNEL copy_neighbor_indices(u32* out, const u32* indices, u32 out_offset, u32 count, u32 width, u32 k) {
    u32 i = global_thread_index();
    if (i < count) out[out_offset + i] = indices[i / width * k + i % width];
}

// A thread computes one value.
KERNEL average_neighbors(float* __restrict__ out, const float* __restrict__ values, const u32* indices,
                         const float* distances, u32 count, u32 column_count, u32 k) {
    u32 i = global_thread_index(), query = i / column_count;
    if (i >= count) return;
    float sum = 0.0f, total = 0.0f;
    for (u32 rank = 0; rank < k; rank++) {
        float weight = compute_kernel_weight(distances + query * k, k, rank);
        sum += weight * values[indices[query * k + rank] * column_count + i % column_count];
        total += weight;
    }
    out[i] = sum / total;
}

// Adds the neighbors of the `searched` modality to each query's and modality's sum and total weight.
KERNEL accumulate_log_weights(float* sums, const u32* indices, const float* distances, const float* query_presence,
                              const float* log_weights, const float* presence, u32 count, u32 modality_count,
                              u32 searched, u32 k) {
    u32 i = global_thread_index(), query = i / modality_count;
    if (i >= count || query_presence[query * modality_count + searched] == 0.0f) return;
    float sum = sums[2 * i], total = sums[2 * i + 1];
    for (u32 rank = 0; rank < k; rank++) {
        u32 index = indices[query * k + rank] * modality_count + i % modality_count;
        float weight = compute_kernel_weight(distances + query * k, k, rank) * presence[index];
        sum += weight * log_weights[index];
        total += weight;
    }
    sums[2 * i] = sum;
    sums[2 * i + 1] = total;
}

KERNEL normalize_modality_weights(float* weights, const float* sums, const float* query_presence, u32 query_count,
                                  u32 modality_count) {
    if (global_thread_index() >= query_count) return;
    u32 start = global_thread_index() * modality_count, end = start + modality_count;
    float total = 0.0f;
    for (u32 i = start; i < end; i++) {
        total += weights[i] = query_presence[i] != 0.0f ? expf(sums[2 * i] / (sums[2 * i + 1] + 1e-12f)) : 0.0f;
    }
    for (u32 i = start; i < end; i++) weights[i] /= total;
}

// One query's neighbors in the embedding.
struct Neighborhood {
    const float *coordinates, *distances;
    const u32* indices;
    u32 k, column_count;
    float precision;

    __device__ const float* get_point(u32 rank) const { return coordinates + indices[rank] * column_count; }

    // The density that the neighbor `rank` adds at the neighbor `center`.
    __device__ float compute_density(u32 center, u32 rank) const {
        float sum = 0.0f;
        for (u32 d = 0; d < column_count; d++) {
            float difference = get_point(center)[d] - get_point(rank)[d];
            sum += difference * difference;
        }
        float spread = 1.0f + sum * precision;
        return compute_kernel_weight(distances, k, rank) / (spread * spread);
    }
};

// A thread adds one query's result to its row of `out`.
KERNEL shift_to_modes(float* out, const float* coordinates, const u32* indices, const float* distances,
                      u32 row_count, u32 first_query, u32 k, u32 column_count, float precision) {
    u32 row = global_thread_index(), offset = (first_query + row) * k, mode = 0;
    if (row >= row_count) return;
    Neighborhood neighbors = {coordinates, distances + offset, indices + offset, k, column_count, precision};
    float mode_density = 0.0f;
    for (u32 center = 0; center < (k + 1) / 2; center++) {
        float density = 0.0f;
        for (u32 rank = 0; rank < k; rank++) density += neighbors.compute_density(center, rank);
        if (density >= mode_density) {
            mode = center;
            mode_density = density;
        }
    }
    for (u32 rank = 0; rank < k; rank++) {
        float weight = neighbors.compute_density(mode, rank) / mode_density;
        for (u32 d = 0; d < column_count; d++) out[row * column_count + d] += weight * neighbors.get_point(rank)[d];
    }
}
