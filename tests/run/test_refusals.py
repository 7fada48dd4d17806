"""A launch that the driver refuses fails alone, and its dependents do not run."""

import pytest

from gpusched import DependencyFailed, GpuSchedError, OutOfMemory, write
from run.support import add, error_of, fill, host, look, mark, mix, values

pytestmark = pytest.mark.anyio


async def test_a_refusal_keeps_its_type_and_cause_and_names_the_launch(sched, device):
    vendor, refusal = RuntimeError("CUDA_ERROR_OUT_OF_MEMORY"), OutOfMemory("no room for a stack")
    refusal.__cause__ = vendor
    device.fail_next("launch", refusal)
    error = await error_of(sched.launch(mark, 1, grid=1))
    assert (type(error), error.__cause__) == (OutOfMemory, vendor)
    assert "mark" in str(error)
    await sched.launch(mark, 2, grid=1)
    sched.check_health()
    assert device.marks == [2]


async def test_a_backends_own_exception_becomes_one_of_ours(sched, device):
    device.fail_next("launch", vendor := KeyError("plan"))
    assert (await error_of(sched.launch(mark, 1, grid=1))).__cause__ is vendor


async def test_dependents_already_with_the_pump_are_skipped_and_the_rest_run(sched, device):
    x, y = await sched.to_device(host(1)), await sched.zeros(1, "uint32")
    device.fail_next("launch", GpuSchedError("no"))
    with device.stall("launch"):
        refused = await sched.submit(add, x, 1, grid=1)
        dependents = [
            await sched.submit(mix, x, y, grid=1),
            await sched.submit(look, y, grid=1),
            await sched.submit(mark, 1, grid=1, after=refused),
        ]
        await sched.submit(mark, 2, grid=1)
        await sched.submit(fill, write(x), 9, grid=1)
        await sched.submit(look, x, grid=1)
        assert sched.statistics().in_flight == 7
    await sched.drain()
    for dependent in dependents:
        assert isinstance(await error_of(dependent), DependencyFailed)
    assert (device.marks, device.seen, device.launched("mix")) == ([2], [[9]], 0)


async def test_queued_dependents_fail_too(narrow, device):
    x = await narrow.zeros(1, "uint32")
    device.fail_next("launch", GpuSchedError("no"))
    with device.stall("launch"):
        await narrow.submit(add, x, 1, grid=1)
        reader = await narrow.submit(look, x, grid=1)
        assert reader.state == "queued"
    assert isinstance(await error_of(reader), DependencyFailed)


async def test_a_refused_writer_still_orders_its_neighbours(sched, device):
    x = await sched.zeros(1, "uint32")
    device.hold()
    await sched.submit(fill, write(x), 1, grid=1)
    await device.holding(1)
    device.fail_next("launch", GpuSchedError("no"))
    await sched.submit(fill, write(x), 2, grid=1, priority=1)
    await sched.submit(fill, write(x), 3, grid=1, priority=2)
    await device.holding(2)
    await device.run_newest_first(sched)
    device.release()
    assert await values(sched, x) == [3]


async def test_a_refused_launch_copies_nothing_back(sched, device):
    x = host(1)
    await sched.launch(fill, host(0), 9, grid=1)  # leaves other data in the pool
    device.fail_next("launch", GpuSchedError("no"))
    launch = await sched.submit(add, x, 1, grid=1)
    await sched.drain()
    assert (launch.state, x.tolist()) == ("failed", [1])
    assert isinstance(await error_of(sched.launch(look, x, grid=1)), DependencyFailed)


async def test_buffers_are_held_while_the_issued_part_of_a_refused_launch_runs(sched, device):
    device.hold()
    device.fail_next("launch", GpuSchedError("no"))
    await error_of(sched.launch(add, host(1), 1, grid=1))
    assert [work.name for work in device.unfinished()] == ["copy"]
    assert sched.statistics().pinned_bytes == sched.statistics().device_bytes == 4
    device.release()
    await sched.drain()
    assert sched.statistics().pinned_bytes == sched.statistics().device_bytes == 0


async def test_refusals_in_a_row_each_find_their_own_launch(sched, device):
    for number in range(3):
        device.fail_next("launch", GpuSchedError(f"refusal {number}"))
    launches = [sched.submit_nowait(mark, label, grid=1) for label in range(5)]
    for number in range(3):
        assert f"refusal {number}" in str(await error_of(launches[number]))
    await sched.drain()
    assert device.marks == [3, 4]


async def test_a_refused_plan_is_not_remembered(sched, device):
    device.fail_next("prepare", GpuSchedError("no"))
    await error_of(sched.launch(mark, 1, grid=1))
    await sched.launch(mark, 2, grid=1)
    assert device.marks == [2]
