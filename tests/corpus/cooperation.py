"""Threads that work together: shared memory, barriers, warps and locks."""

import numpy as np

from .case import N, Out, case, columns, normal, random_bits

LANE = np.arange(N) % 32


def by_warp(values):
    return np.reshape(values, (-1, 32))


def to_lanes(per_warp):
    return np.repeat(per_warp, 32)


def ballot(flags):
    return to_lanes((by_warp(flags).astype("int64") << np.arange(32)).sum(1))


@case(
    """
__global__ void tree_reduction(const float* x, float* out) {
    __shared__ float part[256];
    part[threadIdx.x] = x[I];
    for (int step = 128; step; step /= 2) {
        __syncthreads();
        if (threadIdx.x < step) part[threadIdx.x] += part[threadIdx.x + step];
    }
    if (threadIdx.x == 0) out[blockIdx.x] = part[0];
}""",
    grid=5,
    atol=2e-5,
)
def tree_reduction(rng):
    x = normal(rng, 5, N)
    return x, Out(x.sum(1, dtype="float64").astype("float32"))


@case(
    """
__global__ void tiled_matmul(const float* a, const float* b, float* c, int k, int n) {
    __shared__ float left[16][16], right[16][17];
    int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * 16 + ty, col = blockIdx.x * 16 + tx;
    float sum = 0;
    for (int t = 0; t < k; t += 16) {
        left[ty][tx] = a[row * k + t + tx];
        right[ty][tx] = b[(t + ty) * n + col];
        __syncthreads();
        for (int i = 0; i < 16; i++) sum += left[ty][i] * right[i][tx];
        __syncthreads();
    }
    c[row * n + col] = sum;
}""",
    grid=(3, 2),
    block=(16, 16),
    atol=3e-5,
)
def tiled_matmul(rng):
    a, b = normal(rng, 32, 64), normal(rng, 64, 48)
    return a, b, Out((a.astype("float64") @ b).astype("float32")), 64, 48


@case(
    """
__global__ void large_dynamic_shared(const double* x, double* out, int n) {
    __shared__ char flag;
    extern __shared__ double staged[];
    if (I == 0) flag = n % 7;
    for (int i = I; i < n; i += blockDim.x) staged[i] = x[i];
    __syncthreads();
    for (int i = I; i < n; i += blockDim.x) out[i] = staged[n - 1 - i] + flag;
}""",
    shared_bytes=7500 * 8,
)
def large_dynamic_shared(rng):
    x = normal(rng, 7500, dtype="float64")
    return x, Out(x[::-1] + 7500 % 7), x.size


@case(
    """
__global__ void bitonic_sort(int* x) {
    __shared__ int v[1024];
    v[I] = x[I];
    for (int k = 2; k <= 1024; k *= 2) for (int j = k / 2; j; j /= 2) {
        __syncthreads();
        int other = I ^ j;
        if (other > I && (v[I] > v[other]) == !(I & k)) {
            int t = v[I]; v[I] = v[other]; v[other] = t;
        }
    }
    __syncthreads();
    x[I] = v[I];
}""",
    block=1024,
)
def bitonic_sort(rng):
    x = random_bits(rng, "int32", 1024)
    return (Out(np.sort(x), x),)


@case(
    """
__global__ void shared_histogram(const u8* x, int n, u32* out) {
    __shared__ u32 bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = I; i < n; i += gridDim.x * blockDim.x) atomicAdd(&bins[x[i]], 1);
    __syncthreads();
    atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}""",
    grid=3,
)
def shared_histogram(rng):
    x = rng.integers(0, 256, 5000, "uint8")
    return x, x.size, Out(np.bincount(x, minlength=256).astype("uint32"))


@case(
    """
__device__ __noinline__ float across_block(float v, bool largest) {
    __shared__ float part[8];
    for (int step = 16; step; step /= 2) {
        float other = __shfl_xor_sync(FULL, v, step);
        v = largest ? fmaxf(v, other) : v + other;
    }
    __syncthreads();
    if (threadIdx.x % 32 == 0) part[threadIdx.x / 32] = v;
    __syncthreads();
    v = part[0];
    for (int i = 1; i < 8; i++) v = largest ? fmaxf(v, part[i]) : v + part[i];
    return v;
}
__global__ void softmax(const float* x, float* out) {
    float e = expf(x[I] - across_block(x[I], true));
    out[I] = e / across_block(e, false);
}""",
    grid=3,
    rtol=5e-6,
)
def softmax(rng):
    x = normal(rng, 3, N)
    e = np.exp(x.astype("float64"))
    return x, Out((e / e.sum(1, keepdims=True)).astype("float32"))


@case("""
__global__ void shuffles(const i64* x, i64* out) {
    i64 v = x[I]; ROW(7);
    PUT(__shfl_sync(FULL, v, 7)); PUT(__shfl_up_sync(FULL, v, 3));
    PUT(__shfl_down_sync(FULL, v, 5));
    PUT(__shfl_xor_sync(FULL, v, 9)); PUT(__shfl_sync(FULL, v, I + 3, 8));
    PUT(__shfl_up_sync(FULL, v, 2, 4)); PUT(__shfl_down_sync(FULL, v, 6, 16));
}""")
def shuffles(rng):
    x, i = random_bits(rng, "int64"), np.arange(N)
    sources = (
        *(i - LANE + 7, np.where(LANE >= 3, i - 3, i), np.where(LANE < 27, i + 5, i), i ^ 9),
        *(i - i % 8 + (i + 3) % 8, np.where(i % 4 >= 2, i - 2, i), np.where(i % 16 < 10, i + 6, i)),
    )
    return x, columns("int64", *(x[source] for source in sources))


@case("""
__global__ void votes_and_matches(const int* x, u32* out) {
    int v = x[I], same; ROW(9);
    PUT(__ballot_sync(FULL, v > 2)); PUT(!!__any_sync(FULL, v == 0));
    PUT(!!__all_sync(FULL, v > 0)); PUT(!!__uni_sync(FULL, v > 4)); PUT(__match_any_sync(FULL, v));
    PUT(__match_all_sync(FULL, (i64)v << 32, &same)); PUT(!!same);
    PUT(__reduce_add_sync(FULL, v)); PUT(__reduce_min_sync(FULL, v - 3));
}""")
def votes_and_matches(rng):
    x = rng.integers(0, 6, N, "int32")
    x[32:64], x[64:96] = 5, 2
    warps = by_warp(x)
    peers = ((warps[:, :, None] == warps[:, None, :]) << np.arange(32)).sum(2).ravel()
    same, high = peers == 2**32 - 1, ballot(x > 4)
    out = columns(
        "uint32",
        *(ballot(x > 2), ballot(x == 0) != 0, ballot(x <= 0) == 0, np.isin(high, [0, 2**32 - 1])),
        *(peers, peers * same, same, to_lanes(warps.sum(1)), to_lanes(warps.min(1) - 3)),
    )
    return x, out


@case("""
__global__ void divergent_halves(const int* x, int* out) {
    int v = x[I];
    if (I & 16) {
        for (int step = 8; step; step /= 2) v += __shfl_xor_sync(0xffff0000, v, step);
    } else {
        v = __shfl_sync(0x0000ffff, v, 2);
    }
    __syncwarp();
    out[I] = v - 2 * __shfl_xor_sync(FULL, v, 16);
}""")
def divergent_halves(rng):
    x = rng.integers(-999, 999, N, "int32")
    v = np.where(LANE >= 16, to_lanes(by_warp(x)[:, 16:].sum(1)), to_lanes(by_warp(x)[:, 2]))
    return x, Out((v - 2 * v[np.arange(N) ^ 16]).astype("int32"))


@case(
    """
__global__ void aggregated_increment(const int* x, int* count, int* taken) {
    if (x[I] % 3) return;
    u32 peers = __activemask(), lane = threadIdx.x % 32;
    int leader = __ffs(peers) - 1, first = 0;
    if (lane == leader) first = atomicAdd(count, __popc(peers));
    taken[__shfl_sync(peers, first, leader) + __popc(peers & (1u << lane) - 1)] += 1;
}""",
    grid=3,
    block=100,
)
def aggregated_increment(rng):
    x = rng.integers(0, 99, 300, "int32")
    count = np.count_nonzero(x % 3 == 0)
    return x, Out(np.array([count], "int32")), Out((np.arange(300) < count).astype("int32"))


@case(
    """
__global__ void barrier_votes(const int* x, int* out) {
    ROW(4);
    PUT(__syncthreads_count(x[I] > 40)); PUT(!!__syncthreads_and(x[I] >= 0));
    PUT(!!__syncthreads_or(x[I] == 100)); PUT(!!__syncthreads_and(x[I] > 40));
}""",
    block=160,
)
def barrier_votes(rng):
    x = rng.integers(0, 99, 160, "int32")
    return x, columns("int32", np.full(160, (x > 40).sum()), 1, 0, 0)


@case("""
__global__ void barrier_after_warps_exit(const int* x, int* out) {
    __shared__ int v[96];
    if (I >= 96) return;
    v[I] = x[I];
    __syncthreads();
    out[I] = v[95 - I];
}""")
def barrier_after_warps_exit(rng):
    x = random_bits(rng, "int32", 96)
    return x, Out(x[::-1])


@case(
    """
__global__ void producer_and_consumer(const int* x, int* out, int rounds) {
    __shared__ int slot[32];
    int lane = I % 32, sum = 0;
    for (int r = 0; r < rounds; r++) {
        if (I >= 32) {
            slot[lane] = x[r * 32 + lane];
            asm volatile("bar.arrive 1, 64;" ::: "memory");
            asm volatile("bar.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            sum = 3 * sum + slot[31 - lane];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
    if (I < 32) out[I] = sum;
}""",
    block=64,
)
def producer_and_consumer(rng):
    x = rng.integers(0, 99, (6, 32), "int32")
    return x, Out((3 ** np.arange(5, -1, -1) @ x[:, ::-1]).astype("int32")), 6


@case(
    """
__global__ void volatile_warp_reduction(const int* x, int* out) {
    __shared__ int part[64];
    volatile int* v = part;
    int t = threadIdx.x;
    part[t] = x[I];
    __syncthreads();
    if (t < 32) {
        v[t] += v[t + 32]; v[t] += v[t + 16]; v[t] += v[t + 8];
        v[t] += v[t + 4]; v[t] += v[t + 2]; v[t] += v[t + 1];
    }
    if (t == 0) out[blockIdx.x] = v[0];
}""",
    grid=4,
    block=64,
)
def volatile_warp_reduction(rng):
    x = rng.integers(0, 999, (4, 64), "int32")
    return x, Out(x.sum(1, dtype="int32"))


@case(
    """
__global__ void spin_lock(int* lock, int* total) {
    while (atomicCAS(lock, 0, 1)) {}
    __threadfence();
    *(volatile int*)total = *(volatile int*)total + I;
    __threadfence();
    atomicExch(lock, 0);
}""",
    grid=2,
    block=48,
)
def spin_lock(rng):
    return Out(np.zeros(1, "int32")), Out(np.array([sum(range(96))], "int32"))


@case(
    """
__global__ void last_block_finishes(const int* x, int* partial, u32* tickets, int* total) {
    __shared__ bool last;
    atomicAdd(partial + blockIdx.x, x[I]);
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) last = atomicInc(tickets, gridDim.x - 1) == gridDim.x - 1;
    __syncthreads();
    if (last && threadIdx.x < gridDim.x) atomicAdd(total, ((volatile int*)partial)[threadIdx.x]);
}""",
    grid=6,
)
def last_block_finishes(rng):
    x = rng.integers(0, 999, (6, N), "int32")
    sums = x.sum(1, dtype="int32")
    return x, Out(sums), Out(np.zeros(1, "uint32")), Out(sums.sum(dtype="int32")[None])
