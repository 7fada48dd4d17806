"""Every way in passes the validator, and a refusal changes nothing."""

import numpy as np
import pytest

import gpusched
from gpusched import ArgumentError, Batch, ValidationCode, ValidationError
from run.support import add, host, kernel, mark, plug, values

pytestmark = pytest.mark.anyio


async def by_every_way(sched, kernel, *args, **geometry):
    """The refusals of `launch`, `submit`, `submit_nowait` and a batch."""

    async def nowait(*args, **geometry):
        sched.submit_nowait(*args, **geometry)

    async def batched(*args, **geometry):
        await sched.launch(Batch().launch(mark, 1, grid=1).launch(*args, **geometry))

    errors = []
    for way in sched.launch, sched.submit, nowait, batched:
        with pytest.raises(gpusched.GpuSchedError) as caught:
            await way(kernel, *args, **geometry)
        errors.append(caught.value)
    return errors


async def test_bad_geometry_is_refused_by_every_way_in(sched, device):
    before = sched.statistics()
    for geometry, code, requested, limit in [
        ({"grid": (1, 65536)}, ValidationCode.GRID_DIMENSION, 65536, 65535),
        ({"grid": 1, "block": (1, 1, 65)}, ValidationCode.BLOCK_DIMENSION, 65, 64),
        ({"grid": 1, "shared_bytes": 1 << 20}, ValidationCode.SHARED_MEMORY, 1 << 20, 232448),
    ]:
        for error in await by_every_way(sched, mark, 1, **geometry):
            assert (error.code, error.requested, error.limit) == (code, requested, limit)
    assert sched.statistics() == before
    assert not device.issued


async def test_bad_arguments_are_refused_by_every_way_in(sched, device):
    before = sched.statistics()
    for args, code in [
        ((host(1),), ValidationCode.ARGUMENT_COUNT),
        ((host(1), 1.5), ValidationCode.ARGUMENT_TYPE),
        ((host(1), 1 << 32), ValidationCode.ARGUMENT_RANGE),
        ((np.ones(1), 1), ValidationCode.ARRAY_DTYPE),
        ((host(1, 2, 3)[::2], 1), ValidationCode.ARRAY_LAYOUT),
    ]:
        for error in await by_every_way(sched, add, *args, grid=1):
            assert isinstance(error, ArgumentError)
            assert error.code is code
    assert sched.statistics() == before
    assert not device.issued


async def test_an_attribute_that_the_backend_lacks_is_refused(sched, device):
    attrs = gpusched.LaunchAttributes().cooperative()
    for error in await by_every_way(sched, mark, 1, grid=1, attrs=attrs):
        assert isinstance(error, gpusched.UnsupportedFeature)
    assert not device.issued


async def test_a_launch_that_had_to_load_is_validated_too(sched, device):
    with pytest.raises(ValidationError):
        await sched.launch(kernel("cold"), grid=0)
    assert not device.issued


async def test_a_refusal_does_not_wait_for_room_in_the_queue(open_scheduler, device):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    await plug(sched, device)
    await sched.submit(mark, 1, grid=1)
    for error in await by_every_way(sched, mark, 2, grid=0):
        assert isinstance(error, ValidationError)


async def test_a_refused_writer_spoils_nothing(sched):
    x = await sched.to_device(host(5))
    await by_every_way(sched, add, x, 1, grid=0)
    assert await values(sched, x) == [5]


async def test_no_threads_is_no_launch_but_its_arguments_are_checked(sched, device):
    x = host(5)
    assert (await sched.launch(add, x, 1, total_threads=0)).state == "done"
    with pytest.raises(ArgumentError):
        await sched.launch(add, x, "one", total_threads=0)
    assert not device.issued
    assert x.tolist() == [5]


async def test_total_threads_is_rounded_up_to_whole_blocks(sched, device):
    await sched.launch(mark, 1, total_threads=(100, 3), block=(32, 2), shared_bytes=64)
    spec = device.issued[0].spec
    assert (spec.grid, spec.block, spec.shared_bytes) == ((4, 2, 1), (32, 2, 1), 64)


async def test_a_geometry_is_prepared_once(sched, device):
    for label in range(20):
        await sched.launch(mark, label, grid=2, block=32)
        await sched.launch(mark, label, total_threads=40 + label, block=32)
    assert device.calls["prepare"] == 1


async def test_a_remembered_geometry_lets_no_lookalike_through(sched):
    await sched.launch(mark, 1, grid=1, block=1, shared_bytes=0)
    await sched.launch(mark, 1, grid=(1, 1), block=1, shared_bytes=0)
    for lookalike in [
        {"grid": 1.0},
        {"grid": True},
        {"grid": (1, 1.0)},
        {"block": True},
        {"shared_bytes": 0.0},
        {"total_threads": 1},
    ]:
        await by_every_way(sched, mark, 1, **{"grid": 1, "block": 1, "shared_bytes": 0} | lookalike)


async def test_kernels_that_differ_only_in_defaults_keep_their_own(sched, device):
    for block in 1, 64, 1:
        await sched.launch(mark.with_defaults(block=block), 1, grid=1)
    assert [work.spec.block[0] for work in device.issued] == [1, 64, 1]


async def test_the_memory_of_geometries_is_bounded(sched, device):
    for grid in range(1, 1001):
        sched.submit_nowait(mark, 1, grid=grid)
    prepared = device.calls["prepare"]
    await sched.launch(mark, 1, grid=1)
    assert device.calls["prepare"] == prepared + 1


async def test_what_is_not_a_kernel_is_refused(sched):
    for error in await by_every_way(sched, "saxpy", grid=1):
        assert "Kernel" in str(error)
    with pytest.raises(ValidationError, match="Kernel"):
        await sched.load(Batch())
