"""Pinned memory, strided copies and paged pools, on the device."""

import mmap
import random

import anyio
import numpy as np
import pytest

from gpu.support import MS, add, mix
from gpusched import Batch, Kernel, unordered
from run.strides import check_random_copies

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

cupy, cupyx = pytest.importorskip("cupy"), pytest.importorskip("cupyx")

LARGE = 8 << 20

stamp_page = Kernel(
    r"""
    __global__ void stamp_page(unsigned long long* pool, int page, long long ns) {
        unsigned long long* times = pool + 2 * page;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(times[0]));
        do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(times[1]));
        while (times[1] - times[0] < ns);
    }""",
    "stamp_page",
).with_defaults(block=1)


async def test_many_tasks_each_get_their_own_small_results(sched):
    async def client(number):
        a, b = np.full(32, number, "float32"), np.arange(32, dtype="float32")
        for _ in range(20):
            await sched.launch(add, a, b, a, 32, grid=1, block=32)
        assert (a == number + 20 * b).all()

    async with anyio.create_task_group() as tasks:
        for number in range(64):
            tasks.start_soon(client, number)


async def test_kernels_and_copies_use_a_pinned_array_in_place_and_in_order(sched):
    source, target = await sched.pinned(100, "uint32"), await sched.pinned(100, "uint32")
    source[:] = range(100)
    x, before = await sched.zeros(100, "uint32"), sched.statistics()
    await sched.submit(mix, source, target, 1, 100, MS, grid=1, block=100)
    await sched.submit(mix, target, x, 0, 100, MS, grid=1, block=100)
    await sched.launch(Batch().copy(source, x))
    assert source.tolist() == target.tolist() == list(range(1, 101))
    assert sched.statistics().spare_pinned_bytes == before.spare_pinned_bytes


@pytest.mark.parametrize("library", ["cupy", "torch"])
async def test_an_upload_from_a_frameworks_pinned_memory_is_not_staged(sched, library):
    expected = np.random.default_rng(0).integers(0, 256, LARGE, "uint8")
    if library == "cupy":
        source = cupyx.empty_like_pinned(expected)
        source[:] = expected
    else:
        source = pytest.importorskip("torch").from_numpy(expected).pin_memory()
    x = await sched.to_device(source)
    await sched.copy(x[:-5], source[5:])
    assert sched.statistics().spare_pinned_bytes == 0
    np.testing.assert_array_equal(await sched.to_host(x[:-5]), expected[5:])


async def test_an_upload_from_memory_that_was_pinned_in_parts_is_right(sched):
    source = np.frombuffer(mmap.mmap(-1, 2 * LARGE), "uint8")
    source[:] = np.random.default_rng(0).integers(0, 256, len(source), "uint8")
    halves = source.ctypes.data, source.ctypes.data + LARGE
    for half in halves:
        cupy.cuda.runtime.hostRegister(half, LARGE, 0)
    try:
        part = await sched.to_device(source[LARGE + 3 :])
        assert sched.statistics().spare_pinned_bytes == 0
        whole = await sched.to_device(source)
    finally:
        for half in halves:
            cupy.cuda.runtime.hostUnregister(half)
    np.testing.assert_array_equal(await sched.to_host(part), source[LARGE + 3 :])
    np.testing.assert_array_equal(await sched.to_host(whole), source)


async def test_strided_views_are_copied_as_numpy_would(sched):
    await check_random_copies(sched, random.Random(0), 200)


async def test_the_frameworks_strided_arrays_are_copied(sched):
    torch = pytest.importorskip("torch")
    images = torch.rand(8, 3, 224, 224, device="cuda")
    for view in images.permute(0, 2, 3, 1), images[0, 0].T, images[0, 0, :1].expand(300, 224):
        expected = view.cpu().numpy()
        np.testing.assert_array_equal(await sched.to_host(view), expected)
        np.testing.assert_array_equal(await sched.to_host(await sched.to_device(view)), expected)

    x, column = cupy.zeros((1 << 20, 3), "int8"), np.arange(1 << 20).astype("int8")
    await sched.copy(x[::-1, 1], column)
    assert (x.get() == np.stack([0 * column, column[::-1], 0 * column], 1)).all()


async def test_requests_on_different_pages_of_one_pool_overlap_and_on_one_page_do_not(sched):
    pool = (await sched.zeros(64, "uint8")).view("uint64").reshape(4, 2)
    first_use = await sched.empty(2, "uint64")

    def request(page):
        arguments = unordered(pool), page, 20 * MS
        return sched.submit(stamp_page, *arguments, grid=1, touches=[pool[page]])

    await (await request(0))  # so that the scheduler knows how little of the device it takes
    for page in range(4):
        await request(page)
    starts, ends = (await sched.to_host(pool)).T
    assert starts.max() < ends.min()

    await request(0)
    await sched.submit(Batch().copy(first_use, pool[0]))
    await request(0)
    assert (await sched.to_host(first_use))[1] <= (await sched.to_host(pool[0]))[0]
