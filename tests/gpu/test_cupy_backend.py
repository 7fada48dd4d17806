"""The cupy backend gives the driver backend's bits and errors, and none of CuPy's quirks."""

import gc

import numpy as np
import pytest

import corpus
import gpusched
from gpu.support import MS, add, mix, run_program, spin
from gpusched import Kernel, LaunchAttributes, Module
from gpusched.validation import max_cooperative_grid

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

cupy = pytest.importorskip("cupy")

NONE = LaunchAttributes()

PTX = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k() { %s }\n"

COUNTER = """
__device__ int count;
__global__ void bump(int* out) { *out = count += STEP; }
"""


@pytest.fixture
async def sched(anyio_backend):
    async with gpusched.Scheduler("cupy") as scheduler:
        yield scheduler


@pytest.fixture
async def reference(anyio_backend):
    async with gpusched.Scheduler("driver") as scheduler:
        yield scheduler


# The same as the driver backend


async def test_the_corpus_gives_the_same_bits(sched, reference):
    # No case is left out: the corpus's float atomics add values whose sums are exact in any order.
    different = []
    for case in corpus.CASES:
        ours, theirs = await case.run(sched), await case.run(reference)
        case.check(ours)
        if [array.tobytes() for array in ours] != [array.tobytes() for array in theirs]:
            different.append(str(case))
    assert not different


async def test_devices_kernels_and_addresses_are_described_alike(sched, reference):
    assert sched.device_info == reference.device_info
    assert await sched.load(mix) == await reference.load(mix)
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(512), "uint8")
    managed = cupy.ndarray(8, "uint8", cupy.cuda.malloc_managed(8))
    for array in np.zeros(8), pinned, cupy.empty(8), managed:
        assert sched.pointer_info(array) == reference.pointer_info(array)


@pytest.mark.parametrize("geometry", [{"grid": 0}, {"grid": -1}, {"grid": 1, "block": (1, 0)}])
async def test_an_empty_dimension_is_refused_alike_and_not_run_as_one(sched, reference, geometry):
    x, errors = np.ones(1, "float32"), []
    for scheduler in sched, reference:
        with pytest.raises(gpusched.ValidationError) as caught:
            await scheduler.launch(add, x, x, x, 1, **{"block": 1, **geometry})
        errors.append(str(caught.value))
    assert errors[0] == errors[1]
    assert x[0] == 1


async def test_bad_ptx_is_refused_alike(sched, reference):
    errors = []
    for scheduler in sched, reference:
        with pytest.raises(gpusched.CompileError) as caught:
            await scheduler.load(Kernel.from_ptx(PTX % "nonsense; ret;", "k"))
        errors.append((str(caught.value), caught.value.log))
    assert errors[0] == errors[1]
    assert "nonsense" in errors[0][1]


async def test_running_out_of_memory_fails_only_that_request(sched):
    with pytest.raises(gpusched.OutOfMemory):
        await sched.empty(2 * sched.device_info.total_memory, "uint8")
    assert not (await sched.to_host(await sched.zeros(8, "int32"))).any()


# CuPy's quirks


async def test_subnormal_floats_are_not_flushed(sched):
    tiny, total = np.full(1, 1e-40, "float32"), np.zeros(1, "float32")
    await sched.launch(add, tiny, tiny, total, 1, total_threads=1)
    assert total.view("int32")[0] == 2 * tiny.view("int32")[0] != 0


async def test_arguments_are_checked_and_strides_are_not_ignored(sched):
    x = cupy.ones(8, "float32")
    for wrong in x.astype("float64"), x[::2]:
        with pytest.raises(gpusched.ArgumentError):
            await sched.launch(add, wrong, x, x, 4, total_threads=4)


async def test_a_cooperative_grid_runs_whole_or_is_refused(sched):
    count = Kernel("__global__ void k(int* n) { if (!threadIdx.x) atomicAdd(n, 1); }", "k")
    most = max_cooperative_grid(await sched.load(count), sched.device_info, 256)
    blocks = np.zeros(1, "int32")
    await sched.launch(count, blocks, grid=most, block=256, attrs=NONE.cooperative())
    with pytest.raises(gpusched.ValidationError):
        await sched.launch(count, blocks, grid=most + 1, block=256, attrs=NONE.cooperative())
    assert blocks[0] == most


async def test_compiled_clusters_have_the_driver_backends_cooperative_limit(sched, reference):
    if sched.device_info.compute_capability < (9, 0):
        pytest.skip("needs clusters")
    source = "__global__ void __cluster_dims__(4) k(int* n) { if (!threadIdx.x) atomicAdd(n, 1); }"
    count, blocks, limits = Kernel(source, "k"), np.zeros(1, "int32"), set()
    for scheduler in sched, reference:
        with pytest.raises(gpusched.ValidationError) as caught:
            await scheduler.launch(count, blocks, grid=2**16, block=128, attrs=NONE.cooperative())
        limits.add(caught.value.limit)
    [most] = limits
    await sched.launch(count, blocks, grid=most, block=128, attrs=NONE.cooperative())
    assert blocks[0] == most


async def test_neither_schedulers_nor_images_share_variables_or_code(sched):
    async def bump(scheduler, step):
        out = np.zeros(1, "int32")
        module = Module(COUNTER, options=[f"-DSTEP={step}"])
        await scheduler.launch(module.kernel("bump"), out, grid=1, block=1)
        return out[0]

    async with gpusched.Scheduler("cupy") as other:
        assert [await bump(sched, 1), await bump(sched, 1), await bump(other, 1)] == [1, 2, 1]
        assert await bump(sched, 10) == 10
    gc.collect()
    assert await bump(sched, 1) == 3


async def test_a_block_that_queued_work_still_uses_is_not_taken_from_the_pool(sched):
    fill_late = cupy.RawKernel(
        """extern "C" __global__ void k(int* x) {
            for (long long start = clock64(); clock64() - start < 300000000;) {}
            x[threadIdx.x] = 7;
        }""",
        "k",
    )
    await sched.to_host(await sched.zeros(1, "int8"))  # the first allocations may wait for kernels
    temporary = cupy.empty(1024, "int32")
    address = temporary.data.ptr
    fill_late((1,), (1024,), (temporary,))
    del temporary  # back in the pool, with its write still to come

    ours = await sched.zeros(1024, "int32")
    cupy.cuda.Device().synchronize()
    assert sched.pointer_info(ours).device_address != address
    assert not (await sched.to_host(ours)).any()


async def test_memory_is_the_default_pools_whatever_allocator_is_set(sched):
    pool, former = cupy.get_default_memory_pool(), cupy.cuda.get_allocator()
    gc.collect()
    used = pool.used_bytes()
    cupy.cuda.set_allocator(cupy.cuda.malloc_managed)
    try:
        array = await sched.empty(1 << 24, "uint8")
    finally:
        cupy.cuda.set_allocator(former)
    assert sched.pointer_info(array).kind == gpusched.MemoryKind.DEVICE
    assert pool.used_bytes() - used == 1 << 24


async def test_a_launch_does_not_use_or_change_the_current_stream(sched):
    await sched.load(spin)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        launch = await sched.submit(spin, 100 * MS, grid=1)
        other = cupy.cuda.Stream(non_blocking=True)
        await launch.hand_off(other)  # which returns once the kernel has been issued
        assert stream.done
        await launch
        assert cupy.cuda.get_current_stream() is stream


def test_a_fault_is_reported_although_cupys_event_never_finishes():
    result = run_program("""
        async def main():
            async with gpusched.Scheduler("cupy") as sched:
                array = await sched.zeros(1024, "int32")
                with anyio.fail_after(20), pytest.raises(gpusched.DeviceFault) as caught:
                    await sched.launch(crash, MS, grid=1, touches=[array])
                assert "CUDA_ERROR_ILLEGAL_ADDRESS" in str(caught.value)
                assert caught.value.__cause__.status == 700
            print("ok")

        anyio.run(main)
    """)
    assert (result.returncode, result.stdout.strip()) == (0, "ok"), result.stderr
    assert "Exception ignored" not in result.stderr


# What it lacks


@pytest.mark.parametrize(
    "attrs",
    [NONE.cluster(2), NONE.cuda_priority(-1), NONE.programmatic_stream_serialization()],
    ids=repr,
)
async def test_an_unsupported_attribute_names_the_driver_backend(sched, attrs):
    with pytest.raises(gpusched.UnsupportedFeature, match=r'Scheduler\(backend="driver"\)'):
        await sched.launch(spin, 0, grid=2, attrs=attrs)
    await sched.launch(spin, 0, grid=2)
