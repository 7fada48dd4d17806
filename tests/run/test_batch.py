"""A batch is validated once, admitted whole, and has one handle."""

import weakref

import pytest

import gpusched
from gpusched import ArgumentError, Batch, DependencyFailed, ValidationError, write
from run.support import (
    Device,
    add,
    error_of,
    fill,
    host,
    is_gone,
    kernel,
    look,
    mark,
    mix,
    plug,
    values,
)

pytestmark = pytest.mark.anyio


async def test_a_reused_batch_reads_its_arrays_anew_and_is_prepared_once(sched, device):
    source, result, x = host(0), host(0), await sched.empty(1, "uint32")
    batch = Batch().copy(x, source).launch(add, x, 1, grid=1).copy(result, x)
    for number in range(3):
        source[0] = 10 * number
        await sched.launch(batch)
        assert result.tolist() == [10 * number + 1]
    assert device.calls["prepare"] == 1


async def test_steps_run_in_order_even_if_they_share_nothing(sched, device):
    batch = Batch()
    for label in range(4):
        batch.launch(mark, label, grid=1)
    device.hold()
    await sched.submit(batch)
    await device.holding(4)
    await device.run_newest_first(sched)
    assert device.marks == [0, 1, 2, 3]


async def test_steps_see_each_others_writes_to_a_numpy_array(sched):
    x, y = host(1, 2), await sched.zeros(2, "uint32")
    batch = (
        Batch().launch(add, x, 1, grid=2).copy(y, x).launch(mix, x, y, grid=2).copy(x[:1], y[1:])
    )
    await sched.launch(batch)
    assert (x.tolist(), await values(sched, y)) == ([33, 3], [22, 33])


async def test_a_batch_takes_one_place_and_is_cancelled_whole(open_scheduler, device):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    await plug(sched, device)
    batch = Batch("pair").launch(mark, 1, grid=1).launch(mark, 2, grid=1)
    launch = sched.submit_nowait(batch)
    assert (launch.name, sched.statistics().queued) == ("pair", 1)
    launch.cancel()
    device.release()
    await sched.launch(batch)
    assert device.marks == [1, 2]


async def test_a_batch_is_ordered_by_all_that_its_steps_use(sched, device):
    x, y = await sched.zeros(1, "uint32"), await sched.zeros(1, "uint32")
    device.hold()
    await sched.submit(fill, x, 1, grid=1)
    await sched.submit(look, y, grid=1)
    await sched.submit(Batch().launch(look, y, grid=1).launch(mix, x, y, grid=1))
    await sched.submit(look, y, grid=1)
    await device.holding(5)
    await device.run_newest_first(sched)
    assert device.seen == [[0], [0], [1]]


async def test_a_batch_needs_unspoiled_bytes_only_if_it_reads_before_it_writes(narrow, device):
    x = await narrow.zeros(1, "uint32")
    await plug(narrow, device)
    (await narrow.submit(add, x, 1, grid=1)).cancel()
    reads = await narrow.submit(Batch().launch(look, x, grid=1).launch(fill, write(x), 1, grid=1))
    writes = await narrow.submit(Batch().launch(fill, write(x), 2, grid=1).launch(look, x, grid=1))
    device.release()
    await writes
    assert isinstance(await error_of(reads), DependencyFailed)
    assert device.seen == [[2]]


async def test_a_refused_step_stops_the_rest_and_fails_the_batch(sched, device):
    x = await sched.zeros(1, "uint32")
    device.fail_next("copy", gpusched.GpuSchedError("no"))
    batch = Batch().launch(mark, 1, grid=1).copy(x, host(1)).launch(mark, 2, grid=1)
    await error_of(sched.launch(batch))
    await sched.drain()
    assert device.marks == [1]


async def test_a_step_added_later_is_in_later_runs_only(narrow, device):
    await plug(narrow, device)
    batch = Batch().launch(mark, 1, grid=1)
    await narrow.submit(batch)
    await narrow.submit(batch.launch(mark, 2, grid=1))
    device.release()
    await narrow.drain()
    assert device.marks == [1, 1, 2]


async def test_a_batch_loads_its_kernels(sched, device):
    await sched.launch(Batch().launch(kernel("one"), grid=1).launch(kernel("two"), grid=1))
    assert [work.name for work in device.issued] == ["one", "two"]


async def test_a_batch_runs_on_any_scheduler(open_scheduler):
    x = host(0)
    batch = Batch().launch(add, x, 1, grid=1)
    for _ in range(2):
        sched = await open_scheduler(Device())
        await sched.launch(batch)
        await sched.aclose()
    assert x.tolist() == [2]


async def test_a_batch_that_outlives_its_scheduler_keeps_nothing_on_the_device():
    batch = Batch().launch(mark, 1, grid=1)
    async with gpusched.Scheduler(device := Device()) as sched:
        await sched.launch(batch)
    assert device.resources() == 0


async def test_a_released_array_is_refused_on_the_next_run(sched):
    x = await sched.zeros(1, "uint32")
    batch = Batch().launch(add, x, 1, grid=1)
    await sched.launch(batch)
    x.release()
    assert isinstance(await error_of(sched.launch(batch)), ArgumentError)


async def test_an_array_made_read_only_is_refused_on_the_next_run(sched, device):
    x = host(0)
    batch = Batch().launch(add, x, 1, grid=1)
    await sched.launch(batch)
    x.flags.writeable = False
    assert isinstance(await error_of(sched.launch(batch)), ArgumentError)
    assert device.launched("add") == 1


async def test_a_dropped_batch_lets_go_of_its_arrays(sched):
    x = host(0)
    reference = weakref.ref(x)
    launch = await sched.launch(Batch().launch(add, x, 1, grid=1))
    del x
    assert is_gone(reference), launch


async def test_an_empty_batch_does_nothing(sched, device):
    assert (await sched.launch(Batch())).state == "done"
    assert not device.issued


async def test_a_batch_takes_only_scheduling_options(sched):
    for args, options in (
        ((1,), {}),
        ((), {"grid": 1}),
        ((), {"touches": [1]}),
        ((), {"touches": 1}),
    ):
        assert isinstance(await error_of(sched.launch(Batch(), *args, **options)), ValidationError)


def test_a_batch_has_a_limit():
    batch = Batch()
    with pytest.raises(ValidationError) as caught:
        for _ in range(100_000):
            batch.launch(mark, 1, grid=1)
    assert caught.value.limit == len(batch)
