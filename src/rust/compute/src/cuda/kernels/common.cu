// Definitions that every kernel uses. Blocks have THREADS threads along x, and `build_source` defines the
// constants. A matrix has fewer than 2^31 values, so 32 bits index it. Every sum has a fixed order.

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define DEVICE_INLINE static __device__ __forceinline__

typedef unsigned u32;
typedef unsigned long long u64;

constexpr u32 FULL_MASK = 0xffffffffu;

struct alignas(8) Entry {
    u32 column;
    float value;
};

// A sparse row's entries. Rows are in order, and may have gaps between them.
struct Range {
    u64 start, end;
};

DEVICE_INLINE u32 global_thread_index() { return blockIdx.x * THREADS + threadIdx.x; }
DEVICE_INLINE u32 global_warp_index() { return blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP; }
DEVICE_INLINE u32 lane_index() { return threadIdx.x % WARP; }

// Matches `random::hash_counter`.
DEVICE_INLINE u32 hash_counter(u32 key, u32 counter) {
    u32 x = key ^ (counter * 0x9e3779b9u);
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
}

// Every lane of the warp must call it.
template <class T>
DEVICE_INLINE T warp_sum(T value) {
    for (u32 distance = WARP / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(FULL_MASK, value, distance);
    return value;
}

// Replaces each of `counts` by the sum of those before it. Every thread of the block must call it.
static __device__ void block_exclusive_scan(u32* counts, u32 length) {
    __shared__ u32 totals[THREADS];
    u32 segment_length = (length + THREADS - 1) / THREADS, sum = 0;
    u32 start = threadIdx.x * segment_length, end = min(length, start + segment_length);
    __syncthreads();
    for (u32 i = start; i < end; i++) sum += counts[i];
    totals[threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
    for (u32 thread = 0; thread < threadIdx.x; thread++) sum += totals[thread];
    for (u32 i = start; i < end; i++) {
        u32 count = counts[i];
        counts[i] = sum;
        sum += count;
    }
    __syncthreads();
}

// The sum over the threads whose indices are equal modulo `group_count`, a power of two up to WARP. Every
// thread of the block must call it.
static __device__ float block_sum(float value, u32 group_count) {
    __shared__ float partial[THREADS];
    for (u32 distance = WARP / 2; distance >= group_count; distance /= 2) {
        value += __shfl_xor_sync(FULL_MASK, value, distance);
    }
    partial[threadIdx.x] = value;
    __syncthreads();
    float sum = 0.0f;
    for (u32 first = 0; first < THREADS; first += WARP) sum += partial[first + threadIdx.x % group_count];
    __syncthreads();
    return sum;
}
