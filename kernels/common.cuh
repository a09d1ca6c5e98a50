// Types and warp-wide helpers for all kernels.
//
// Conventions
// - Tables are [detector][row], with the anomalies' rows first. All values are finite; −0 equals +0.
// - Bit j of a mask selects detector j. No mask is 0.
// - Kernels are compiled with --fmad=false and name every fused operation. They round exactly as their twins in
//   gpuens/engine/cpu do, so both backends give the same counts.
// - Blocks are whole warps, and every warp-wide call is reached by all 32 lanes.
// - Every kernel can run in 48 KB of shared memory. A few take more where the card has it.
#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define ALL_LANES 0xffffffffu
#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__
#define MOST_DETECTORS 64

#ifndef HOST_BUILD
extern __shared__ __align__(16) char shared_bytes[];

// Spellings that the compiler would otherwise make longer. The host build has them in plain C++.
// A finished pointer, to be indexed as it is.
template <class T>
INLINE T* finished(T* pointer) {
    asm("" : "+l"(pointer));
    return pointer;
}

// A word of shared memory by its 32-bit address.
INLINE u32 shared_address(const void* word) { return __cvta_generic_to_shared(word); }
INLINE u32& shared_word(u32 address) { return *static_cast<u32*>(__cvta_shared_to_generic(address)); }

// a × b + c, limited to the range from 0 to 1.
INLINE float limited_fma(float a, float b, float c) {
    asm("fma.rn.ftz.sat.f32 %0, %0, %1, %2;" : "+f"(a) : "f"(b), "f"(c));
    return a;
}

// float(value), leaving denormals to the comparisons.
INLINE float to_key(double value) {
    float key;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(key) : "d"(value));
    return key;
}

// count += a <= b
INLINE void count_if_at_most(int& count, double a, double b) {
    asm("{.reg .pred p; setp.le.f64 p, %1, %2; @p add.s32 %0, %0, 1;}" : "+r"(count) : "d"(a), "d"(b));
}
#endif

INLINE void count_if_at_most(int& count, float a, float b) { count += a <= b; }

template <class T>
INLINE T* shared_memory() { return reinterpret_cast<T*>(shared_bytes); }

// A block's working memory: shared, or its slice of `scratch` when the launcher found shared memory too small.
INLINE double* workspace(double* scratch, i64 size) {
    return scratch ? scratch + (i64(blockIdx.y) * gridDim.x + blockIdx.x) * size : shared_memory<double>();
}

INLINE double infinity() { return __longlong_as_double(0x7ff0000000000000ll); }
INLINE float not_a_number() { return __uint_as_float(0x7fc00000); }
INLINE int lane_index() { return threadIdx.x & 31; }
INLINE i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
// The warp's index in the block. The shuffle tells the compiler that it is the same in all lanes.
INLINE int warp_index() { return __shfl_sync(ALL_LANES, int(threadIdx.x / 32), 0); }
INLINE int lowest_bit(u64 bits) { return __ffsll(bits) - 1; }
INLINE int lowest_bit(u32 bits) { return __ffs(bits) - 1; }
INLINE int highest_bit(u64 bits) { return 63 - __clzll(bits); }
INLINE int highest_bit(u32 bits) { return 31 - __clz(bits); }

// Without the NaN handling of fmin and fmax: they return `a` if `b` is NaN.
INLINE double lesser(double a, double b) { return b < a ? b : a; }
INLINE float lesser(float a, float b) { return b < a ? b : a; }
INLINE double greater(double a, double b) { return b > a ? b : a; }

template <class T, class Combine>
INLINE T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int step = 16; step; step /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

#if __CUDA_ARCH__ >= 800
INLINE u32 warp_sum(u32 value) { return __reduce_add_sync(ALL_LANES, value); }
INLINE u32 warp_max(u32 value) { return __reduce_max_sync(ALL_LANES, value); }
INLINE u32 warp_or(u32 value) { return __reduce_or_sync(ALL_LANES, value); }
#else
INLINE u32 warp_sum(u32 value) { return warp_reduce(value, [](u32 a, u32 b) { return a + b; }); }
INLINE u32 warp_max(u32 value) { return warp_reduce(value, [](u32 a, u32 b) { return a > b ? a : b; }); }
INLINE u32 warp_or(u32 value) { return warp_reduce(value, [](u32 a, u32 b) { return a | b; }); }
#endif

// A number that a lambda can take as a constant.
template <int N>
struct Constant {
    static constexpr int VALUE = N;
};

// Bit i is the answer of `test(i)`, for i < k.
template <class Test>
INLINE u64 poll(int k, Test test) {
    const int lane = lane_index();
    const u64 low = __ballot_sync(ALL_LANES, lane < k && test(lane));
    return k <= 32 ? low : low | u64(__ballot_sync(ALL_LANES, lane + 32 < k && test(lane + 32))) << 32;
}

// The position of set bit number `n`, counting from 0 at the low end.
INLINE int nth_bit(u64 mask, int n) {
    const int in_low_half = __popc(u32(mask));
    int position = n >= in_low_half ? 32 : 0;
    const u32 bits = u32(mask >> position);
    n -= position ? in_low_half : 0;
    int inside = 0;
#pragma unroll
    for (int step = 16; step; step /= 2) inside += __popc(bits & ((1u << (inside + step)) - 1)) <= n ? step : 0;
    return position + inside;
}

// Write the positions of the set bits, rising, and return their number.
INLINE int list_members(u64 mask, unsigned char* members) {
    int size = 0;
    for (; mask; mask &= mask - 1) members[size++] = lowest_bit(mask);
    return size;
}
