// Lets g++ build and run the project's .cu files: one fiber per CUDA thread, one block at a time.
//
// Between barriers the fibers run in shuffled order, and a warp runs on until it meets a block barrier, so a missing
// barrier changes the result. Dynamic shared memory starts as garbage and has exactly the size asked for.
// This cannot show a missing atomic, a race between blocks or a resource limit.
#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#define HOST_BUILD
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) alignas(bytes)
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

struct Index { unsigned x, y; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) double2 { double x, y; };
struct alignas(8) float2 { float x, y; };
static Index threadIdx, blockIdx, blockDim, gridDim;
static char* shared_bytes;

namespace host {

enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };
constexpr int STACK_BYTES = 1 << 16;
static struct Fiber {
    void* resume[5];
    State state;
    bool started;
    unsigned exchanges;
} fibers[1024];
static void* scheduler[5];
static void (*body)(void**);
static void** arguments;
static unsigned long long mail[2][1024], random_state = 1;

UNCHECKED __attribute__((noinline)) static void jump(void** to) { __builtin_longjmp(to, 1); }

UNCHECKED __attribute__((noinline)) static void wait(State state) {
    fibers[threadIdx.x].state = state;
    if (!__builtin_setjmp(fibers[threadIdx.x].resume)) jump(scheduler);
}

UNCHECKED static void fiber_main() {
    for (;;) body(arguments), wait(DONE);
}

UNCHECKED __attribute__((noinline)) static void resume(unsigned thread) {
    static ucontext_t context;
    threadIdx = {thread, 0};
    if (__builtin_setjmp(scheduler)) return;
    if (fibers[thread].started) jump(fibers[thread].resume);
    fibers[thread].started = true;
    getcontext(&context);
    context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

// i -> (i × odd + offset) mod 32 visits every lane, or every warp, in an order that changes each time.
UNCHECKED static unsigned draw() { return (random_state = random_state * 6364136223846793005ull + 1) >> 40; }

UNCHECKED static State run_warp(unsigned first) {
    for (;;) {
        const unsigned odd = draw() | 1, offset = draw();
        for (unsigned i = 0; i < 32; ++i)
            if (const unsigned thread = first + (i * odd + offset) % 32; fibers[thread].state != DONE) resume(thread);
        int in_state[4] = {};
        for (unsigned i = 0; i < 32; ++i) ++in_state[fibers[first + i].state];
        if (!in_state[AT_WARP_BARRIER]) return in_state[AT_BLOCK_BARRIER] ? AT_BLOCK_BARRIER : DONE;
        if (in_state[AT_WARP_BARRIER] < 32) fputs("a warp-wide call was not reached by all lanes\n", stderr), abort();
    }
}

UNCHECKED static void run_grid(const unsigned* shape) {
    gridDim = {shape[0], shape[1]}, blockDim = {shape[2], 1};
    for (unsigned block = gridDim.x * gridDim.y; block--;) {
        blockIdx = {block % gridDim.x, block / gridDim.x};
        shared_bytes = static_cast<char*>(memset(malloc(shape[3]), 0xa5, shape[3]));
        for (unsigned thread = 0; thread < blockDim.x; ++thread) fibers[thread].state = READY, fibers[thread].exchanges = 0;
        for (bool waiting = true; waiting;) {
            const unsigned odd = draw() | 1, offset = draw();
            waiting = false;
            for (unsigned i = 0; i < 32; ++i)
                if (const unsigned first = (i * odd + offset) % 32 * 32; first < blockDim.x)
                    waiting |= run_warp(first) == AT_BLOCK_BARRIER;
        }
        free(shared_bytes);
    }
}

// Post a value and return all of the warp's. Two boxes take turns, since a lane may post again before all have read.
UNCHECKED static const unsigned long long* exchange(unsigned long long value) {
    unsigned long long* box = mail[fibers[threadIdx.x].exchanges++ % 2];
    box[threadIdx.x] = value;
    wait(AT_WARP_BARRIER);
    return box + threadIdx.x / 32 * 32;
}

template <class To, class From>
UNCHECKED To same_bits(From value) {
    To result{};
    __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return result;
}

template <class... Types, size_t... I>
void call(void (*kernel)(Types...), void** values, std::index_sequence<I...>) { kernel(*static_cast<Types*>(values[I])...); }

template <class... Types>
void call(void (*kernel)(Types...), void** values) { call(kernel, values, std::index_sequence_for<Types...>()); }

}  // namespace host

// `shape` is the grid's x and y, the threads per block and the bytes of dynamic shared memory.
#define LAUNCHER(kernel)                                                    \
    extern "C" void launch_##kernel(const unsigned* shape, void** values) { \
        host::body = [](void** values) { host::call(kernel, values); };     \
        host::arguments = values;                                           \
        host::run_grid(shape);                                              \
    }

inline void __syncthreads() { host::wait(host::AT_BLOCK_BARRIER); }
inline void __syncwarp() { host::wait(host::AT_WARP_BARRIER); }

template <class T>
UNCHECKED T __shfl_sync(unsigned, T value, int lane) {
    return host::same_bits<T>(host::exchange(host::same_bits<unsigned long long>(value))[lane & 31]);
}
template <class T>
T __shfl_xor_sync(unsigned all, T value, int bits) { return __shfl_sync(all, value, threadIdx.x ^ bits); }
template <class T>
T __shfl_up_sync(unsigned all, T value, unsigned by) { return __shfl_sync(all, value, threadIdx.x - (threadIdx.x % 32 < by ? 0 : by)); }

UNCHECKED inline unsigned __ballot_sync(unsigned, bool vote) {
    const unsigned long long* votes = host::exchange(vote);
    unsigned result = 0;
    for (int lane = 0; lane < 32; ++lane) result |= votes[lane] << lane;
    return result;
}

template <class T>
T atomicAdd(T* target, T value) { return std::exchange(*target, *target + value); }
template <class T>
T atomicOr(T* target, T value) { return std::exchange(*target, *target | value); }
template <class T>
T atomicExch(T* target, T value) { return std::exchange(*target, value); }
template <class T>
T atomicCAS(T* target, T expected, T value) { return std::exchange(*target, *target == expected ? value : *target); }
template <class T>
T __ldg(const T* source) { return *source; }
template <class T>
T min(T a, T b) { return b < a ? b : a; }
template <class T>
T max(T a, T b) { return b > a ? b : a; }

template <class T>
T* finished(T* pointer) { return pointer; }
inline unsigned shared_address(const void* word) { return static_cast<const char*>(word) - shared_bytes; }
inline unsigned& shared_word(unsigned address) { return *reinterpret_cast<unsigned*>(shared_bytes + address); }
inline float limited_fma(float a, float b, float c) { return fminf(fmaxf(fmaf(a, b, c), 0), 1); }
inline float to_key(double value) { return value; }
inline void count_if_at_most(int& count, double a, double b) { count += a <= b; }

inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(unsigned long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline float __fdividef(float a, float b) { return a / b; }
inline double __longlong_as_double(long long bits) { return host::same_bits<double>(bits); }
inline float __uint_as_float(unsigned bits) { return host::same_bits<float>(bits); }
inline unsigned __float_as_uint(float value) { return host::same_bits<unsigned>(value); }
inline int __double2hiint(double value) { return host::same_bits<long long>(value) >> 32; }
inline int __double2loint(double value) { return host::same_bits<int>(value); }
inline double __hiloint2double(unsigned high, unsigned low) { return host::same_bits<double>(1ull * high << 32 | low); }
