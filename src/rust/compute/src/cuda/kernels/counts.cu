// Normalization of counts, and sums over cells. A row's entries may be in any order, and no column has two nonzero
// values in it. A block that adds one row at a time therefore needs no atomic operations.

// A warp sums one cell, in double precision so that the order of its entries does not matter.
KERNEL compute_cell_sizes(float* sizes, const Range* ranges, const Entry* entries, const float* size_weights,
                          const u32* layer_of_cell, const float* corrections, u32 cell_count, u32 is_logarithmic) {
    u32 cell = global_warp_index();
    if (cell >= cell_count) return;
    double sum = 0.0;
    for (u64 index = ranges[cell].start + lane_index(), end = ranges[cell].end; index < end; index += WARP) {
        Entry entry = entries[index];
        sum += size_weights[entry.column] * (is_logarithmic ? logf(1.0f + entry.value) : entry.value);
    }
    sum = warp_sum(sum);
    if (lane_index() == 0) sizes[cell] = sum * corrections[layer_of_cell[cell]];
}

// A warp normalizes one cell. It sorts the selected entries by column, so that the order of the user's features changes
// no later sum: a bitmap of one window of columns gives each entry's rank. `column_factors`, `multipliers` and `limits`
// may be null.
KERNEL normalize_counts(Range* __restrict__ out_ranges, Entry* __restrict__ out_entries, const Range* ranges,
                        const Entry* __restrict__ entries, const float* sizes, const u32* column_of_feature,
                        const float* column_factors, const float* multipliers, const float* limits, u32 cell_count,
                        u32 column_count, u32 normalization, float target_depth, float size_feature_count) {
    constexpr u32 WORDS_PER_LANE = 8, WORD_COUNT = WORDS_PER_LANE * WARP, WINDOW_WIDTH = 32 * WORD_COUNT;
    __shared__ u32 bitmaps[THREADS / WARP][WORD_COUNT], all_ranks[THREADS / WARP][WORD_COUNT];
    u32 *bitmap = bitmaps[threadIdx.x / WARP], *ranks = all_ranks[threadIdx.x / WARP];
    u32 cell = global_warp_index(), lane = lane_index();
    if (cell >= cell_count) return;
    float size = sizes[cell], inner_factor = 1.0f, outer_factor = 1.0f;
    if (normalization == LOG_NORMALIZE || normalization == TF_IDF) inner_factor = target_depth / fmaxf(size, 1.0f);
    if (normalization == CLR) inner_factor = expf(-size / size_feature_count);
    if (normalization == LOG_PROFILE) outer_factor = 1.0f / fmaxf(size, 1.0f);
    Range range = ranges[cell];
    u32 count = 0;
    for (u32 window = 0; window < column_count; window += WINDOW_WIDTH) {
        // `UNUSED` is beyond every window.
        auto get_offset = [&](Entry entry) {
            return entry.value != 0.0f ? column_of_feature[entry.column] - window : WINDOW_WIDTH;
        };
        for (u32 word = lane; word < WORD_COUNT; word += WARP) bitmap[word] = 0;
        __syncwarp();
        for (u64 index = range.start + lane; index < range.end; index += WARP) {
            u32 offset = get_offset(entries[index]);
            if (offset < WINDOW_WIDTH) atomicOr(bitmap + offset / 32, 1u << offset % 32);
        }
        __syncwarp();
        u32 first_word = lane * WORDS_PER_LANE, own_count = 0;
        for (u32 i = 0; i < WORDS_PER_LANE; i++) own_count += __popc(bitmap[first_word + i]);
        u32 end = own_count;
        for (u32 distance = 1; distance < WARP; distance *= 2) {
            u32 earlier = __shfl_sync(FULL_MASK, end, (lane - distance) % WARP);
            end += lane >= distance ? earlier : 0;
        }
        for (u32 i = 0, rank = count + end - own_count; i < WORDS_PER_LANE; i++) {
            ranks[first_word + i] = rank;
            rank += __popc(bitmap[first_word + i]);
        }
        count += __shfl_sync(FULL_MASK, end, WARP - 1);
        __syncwarp();
        for (u64 index = range.start + lane; index < range.end; index += WARP) {
            Entry entry = entries[index];
            u32 offset = get_offset(entry), column = window + offset;
            if (offset >= WINDOW_WIDTH) continue;
            float value = entry.value * inner_factor * (column_factors ? column_factors[column] : 1.0f);
            if (normalization != IDENTITY) value = logf(1.0f + value) * outer_factor;
            if (multipliers) value = fminf(value * multipliers[column], limits[column]);
            u32 rank = ranks[offset / 32] + __popc(bitmap[offset / 32] & ((1u << offset % 32) - 1));
            out_entries[range.start + rank] = Entry{column, value};
        }
        __syncwarp();
    }
    if (lane == 0) out_ranges[cell] = Range{range.start, range.start + count};
}

// A block sums one part of `rows` into its own columns x 2 of `parts`. With `limits`, the terms are excess squares.
KERNEL sum_columns(double* parts, const Range* ranges, const Entry* entries, const u32* rows, const double* means,
                   const float* limits, u32 row_count, u32 rows_per_part, u32 column_count, u32 is_logarithmic) {
    double* sums = parts + 2ull * blockIdx.x * column_count;
    for (u32 i = threadIdx.x; i < 2 * column_count; i += THREADS) sums[i] = 0.0;
    for (u32 i = blockIdx.x * rows_per_part, end = min(row_count, i + rows_per_part); i < end; i++) {
        Range range = ranges[rows[i]];
        __syncthreads();
        for (u64 index = range.start + threadIdx.x; index < range.end; index += THREADS) {
            Entry entry = entries[index];
            if (entry.value == 0.0f) continue;
            double x = entry.value, *terms = sums + 2 * entry.column;
            if (limits) {
                double limit = limits[entry.column], mean = means[entry.column];
                if (x > limit) terms[0] += (x - mean) * (x - mean) - (limit - mean) * (limit - mean);
            } else if (is_logarithmic) {
                terms[0] += log(1.0 + x);
            } else {
                terms[0] += x;
                terms[1] += x * x;
            }
        }
    }
}

KERNEL sum_double_parts(double* __restrict__ out, const double* __restrict__ parts, u32 count, u32 part_count) {
    u32 i = global_thread_index();
    if (i >= count) return;
    double sum = 0.0;
    for (u64 part = 0; part < part_count; part++) sum += parts[part * count + i];
    out[i] = sum;
}

// A block adds one group's rows to its row of `out`.
KERNEL sum_row_groups(float* out, const Range* ranges, const Entry* entries, const u32* rows,
                      const u32* group_offsets, u32 column_count) {
    for (u32 i = group_offsets[blockIdx.x]; i < group_offsets[blockIdx.x + 1]; i++) {
        Range range = ranges[rows[i]];
        for (u64 index = range.start + threadIdx.x; index < range.end; index += THREADS) {
            Entry entry = entries[index];
            out[blockIdx.x * column_count + entry.column] += entry.value;
        }
        __syncthreads();
    }
}
