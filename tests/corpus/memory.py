"""Every memory space, structs, and calls."""

import numpy as np

from .case import N, Out, case, columns, each, normal, random_bits


@case("""
__global__ void vector_loads(const float* __restrict__ x, const u8* pixels, float* y, u8* swapped) {
    float4 v = __ldg((const float4*)x + I);
    ((float4*)y)[I] = make_float4(v.w, v.z + 1, v.y, -v.x);
    uchar4 p = ((const uchar4*)pixels)[I];
    ((uchar4*)swapped)[I] = make_uchar4(p.z, p.y, p.x, 255 - p.w);
}""")
def vector_loads(rng):
    x, p = normal(rng, N, 4), rng.integers(0, 256, (N, 4), "uint8")
    y = columns("float32", x[:, 3], x[:, 2] + 1, x[:, 1], -x[:, 0])
    return x, p, y, columns("uint8", p[:, 2], p[:, 1], p[:, 0], 255 - p[:, 3])


@case("""
struct Settings { char shift; double scale; short table[5]; };
__global__ void struct_by_value(bool negate, const __grid_constant__ Settings s, double* out) {
    double v = (s.table[I % 5] + s.shift) * s.scale;
    out[I] = negate ? -v : v;
}""")
def struct_by_value(rng):
    layout = np.dtype([("shift", "i1"), ("scale", "f8"), ("table", "i2", 5)], align=True)
    settings = np.array([(3, 0.75, [5, -4, 300, 0, 9])], layout)[0]
    return True, settings, Out(-(settings["table"][np.arange(N) % 5] + 3) * 0.75)


@case("""
struct Body { float x, y; int id; short tag; };
__device__ __noinline__ Body step(Body b, float dt) {
    b.x += dt; b.y *= 2; b.tag ^= b.id;
    return b;
}
__global__ void structs_through_calls(const float* x, float* out) {
    Body b = step(step({x[I], x[I ^ 1], (int)I, 21}, 0.5f), 1.0f); ROW(3);
    PUT(b.x); PUT(b.y); PUT(step(b, 0).tag);
}""")
def structs_through_calls(rng):
    x, index = normal(rng), np.arange(N)
    return x, columns("float32", x + 0.5 + 1, x[index ^ 1] * 4, index ^ 21)


@case("""
__global__ void local_array_sort(const int* x, int* out, int n) {
    int v[24];
    for (int i = 0; i < n; i++) {
        int key = x[I * n + i], j = i;
        for (; j > 0 && v[j - 1] > key; j--) v[j] = v[j - 1];
        v[j] = key;
    }
    for (int i = 0; i < n; i++) out[I * n + i] = v[i];
}""")
def local_array_sort(rng):
    x = random_bits(rng, "int32", N * 24).reshape(N, 24)
    return x, Out(np.sort(x)), 24


@case("""
__device__ __noinline__ int total(const int* p, int n) {
    int sum = 0;
    for (int i = 0; i < n; i++) sum += p[i];
    return sum + 1000 * __isShared(p) + 2000 * __isLocal(p) + 3000 * __isGlobal(p);
}
__global__ void generic_pointers(const int* x, int* out, int n) {
    __shared__ int tile[256];
    int own[8];
    for (int i = 0; i < n; i++) own[i] = I + i;
    tile[I] = 2 * x[I];
    __syncthreads();
    out[I] = total(I % 3 == 0 ? tile + 5 : I % 3 == 1 ? own : x, n);
}""")
def generic_pointers(rng):
    x, index = rng.integers(0, 99, N, "int32"), np.arange(N)
    sums = 2 * x[5:13].sum() + 1000, 8 * index + 28 + 2000, x[:8].sum() + 3000
    return x, Out(np.choose(index % 3, sums).astype("int32")), 8


@case("""
__constant__ float weights[2][3] = {{0.5f, 2.0f}, {-1.0f, 4.0f, 8.0f}};
__device__ int primes[] = {2, 3, 5, 7, 11};
__device__ int* third_prime = &primes[2];
__device__ const char* words[] = {"ash", "birch"};
__global__ void module_variables(float* out) {
    ROW(4);
    PUT(weights[I % 2][I % 3]); PUT(primes[I % 5]); PUT(third_prime[I % 2]);
    PUT(words[I % 2][I % 3]);
}""")
def module_variables(rng):
    i, primes = np.arange(N), np.array([2, 3, 5, 7, 11])
    weights, letters = np.array([[0.5, 2, 0], [-1, 4, 8]]), np.array([list(b"ash"), list(b"bir")])
    found = weights[i % 2, i % 3], primes[i % 5], primes[2 + i % 2], letters[i % 2, i % 3]
    return (columns("float32", *found),)


@case("""
__device__ __noinline__ int fibonacci(int n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
__global__ void recursion(int* out) { out[I] = fibonacci(I % 11); }""")
def recursion(rng):
    return (Out(np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55], "int32")[np.arange(N) % 11]),)


@case("""
struct Shape { __device__ virtual int area(int side) const = 0; };
struct Square : Shape { __device__ int area(int side) const { return side * side; } };
struct Strip : Shape { int w = 3; __device__ int area(int side) const { return w * side; } };
__device__ __noinline__ int measure(const Shape* s, int side) { return s->area(side); }
__device__ int twice(int v) { return 2 * v; }
__device__ int negated(int v) { return -v; }
__device__ int (*steps[])(int) = {twice, negated};
__global__ void indirect_calls(int* out) {
    Square square; Strip strip;
    out[I] = steps[I % 2](measure(I % 3 ? (Shape*)&square : (Shape*)&strip, I));
}""")
def indirect_calls(rng):
    i = np.arange(N, dtype="int32")
    return (Out((np.where(i % 3, i * i, 3 * i) * np.where(i % 2, -1, 2)).astype("int32")),)


@case(
    """
__global__ void box_blur(const u8* image, u8* out, int width, int height) {
    int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y, sum = 0;
    if (x >= width || y >= height) return;
    for (int dy = -1; dy <= 1; dy++) for (int dx = -1; dx <= 1; dx++)
        sum += image[min(max(y + dy, 0), height - 1) * width + min(max(x + dx, 0), width - 1)];
    out[y * width + x] = sum / 9;
}""",
    grid=(3, 2),
    block=(16, 16),
)
def box_blur(rng):
    image = rng.integers(0, 256, (27, 41), "uint8")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
    return image, Out((windows.sum((2, 3)) // 9).astype("uint8")), 41, 27


@case("""
__global__ void binary_search(const double* sorted, int n, const double* keys, i64* out) {
    int low = 0, high = n;
    while (low < high) {
        int middle = (low + high) / 2;
        if (sorted[middle] < keys[I]) low = middle + 1; else high = middle;
    }
    out[I] = low;
}""")
def binary_search(rng):
    table, keys = np.sort(normal(rng, 999, dtype="float64")), normal(rng, dtype="float64")
    return table, table.size, keys, Out(np.searchsorted(table, keys))


@case(
    """
__global__ void integer_atomics(const int* x, int* s, u32* u, u64* wide) {
    int v = x[I];
    atomicAdd(s, v); atomicSub(s + 1, v); atomicMin(s + 2, v); atomicMax(s + 3, v);
    atomicOr(u, 1u << I % 19); atomicXor(u + 1, v); atomicAnd(u + 2, ~(1u << I % 7));
    atomicInc(u + 3, 99); atomicDec(u + 4, 99); atomicMax(u + 5, v); atomicExch(u + 6, 42);
    atomicAdd(wide, (u64)(u32)v << 8); atomicMax(wide + 1, (u64)(u32)v << 20);
}""",
    grid=4,
)
def integer_atomics(rng):
    x = random_bits(rng, "int32", 4 * N)
    unsigned = x.view("uint32").astype("uint64")
    s = np.array([x.sum(), -x.sum(), x.min(), x.max()]).astype("int32")
    u = [2**19 - 1, np.bitwise_xor.reduce(unsigned), 0x80, 24, 76, unsigned.max(), 42]
    wide = np.array([unsigned.sum() << 8, unsigned.max() << 20])
    return x, Out(s), Out(np.array(u, "uint32"), np.array([0, 0, 255, 0, 0, 0, 0])), Out(wide)


@case(
    """
#include <cuda_fp16.h>
__global__ void float_atomics(const float* x, float* single, double* twice, __half* half) {
    atomicAdd(single + I % 4, x[I]); atomicAdd(twice, (double)x[I]);
    atomicAdd(half + I % 3, __float2half(1.0f));
    int* largest = (int*)(single + 4);
    for (int seen = *largest, was; __int_as_float(seen) < x[I]; ) {
        was = seen;
        seen = atomicCAS(largest, was, __float_as_int(x[I]));
        if (seen == was) break;
    }
}""",
    grid=3,
)
def float_atomics(rng):
    x = rng.integers(-99, 99, 3 * N).astype("float32") / 4  # whose sums are exact in any order
    single = np.append(x.reshape(-1, 4).sum(0), x.max())
    return x, Out(single), Out(x.sum(dtype="float64")[None]), Out(np.full(3, N, "float16"))


@case(
    """
__global__ void clocks_advance(int* out) {
    u64 before, after;
    i64 start = clock64();
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(before));
    do {
        __nanosleep(20000);
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(after));
    } while (after - before < 200000);
    out[I] = clock64() > start;
}""",
    block=64,
)
def clocks_advance(rng):
    return (Out(np.ones(64, "int32")),)


@case(
    """
__device__ int digits(u32 v) { int n = 1; for (; v >= 10; v /= 10) n++; return n; }
__global__ void unoptimized_build(const u32* x, int* out) {
    __shared__ int counts[256];
    counts[I] = digits(x[I]);
    __syncthreads();
    out[I] = counts[255 - I] + __shfl_xor_sync(FULL, counts[I], 1);
}""",
    options=["-G"],
)
def unoptimized_build(rng):
    x = random_bits(rng, "uint32")
    counts = each(lambda v: len(str(v)), x).astype("int32")
    return x, Out(counts[::-1] + counts[np.arange(N) ^ 1])
