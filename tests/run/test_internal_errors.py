"""No error or cancellation inside the scheduler leaves a waiter hanging, or its health good."""

import asyncio
import contextlib
import itertools
import os
import threading
from concurrent.futures import Future
from functools import partial

import anyio
import numpy as np
import pytest

import gpusched
from gpusched import GpuSchedError
from gpusched.backend import Observer
from run.support import LARGE, Call, Device, add, kernel, mark, plug

PATIENCE = 10


def finishes(main, *args, backend="asyncio"):
    """Run it on a thread, so that even a scheduler which cannot be cancelled fails the test."""
    outcome = Future()

    def run():
        try:
            outcome.set_result(anyio.run(main, *args, backend=backend))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(PATIENCE)


@pytest.fixture(params=["asyncio", "trio"])
def backend(request):
    return request.param


# The usual way to shut asyncio down: cancel every other task, wait for them, and close.

REQUESTS = {  # each with the backend call that a worker thread is in at that moment
    "staging": ("allocate", lambda s: s.launch(add, np.zeros(LARGE, "uint32"), 1, grid=1)),
    "upload": ("allocate", lambda s: s.to_device(np.zeros(LARGE, "uint32"))),
    "allocation": ("allocate", lambda s: s.empty(LARGE, "uint32")),
    "load": ("load_module", lambda s: s.load(kernel("cold"))),
    "first launch": ("load_module", lambda s: s.launch(kernel("cold"), grid=1)),
    "launch": ("launch", lambda s: s.launch(mark, 1, grid=1)),
}


async def cancel_all_other_tasks():
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


@pytest.mark.parametrize("name", REQUESTS)
def test_cancelling_every_task_leaves_a_scheduler_that_works_and_closes(name):
    (method, request), device = REQUESTS[name], Device()

    async def main():
        async with gpusched.Scheduler(device) as sched:
            await sched.load(add)
            await sched.load(mark)
            with device.stall(method):
                before, task = device.calls[method], asyncio.create_task(request(sched))
                await device.until(lambda: device.calls[method] > before)
                await cancel_all_other_tasks()
            assert task.cancelled()
            await request(sched)
            sched.check_health()

    finishes(main)
    assert device.resources() == 0


@pytest.mark.parametrize("method", ["open", "destroy_stream"])
def test_cancelling_every_task_while_it_opens_or_closes_leaves_nothing(method):
    device = Device()

    async def serve():
        async with gpusched.Scheduler(device) as sched:
            await sched.launch(mark, 1, grid=1)

    async def main():
        with device.stall(method):
            task = asyncio.create_task(serve())
            await device.until(lambda: device.calls[method])
            shutdown = asyncio.all_tasks() - {asyncio.current_task()}
            for each in shutdown:
                each.cancel()
        await asyncio.gather(task, *shutdown, return_exceptions=True)
        await device.until(lambda: device.calls["close"])

    finishes(main)
    assert device.resources() == 0


# A user's object that misbehaves once it has been admitted


class Fickle:
    """A tenant that is well behaved until it is told otherwise."""

    hash = staticmethod(lambda: 1)

    def __hash__(self):
        return self.hash()


@pytest.mark.parametrize(
    "later_hash",
    [lambda: 2, itertools.count().__next__, lambda: 1 // 0],
    ids=["new", "any", "none"],
)
@pytest.mark.parametrize("limit", [None, 1])
def test_a_tenant_whose_hash_changes_harms_nobody(backend, later_hash, limit):
    async def main():
        device, tenant = Device(), Fickle()
        async with gpusched.Scheduler(device, max_in_flight=1, max_queued_per_tenant=limit) as s:
            await plug(s, device)
            await s.submit(mark, 1, grid=1, tenant=tenant)
            other = await s.submit(mark, 2, grid=1, tenant="other")
            tenant.hash = later_hash
            device.release()
            await other
            await s.drain()
            s.check_health()
            assert s.statistics().queued == 0
        assert sorted(device.marks) == [1, 2]

    finishes(main, backend=backend)


def test_an_observer_that_raises_a_cancellation_harms_nobody(backend):
    class Interrupted(Observer):
        def finished(self, scheduler, launch):
            raise asyncio.CancelledError

    async def main():
        device = Device()
        async with gpusched.Scheduler(device, max_in_flight=1, plugins=[Interrupted()]) as sched:
            await plug(sched, device)
            launches = [await sched.submit(mark, label, grid=1) for label in range(3)]
            device.release()
            for launch in launches:
                await launch
            sched.check_health()

    finishes(main, backend=backend)


# A plugin's pump with a bug in it


class BuggyPump:
    """It finishes nothing until it is told to, and then `bug` strikes."""

    name = "buggy"

    def __init__(self):
        self._tickets, self._finished = itertools.count(1), []
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._reader, False)

    def strike(self, bug):
        self._finished = [12345] if bug == "an unknown ticket" else [1]
        if hasattr(self, bug):
            setattr(self, bug, lambda *_: 1 // 0)
        os.write(self._writer, b"!")

    def submit(self, stream, commands, waits, producers):
        return next(self._tickets)

    def poll(self):
        finished, self._finished = self._finished, []
        return finished

    def rest(self):
        with contextlib.suppress(BlockingIOError):
            os.read(self._reader, 1)
        return not self._finished

    def failure(self):
        return None

    def device_time(self, ticket):
        return None

    def fileno(self):
        return self._reader

    def close(self):
        os.close(self._reader)
        os.close(self._writer)


@pytest.mark.parametrize("bug", ["submit", "poll", "rest", "failure", "an unknown ticket"])
def test_an_error_in_the_engine_breaks_the_scheduler_for_every_waiter(backend, bug):
    device, pump = Device(), BuggyPump()
    device.create_pump = lambda timing: pump

    async def main():
        async with (
            gpusched.Scheduler(device, max_in_flight=1, max_queued=3) as sched,
            anyio.create_task_group() as tasks,
        ):
            launch = partial(sched.launch, mark, 1, grid=1)
            await sched.submit(mark, 0, grid=1)
            handle = await sched.submit(mark, 0, grid=1)
            waits = [handle, launch(), launch(), launch(), launch()]
            waiters, broken, drain = (
                [*map(Call, waits)],
                Call(sched.wait_broken()),
                Call(sched.drain()),
            )
            for each in *waiters, broken, drain:
                await tasks.start(each.run)
            await device.until(lambda: sched.statistics().waiting == 2)

            pump.strike(bug)
            for each in waiters:
                assert isinstance((await each.ended()).error, GpuSchedError)
            await drain.ended()
            assert isinstance((await broken.ended()).result, GpuSchedError)
            with pytest.raises(GpuSchedError):
                sched.check_health()
            with pytest.raises(GpuSchedError):
                await launch()

    finishes(main, backend=backend)


@pytest.mark.parametrize("method", ["query", "record"])
def test_a_raw_error_from_the_backend_reaches_the_waiter(backend, method):
    async def main():
        async with gpusched.Scheduler(device := Device()) as sched:
            await sched.load(mark)
            device.fail_next(method, ZeroDivisionError("a bug"))
            with pytest.raises(GpuSchedError, match="a bug"):
                await sched.launch(mark, 1, grid=1)

    finishes(main, backend=backend)
