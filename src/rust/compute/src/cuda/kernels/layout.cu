// The gradient of the layout loss, with one thread for each point.

struct LayoutLossWeights {
    float wide_attraction, wide_precision, min_squared_distance, repulsion, repulsion_epsilon, stress;
    u32 sample_count, key;
};

// A point of at most D dimensions, and its gradient. Up to 8, its loops unroll and it is held in registers.
template <u32 D>
struct Point {
    u32 column_count;
    float coordinates[D], gradient[D];

    __device__ u32 get_loop_length() const { return D <= 8 ? D : column_count; }

    __device__ float compute_difference(const float* other, u32 d) const {
        return d < column_count ? coordinates[d] - other[d] : 0.0f;
    }

    __device__ float compute_squared_distance(const float* other) const {
        float sum = 0.0f;
        for (u32 d = 0; d < get_loop_length(); d++) sum += compute_difference(other, d) * compute_difference(other, d);
        return sum;
    }

    __device__ void accumulate_gradient(const float* other, float scale) {
        for (u32 d = 0; d < get_loop_length(); d++) gradient[d] += scale * compute_difference(other, d);
    }
};

struct LayoutPairs {
    const float *moving, *fixed;
    const Range* ranges;
    const Entry* edges;
    const u32* anchors;
    const float* anchor_distances;
    u32 row_count, fixed_row_count, column_count, anchor_count;
};

template <u32 D>
DEVICE_INLINE void compute_point_gradient(float* gradient, u32 row, const LayoutPairs& pairs,
                                          LayoutLossWeights weights) {
    u32 column_count = pairs.column_count;
    Point<D> point;
    point.column_count = column_count;
    for (u32 d = 0; d < point.get_loop_length(); d++) {
        point.coordinates[d] = d < column_count ? pairs.moving[row * column_count + d] : 0.0f;
        point.gradient[d] = 0.0f;
    }
    for (u64 index = pairs.ranges[row].start, end = pairs.ranges[row].end; index < end; index++) {
        Entry edge = pairs.edges[index];
        const float* other = pairs.fixed + edge.column * column_count;
        float squared_distance = point.compute_squared_distance(other);
        float narrow = 1.0f + squared_distance, wide = 1.0f + squared_distance * weights.wide_precision;
        float edge_weight = squared_distance >= weights.min_squared_distance ? edge.value : 0.0f;
        float numerator = edge_weight * (weights.wide_attraction * narrow + wide);
        point.accumulate_gradient(other, __fdividef(numerator, narrow * wide));
    }
    for (u32 sample = 0; sample < weights.sample_count; sample++) {
        u32 hash = hash_counter(weights.key, row / LAYOUT_GROUP_SIZE * weights.sample_count + sample);
        const float* other = pairs.fixed + (u32)((u64)hash * pairs.fixed_row_count >> 32) * column_count;
        float squared_distance = point.compute_squared_distance(other);
        float denominator = (1.0f + squared_distance) * (weights.repulsion_epsilon + squared_distance);
        point.accumulate_gradient(other, __fdividef(-weights.repulsion, denominator));
    }
    for (u32 anchor = 0; weights.stress != 0.0f && anchor < pairs.anchor_count; anchor++) {
        const float* other = pairs.fixed + pairs.anchors[anchor] * column_count;
        float target = pairs.anchor_distances[anchor * pairs.row_count + row];
        float ratio = target * rsqrtf(point.compute_squared_distance(other) + ANCHOR_EPSILON);
        point.accumulate_gradient(other, weights.stress * (1.0f - ratio));
    }
    for (u32 d = 0; d < point.get_loop_length(); d++) {
        if (d < column_count) gradient[row * column_count + d] = point.gradient[d];
    }
}

KERNEL compute_layout_gradient(float* gradient, const float* moving, const float* fixed, const Range* ranges,
                               const Entry* edges, const u32* anchors, const float* anchor_distances,
                               u32 row_count, u32 fixed_row_count, u32 column_count, u32 anchor_count,
                               const LayoutLossWeights* weights) {
    u32 row = global_thread_index();
    if (row >= row_count) return;
    LayoutPairs pairs = {moving, fixed, ranges, edges, anchors, anchor_distances, row_count, fixed_row_count,
                         column_count, anchor_count};
    if (column_count <= 2) compute_point_gradient<2>(gradient, row, pairs, *weights);
    else if (column_count <= 8) compute_point_gradient<8>(gradient, row, pairs, *weights);
    else compute_point_gradient<LAYOUT_DIMENSIONS>(gradient, row, pairs, *weights);
}
