"""Launch attributes, shown to work by what the kernels do. Every spin has a deadline."""

import functools
import struct

import anyio
import numpy as np
import pytest

from gpusched import (
    LaunchAttributes,
    LaunchEvent,
    Module,
    UnsupportedFeature,
    ValidationCode,
    ValidationError,
)
from gpusched.validation import max_cooperative_grid

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

NONE = LaunchAttributes()
MILLISECOND = 1_000_000  # of %globaltimer

MODULE = Module(r"""
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
using u64 = unsigned long long;

__device__ u64 now() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) : : "memory");
    return time;
}

// Each block reads a word from the shared memory of the next block in its cluster.
__device__ void pass_round(int* out) {
    __shared__ int word;
    cg::cluster_group cluster = cg::this_cluster();
    if (threadIdx.x == 0) word = blockIdx.x;
    cluster.sync();
    int next = (cluster.block_rank() + 1) % cluster.num_blocks();
    if (threadIdx.x == 0) out[blockIdx.x] = *cluster.map_shared_rank(&word, next);
    cluster.sync();  // a block's shared memory must outlive its readers
}
extern "C" __global__ void ring(int* out) { pass_round(out); }
extern "C" __global__ void __cluster_dims__(4, 1, 1) ring_of_four(int* out) { pass_round(out); }

extern "C" __global__ void count_blocks(int* arrived, int* seen) {
    cg::grid_group grid = cg::this_grid();
    if (!grid.is_valid()) return;  // not a cooperative launch, so a sync would trap
    if (threadIdx.x == 0) atomicAdd(arrived, 1);
    grid.sync();
    if (threadIdx.x == 0) seen[blockIdx.x] = atomicAdd(arrived, 0);
}

// A barrier with a deadline. A block sees them all only if the whole grid is resident at once.
extern "C" __global__ void gather(int* arrived, int* seen, u64 patience) {
    if (threadIdx.x == 0) {
        volatile int* count = arrived;
        atomicAdd(arrived, 1);
        for (u64 start = now(); *count < (int)gridDim.x && now() - start < patience;) {}
        seen[blockIdx.x] = *count;
        for (u64 start = now(); now() - start < 5000000;) {}  // until the next grid is pending
    }
    __syncthreads();
}

enum { SECONDARY_BEGAN, PRIMARY_ENDED, SECONDARY_READ };

extern "C" __global__ void primary(u64* stamps, u64 patience) {
    volatile u64* shared = stamps;
    asm volatile("griddepcontrol.launch_dependents;" : : : "memory");
    for (u64 start = now(); !shared[SECONDARY_BEGAN] && now() - start < patience;) {}
    for (u64 start = now(); now() - start < 1000000;) {}  // well past the timer's resolution
    shared[PRIMARY_ENDED] = now();
}

extern "C" __global__ void secondary(u64* stamps) {
    volatile u64* shared = stamps;
    shared[SECONDARY_BEGAN] = now();
    __threadfence();
    asm volatile("griddepcontrol.wait;" : : : "memory");
    shared[SECONDARY_READ] = shared[PRIMARY_ENDED];
}

extern "C" __global__ void twice(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}

extern "C" __global__ void last_dynamic_byte(int* out, int nbytes) {
    __shared__ volatile int one;
    extern __shared__ volatile char dynamic[];
    one = 1;
    dynamic[nbytes - 1] = 41;
    *out = one + dynamic[nbytes - 1];
}
""")

RING = MODULE.kernel("ring")
RING_OF_FOUR = MODULE.kernel("ring_of_four")
COUNT_BLOCKS = MODULE.kernel("count_blocks")
GATHER = MODULE.kernel("gather")
PRIMARY = MODULE.kernel("primary")
SECONDARY = MODULE.kernel("secondary")
TWICE = MODULE.kernel("twice")
LAST_DYNAMIC_BYTE = MODULE.kernel("last_dynamic_byte")


@pytest.fixture
def anyio_backend():
    return "asyncio"  # what the device does is the same under every event loop


@pytest.fixture(autouse=True)
async def hopper_or_later(sched):
    if sched.device_info.compute_capability < (9, 0):
        pytest.skip("the kernels use clusters and dependent launch")


def refused_by_cupy(test):
    """On the cupy backend the test must stop at its attribute, and be told where that works."""

    @functools.wraps(test)
    async def run(sched, **arguments):
        if sched.backend_name != "cupy":
            await test(sched, **arguments)
            return
        with pytest.raises(UnsupportedFeature, match=r'Scheduler\(backend="driver"\)'):
            await test(sched, **arguments)

    return run


async def assert_passed_round(sched, kernel, attrs, size):
    out = np.zeros(32, "int32")
    await sched.launch(kernel, out, grid=32, block=64, attrs=attrs)
    assert out.tolist() == np.roll(np.arange(32).reshape(-1, size), -1, axis=1).ravel().tolist()


@pytest.mark.parametrize(
    ("attrs", "size"),
    [
        (NONE.cluster(2), 2),
        (NONE.cluster(8).cluster_scheduling_policy("spread"), 8),
        (NONE.cluster(16, non_portable=True), 16),
    ],
    ids=["2", "8 spread", "16 non-portable"],
)
@refused_by_cupy
async def test_blocks_of_a_cluster_read_each_others_shared_memory(sched, attrs, size):
    await assert_passed_round(sched, RING, attrs, size)


async def test_a_cluster_that_is_compiled_in_needs_no_attribute(sched):
    await assert_passed_round(sched, RING_OF_FOUR, None, 4)


async def test_the_largest_cooperative_grid_synchronises_and_one_more_is_refused(sched):
    most = max_cooperative_grid(await sched.load(COUNT_BLOCKS), sched.device_info, 128)
    arrived, seen = np.zeros(1, "int32"), np.zeros(most + 1, "int32")
    attrs = NONE.cooperative()

    await sched.launch(COUNT_BLOCKS, arrived, seen, grid=most, block=128, attrs=attrs)
    assert seen.tolist() == [most] * most + [0]

    with pytest.raises(ValidationError) as caught:
        await sched.launch(COUNT_BLOCKS, arrived, seen, grid=most + 1, block=128, attrs=attrs)
    assert (caught.value.code, caught.value.limit) == (ValidationCode.COOPERATIVE_GRID, most)


async def test_cooperative_grids_that_each_fill_the_device_all_finish(sched):
    most = max_cooperative_grid(await sched.load(GATHER), sched.device_info, 256)
    priorities = [0, 0, 0, 1, -1, 3, 0, 2]
    arrived = await sched.zeros((len(priorities), 1), "int32")
    seen = await sched.zeros((len(priorities), most), "int32")
    await sched.drain()

    options = {"grid": most, "block": 256, "attrs": NONE.cooperative()}
    launches = [
        sched.submit_nowait(
            GATHER, arrived[row], seen[row], 3000 * MILLISECOND, priority=priority, **options
        )
        for row, priority in enumerate(priorities)
    ]
    for launch in launches:
        await launch
    np.testing.assert_array_equal(await sched.to_host(seen), most)


@refused_by_cupy
async def test_the_limit_given_for_cooperative_clusters_is_one_that_runs(sched):
    arrived, seen = np.zeros(1, "int32"), np.zeros(2**16, "int32")
    attrs = NONE.cooperative().cluster(4)
    with pytest.raises(ValidationError) as caught:
        await sched.launch(COUNT_BLOCKS, arrived, seen, grid=seen.size, block=128, attrs=attrs)

    most = caught.value.limit
    await sched.launch(COUNT_BLOCKS, arrived, seen, grid=most, block=128, attrs=attrs)
    assert set(seen[:most].tolist()) == {most}


async def run_pair(sched, attrs, patience):
    await sched.load(PRIMARY)
    await sched.load(SECONDARY)
    stamps = await sched.zeros(3, "uint64")
    await sched.drain()

    first = await sched.submit(PRIMARY, stamps, patience, grid=1, block=1)
    second = await sched.submit(SECONDARY, stamps, grid=1, block=1, attrs=attrs)
    await first
    await second
    return (await sched.to_host(stamps)).tolist()


@refused_by_cupy
async def test_a_dependent_launch_begins_early_and_still_sees_the_result(sched):
    attrs = NONE.programmatic_stream_serialization()
    began, primary_ended, read = await run_pair(sched, attrs, 1000 * MILLISECOND)
    assert 0 < began < primary_ended == read


@pytest.mark.parametrize("obstacle", ["a second predecessor", "a newer tail"])
@refused_by_cupy
async def test_a_dependent_launch_waits_unless_it_follows_only_the_tail(sched, obstacle):
    await sched.load(PRIMARY)
    await sched.load(SECONDARY)
    stamps, unrelated = await sched.zeros(3, "uint64"), await sched.zeros(3, "uint64")
    await sched.drain()

    def submit(kernel, *args, **options):
        return sched.submit_nowait(kernel, *args, grid=1, block=1, **options)

    attrs = NONE.programmatic_stream_serialization()
    first = submit(PRIMARY, stamps, 600 * MILLISECOND)
    if obstacle == "a second predecessor":
        other = submit(PRIMARY, unrelated, 300 * MILLISECOND)
        await submit(SECONDARY, stamps, attrs=attrs, after=other)
    else:
        submit(PRIMARY, unrelated, 0, after=first)
        await submit(SECONDARY, stamps, attrs=attrs)
    began, primary_ended, read = (await sched.to_host(stamps)).tolist()
    assert began >= primary_ended == read > 0


async def test_an_ordinary_launch_does_not_begin_early(sched):
    began, primary_ended, read = await run_pair(sched, None, 50 * MILLISECOND)
    assert began >= primary_ended == read > 0


@refused_by_cupy
async def test_a_launch_completion_event_fires_while_the_kernel_runs(sched):
    await sched.load(PRIMARY)
    stamps, begun = await sched.zeros(3, "uint64"), LaunchEvent()
    attrs = NONE.launch_completion_event(begun)

    launch = await sched.submit(PRIMARY, stamps, 500 * MILLISECOND, grid=1, block=1, attrs=attrs)
    with anyio.fail_after(10):
        await begun
    assert begun.is_set()
    await sched.zeros(3, "uint64")  # a whole round trip, in which an end would have been noticed
    assert launch.state == "running"
    await launch


@pytest.mark.parametrize("at_start", [False, True])
@refused_by_cupy
async def test_a_programmatic_event_fires_for_each_launch(sched, at_start):
    # CUDA does not promise that the host sees it before the kernel ends.
    stamps, triggered, begun = await sched.zeros(3, "uint64"), LaunchEvent(), LaunchEvent()
    attrs = NONE.launch_completion_event(begun)
    attrs = attrs.programmatic_event(triggered, trigger_at_block_start=at_start)

    for _ in range(2):
        launch = await sched.submit(PRIMARY, stamps, MILLISECOND, grid=1, block=1, attrs=attrs)
        with anyio.fail_after(10):
            await triggered
            await begun
        assert triggered.is_set()
        await launch
    assert (await sched.to_host(stamps))[1] > 0


async def assert_doubles(sched, attrs_for):
    values = np.arange(4096, dtype="float32")
    x, y = await sched.to_device(values), np.zeros_like(values)
    await sched.launch(TWICE, x, y, y.size, total_threads=y.size, attrs=attrs_for(x))
    np.testing.assert_array_equal(y, 2 * values)


@pytest.mark.parametrize("hit", ["normal", "streaming", "persisting"])
@refused_by_cupy
async def test_an_access_window_is_accepted(sched, hit):
    await assert_doubles(sched, lambda x: NONE.access_policy_window(x, hit_ratio=0.5, hit=hit))


@refused_by_cupy
async def test_a_window_past_the_devices_limit_is_refused(sched):
    limit = sched.device_info.attributes["MAX_ACCESS_POLICY_WINDOW_SIZE"]
    attrs = NONE.access_policy_window(await sched.empty(limit + 1, "uint8"))
    with pytest.raises(ValidationError) as caught:
        await assert_doubles(sched, lambda _: attrs)
    assert (caught.value.requested, caught.value.limit) == (limit + 1, limit)


@pytest.mark.parametrize(
    "attrs",
    [
        NONE.cuda_priority(-1),
        NONE.cluster(2).cluster_scheduling_policy("load_balancing"),
        NONE.cluster(2).preferred_cluster(4),
        NONE.memory_sync_domain("remote"),
        NONE.memory_sync_domain("remote").memory_sync_domain_map(0, 3),
        NONE.shared_memory_carveout(0),
        NONE.shared_memory_carveout(100),
        NONE.raw(0, struct.pack("I", 1)),  # the id that every driver ignores
    ],
    ids=repr,
)
@refused_by_cupy
async def test_a_hint_is_accepted_and_changes_no_result(sched, attrs):
    await assert_doubles(sched, lambda _: attrs)


async def test_shared_memory_past_48_kib_is_opted_in(sched):
    info = await sched.load(LAST_DYNAMIC_BYTE)
    most = sched.device_info.max_shared_bytes_per_block_optin - info.static_shared_bytes
    for nbytes in 49152, most:
        out = np.zeros(1, "int32")
        await sched.launch(LAST_DYNAMIC_BYTE, out, nbytes, grid=1, block=1, shared_bytes=nbytes)
        assert out[0] == 42
