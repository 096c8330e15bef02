// The recurrences of echo state networks.
// A block keeps the states of RESERVOIR_CELLS cells in shared memory, and reads each link once for all.

// Adds one row of the recurrent matrix, times each cell's states, to `sums`.
DEVICE_INLINE void add_recurrent_input(float* sums, const Range* __restrict__ ranges, const Entry* __restrict__ links,
                                u32 row, const float (*states)[RESERVOIR_UNITS]) {
    for (u64 index = ranges[row].start, end = ranges[row].end; index < end; index++) {
        Entry link = links[index];
        for (u32 c = 0; c < RESERVOIR_CELLS; c++) sums[c] += link.value * states[c][link.column];
    }
}

DEVICE_INLINE float compute_sigmoid(float x) { return 0.5f + 0.5f * tanhf(0.5f * x); }

KERNEL update_reservoir_states(float* __restrict__ rows, const Range* __restrict__ ranges,
                               const Entry* __restrict__ links, u32 row_count, u32 unit_count, u32 step_count,
                               float leak) {
    __shared__ float states[2][RESERVOIR_CELLS][RESERVOIR_UNITS];
    u32 first = blockIdx.x * RESERVOIR_CELLS;
    for (u32 step = 0; step < step_count; step++) {
        u32 next = step % 2, last = 1 - next;
        for (u32 unit = threadIdx.x; unit < unit_count; unit += THREADS) {
            float sums[RESERVOIR_CELLS];
            for (u32 c = 0; c < RESERVOIR_CELLS; c++) {
                sums[c] = first + c < row_count ? rows[(first + c) * unit_count + unit] : 0.0f;
            }
            if (step > 0) add_recurrent_input(sums, ranges, links, unit, states[last]);
            for (u32 c = 0; c < RESERVOIR_CELLS; c++) {
                float state = step > 0 ? states[last][c][unit] : 0.0f;
                states[next][c][unit] = state += leak * (tanhf(sums[c]) - state);
                if (step + 1 == step_count && first + c < row_count) rows[(first + c) * unit_count + unit] = state;
            }
        }
        __syncthreads();
    }
}

// A GRU has 3 gates and an LSTM 4. `out` holds the LSTM's memory cells until the last step.
KERNEL update_gated_states(float* __restrict__ out, const float* __restrict__ projections,
                           const Range* __restrict__ ranges, const Entry* __restrict__ links, u32 row_count,
                           u32 unit_count, u32 gate_count, u32 step_count, float leak) {
    __shared__ float states[2][RESERVOIR_CELLS][RESERVOIR_UNITS];
    u32 first = blockIdx.x * RESERVOIR_CELLS;
    for (u32 step = 0; step < step_count; step++) {
        u32 next = step % 2, last = 1 - next;
        for (u32 unit = threadIdx.x; unit < unit_count; unit += THREADS) {
            float h[4][RESERVOIR_CELLS] = {};
            for (u32 gate = 0; gate < 4; gate++) {
                if (step > 0 && gate < gate_count) {
                    add_recurrent_input(h[gate], ranges, links, gate * unit_count + unit, states[last]);
                }
            }
            for (u32 c = 0; c < RESERVOIR_CELLS; c++) {
                float state = step > 0 ? states[last][c][unit] : 0.0f;
                if (first + c < row_count) {
                    const float* x = projections + (first + c) * gate_count * unit_count + unit;
                    float* result = out + (first + c) * unit_count + unit;
                    float gate_1 = compute_sigmoid(x[unit_count] + h[1][c]);
                    float gate_2 = compute_sigmoid(x[2 * unit_count] + h[2][c]);
                    if (gate_count == 3) {
                        state += leak * gate_1 * (tanhf(x[0] + gate_2 * h[0][c]) - state);
                    } else {
                        float memory = (step > 0 ? gate_2 * *result : 0.0f) + gate_1 * tanhf(x[0] + h[0][c]);
                        state += leak * (compute_sigmoid(x[3 * unit_count] + h[3][c]) * tanhf(memory) - state);
                        *result = memory;
                    }
                    if (step + 1 == step_count) *result = state;
                }
                states[next][c][unit] = state;
            }
        }
        __syncthreads();
    }
}
