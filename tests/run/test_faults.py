"""A sticky error fails every waiter, on every scheduler of the device."""

import anyio
import pytest

import gpusched
from gpusched import DeviceFault, SchedulerClosed
from run.support import Device, add, crash, error_of, host, kernel, mark, plug

pytestmark = pytest.mark.anyio


def devices_of_one_gpu(count):
    class Shared(Device):
        fault_domain = object()

    return [Shared() for _ in range(count)]


async def test_a_fault_fails_waiters_at_every_phase(open_scheduler, device, start):
    sched = await open_scheduler(max_in_flight=1, max_queued=3)
    x = host(1)
    running = await plug(sched, device)
    queued = await sched.submit(add, x, 1, grid=1)
    with device.stall("load_module"), device.stall("allocate"):
        calls = [
            await start(waiter)
            for waiter in [
                running,
                queued,
                sched.submit(add, x, 1, grid=1),  # for its snapshot
                sched.launch(mark, 1, grid=1),  # in the queue
                sched.launch(mark, 2, grid=1),  # at the door
                sched.launch(kernel("cold"), grid=1),
                sched.empty(1 << 16, "uint8"),
                sched.drain(),
            ]
        ]
        device.fault()
        for call in calls:
            await call.ended()
    snapshot = calls.pop(2)
    assert isinstance(snapshot.error or await error_of(snapshot.result), DeviceFault)
    assert [type(call.error) for call in calls] == [DeviceFault] * 7
    assert x.tolist() == [1]


async def test_a_fault_names_the_launches_in_flight_and_has_the_vendors_cause(sched, device):
    await sched.launch(add, host(1), 1, grid=1)
    device.hold()
    await sched.submit(mark, 1, grid=1)
    launch = await sched.submit(crash, grid=1)
    device.release((await device.holding(2))[1])
    error = await error_of(launch)
    assert "In flight: mark, crash." in str(error)
    assert isinstance(error.__cause__, RuntimeError)


async def test_after_a_fault_everything_is_refused_with_it(sched, device):
    x = await sched.zeros(1, "uint32")
    finished = await sched.launch(mark, 1, grid=1)
    await error_of(sched.launch(crash, grid=1))
    issued = len(device.issued)
    for call in [
        sched.launch(mark, 1, grid=1),
        sched.submit(mark, 1, grid=1),
        sched.load(mark),
        sched.empty(1, "uint8"),
        sched.to_host(x),
        sched.drain(),
    ]:
        assert isinstance(await error_of(call), DeviceFault)
    with pytest.raises(DeviceFault):
        sched.submit_nowait(mark, 1, grid=1)
    assert await finished is finished
    assert len(device.issued) == issued


async def test_health_fails_from_then_on_even_after_closing(sched):
    await error_of(sched.launch(crash, grid=1))
    with pytest.raises(DeviceFault):
        sched.check_health()
    await sched.aclose()
    with pytest.raises(DeviceFault):
        sched.check_health()


async def test_a_fault_is_noticed_whichever_call_reports_it(open_scheduler):
    for method in "launch", "copy", "record", "query", "allocate", "load_module":
        sched = await open_scheduler(device := Device())
        device.fail_next(method, DeviceFault(f"seen by {method}"))
        error = await error_of(sched.launch(kernel("cold", "unsigned* x"), host(1), grid=1))
        assert isinstance(error, DeviceFault)
        with pytest.raises(DeviceFault, match=method):
            sched.check_health()


async def test_a_fault_breaks_every_scheduler_of_its_device_and_no_other(open_scheduler, start):
    faulty, busy, idle, late = devices_of_one_gpu(4)
    schedulers = [await open_scheduler(device) for device in (faulty, busy, idle)]
    elsewhere = await open_scheduler()
    bystander = await start(await plug(schedulers[1], busy))
    watcher = await start(schedulers[2].wait_broken())

    await error_of(schedulers[0].launch(crash, grid=1))
    for sched in schedulers:
        with pytest.raises(DeviceFault, match="process must be replaced"):
            sched.check_health()
    for fault in (await bystander.ended()).error, (await watcher.ended()).result:
        assert "crash" in str(fault)
        assert "plug" in str(fault)
    with pytest.raises(DeviceFault, match="crash"):
        await open_scheduler(late)
    assert late.resources() == 0
    await elsewhere.launch(mark, 1, grid=1)


async def test_a_fault_reaches_a_scheduler_on_another_thread(open_scheduler, start):
    here, there = devices_of_one_gpu(2)
    sched = await open_scheduler(here)

    async def wait_there():
        async with gpusched.Scheduler(there) as other:
            return await error_of(await plug(other, there))

    call = await start(anyio.to_thread.run_sync(anyio.run, wait_there))
    await there.holding(1)
    await error_of(sched.launch(crash, grid=1))
    assert isinstance((await call.ended()).result, DeviceFault)


async def test_wait_broken_returns_the_fault_before_or_after_it(sched, start):
    early = await start(sched.wait_broken())
    await sched.launch(mark, 1, grid=1)
    assert not early.has_ended
    await sched.submit(crash, grid=1)
    assert isinstance((await early.ended()).result, DeviceFault)
    assert isinstance(await sched.wait_broken(), DeviceFault)


async def test_wait_broken_ends_when_the_scheduler_closes(sched, start):
    watcher = await start(sched.wait_broken())
    await sched.aclose()
    assert isinstance((await watcher.ended()).error, SchedulerClosed)


async def test_a_fault_ends_a_close_that_is_draining(sched, device, start):
    launch = await plug(sched, device)
    closing = await start(sched.aclose())
    device.fault()
    assert (await closing.ended()).error is None
    assert isinstance(await error_of(launch), DeviceFault)


async def test_a_fault_is_logged_once(sched, device, caplog):
    device.hold()
    for label in range(5):
        await sched.submit(mark, label, grid=1)
    device.fault("a misaligned address")
    await sched.wait_broken()
    assert caplog.text.count("a misaligned address") == 1
