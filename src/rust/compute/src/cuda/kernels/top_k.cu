// Top-k searches, with one warp per query, and a point in each lane.

KERNEL transpose(float* __restrict__ out, const float* __restrict__ source, u32 row_count, u32 column_count) {
    u32 i = global_thread_index();
    if (i < row_count * column_count) out[i] = source[i % row_count * column_count + i / row_count];
}

// One block sorts the queries by their nearest list. The order within a list varies, and affects no result.
KERNEL sort_queries(u32* order, u32* cursors, const u32* probes, u32 query_count, u32 probe_count, u32 list_count) {
    for (u32 list = threadIdx.x; list < list_count; list += THREADS) cursors[list] = 0;
    __syncthreads();
    for (u32 query = threadIdx.x; query < query_count; query += THREADS) {
        atomicAdd(cursors + min(probes[query * probe_count], list_count - 1), 1u);
    }
    block_exclusive_scan(cursors, list_count);
    for (u32 query = threadIdx.x; query < query_count; query += THREADS) {
        order[atomicAdd(cursors + min(probes[query * probe_count], list_count - 1), 1u)] = query;
    }
}

// One query's `k` best points so far, in order. Every lane of the warp must call each method.
struct TopK {
    float* scores;
    u32* points;
    u32 k;
    float threshold;

    __device__ void clear() {
        threshold = __int_as_float(0x7f800000);
        __syncwarp();
        for (u32 rank = lane_index(); rank < k; rank += WARP) {
            scores[rank] = threshold;
            points[rank] = NO_NEIGHBOR;
        }
        __syncwarp();
    }

    // One step of insertion sort, from the end of the list.
    __device__ void insert(float score, u32 point) {
        for (u32 segment = (k + WARP - 1) / WARP; segment-- > 0;) {
            u32 rank = segment * WARP + lane_index();
            bool is_worse = rank < k && scores[rank] > score;
            bool is_shifted = is_worse && rank > 0 && scores[rank - 1] > score;
            float new_score = is_shifted ? scores[rank - 1] : score;
            u32 new_point = is_shifted ? points[rank - 1] : point;
            __syncwarp();
            if (is_worse) {
                scores[rank] = new_score;
                points[rank] = new_point;
            }
        }
        __syncwarp();
        threshold = scores[k - 1];
    }

    // Inserts the point of each lane where `is_pending`, if it is among the best.
    __device__ void offer(bool is_pending, float score, u32 point) {
        while (u32 lanes = __ballot_sync(FULL_MASK, is_pending && score < threshold)) {
            u32 lane = __ffs(lanes) - 1;
            float lane_score = __shfl_sync(FULL_MASK, score, lane);
            insert(lane_score, __shfl_sync(FULL_MASK, point, lane));
            is_pending = is_pending && lane_index() != lane;
        }
    }
};

// Offers the points `start..end` by their inner product with `query`. `transposed` is depth x points.
DEVICE_INLINE void scan_points(TopK& best, const float* __restrict__ query, const float* __restrict__ transposed,
                               u32 start, u32 end, u32 point_count, u32 depth) {
    constexpr u32 POINTS_PER_LANE = 4;
    for (u32 first = start; first < end; first += POINTS_PER_LANE * WARP) {
        float sums[POINTS_PER_LANE] = {};
#pragma unroll 4
        for (u32 d = 0; d < depth; d++) {
            float value = query[d];
#pragma unroll
            for (u32 p = 0; p < POINTS_PER_LANE; p++) {
                u32 point = first + p * WARP + lane_index();
                if (point < end) sums[p] += value * transposed[d * point_count + point];
            }
        }
#pragma unroll
        for (u32 p = 0; p < POINTS_PER_LANE; p++) {
            u32 point = first + p * WARP + lane_index();
            best.offer(point < end, sums[p], point);
        }
    }
}

// `order` puts queries with the same nearest list in one block. It is null if `probe_count` is zero.
KERNEL search_top_k(float* scores, u32* points, const float* __restrict__ queries, const float* __restrict__ transposed,
                    const u32* list_offsets, const u32* probes, const u32* order, u32 query_count, u32 point_count,
                    u32 depth, u32 probe_count, u32 k) {
    if (global_warp_index() >= query_count) return;
    u32 query = order ? order[global_warp_index()] : global_warp_index();
    TopK best = {scores + query * k, points + query * k, k};
    best.clear();
    for (u32 probe = 0; probe < probe_count; probe++) {
        u32 list = probes[query * probe_count + probe];
        if (list == NO_NEIGHBOR) continue;
        scan_points(best, queries + query * depth, transposed, list_offsets[list], list_offsets[list + 1], point_count,
                    depth);
    }
    if (best.points[k - 1] != NO_NEIGHBOR) return;
    best.clear();
    scan_points(best, queries + query * depth, transposed, 0, point_count, point_count, depth);
}

// A warp searches for one entry of the lists, and `transposed` is dimensions x entries. Lists are short, so their
// entries are collected until every lane has one.
KERNEL search_candidates(float* distances, u32* neighbors, const float* __restrict__ transposed,
                         const u32* block_offsets, const float* weights, const u32* probes, const u32* list_neighbors,
                         const u32* list_offsets, const u32* cells, const u32* rows, u32 entry_count, u32 block_count,
                         u32 probe_count, u32 k) {
    u32 entry = global_warp_index(), lane = lane_index(), candidate = 0, pending_count = 0, count = 0;
    if (entry >= entry_count) return;
    weights += rows[entry] * block_count;
    probes += rows[entry] * probe_count;
    TopK best = {distances + cells[entry] * k, neighbors + cells[entry] * k, k};
    best.clear();
    auto offer_pending = [&]() {
        float distance = 0.0f;
        for (u32 block = 0; block < block_count; block++) {
            float sum = 0.0f;
#pragma unroll 4
            for (u32 d = block_offsets[block], end = block_offsets[block + 1]; d < end; d++) {
                float difference = transposed[d * entry_count + candidate] - transposed[d * entry_count + entry];
                sum += difference * difference;
            }
            distance += weights[block] * sum;
        }
        best.offer(lane < pending_count && candidate != entry, distance, cells[candidate]);
        pending_count = 0;
    };
    u32 max_count = max(MAX_CANDIDATE_COUNT, k + 1);
    for (u32 rank = 0; rank < probe_count + k && count < (rank < probe_count ? max_count : k); rank++) {
        u32 list = rank < probe_count ? probes[rank] : list_neighbors[probes[0] * k + rank - probe_count];
        bool is_repeated = false;
        for (u32 probe = 0; rank >= probe_count && probe < probe_count; probe++) is_repeated |= probes[probe] == list;
        if (is_repeated) continue;
        u32 list_length = list_offsets[list + 1] - list_offsets[list], length = min(list_length, max_count - count);
        u32 next = list_offsets[list] + entry % (list_length - length + 1), end = next + length;
        count += length - (entry >= next && entry < end);
        while (next < end) {
            u32 taken_count = min(WARP - pending_count, end - next);
            if (lane - pending_count < taken_count) candidate = next + lane - pending_count;
            pending_count += taken_count;
            next += taken_count;
            if (pending_count == WARP) offer_pending();
        }
    }
    offer_pending();
}
