"""What Triton's own launcher supplies, we supply."""

import numpy as np
import pytest
import triton
import triton.language as tl

import gpusched
from gpusched import Batch, Kernel
from triton_kernels import functions

pytestmark = pytest.mark.anyio

twice = Kernel.from_triton(functions.twice, BLOCK=128)
random = np.random.default_rng(0)


@pytest.mark.parametrize(
    "grid",
    [
        3,
        (3,),
        [3, 1],
        lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),),
        lambda meta: triton.cdiv(meta["x"].size, meta["BLOCK"]),
    ],
)
async def test_the_ways_to_give_a_grid(sched, grid):
    x, y = np.arange(300, dtype="float32"), np.zeros(300, "float32")
    await sched.launch(twice, gpusched.read(x), y, 300, grid=grid)
    np.testing.assert_array_equal(y, 2 * x)


async def test_an_empty_grid_is_no_work(sched):
    x = np.ones(4, "float32")
    await sched.launch(twice, x, x, 4, grid=(3, 0))
    assert (x == 1).all()
    with pytest.raises(gpusched.ValidationError, match="grid x is -1"):
        await sched.launch(twice, x, x, 4, grid=(-1, 0))


@pytest.mark.parametrize("width", [50, 700])
async def test_heuristics_warps_and_shared_memory(sched, width):
    softmax = Kernel.from_triton(functions.softmax, num_warps=8)
    x = random.standard_normal((3, width), "float32")
    y = np.zeros_like(x)
    await sched.launch(softmax, x, y, width, grid=3)
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-4)
    assert (await sched.load(softmax, x, y, width)).required_block == (256, 1, 1)


async def test_scans_and_atomics(sched):
    x = np.arange(512, dtype="int32")
    y, total = np.zeros_like(x), np.array([5], "int32")
    await sched.launch(Kernel.from_triton(functions.running_total, BLOCK=512), x, y, total, grid=1)
    np.testing.assert_array_equal(y, x.cumsum())
    assert total[0] == 5 + x.sum()


async def multiply(sched, kernel, dtype, size):
    a, b = random.integers(-3, 4, (2, size, size)).astype(dtype)
    c = await sched.empty((size, size), "float32")
    arrays = await sched.to_device(a), await sched.to_device(b), c
    await sched.launch(kernel, *arrays, size, size, grid=lambda m: (size // m["TILE"],) * 2)
    np.testing.assert_array_equal(await sched.to_host(c), a.astype("f") @ b.astype("f"))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
async def test_a_matrix_product(sched, dtype):
    await multiply(sched, Kernel.from_triton(functions.matmul, TILE=16), dtype, 32)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options",
    [{"num_stages": 3}, {"num_ctas": 2}, {"launch_pdl": True}, {"launch_cooperative_grid": True}],
    ids=str,
)
async def test_tensor_cores_with_more_shared_memory_than_the_default_limit(gpu, options):
    if gpu.device_info.compute_capability < (9, 0):
        pytest.skip("needs sm_90")
    kernel = Kernel.from_triton(functions.matmul, TILE=128, **options)
    if gpu.backend_name == "cupy" and options.keys() & {"num_ctas", "launch_pdl"}:
        with pytest.raises(gpusched.UnsupportedFeature, match=r'Scheduler\(backend="driver"\)'):
            await multiply(gpu, kernel, "float16", 512)
    else:
        await multiply(gpu, kernel, "float16", 512)


@pytest.mark.gpu
async def test_a_cooperative_grid_that_cannot_fit_is_refused(gpu):
    kernel = Kernel.from_triton(functions.put, launch_cooperative_grid=True)
    with pytest.raises(gpusched.ValidationError) as caught:
        await gpu.launch(kernel, np.zeros(1, "int32"), 2, grid=1_000_000)
    assert caught.value.code == "cooperative_grid"


async def test_scratch_memory_is_supplied_to_overlapping_launches_and_batches(sched):
    kernel = Kernel.from_triton(functions.increment_tiles, TILE=32)
    xs = [await sched.to_device(np.full((64, 96), n, "float32")) for n in range(6)]
    ys = [await sched.zeros((64, 96), "float32") for _ in xs]
    for x, y in zip(xs, ys, strict=True):
        await sched.submit(kernel, x, y, 64, 96, grid=(2, 3))
    there_and_back = Batch()
    for x, y in (ys[0], xs[0]), (xs[0], ys[0]):
        there_and_back.launch(kernel, x, y, 64, 96, grid=(2, 3))
    await sched.launch(there_and_back)
    await sched.launch(there_and_back)
    assert [np.unique(await sched.to_host(y)).tolist() for y in ys] == [
        [value] for value in (5, 2, 3, 4, 5, 6)
    ]


async def test_a_gluon_function(sched):
    from triton.experimental import gluon
    from triton.experimental.gluon import language as gl

    @gluon.jit
    def copy_one(x, y):
        gl.store(y, gl.load(x))

    x, y = np.array([3], "int32"), np.zeros(1, "int32")
    await sched.launch(Kernel.from_triton(copy_one), x, y, grid=1)
    assert y[0] == 3


async def test_parameters_may_have_the_names_of_c_types(cpu):
    @triton.jit
    def put(long, short: tl.int16):
        tl.store(long, short)

    out = np.zeros(1, "int64")
    await cpu.launch(Kernel.from_triton(put), out, 1, grid=1)
    assert out[0] == 1


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["torch", "cupy"])
async def test_a_frameworks_arrays_at_any_offset(gpu, framework):
    library = pytest.importorskip(framework)
    where = {"device": "cuda"} if framework == "torch" else {}
    kernel = Kernel.from_triton(functions.twice, BLOCK=1024)
    for start in 0, 1, 0, 3, 4:
        x = library.ones(1100, dtype=library.float32, **where)
        await gpu.launch(kernel, x[start:], x[start:], 1024, grid=1)
        assert x.tolist() == [1] * start + [2] * 1024 + [1] * (76 - start)


@pytest.mark.gpu
async def test_the_bits_are_those_of_tritons_own_launch(gpu):
    torch = pytest.importorskip("torch")
    x = torch.randn(8, 1000, device="cuda")
    ours, theirs = torch.empty_like(x), torch.empty_like(x)
    await gpu.launch(Kernel.from_triton(functions.softmax), x, ours, 1000, grid=8)
    functions.softmax[(8,)](x, theirs, 1000)
    assert torch.equal(ours, theirs)


async def test_a_batch_with_scratch_and_a_small_array_on_a_cold_pool(sched):
    x, y = await sched.zeros((32, 32), "float32"), await sched.zeros((32, 32), "float32")
    first = np.zeros(1, "float32")
    batch = Batch().launch(
        Kernel.from_triton(functions.increment_tiles, TILE=32), x, y, 32, 32, grid=1
    )
    await sched.launch(batch.launch(twice, y, first, 1, grid=1))
    assert first[0] == 2


async def test_an_array_that_has_only_dlpack(cpu):
    class Opaque:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x, y = np.ones(4, "float32"), np.zeros(4, "float32")
    await cpu.launch(twice, Opaque(x), y, 4, grid=1)
    assert (y == 2).all()
    with pytest.raises(gpusched.ArgumentError, match="cannot wait for an array's address"):
        await cpu.load(twice, Opaque(x), y, 4)


async def test_inside_a_call_with_scratch(sched):
    kernel = Kernel.from_triton(functions.increment_tiles, TILE=32)
    x, y = await sched.zeros((32, 32), "float32"), await sched.zeros((32, 32), "float32")
    await sched.call(
        lambda *arrays: gpusched.current_stream().launch(kernel, *arrays, 32, 32, grid=1), x, y
    )
    assert (await sched.to_host(y) == 1).all()
