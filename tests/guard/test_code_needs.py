"""What a kernel's instructions need of its launch is supplied, or the launch is refused."""

import functools

import anyio
import pytest

import gpusched
from compile.samples import CPU, require_device_runtime, write
from compile.samples import H100 as GPU
from gpusched import BackendUnavailable, LaunchAttributes, Module, ValidationError
from gpusched._compile import build, toolkit
from gpusched._describe.attribute_layout import AttributeId
from gpusched._describe.needs import CodeNeeds
from gpusched.backend import Capability
from gpusched.testing import ScriptedBackend
from gpusched_cpu._limits import H100

pytestmark = pytest.mark.anyio

SOURCE = r"""
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__device__ __noinline__ void step(int* x) { *x += 1; cg::this_grid().sync(); }
__device__ void (*chosen)(int*) = step;
__global__ void barrier(int* x) { for (int i = 0; i < x[1]; i++) cg::sync(cg::this_grid()); }
__global__ void barrier_in_callee(int* x) { step(x); }
__global__ void barrier_by_pointer(int* x) { chosen(x); }
__global__ void barrier_if_valid(int* x) { auto g = cg::this_grid(); if (g.is_valid()) g.sync(); }
__global__ void grid_rank(int* x) { *x = cg::this_grid().thread_rank(); }

#define READS(name, rank) __global__ void name(int* x) { \
    __shared__ int s; auto c = cg::this_cluster(); s = 1; c.sync(); \
    *x = *c.map_shared_rank(&s, rank); c.sync(); }
READS(first_block, 0)
READS(fourth_block, 3)
READS(partner, c.block_rank() ^ 1)
READS(ring_of_four, (c.block_rank() + 1) % 4)
READS(any_ring, (c.block_rank() + 1) % c.num_blocks())
READS(given_block, x[1])

extern __shared__ volatile int tile[];
__global__ void dynamic(int* x, int n) {
    int i = threadIdx.x;
    tile[i] = i < n ? sinf(x[i]) : 0;
    __syncthreads();
    if (i == 0) *x = tile[1];
}
__global__ void dynamic_if_asked(int* x, int n) { if (n) { tile[n] = 1; *x = tile[0]; } }
__global__ void static_first(int* x, int n) {
    __shared__ volatile int s[2];
    s[n] = 1;
    if (n) *x = tile[n];
}

__global__ void waits(int* x) { asm volatile("griddepcontrol.wait;" ::: "memory"); *x += 1; }
__global__ void prints(int* x) { printf("%d", *x); }
"""
NEEDS = {
    "barrier": {"grid_barrier": True},
    "barrier_in_callee": {"grid_barrier": True},
    "barrier_by_pointer": {"grid_barrier": True},
    "barrier_if_valid": {},
    "grid_rank": {},
    "first_block": {},
    "fourth_block": {"least_cluster": 4},
    "partner": {"least_cluster": 2},
    "ring_of_four": {"least_cluster": 2},
    "any_ring": {},
    "given_block": {},
    "dynamic": {"dynamic_shared": True},
    "dynamic_if_asked": {},
    "static_first": {},
    "waits": {"must_not_start_early": False},
    "prints": {"prints": True},
}
MODULE = Module(SOURCE)
KERNELS = {name: MODULE.kernel(name) for name in NEEDS}


@pytest.fixture(autouse=True)
def _nvrtc():
    try:
        toolkit.find_nvrtc()
    except BackendUnavailable as error:
        pytest.skip(str(error))


@pytest.fixture
def anyio_backend():
    return "asyncio"


def test_each_kernel_has_its_own_needs_and_not_its_neighbours():
    entries = build(MODULE, CPU, list(NEEDS)).entries
    assert {name: entry.needs for name, entry in entries.items()} == {
        name: CodeNeeds(**{"must_not_start_early": True} | needs) for name, needs in NEEDS.items()
    }


def test_a_barrier_in_another_file_is_found(tmp_path):
    files = {
        "a.cu": "__device__ void step();\n__global__ void k() { step(); }",
        "b.cu": "#include <cooperative_groups.h>\n"
        "__device__ void step() { cooperative_groups::this_grid().sync(); }",
    }
    module = Module.from_files(write(tmp_path, files))
    assert build(module, CPU, ["k"]).entries["k"].needs.grid_barrier


class HopperBackend(ScriptedBackend):
    def active_clusters(self, function, spec):
        return 0 if spec.shared_bytes > 100_000 else 8


@pytest.fixture
def device():
    return HopperBackend(
        capabilities=set(Capability) - {Capability.GPU, Capability.CUBIN}, device=H100
    )


@pytest.fixture
async def sched(device):
    async with gpusched.Scheduler(device) as scheduler:
        yield scheduler


def attribute_ids(work):
    return list(work.spec.attributes[::72])


async def test_a_grid_barrier_makes_its_launch_cooperative(sched, device):
    await sched.launch(KERNELS["barrier"], None, grid=4, block=32)
    await sched.launch(KERNELS["grid_rank"], None, grid=4, block=32)
    assert list(map(attribute_ids, device.issued)) == [[AttributeId.COOPERATIVE], []]


async def test_a_grid_too_large_for_its_barrier_is_cured_either_way(sched):
    with pytest.raises(ValidationError, match=r"grid barrier.*is_valid") as caught:
        await sched.launch(KERNELS["barrier"], None, total_threads=1 << 24, block=32)
    await sched.launch(KERNELS["barrier"], None, grid=caught.value.limit, block=32)
    await sched.launch(KERNELS["barrier_if_valid"], None, total_threads=1 << 24, block=32)


@pytest.mark.parametrize("attrs", [None, LaunchAttributes().cluster(2)])
async def test_a_cluster_without_the_blocks_that_the_kernel_reads_is_refused(sched, attrs):
    launch = functools.partial(sched.launch, KERNELS["fourth_block"], None, grid=4, block=32)
    with pytest.raises(ValidationError, match=r"Add LaunchAttributes\(\)\.cluster\(4\)") as caught:
        await launch(attrs=attrs)
    assert caught.value.code == "cluster_dimensions"
    await launch(attrs=LaunchAttributes().cluster(4))


async def test_any_cluster_that_the_device_has_no_room_for_is_refused(sched):
    attrs = LaunchAttributes().cluster(4)
    launch = functools.partial(
        sched.launch, KERNELS["any_ring"], None, grid=4, block=32, attrs=attrs
    )
    with pytest.raises(ValidationError, match="less shared memory") as caught:
        await launch(shared_bytes=200_000)
    assert caught.value.code == "cluster_size"
    await launch(shared_bytes=1000)


@pytest.mark.parametrize(("name", "starts_early"), [("waits", True), ("grid_rank", False)])
async def test_only_a_kernel_that_waits_may_start_early(sched, device, name, starts_early):
    kernel, attrs = KERNELS[name], LaunchAttributes().programmatic_stream_serialization()
    await sched.load(kernel)
    device.hold()
    first = await sched.submit(kernel, None, grid=1, block=1)
    await sched.submit(kernel, None, grid=1, block=1, attrs=attrs, after=first)
    with anyio.fail_after(10):
        while len(device.issued) < 2:  # noqa: ASYNC110
            await anyio.sleep(0.001)
    device.release()
    assert bool(attribute_ids(device.issued[1])) == starts_early


async def test_dynamic_shared_memory_that_is_sure_to_be_used_must_be_given(sched):
    launch = functools.partial(sched.launch, KERNELS["dynamic"], None, 0, grid=1, block=32)
    with pytest.raises(ValidationError, match="size as shared_bytes"):
        await launch()
    await launch(shared_bytes=128)


def test_a_kernel_that_launches_kernels_is_known_in_source_and_in_a_cubin():
    require_device_runtime()
    source = "__global__ void child() {}\n__global__ void parent() { child<<<1, 1>>>(); }"
    built = build(Module(source, options=["-rdc=true"]), GPU, ["child", "parent"])
    assert [entry.needs.launches_kernels for entry in built.entries.values()] == [False, True]
    from_cubin = build(Module.from_cubin(built.image.code), GPU, ["parent"])
    assert from_cubin.entries["parent"].needs.launches_kernels
