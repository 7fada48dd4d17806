"""Block-level CUB, cooperative groups and libcu++."""

import numpy as np

from .case import N, Out, case, columns, normal, random_bits


@case(
    """
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
__global__ void cub_reduce_and_scan(const int* x, const float* y, int* prefix, float* total) {
    using Scan = cub::BlockScan<int, 256>;
    using Reduce = cub::BlockReduce<float, 256>;
    __shared__ Scan::TempStorage scanning;
    __shared__ Reduce::TempStorage reducing;
    Scan(scanning).ExclusiveSum(x[I], prefix[I]);
    float sum = Reduce(reducing).Sum(y[I]);
    if (threadIdx.x == 0) total[blockIdx.x] = sum;
}""",
    grid=2,
    atol=2e-5,
)
def cub_reduce_and_scan(rng):
    x, y = rng.integers(-99, 99, (2, N), "int32"), normal(rng, 2, N)
    total = y.sum(1, dtype="float64").astype("float32")
    return x, y, Out(x.cumsum(1, dtype="int32") - x), Out(total)


@case(
    """
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
__global__ void cub_radix_sort(const float* x, float* out) {
    using Load = cub::BlockLoad<float, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Sort = cub::BlockRadixSort<float, 128, 4>;
    __shared__ union { Load::TempStorage loading; Sort::TempStorage sorting; } storage;
    float keys[4];
    Load(storage.loading).Load(x, keys);
    __syncthreads();
    Sort(storage.sorting).Sort(keys);
    for (int i = 0; i < 4; i++) out[4 * I + i] = keys[i];
}""",
    block=128,
)
def cub_radix_sort(rng):
    x = normal(rng, 512)
    return x, Out(np.sort(x))


@case("""
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;
__global__ void group_tiles(const int* x, int* out) {
    auto block = cg::this_thread_block();
    auto eight = cg::tiled_partition<8>(block);
    auto warp = cg::tiled_partition<32>(block);
    int v = x[cg::this_grid().thread_rank()]; ROW(5);
    PUT(cg::reduce(eight, v, cg::plus<int>())); PUT(cg::inclusive_scan(warp, v));
    PUT(eight.shfl(v, 3));
    PUT(cg::reduce(cg::labeled_partition(warp, I % 2), v, cg::greater<int>()));
    block.sync();
    PUT(cg::reduce(cg::tiled_partition<128>(block), v, cg::plus<int>()));
}""")
def group_tiles(rng):
    x = rng.integers(-99, 99, N, "int32")
    out = columns(
        "int32",
        *(np.repeat(x.reshape(-1, 8).sum(1), 8), x.reshape(-1, 32).cumsum(1).ravel()),
        *(np.repeat(x[3::8], 8), np.tile(x.reshape(-1, 16, 2).max(1), 16).ravel()),
        np.repeat(x.reshape(2, -1).sum(1), 128),
    )
    return x, out


@case("""
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
__global__ void group_copy_and_coalesce(const int* x, int* total) {
    __shared__ alignas(16) int staged[256];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, staged, x, sizeof staged);
    cg::wait(block);
    int v = staged[255 - I];
    if (v % 3 == 0) {
        auto active = cg::coalesced_threads();
        int sum = cg::reduce(active, v, [](int a, int b) { return a + b; });
        if (active.thread_rank() == 0) atomicAdd(total, sum);
    }
}""")
def group_copy_and_coalesce(rng):
    x = rng.integers(0, 999, N, "int32")
    return x, Out(x[x % 3 == 0].sum(dtype="int32")[None])


@case(
    """
#include <cuda/atomic>
#include <cuda/std/complex>
__global__ void libcudacxx(const u32* x, const double* z, u32* largest, double* out) {
    cuda::atomic_ref<u32, cuda::thread_scope_device> best(*largest);
    u32 seen = best.load(cuda::memory_order_acquire);
    while (seen < x[I] && !best.compare_exchange_weak(seen, x[I])) {}
    cuda::std::complex<double> c(z[2 * I], z[2 * I + 1]), w = exp(c) / (c + 9.0); ROW(2);
    PUT(w.real()); PUT(w.imag());
}""",
    atol=1e-14,
)
def libcudacxx(rng):
    x, z = random_bits(rng, "uint32") // 3, normal(rng, 2 * N, dtype="float64")
    w = np.exp(z.view(complex)) / (z.view(complex) + 9)
    return x, z, Out(x.max()[None]), columns("float64", w.real, w.imag)
