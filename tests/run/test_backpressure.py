"""The queue and the work in flight are bounded, and waiters enter by priority, then in turn."""

import threading

import anyio
import numpy as np
import pytest

from gpusched import QueueFull, QueueTimeout
from gpusched.backend import Observer
from run.support import add, error_of, host, keep_the_loop_busy, kernel, look, mark, plug

pytestmark = pytest.mark.anyio


@pytest.fixture
async def full(open_scheduler, device):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    await plug(sched, device)
    await sched.submit(mark, 0, grid=1)
    return sched


async def test_nowait_is_turned_away_from_a_full_queue(full, device):
    with pytest.raises(QueueFull, match="max_queued of 1"):
        full.submit_nowait(mark, 1, grid=1)
    device.release()
    await full.drain()
    assert (device.marks, full.statistics().turned_away) == ([0], 1)


async def test_waiters_enter_by_priority_then_in_turn(full, device, start):
    calls = [
        await start(full.launch(mark, label, grid=1, priority=priority))
        for label, priority in [(4, 0), (5, 0), (1, 2), (6, -1), (3, 1), (2, 2)]
    ]
    assert full.statistics().waiting == 6
    device.release()
    for call in calls:
        await call.ended()
    assert device.marks == [0, 1, 2, 3, 4, 5, 6]


async def test_a_newcomer_cannot_take_a_waiters_place(open_scheduler, device, start):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    await plug(sched, device)
    queued = await sched.submit(mark, 0, grid=1)
    await start(sched.submit(mark, 1, grid=1))
    queued.cancel()
    with pytest.raises(QueueFull):
        sched.submit_nowait(mark, 2, grid=1)


async def test_a_waiter_holds_no_staging_memory(full, start):
    await start(full.launch(add, host(1), 1, grid=1))
    now = full.statistics()
    assert (now.waiting, now.pinned_bytes, now.device_bytes) == (1, 0, 0)


async def test_a_backlog_stays_in_the_queue(open_scheduler, device):
    sched = await open_scheduler(max_in_flight=40, max_queued=2000)
    device.hold()
    for label in range(2000):
        sched.submit_nowait(mark, label, grid=1)
    now = sched.statistics()
    assert 32 <= now.in_flight <= 40
    assert now.queued == 2000 - now.in_flight
    device.release()
    await sched.drain()
    assert sorted(device.marks) == list(range(2000))


async def test_a_tenant_at_its_limit_holds_up_no_other(open_scheduler, device, start):
    sched = await open_scheduler(max_in_flight=1, max_queued_per_tenant=1)
    await plug(sched, device)
    await sched.submit(mark, 1, grid=1, tenant="a")
    with pytest.raises(QueueFull, match="'a'"):
        sched.submit_nowait(mark, 0, grid=1, tenant="a")
    waiter = await start(sched.launch(mark, 3, grid=1, tenant="a"))
    sched.submit_nowait(mark, 2, grid=1, tenant="b")
    assert sched.statistics().waiting == 1
    device.release()
    await waiter.ended()
    assert device.marks == [1, 2, 3]


async def test_queue_timeout_covers_the_wait_at_the_door(full, device):
    error = await error_of(full.submit(mark, 1, grid=1, queue_timeout=0.001))
    assert isinstance(error, QueueTimeout)
    assert (full.statistics().waiting, full.statistics().timed_out) == (0, 1)


async def test_queue_timeout_covers_loading(sched, device):
    with device.stall("load_module"):
        error = await error_of(sched.launch(kernel("cold"), grid=1, queue_timeout=0.001))
    assert isinstance(error, QueueTimeout)


async def test_queue_timeout_covers_a_transfers_allocation(sched, device):
    with device.stall("allocate"), anyio.fail_after(1):
        error = await error_of(sched.zeros(1, "uint8", queue_timeout=0.001))
    assert isinstance(error, QueueTimeout)


async def test_a_launch_that_times_out_in_the_queue_never_runs(narrow, device):
    await plug(narrow, device)
    patient = await narrow.submit(mark, 1, grid=1, queue_timeout=float("inf"))
    error = await error_of(narrow.launch(mark, 2, grid=1, queue_timeout=0.001))
    assert isinstance(error, QueueTimeout)
    device.release()
    await patient
    await narrow.drain()
    assert (device.marks, narrow.statistics().timed_out) == ([1], 1)


@pytest.mark.parametrize("option", ["queue_timeout", "finish_within"])
@pytest.mark.parametrize("kind", ["launch", "call"])
async def test_work_that_times_out_while_the_loop_is_busy_never_runs(sched, device, kind, option):
    await sched.launch(mark, 0, grid=1)
    gate = threading.Event()
    terms = {option: 0.2, "after": [await sched.submit_call(gate.wait, 10)]}
    if kind == "launch":
        late = await sched.submit(mark, 1, grid=1, **terms)
    else:
        late = await sched.submit_call(device.marks.append, 1, **terms)
    keep_the_loop_busy(0.2)
    gate.set()
    keep_the_loop_busy()  # it then finds both the timer and the gate's end
    error = await error_of(late)
    assert isinstance(error, QueueTimeout) and option in str(error)
    await sched.drain()
    assert (device.marks, sched.statistics().timed_out) == ([0], 1)


@pytest.mark.parametrize("option", ["queue_timeout", "finish_within"])
async def test_a_launch_that_resumes_too_late_never_runs(open_scheduler, device, start, option):
    class Slow(Observer):
        def handed_over(self, scheduler, launch):
            keep_the_loop_busy(0.2)  # the load woke the other task too, and no timer rings first

    sched, cold = await open_scheduler(plugins=[Slow()]), kernel("cold")
    with device.stall("load_module"):
        calls = [await start(sched.launch(cold, grid=1, **{option: 0.2})) for _ in range(2)]
        await anyio.wait_all_tasks_blocked()
    errors = [call.error for call in calls if (await call.ended()).error]
    assert errors and all(isinstance(e, QueueTimeout) and option in str(e) for e in errors)
    assert (sched.statistics().done, sched.statistics().timed_out) == (2 - len(errors), len(errors))


async def test_queue_timeout_does_not_apply_in_flight(narrow, device):
    device.hold()
    launch = await narrow.submit(mark, 1, grid=1, queue_timeout=0)
    await error_of(narrow.launch(mark, 2, grid=1, queue_timeout=0.002))
    device.release()
    assert (await launch).state == "done"


def of_bytes(count):
    return np.zeros(count // 4, "uint32")


async def test_staged_bytes_are_bounded_and_hold_up_no_plain_launch(open_scheduler, device, start):
    sched = await open_scheduler(max_staged_bytes=1000)
    device.hold()
    await sched.submit(look, of_bytes(600), grid=1)
    with pytest.raises(QueueFull, match="max_staged_bytes"):
        sched.submit_nowait(look, of_bytes(600), grid=1)
    waiter = await start(sched.launch(look, of_bytes(600), grid=1))
    assert sched.submit_nowait(mark, 1, grid=1).state == "running"
    assert (sched.statistics().waiting, sched.statistics().pinned_bytes) == (1, 600)
    device.release()
    assert (await waiter.ended()).error is None


async def test_a_request_above_the_staging_limit_goes_alone(open_scheduler, device, start):
    sched = await open_scheduler(max_staged_bytes=1000)
    device.hold()
    await sched.submit(look, of_bytes(400), grid=1)
    large = await start(sched.launch(look, of_bytes(4000), grid=2))
    small = await start(sched.launch(look, of_bytes(400), grid=3))
    assert sched.statistics().waiting == 2
    device.release()
    await large.ended()
    await small.ended()
    assert list(map(len, device.seen)) == [1, 2, 3]


async def test_an_urgent_request_that_fits_passes_one_that_is_saving_up(
    open_scheduler, device, start
):
    sched = await open_scheduler(max_staged_bytes=1000)
    device.hold()
    await sched.submit(look, of_bytes(400), grid=1)
    await start(sched.launch(look, of_bytes(4000), grid=1))
    with anyio.fail_after(1):
        await sched.submit(look, of_bytes(400), grid=1, priority=1)


async def test_a_task_that_only_submits_lets_others_run(open_scheduler, start):
    sched = await open_scheduler(max_queued=100_000)
    other = await start(anyio.sleep(0.001))
    for label in range(100_000):
        await sched.submit(mark, label, grid=1)
        if other.has_ended:
            return
    pytest.fail("the other task never ran")
