"""A call keeps the promises of a launch."""

import asyncio

import anyio
import anyio.lowlevel
import pytest

import gpusched
from calls.support import adding, on_the_host, streamed
from gpusched import DependencyFailed, DeviceFault, GpuSchedError, QueueTimeout, SchedulerClosed
from gpusched.backend import Observer
from run.support import add, error_of, fill, host, look, mark, mix, plug, values

pytestmark = pytest.mark.anyio


async def test_it_takes_its_place_among_launches(sched, device):
    x, digits = await sched.zeros(1, "uint32"), await sched.zeros(1, "uint32")
    device.hold()
    for amount in 1, 2:
        await sched.submit(add, x, 1, grid=1)
        await sched.submit_call(adding(amount), x)
        await sched.submit(mix, x, digits, grid=1)
    await device.run_newest_first(sched)
    device.release()
    assert await values(sched, digits) == [25]


@streamed
async def test_it_starts_once_its_predecessors_are_on_the_device_and_follows_them_there(
    sched, device
):
    x = await sched.zeros(1, "uint32")
    device.hold()
    await sched.submit(fill, x, 1, grid=1)
    call = await sched.submit_call(adding(1), x)
    await sched.submit(look, x, grid=1)
    first, inside, last = await device.holding(3)
    for work in first, inside, last:
        assert device.ready() == [work]
        assert (call.state == "done") <= (work is last)
        device.release(work)
    await sched.drain()
    assert device.seen == [[2]]


@on_the_host
async def test_elsewhere_it_starts_once_they_have_finished(sched, device):
    x = await sched.zeros(1, "uint32")
    device.hold()
    earlier = [await sched.submit(fill, x, 1, grid=1), await sched.submit(mark, 1, grid=1)]
    calls = [
        await sched.submit_call(lambda _: device.issued[-2].has_run, x),
        await sched.submit_call(lambda: device.issued[-1].has_run, after=earlier[1]),
    ]
    await device.holding(2)
    await sched.call(int)
    device.release()
    assert [(await call).result for call in calls] == [True, True]


async def test_a_host_array_is_passed_once_earlier_work_has_written_it_back(sched, device):
    x = host(1)
    device.hold()
    await sched.submit(add, x, 1, grid=1)
    call = await sched.submit_call(lambda x: x.__imul__(10).tolist(), x)
    reader = sched.submit_nowait(look, x, grid=1)
    await sched.call(int)
    device.release()
    assert (await call).result == [20]
    await reader
    assert device.seen == [[20]]


@streamed
async def test_it_does_not_run_if_the_driver_refuses_its_predecessor(sched, device):
    x, ran = await sched.zeros(1, "uint32"), []
    device.fail_next("launch", GpuSchedError("no"))
    with device.stall("launch"):
        await sched.submit(fill, x, 1, grid=1)
        call = await sched.submit_call(ran.append, x)
    assert isinstance(await error_of(call), DependencyFailed)
    assert not ran
    assert await sched.call(int) == 0


async def test_calls_behind_a_blocked_one_stay_queued_and_can_be_stopped(sched, gate):
    wait, ran = gate(), []
    first = await sched.submit_call(wait)
    await wait.entered()
    cancelled, kept = [await sched.submit_call(ran.append, name) for name in ("cancelled", "kept")]
    assert (cancelled.state, sched.statistics().queued) == ("queued", 2)
    assert (first.cancel(), cancelled.cancel()) == (False, True)
    assert isinstance(
        await error_of(sched.call(ran.append, "late", queue_timeout=0.01)), QueueTimeout
    )
    wait.open()
    await kept
    assert ran == ["kept"]


async def test_a_blocked_call_holds_up_only_its_dependents_and_lesser_calls(narrow, device, gate):
    x, waits = await narrow.zeros(1, "uint32"), [gate() for _ in range(3)]
    for wait, priority in zip(waits, (0, 5, 6), strict=True):
        await narrow.submit_call(wait, x if not priority else None, priority=priority)
        await wait.entered()
    dependent = await narrow.submit(look, x, grid=1)
    await narrow.launch(mark, 1, grid=1, priority=-1)  # so it takes no room in the window
    assert [await narrow.call(int, p, priority=p) for p in (1, 7)] == [1, 7]
    assert dependent.state == "queued"
    for wait in waits:
        wait.open()
    await dependent


async def test_a_crowd_of_calls_runs_in_order_when_the_device_is_shared_by_time(
    open_scheduler, device
):
    device.runs_in_real_time = True
    sched, order = await open_scheduler(), []
    arrays = [await sched.zeros(1, "uint32") for _ in range(4)]
    for index in range(200):
        await sched.submit_call(adding(1), arrays[index % 4], tenant=index % 3)
        await sched.submit(add, arrays[index % 4], 1, grid=1, priority=index % 2)
        await sched.submit_call(order.append, index)
    assert [await values(sched, array) for array in arrays] == [[100]] * 4
    await sched.drain()
    assert order == list(range(200))


async def test_tenants_take_turns_at_the_thread(sched, gate):
    wait, order = gate(), []
    await sched.submit_call(wait)
    await wait.entered()
    for tenant in "aaaaabbb":
        await sched.submit_call(order.append, tenant, tenant=tenant)
    wait.open()
    await sched.drain()
    assert "".join(order) == "aabababa"


async def test_urgent_work_hurries_a_call_that_it_needs(sched, gate):
    wait, x = gate(), await sched.zeros(1, "uint32")
    await sched.submit_call(wait)
    await wait.entered()
    for _ in range(3):
        await sched.submit_call(int)
    await sched.submit_call(adding(4), x)
    assert (await sched.to_host(x, priority=1)).tolist() == [4]
    wait.open()


async def test_a_caller_that_leaves_a_started_call_frees_nothing_under_it(sched, gate, start):
    wait, box = gate(), [await sched.zeros(1, "uint32")]
    caller = await start(sched.call(wait, box[0]))
    await wait.entered()
    caller.cancel()
    assert (await caller.ended()).was_cancelled
    box.pop().release()
    assert sched.statistics().device_bytes == 4
    wait.open()
    await sched.drain()
    assert sched.statistics().device_bytes == 0


async def test_a_cancelled_caller_leaves_a_queued_call_unmade(narrow, device, start):
    ran = []
    await plug(narrow, device)
    caller = await start(narrow.call(ran.append, 1))
    caller.cancel()
    await caller.ended()
    device.release()
    await narrow.drain()
    assert not ran


async def test_a_fault_reaches_every_call(sched, device, gate):
    wait = gate()
    await plug(sched, device)
    calls = [await sched.submit_call(wait) for _ in range(4)]
    await wait.entered()
    device.fault()
    for call in calls:
        assert isinstance(await error_of(call), DeviceFault)
    wait.open()


async def test_closing_waits_for_a_function_and_frees_nothing_under_one_that_is_stuck(
    sched, device, gate, monkeypatch
):
    monkeypatch.setattr("gpusched._run.session.LAST_CHANCE", 0.01)
    wait, ran, x = gate(), [], await sched.zeros(1, "uint32")
    stuck, queued = await sched.submit_call(wait, x), await sched.submit_call(ran.append, 1)
    await wait.entered()
    with pytest.raises(gpusched.DeviceStalled, match="Gate"):
        sched.check_health(stalled_after=0)
    await sched.aclose(grace=0)
    assert [type(await error_of(call)) for call in (stuck, queued)] == [SchedulerClosed] * 2
    assert not device.calls["free"]
    wait.open()
    assert not ran


async def test_a_closed_scheduler_leaves_nothing_of_its_calls(sched, device):
    await sched.call(adding(1), await sched.zeros(1, "uint32"))
    await sched.aclose()
    assert device.resources() == 0


async def test_using_its_own_scheduler_raises_and_does_not_deadlock(sched):
    x, token = await sched.zeros(1, "uint32"), anyio.lowlevel.current_token()
    ways = [
        lambda x: sched.submit_nowait(mark, 1, grid=1),
        lambda x: anyio.from_thread.run(sched.to_host, x, token=token),
        lambda x: anyio.from_thread.run(sched.drain, token=token),
    ]
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        loop = asyncio.get_running_loop()
        ways.append(lambda x: asyncio.run_coroutine_threadsafe(sched.to_host(x), loop).result())
    for way in ways:
        with anyio.fail_after(10):
            assert "inside one of its own calls" in str(await error_of(sched.call(way, x)))


async def test_observers_see_it(open_scheduler):
    class Recorder(Observer):
        def handed_over(self, scheduler, launch):
            records.append(launch)

        finished = handed_over

    records = []
    sched = await open_scheduler(plugins=[Recorder()])
    await sched.call(sorted, [], tenant="a")
    assert [(r.name, r.state, r.tenant) for r in records] == [
        ("sorted", "running", "a"),
        ("sorted", "done", "a"),
    ]
    assert records[0].stream == records[1].stream is not None


# wait_for


@streamed
async def test_wait_for_ends_with_what_a_stream_held_and_holds_up_nothing(narrow, device, start):
    theirs = device.create_stream()
    device.hold()
    device.zero(theirs, device.allocate(4), 4)
    (pending,) = device.unfinished()
    waiter = await start(narrow.wait_for(theirs))
    launch = await narrow.submit(mark, 1, grid=1)
    device.release((await device.holding(2))[-1])
    await launch
    await narrow.drain()
    assert not waiter.has_ended
    device.release(pending)
    assert (await waiter.ended()).error is None


@streamed
async def test_wait_for_takes_an_event_and_ends_on_a_fault(sched, device, start):
    class Event:
        ptr = device.create_event()

    theirs = device.create_stream()
    await sched.wait_for(Event())
    device.hold()
    device.zero(theirs, device.allocate(4), 4)
    device.record(theirs, Event.ptr)
    left, waiter = await start(sched.wait_for(Event())), await start(sched.wait_for(Event()))
    left.cancel()
    assert (await left.ended()).was_cancelled
    device.fault()
    assert isinstance((await waiter.ended()).error, DeviceFault)


async def test_wait_for_refuses_what_it_cannot_wait_for(sched, device):
    assert "stream or event" in str(await error_of(sched.wait_for("stream")))
    if not device.runs_calls:
        assert isinstance(await error_of(sched.wait_for(7)), gpusched.UnsupportedFeature)
