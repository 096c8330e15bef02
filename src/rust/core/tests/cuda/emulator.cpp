// Runs CUDA kernels on the host, one block at a time, with one fiber per thread.
//
// A thread runs until it reaches a barrier, and a warp runs as far ahead of the others as barriers allow. A
// missing barrier therefore gives a wrong result in at least one of the two thread orders. The test appends
// the kernels to this file, with an ENTRY for each.

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static __attribute__((section("shared_memory")))

extern char __start_shared_memory[], __stop_shared_memory[];

static struct { unsigned x; } threadIdx, blockIdx;

namespace emulator {

constexpr unsigned LANES = 32;
enum YieldReason { ENDED, WARP_BARRIER, BLOCK_BARRIER };

// Unlike swapcontext, _setjmp makes no system call.
static jmp_buf scheduler;
static struct {
    jmp_buf context;
    YieldReason reason;
    unsigned exchange_count;
} fibers[BLOCK_THREADS];
static void (*kernel_body)(const uint64_t*);
static const uint64_t* words;

static __attribute__((noinline)) void yield_at(YieldReason reason) {
    fibers[threadIdx.x].reason = reason;
    if (!_setjmp(fibers[threadIdx.x].context)) _longjmp(scheduler, 1);
}

static __attribute__((noinline)) YieldReason resume(unsigned thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread].context, 1);
    return fibers[thread].reason;
}

static void run_fiber() {
    for (;; kernel_body(words)) yield_at(ENDED);
}

static __attribute__((noinline)) void start_fiber(unsigned thread) {
    // Not a power of two, or every stack would fall in the same lines of the cache.
    alignas(64) static char stacks[BLOCK_THREADS][65536 + 320];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[thread], 0, sizeof stacks[thread]};
    makecontext(&context, run_fiber, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

// Returns whether all threads reached the same barriers.
static bool run_block(bool is_reversed) {
    unsigned flip = is_reversed ? BLOCK_THREADS - 1 : 0;
    for (auto& fiber : fibers) fiber.exchange_count = 0;
    for (YieldReason block = BLOCK_BARRIER; block != ENDED;) {
        for (unsigned first = 0; first < BLOCK_THREADS; first += LANES) {
            YieldReason warp;
            do {
                warp = resume(first ^ flip);
                for (unsigned lane = 1; lane < LANES; lane++) {
                    if (resume((first + lane) ^ flip) != warp) return false;
                }
            } while (warp == WARP_BARRIER);
            if (first > 0 && warp != block) return false;
            block = warp;
        }
    }
    return true;
}

// Returns every lane's value. Double buffering makes one barrier sufficient.
static const float* exchange(float value) {
    static float slots[2][BLOCK_THREADS];
    float* all = slots[fibers[threadIdx.x].exchange_count++ % 2];
    all[threadIdx.x] = value;
    yield_at(WARP_BARRIER);
    return all + threadIdx.x / LANES * LANES;
}

template <class T>
static T from_word(uint64_t word) {
    T value;
    memcpy(&value, &word, sizeof value);
    return value;
}

template <class T>
constexpr char encode_type() {
    if (std::is_pointer_v<T>) return std::is_const_v<std::remove_pointer_t<T>> ? 'r' : 'w';
    return std::is_same_v<T, unsigned> ? 'i' : std::is_same_v<T, float> ? 'f' : '?';
}

template <class... T>
static const char* get_signature(void (*)(T...)) {
    static const char all[] = {encode_type<T>()..., 0};
    return all;
}

template <class... T, size_t... I>
static void call(void (*kernel)(T...), const uint64_t* words, std::index_sequence<I...>) {
    kernel(from_word<T>(words[I])...);
}

template <class... T>
static void call(void (*kernel)(T...), const uint64_t* words) {
    call(kernel, words, std::index_sequence_for<T...>());
}

static bool run(void (*kernel)(const uint64_t*), unsigned blocks, const uint64_t* arguments, bool is_reversed) {
    static bool is_running = false;
    for (unsigned thread = 0; !is_running && thread < BLOCK_THREADS; thread++) start_fiber(thread);
    kernel_body = kernel;
    words = arguments;
    // All ones is NaN, so a read of uninitialized memory corrupts the result.
    memset(__start_shared_memory, 0xff, __stop_shared_memory - __start_shared_memory);
    is_running = true;
    for (unsigned block = 0; is_running && block < blocks; block++) {
        blockIdx.x = is_reversed ? blocks - 1 - block : block;
        is_running = run_block(is_reversed);
    }
    return is_running;
}

static const size_t PAGE = sysconf(_SC_PAGESIZE), GUARD = 256 * PAGE;

static size_t whole_pages(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

}  // namespace emulator

// A buffer is filled with NaN, and is followed by guard pages, so that an overrun crashes the test.
extern "C" char* allocate_guarded(size_t bytes) {
    using namespace emulator;
    size_t usable = whole_pages(bytes);
    char* start = (char*)mmap(nullptr, usable + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + GUARD;
    mprotect(start, usable, PROT_READ | PROT_WRITE);
    // A large buffer is not filled, so that unused workspaces take no memory.
    if (usable < GUARD) memset(start, 0xff, usable);
    return start + usable - bytes;
}

extern "C" void free_guarded(char* buffer, size_t bytes) {
    using namespace emulator;
    munmap(buffer + bytes - whole_pages(bytes) - GUARD, whole_pages(bytes) + 2 * GUARD);
}

#define ENTRY(name)                                                                                      \
    extern "C" const char* signature_of_##name() { return emulator::get_signature(name); }                           \
    extern "C" bool run_##name(unsigned blocks, const uint64_t* words, bool is_reversed) {                 \
        return emulator::run([](const uint64_t* w) { emulator::call(name, w); }, blocks, words, is_reversed); \
    }

static void __syncthreads() { emulator::yield_at(emulator::BLOCK_BARRIER); }
static void __syncwarp() { emulator::yield_at(emulator::WARP_BARRIER); }

static float __shfl_sync(unsigned, float value, unsigned lane) {
    return emulator::exchange(value)[lane % emulator::LANES];
}

static unsigned __shfl_sync(unsigned mask, unsigned value, unsigned lane) {
    float exchanged = __shfl_sync(mask, emulator::from_word<float>(value), lane);
    memcpy(&value, &exchanged, sizeof value);
    return value;
}

static float __shfl_xor_sync(unsigned mask, float value, unsigned distance) {
    return __shfl_sync(mask, value, threadIdx.x ^ distance);
}

static double __shfl_xor_sync(unsigned mask, double value, unsigned distance) {
    unsigned halves[2];
    memcpy(halves, &value, sizeof value);
    for (unsigned& half : halves) half = __shfl_sync(mask, half, threadIdx.x ^ distance);
    memcpy(&value, halves, sizeof value);
    return value;
}

static unsigned __ballot_sync(unsigned, bool vote) {
    const float* votes = emulator::exchange(vote);
    unsigned bits = 0;
    for (unsigned lane = 0; lane < emulator::LANES; lane++) bits |= unsigned(votes[lane] != 0) << lane;
    return bits;
}

static void __threadfence() {}
static float __ldg(const float* address) { return *address; }
static float __ldcg(const float* address) { return *address; }

static unsigned atomicOr(unsigned* word, unsigned bits) { return std::exchange(*word, *word | bits); }
static unsigned atomicAdd(unsigned* counter, unsigned term) { return std::exchange(*counter, *counter + term); }

static unsigned atomicInc(unsigned* counter, unsigned limit) {
    return std::exchange(*counter, *counter >= limit ? 0 : *counter + 1);
}

#if EMULATE_TF32
#define HAS_TF32 1

static float round_to_tf32(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return std::isfinite(x) ? emulator::from_word<float>((bits + 0x1000) & ~0x1fffu) : x;
}

// mma.m16n8k8, with the fragment layouts of the PTX manual.
static void multiply_fragments(float (&sums)[4], const float (&a)[4], const float (&b)[2]) {
    static struct { float a[16][8], b[8][8]; } slots[2][BLOCK_THREADS / emulator::LANES];
    auto& tile = slots[emulator::fibers[threadIdx.x].exchange_count++ % 2][threadIdx.x / emulator::LANES];
    unsigned group = threadIdx.x % emulator::LANES / 4, member = threadIdx.x % 4;
    for (unsigned i = 0; i < 4; i++) tile.a[group + i % 2 * 8][member + i / 2 * 4] = a[i];
    for (unsigned i = 0; i < 2; i++) tile.b[member + i * 4][group] = b[i];
    __syncwarp();
    for (unsigned i = 0; i < 4; i++) {
        for (unsigned k = 0; k < 8; k++) sums[i] += tile.a[group + i / 2 * 8][k] * tile.b[k][2 * member + i % 2];
    }
}
#endif

static unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
static unsigned max(unsigned a, unsigned b) { return a < b ? b : a; }
static int __popc(unsigned bits) { return __builtin_popcount(bits); }
static int __ffs(int bits) { return __builtin_ffs(bits); }
static float __int_as_float(int bits) { return emulator::from_word<float>(unsigned(bits)); }
static float __fdividef(float a, float b) { return a / b; }
static float rsqrtf(float x) { return 1.0f / sqrtf(x); }
