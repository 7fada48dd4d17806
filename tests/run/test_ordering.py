"""Results are those of running the launches one at a time, in admission order."""

import anyio
import numpy as np
import pytest

import gpusched
from gpusched import accumulate, read, write
from run.support import LARGE, add, fill, host, look, mark, mix, plug, values

pytestmark = pytest.mark.anyio


async def overlap(sched, device, first, second):
    """Whether the device could run two launches, given as arguments to `add`, at once."""
    device.hold()
    await sched.submit(add, first, 0, grid=1)
    await sched.submit(add, second, 0, grid=1)
    await device.holding(2)
    ready = len(device.ready())
    device.release()
    await sched.drain()
    return ready == 2


async def test_launches_overlap_only_if_neither_disturbs_the_other(sched, device):
    x = await sched.zeros(4, "uint32")
    kinds = [read, write, gpusched.readwrite, accumulate]
    overlapping = {
        (first, second)
        for first in kinds
        for second in kinds
        if await overlap(sched, device, first(x), second(x))
    }
    assert overlapping == {(read, read), (accumulate, accumulate)}


async def test_overlap_is_judged_on_address_ranges(sched, device):
    x = await sched.zeros(8, "uint32")
    assert await overlap(sched, device, x[:4], x[4:])
    assert not await overlap(sched, device, x[:5], x[4:])
    assert not await overlap(sched, device, x, x[3:4])
    assert not await overlap(sched, device, x[3:4], x)
    assert not await overlap(sched, device, gpusched.strided(x[::-1]), x[:1])


async def test_a_raw_pointer_with_a_size_is_ordered_like_its_array(sched, device):
    x = await sched.zeros(8, "uint32")
    address = sched.pointer_info(x).device_address
    assert not await overlap(sched, device, gpusched.pointer(address + 28, 4), x)
    assert await overlap(sched, device, gpusched.pointer(address + 28, 4), x[:7])


async def test_a_const_pointer_is_read(sched, device):
    x = await sched.zeros(1, "uint32")
    device.hold()
    for _ in range(3):
        await sched.submit(look, x, grid=1)
    assert await device.holding(3) == device.ready()


async def test_a_writer_waits_for_every_reader(sched, device):
    x = await sched.to_device(host(1))
    device.hold()
    for _ in range(4):
        await sched.submit(look, x, grid=1)
    await sched.submit(fill, write(x), 2, grid=1)
    await sched.submit(look, x, grid=1)
    await device.holding(6)
    await device.run_newest_first(sched)
    assert device.seen == [[1]] * 4 + [[2]]


async def test_a_reader_waits_for_the_writers_of_all_its_parts(sched, device):
    x = await sched.zeros(4, "uint32")
    device.hold()
    for index in range(4):
        await sched.submit(fill, x[index:][:1], index + 1, grid=1)
    await sched.submit(look, x, grid=4)
    await sched.submit(add, x[1:3], 10, grid=2)
    await sched.submit(look, x[2:], grid=2)
    await device.holding(7)
    await device.run_newest_first(sched)
    assert device.seen == [[1, 2, 3, 4], [13, 4]]


async def test_accumulators_fall_between_the_readers_around_them(sched, device):
    x = await sched.zeros(1, "uint32")
    device.hold()
    for _ in range(2):
        await sched.submit(look, x, grid=1)
        for amount in 1, 2, 4:
            await sched.submit(add, accumulate(x), amount, grid=1)
    await sched.submit(look, x, grid=1)
    await device.holding(9)
    await device.run_newest_first(sched)
    assert device.seen == [[0], [7], [14]]


async def test_one_array_may_be_both_arguments(sched):
    x = await sched.to_device(host(1))
    for _ in range(2):
        await sched.submit(mix, x, x, grid=1)
    assert await values(sched, x) == [121]


async def test_order_beats_priority(narrow, device):
    x = await narrow.zeros(1, "uint32")
    digits = await narrow.to_device(host(1, 2, 3))
    await plug(narrow, device)
    for priority in range(3):
        await narrow.submit(mix, digits[priority:][:1], x, grid=1, priority=priority)
    device.release()
    assert await values(narrow, x) == [123]


async def test_transfers_are_ordered_like_launches(sched, device, start):
    x, y = await sched.to_device(host(1)), await sched.zeros(1, "uint32")
    device.hold()
    await sched.submit(add, x, 1, grid=1)
    await start(sched.copy(y, x))
    await sched.submit(add, x, 1, grid=1)
    download = await start(sched.to_host(y))
    await device.holding(4)
    await device.run_newest_first(sched)
    assert (await download.ended()).result.tolist() == [2]


async def test_after_orders_launches_that_share_nothing(sched, device):
    device.hold()
    first = await sched.submit(mark, 1, grid=1)
    second = await sched.submit(mark, 2, grid=1, after=first)
    third = await sched.submit(mark, 3, grid=1, after=[first, second], priority=3)
    await sched.submit(mark, 4, grid=1, after=(launch for launch in [third]))
    await device.holding(4)
    await device.run_newest_first(sched)
    assert device.marks == [1, 2, 3, 4]


async def test_after_a_finished_launch_waits_for_nothing(sched, device):
    await sched.launch(mark, 2, grid=1, after=await sched.launch(mark, 1, grid=1))
    assert device.marks == [1, 2]


async def test_after_and_drain_wait_for_a_copy_back(sched, device):
    x, seen = np.zeros(LARGE, "uint32"), []
    device.implement("mark", lambda work: seen.append(x[-1]))
    await sched.launch(mark, 1, grid=1, after=await sched.submit(add, x, 1, grid=LARGE))
    launch = await sched.submit(add, x, 1, grid=LARGE)
    await sched.drain()
    assert (seen, x[-1], launch.state) == ([1], 2, "done")


async def test_touches_orders_memory_that_is_no_argument(sched, device):
    x = await sched.zeros(1, "uint32")
    device.hold()
    await sched.submit(mark, 1, grid=1, touches=[x])
    await sched.submit(mark, 2, grid=1, touches=[read(x)])
    await sched.submit(mark, 3, grid=1, touches=[read(x)])
    await sched.submit(mark, 4, grid=1, touches=[x])
    await device.holding(4)
    await device.run_newest_first(sched)
    assert device.marks == [1, 3, 2, 4]


async def test_independent_launches_spread_over_the_streams(open_scheduler, device):
    sched = await open_scheduler(streams=3)
    device.hold()
    for label in range(6):
        await sched.submit(mark, label, grid=1)
    assert len({work.stream for work in await device.holding(6)}) == 3


async def test_a_chain_stays_on_one_stream_and_needs_no_event_wait(sched, device):
    x = await sched.zeros(1, "uint32")
    device.hold()
    for _ in range(10):
        await sched.submit(add, x, 1, grid=1)
    assert len({work.stream for work in await device.holding(10)}) == 1
    assert device.calls["wait"] == 0


async def test_a_launch_is_not_put_behind_its_producers_other_dependent(sched, device):
    x = await sched.zeros(1, "uint32")
    device.hold()
    await sched.submit(add, x, 1, grid=1)
    for _ in range(2):
        await sched.submit(look, x, grid=1)
    producer, *readers = await device.holding(3)
    device.release(producer)
    assert device.ready() == readers


async def test_cooperative_launches_share_one_stream(open_scheduler, device):
    device.capabilities = frozenset({"cooperative"})
    sched = await open_scheduler()
    device.hold()
    attrs = gpusched.LaunchAttributes().cooperative()
    for priority in range(3):
        await sched.submit(mark, 1, grid=1, attrs=attrs, priority=priority)
    assert len({work.stream for work in await device.holding(3)}) == 1


async def test_drain_waits_for_earlier_work_and_not_for_later(sched, device, start):
    device.hold()
    await sched.submit(mark, 1, grid=1)
    drain = await start(sched.drain())
    later = await sched.submit(mark, 2, grid=1)
    earlier, _ = await device.holding(2)
    assert not drain.has_ended
    device.release(earlier)
    await drain.ended()
    assert later.state == "running"


async def test_many_tasks_each_get_their_own_results(open_scheduler):
    sched = await open_scheduler(max_queued=4, max_in_flight=4)
    results = {}

    async def serve(number):
        x = await sched.to_device(host(number))
        await sched.submit(add, x, 1, grid=1, priority=number % 3)
        await sched.launch(mix, host(7), x, grid=1, tenant=number % 2)
        results[number] = await values(sched, x)

    async with anyio.create_task_group() as tasks:
        for number in range(40):
            tasks.start_soon(serve, number)
    assert results == {number: [number * 10 + 17] for number in range(40)}
