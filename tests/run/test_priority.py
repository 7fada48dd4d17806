"""Who goes first: priorities, what they lend to their ancestors, tenants and age."""

import pytest

from run.support import add, host, look, mark, plug

pytestmark = pytest.mark.anyio


async def run_one_by_one(sched, device):
    """The names of the kernels after the plug, in the order in which they were issued."""
    first = len(device.issued)
    device.release()
    await sched.drain()
    return [work.name for work in device.issued[first:] if work.name != "copy"]


async def test_higher_priorities_go_first_and_equals_in_turn(narrow, device):
    await plug(narrow, device)
    for label, priority in [(4, 0), (6, -7), (2, 1), (5, 0), (1, 50), (3, 1)]:
        await narrow.submit(mark, label, grid=1, priority=priority)
    await run_one_by_one(narrow, device)
    assert device.marks == [1, 2, 3, 4, 5, 6]


async def test_room_and_a_stream_are_kept_for_urgent_work(sched, device):
    device.hold()
    for _ in range(500):
        sched.submit_nowait(mark, 0, grid=1)
    backlog = await device.holding(sched.statistics().in_flight)
    urgent = sched.submit_nowait(mark, 1, grid=1, priority=1)
    device.release((await device.holding(len(backlog) + 1))[-1])
    await urgent
    assert device.marks == [1]


async def test_an_urgent_launch_pulls_its_ancestors_past_the_backlog(narrow, device):
    x = await narrow.zeros(1, "uint32")
    await plug(narrow, device)
    await narrow.submit(mark, 1, grid=1, priority=1)
    for _ in range(2):
        await narrow.submit(add, x, 1, grid=1)
    await narrow.submit(look, x, grid=1, priority=2)
    assert await run_one_by_one(narrow, device) == ["add", "add", "look", "mark"]


async def test_urgency_is_lent_through_after(narrow, device):
    await plug(narrow, device)
    await narrow.submit(mark, 3, grid=1, priority=1)
    first = await narrow.submit(mark, 1, grid=1)
    await narrow.submit(mark, 2, grid=1, priority=2, after=first)
    await run_one_by_one(narrow, device)
    assert device.marks == [1, 2, 3]


async def test_urgency_is_lent_through_a_numpy_array(narrow, device):
    x = host(0)
    await plug(narrow, device)
    await narrow.submit(mark, 1, grid=1, priority=1)
    await narrow.submit(add, x, 1, grid=1)
    narrow.submit_nowait(look, x, grid=1, priority=2)
    assert (await run_one_by_one(narrow, device))[0] == "add"


async def test_urgency_is_lent_through_a_cancelled_launch(narrow, device, start):
    x = await narrow.zeros(1, "uint32")
    await plug(narrow, device)
    await narrow.submit(mark, 1, grid=1, priority=1)
    await narrow.submit(add, x, 1, grid=1)
    cancelled = await start(narrow.launch(add, x, 1, grid=1, priority=2))
    await narrow.submit(look, x, grid=1, priority=2)
    cancelled.cancel()
    assert await run_one_by_one(narrow, device) == ["add", "look", "mark"]


async def test_tenants_take_turns_within_a_priority(narrow, device):
    await plug(narrow, device)
    for label in [10, 11, 12, 13, 20, 21, 30]:
        await narrow.submit(mark, label, grid=1, tenant=label // 10)
    await narrow.submit(mark, 1, grid=1, tenant=1, priority=1)
    await run_one_by_one(narrow, device)
    assert device.marks == [1, 10, 20, 30, 11, 21, 12, 13]


async def test_tenants_take_turns_at_the_door(open_scheduler, device, start):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    await plug(sched, device)
    await sched.submit(mark, 0, grid=1)
    calls = [await start(sched.launch(mark, n, grid=1, tenant=n // 10)) for n in (10, 11, 12, 20)]
    device.release()
    for call in calls:
        await call.ended()
    assert device.marks == [0, 10, 20, 11, 12]


async def test_transfers_take_a_priority(narrow, device, start):
    x = await narrow.zeros(1, "uint32")
    await narrow.to_host(x)  # so that the pool has a buffer at hand
    await plug(narrow, device)
    await narrow.submit(mark, 1, grid=1)
    await start(narrow.to_host(x, priority=1))
    device.release()
    await narrow.drain()
    assert [work.name for work in device.issued[-2:]] == ["copy", "mark"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_old_work_is_not_starved(narrow, device):
    await plug(narrow, device)
    old = await narrow.submit(mark, 0, grid=1)
    for _ in range(3):
        await narrow.submit(mark, 1, grid=1, priority=1)
    while old.state == "queued":
        assert len(device.marks) < 50_000
        done = narrow.statistics().done
        await narrow.submit(mark, 1, grid=1, priority=1)
        device.release((await device.holding(1))[0])
        await device.until(lambda done=done: narrow.statistics().done > done)
    assert narrow.statistics().queued >= 3
