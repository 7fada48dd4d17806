"""Each request keeps the promises of a launch."""

import threading
import time

import anyio
import anyio.lowlevel
import numpy as np
import pytest

import gpusched
from batching.support import POISON, Poisoned, firsts, item, outcomes_of, together, while_busy
from gpusched import DependencyFailed, QueueTimeout, SchedulerClosed, Share
from run.support import add, fill, keep_the_loop_busy, mark, plug

pytestmark = pytest.mark.anyio


# Order


@pytest.mark.parametrize("where", ["host", "device"])
async def test_an_item_is_read_after_its_writer_and_holds_up_nobody(sched, device, start, where):
    torch = pytest.importorskip("torch")
    x = item(0) if where == "host" else await sched.zeros(2, "uint32")
    infer = sched.batched(lambda stack: torch.from_dlpack(stack).clone(), max_size=4)
    device.hold()
    await sched.submit(fill, x, 5, grid=2)
    late = await start(infer(x))
    assert firsts([await infer(torch.ones(2))]) == [1]
    device.release()
    assert firsts(await outcomes_of([late])) == [5]


async def test_after_is_waited_for(sched, device, model, start):
    infer = sched.batched(lambda stack: np.array([device.marks]), max_size=1)
    device.hold()
    call = await start(infer(item(1), after=await sched.submit(mark, 7, grid=1)))
    await device.run_newest_first(sched)
    device.release()
    assert firsts(await outcomes_of([call])) == [7]


@pytest.mark.parametrize("is_spoiled_first", [False, True])
async def test_a_spoiled_item_fails_alone(open_scheduler, device, model, start, is_spoiled_first):
    sched = await open_scheduler(max_in_flight=1)
    infer, x = sched.batched(model, max_size=4), await sched.to_device(item(1))
    await plug(sched, device)
    writer = await sched.submit(add, x, 1, grid=2)
    if is_spoiled_first:
        writer.cancel()
    calls = [await start(infer(x)), await start(infer(item(2)))]
    writer.cancel()
    device.release()
    spoiled, other = await outcomes_of(calls)
    assert (type(spoiled), other.tolist()) == (DependencyFailed, [4, 4])
    assert (await infer(x)).tolist() == [2, 2]  # its caller has been told


@pytest.mark.parametrize("ending", ["cancelled", "timed_out"])
async def test_a_request_can_leave_while_it_waits_for_a_launch(sched, device, model, start, ending):
    infer, x = sched.batched(model, max_size=4), await sched.to_device(item(1))
    device.hold()
    await sched.submit(add, x, 1, grid=2)
    call = await start(
        infer(x, tenant="passing", queue_timeout=0.01 if ending != "cancelled" else 60)
    )
    if ending == "cancelled":
        call.cancel()
    await call.ended()
    device.release()
    await sched.drain()
    now = sched.statistics()
    assert (getattr(now, ending), model.batches, "passing" in now.tenants) == (1, [], False)


async def test_an_urgent_request_waits_for_no_batch_of_lower_priority(sched, model, start):
    infer = sched.batched(model, max_size=2)
    await model.busy(start, infer)
    calls = [await start(infer(item(n))) for n in range(1, 6)]
    assert (await infer(item(9), priority=1)).tolist() == [18, 18]
    model.release()
    await outcomes_of(calls)


# Cancellation


@pytest.mark.parametrize("max_size", [8, 3], ids=["waiting", "in a queued batch"])
async def test_a_cancelled_request_never_runs(sched, model, start, max_size):
    infer = sched.batched(model, max_size=max_size)
    await model.busy(start, infer)
    calls = [await start(infer(item(n))) for n in (1, 2, 3)]
    await anyio.wait_all_tasks_blocked()
    calls[0].cancel(calls[0].ways_to_cancel()[-1])
    model.release()  # before that task has run again
    assert firsts((await outcomes_of(calls))[1:]) == [4, 6]
    assert model.batches == [[2, 3]]


async def test_a_batch_that_nobody_wants_leaves_the_queue(sched, model, start):
    infer = sched.batched(model, max_size=2)
    first = await model.busy(start, infer)
    calls = [await start(infer(item(n))) for n in (1, 2)]
    await anyio.wait_all_tasks_blocked()
    for call in calls:
        call.cancel()
    await outcomes_of(calls)
    assert (sched.statistics().queued, sched.statistics().cancelled) == (0, 2)
    model.release()
    await first.ended()
    await sched.drain()
    assert not model.batches


async def test_leaving_a_running_batch_returns_at_once(sched, model, start):
    infer = sched.batched(model, max_size=2)
    running = await model.busy(start, infer)
    running.cancel()
    await running.ended()
    assert running.was_cancelled
    model.release()
    assert (await infer(item(1))).tolist() == [2, 2]


async def test_a_request_in_a_cancelled_scope_is_not_admitted(sched, model):
    infer = sched.batched(model, max_size=1)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await infer(item(1), tenant="passing")
    await sched.drain()
    assert scope.cancelled_caught
    assert (model.batches, list(sched.statistics().tenants)) == ([], [])


# Limits


async def test_each_request_takes_a_place_in_the_queue(open_scheduler, model, start):
    sched = await open_scheduler(max_queued=3)
    infer = sched.batched(model, max_size=8)
    await model.busy(start, infer)
    calls = [await start(infer(item(n))) for n in range(1, 8)]
    assert (sched.statistics().queued, sched.statistics().waiting) == (3, 4)
    calls.pop(0).cancel()
    await anyio.wait_all_tasks_blocked()
    assert (sched.statistics().queued, sched.statistics().waiting) == (3, 3)
    model.release()
    assert firsts(await outcomes_of(calls)) == list(range(4, 16, 2))


async def test_a_tenant_has_only_its_own_places(open_scheduler, model, start):
    sched = await open_scheduler(max_queued_per_tenant=2)
    infer = sched.batched(model, max_size=8)
    requests = [infer(item(n), tenant="a" if n < 5 else "b") for n in range(1, 7)]
    await while_busy(model, start, infer, *requests)
    assert sorted(model.batches[0]) == [1, 2, 5, 6]


async def test_host_items_count_as_staged_bytes(open_scheduler, model, start):
    sched = await open_scheduler(max_staged_bytes=24)
    infer = sched.batched(model, max_size=8)
    await while_busy(model, start, infer, *[infer(item(n)) for n in range(1, 6)])
    assert sorted(model.rows) == [1, 2, 3, 4, 5]
    assert max(map(len, model.batches)) <= 3


async def test_a_retry_needs_no_free_place(open_scheduler, model, start):
    sched = await open_scheduler(max_queued=2)
    infer = sched.batched(model, max_size=8)
    requests = [infer(item(n)) for n in (POISON, 1, 2, POISON, 3)]
    outcomes = await while_busy(model, start, infer, *requests)
    assert [isinstance(outcome, ValueError) for outcome in outcomes] == [1, 0, 0, 1, 0]


# Time


@pytest.mark.parametrize("option", ["queue_timeout", "finish_within"])
@pytest.mark.parametrize("max_size", [8, 2], ids=["waiting", "in a queued batch"])
async def test_a_request_times_out_alone(sched, model, start, option, max_size):
    infer = sched.batched(model, max_size=max_size)
    await model.busy(start, infer)
    patient = await start(infer(item(1)))
    with pytest.raises(QueueTimeout, match=option):
        await infer(item(2), **{option: 0.02})
    model.release()
    await patient.ended()
    assert (model.batches, sched.statistics().timed_out) == ([[1]], 1)


@pytest.mark.parametrize("option", ["queue_timeout", "finish_within"])
@pytest.mark.parametrize("max_size", [8, 2], ids=["waiting", "in a queued batch"])
async def test_a_request_that_times_out_while_the_loop_is_busy_never_runs(
    sched, model, start, option, max_size
):
    infer = sched.batched(model, max_size=max_size)
    await model.busy(start, infer)
    patient, late = await start(infer(item(1))), await start(infer(item(2), **{option: 0.2}))
    await anyio.wait_all_tasks_blocked()
    keep_the_loop_busy(0.2)
    model.release()
    keep_the_loop_busy()  # the call's thread then reaches the batch before the timer rings
    row, error = await outcomes_of([patient, late])
    assert isinstance(error, QueueTimeout) and option in str(error)
    assert (row.tolist(), model.batches, sched.statistics().timed_out) == ([2, 2], [[1]], 1)


@pytest.mark.parametrize("option", ["queue_timeout", "finish_within"])
async def test_a_request_that_times_out_behind_other_work_never_runs(sched, model, start, option):
    infer, gate = sched.batched(model, max_size=8), threading.Event()
    earlier = await sched.submit_call(gate.wait, 10)
    late = await start(infer(item(1), after=earlier, **{option: 0.2}))
    keep_the_loop_busy(0.2)
    gate.set()
    keep_the_loop_busy()
    (error,) = await outcomes_of([late])
    assert isinstance(error, QueueTimeout) and option in str(error)
    assert (model.batches, sched.statistics().timed_out) == ([], 1)


async def test_a_request_that_started_in_time_outlasts_a_failing_neighbour(sched, model):
    def slowly(stack):
        time.sleep(0.2)
        return model(stack)

    infer = sched.batched(slowly, max_size=2, max_wait=1000)
    error, row = await together(infer(item(POISON)), infer(item(1), queue_timeout=0.3))
    assert isinstance(error, Poisoned)
    assert row.tolist() == [2, 2]


async def test_a_request_that_has_started_returns_however_late(sched, model, start):
    infer = sched.batched(model, max_size=8)
    running = await model.busy(start, infer, finish_within=0.2)
    with pytest.raises(QueueTimeout):
        await infer(item(1), finish_within=0.2)
    model.release()
    assert firsts(await outcomes_of([running])) == [0]


async def test_a_request_does_not_miss_its_deadline_waiting_for_company(sched, model):
    infer = sched.batched(model, max_size=8, max_wait=1000)
    assert (await infer(item(1), finish_within=100)).tolist() == [2, 2]


async def test_a_hopeless_request_is_refused_at_once_unless_the_device_is_idle(sched, model, start):
    def slow(stack):
        time.sleep(0.1)
        return model(stack)

    infer = sched.batched(slow, max_size=1)
    for _ in range(2):
        await infer(item(1))
    assert (await infer(item(2), finish_within=0.09)).tolist() == [4, 4]

    await model.busy(start, infer)
    hopeless = infer(item(3), finish_within=0.09)
    with pytest.raises(QueueTimeout, match="finish_within"):
        hopeless.send(None)  # it does not even suspend
    model.release()


# Tenants


async def test_tenants_share_a_batchs_rows_by_weight(open_scheduler, model, start):
    sched = await open_scheduler(tenants={"gold": Share(weight=3)})
    infer = sched.batched(model, max_size=8)
    await model.busy(start, infer)
    flood = [await start(infer(item(1), tenant="flood")) for _ in range(40)]
    gold = [await start(infer(item(2), tenant="gold")) for _ in range(18)]
    model.release()
    await outcomes_of(flood + gold)
    assert 16 <= model.rows[8:32].count(2) <= 18


async def test_a_tenant_with_many_shapes_takes_only_its_turn(sched, model, start):
    infer = sched.batched(model, max_size=1)
    flood = [infer(item(1, length), tenant="flood") for length in range(3, 23)]
    await while_busy(model, start, infer, *flood, infer(item(2), tenant="other"))
    assert model.rows.index(2) <= 3


async def test_time_is_charged_by_row():
    pytest.importorskip("llvmlite")

    def slow(stack):
        time.sleep(0.02)
        return stack

    async with gpusched.Scheduler("cpu", tenants={"a": Share(), "b": Share()}) as sched:
        infer = sched.batched(slow, max_size=4, max_wait=1000)
        began = time.perf_counter()
        for tenants in "abbb", "bbba":
            await together(*[infer(item(1), tenant=tenant) for tenant in tenants])
        a, b = map(sched.statistics().tenants.get, "ab")
        assert b.device_time == pytest.approx(3 * a.device_time)
        assert 0 < a.device_time + b.device_time <= time.perf_counter() - began
        assert [(t.done, t.in_flight, t.queued) for t in (a, b)] == [(2, 0, 0), (6, 0, 0)]


# Draining and closing


@pytest.mark.parametrize("how", ["drain", "aclose"])
async def test_waiting_requests_are_seen_through(sched, model, start, how):
    infer = sched.batched(model, max_size=8, max_wait=1000)
    calls = [await start(infer(item(n))) for n in (1, POISON, 2)]
    await getattr(sched, how)()
    assert [1] in model.batches
    assert [2] in model.batches
    first, bad, second = await outcomes_of(calls)
    assert (firsts([first, second]), type(bad)) == ([2, 4], Poisoned)


async def test_closing_at_once_turns_waiting_requests_away(sched, model, start):
    infer = sched.batched(model, max_size=2)
    running = await model.busy(start, infer)
    calls = [await start(infer(item(n))) for n in (1, 2, 3)]
    closing = await start(sched.aclose(grace=0))
    assert [type(error) for error in await outcomes_of(calls)] == [SchedulerClosed] * 3
    model.release()
    await closing.ended()
    assert (firsts(await outcomes_of([running])), model.batches) == ([0], [])
    with pytest.raises(SchedulerClosed):
        await infer(item(1))
    with pytest.raises(SchedulerClosed):
        sched.batched(model, max_size=2)


@pytest.mark.parametrize("max_wait", [0, 60])
async def test_a_request_that_may_not_wait_goes_only_if_it_can_at_once(
    sched, model, start, max_wait
):
    infer = sched.batched(model, max_size=4, max_wait=max_wait)
    for number in range(1, 20):
        await infer(item(number), queue_timeout=0)
    assert model.batches == [[number] for number in range(1, 20)]
    with pytest.raises(QueueTimeout, match="finish_within"):
        await infer(item(1), finish_within=0)

    await model.busy(start, lambda x: infer(x, queue_timeout=0))
    with pytest.raises(QueueTimeout, match="queue_timeout"):
        await infer(item(1), queue_timeout=0)
    model.release()
