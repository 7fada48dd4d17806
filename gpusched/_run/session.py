"""An open scheduler's parts, and the ways in which they come to an end."""

from __future__ import annotations

import logging
import time
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, Protocol

from .._describe.errors import DeviceFault, GpuSchedError, SchedulerClosed, renewed
from .._graphed.streams import is_captured_by_another
from .._guard.arrays import Place
from .._plan.capacity import Capacity
from .._plan.graph.graph import Graph
from ..backend import Capability
from . import process, statistics
from .aio.future import Future
from .aio.loops import Loop, current_loop
from .aio.workers import Threads, Workers
from .calls.thread import CallThread
from .client import Client
from .closing import Closing, Stages, Until
from .device.loader import Loader
from .device.opening import OpenDevice
from .device.quiet import QuietMoments
from .dispatching import dispatcher_for, open_accounts
from .engine.engine import Engine
from .engine.failure import closed_before
from .engine.reporting import Reporter
from .engine.runners import THREADS as CALL_THREADS
from .foreign import ForeignWaits
from .memory.array import Home
from .memory.exports import follow_default_stream
from .memory.memory import Memory
from .settings import Settings
from .submit.admission import Admission
from .submit.calls import CallRequest
from .submit.compose import Composer
from .submit.direct import DirectLauncher
from .submit.graphed import GraphedCalls
from .submit.waiting import Waiting

logger = logging.getLogger("gpusched")

LAST_CHANCE = 1.0
"""How many seconds closing waits for work in flight, once it has stopped being patient."""
TEARDOWN_PATIENCE = 5.0
MOST_NAMED = 8


class HeldRequests(Protocol):
    """A batcher's requests, which are admitted work that the engine has not seen yet."""

    def drain(self) -> Future[None]:
        """Done when all that have been admitted so far have ended."""

    def close(self, error: GpuSchedError) -> None:
        """Give `error` to those that the engine does not have."""


class Session:
    def __init__(
        self,
        owner: object,
        device: OpenDevice,
        loop: Loop,
        workers: Workers,
        idle_threads: list[Threads],
        settings: Settings,
    ) -> None:
        chosen = device.chosen
        self.backend = backend = chosen.backend
        self.device_info = info = chosen.device
        self.loop = loop
        self.workers = workers
        self._device = device

        is_gpu = Capability.GPU in backend.capabilities
        self.place = place = Place(
            settings.device,
            is_gpu,
            backend.name,
            backend.pointer_info,
            partial(is_captured_by_another, backend.is_capturing),
            backend.is_foreign,
            backend.encode_tensor_map,
            getattr(device.pump, "copies_rows", False),
        )
        self._call_threads = [
            CallThread(t, backend, place, device.sizes, settings.sync_policy) for t in idle_threads
        ]
        graph, accounts = Graph(), open_accounts(settings)
        dispatcher, timekeeper = dispatcher_for(device, graph, accounts, loop, settings)
        self.dispatcher = dispatcher
        self.engine = engine = Engine(
            graph,
            accounts,
            dispatcher,
            timekeeper,
            Capacity(
                settings.max_queued, settings.max_queued_per_tenant, settings.max_staged_bytes
            ),
            device.pump,
            loop,
            workers,
            self._call_threads,
            Reporter(owner, chosen.plugins.observers(), settings.timing),
            self._on_fault,
            self.on_bug,
        )
        engine.capacity.evens_places = timekeeper is not None
        self._quiet = quiet = QuietMoments(loop)
        if timekeeper is not None and is_gpu:
            quiet.start(timekeeper.dispatcher.stalls, engine.review)
        self.client = client = Client(engine, loop, place)
        home = Home(place, client.check_written, partial(follow_default_stream, backend))
        self.memory = Memory(backend, loop, workers, home, settings.memory_limit, info.total_memory)
        self.memory.pinned.quiet_moment = quiet.wait
        self.loader = Loader(chosen, place, loop, workers, engine.drains.begin, quiet.wait)
        self._composer = Composer(self.loader, self.memory, place, info)
        self.admission = Admission(client, self._composer, loop)
        self.waiting = Waiting(
            self.admission,
            engine,
            self.loader,
            self.memory,
            loop,
            workers,
            place,
            device.import_stream,
        )

        self.foreign = ForeignWaits(
            client, engine.tickets, device.pump, loop, place, device.import_stream
        )
        for thread in self._call_threads:
            thread.launch = DirectLauncher(thread, self.loader, self.memory, place, info).launch

        self.graphed = GraphedCalls(
            device, place, self.memory, settings.memory_limit, home, workers, quiet.wait
        )

        self.batchers: weakref.WeakSet[HeldRequests] = weakref.WeakSet()
        self.fault: DeviceFault | None = None
        self.broken: Future[DeviceFault] = Future(loop)
        self._closing = Closing(loop)
        self._has_bug = False

        workers.attached = backend.attached
        workers.on_error = self._on_worker_error
        workers.on_bug = self.on_bug
        self._stop_watching = loop.watch(device.pump.fileno(), engine.visit)
        process.register(self)

    @property
    def fault_domain(self) -> Hashable:
        return self.backend.fault_domain

    def statistics(self) -> statistics.Statistics:
        return statistics.gather(self.engine, self.memory, self._device.pump.name)

    def check_health(self, stalled_after: float | None) -> None:
        """For any thread. It does not wait for news of another scheduler's fault to arrive."""
        error = process.fault_beside(self.fault_domain) or self.engine.refusal
        if error is not None:
            raise renewed(error)
        try:
            if not self.client.affinity.is_forked:
                self.backend.check_device()  # an idle scheduler hears nothing of others' kernels
        except DeviceFault as cause:
            self.loop.call_from_anywhere(partial(self._on_fault, cause))
            raise self._explained(cause, self.names_in_flight()) from cause.__cause__ or cause
        if stalled_after is not None:
            statistics.check_progress(self.engine.ledger, stalled_after)

    def call_request(self, function: object, args: tuple[Any, ...], touches: object) -> object:
        request = self.graphed.request(function, args, touches)
        if request is not None:
            return request
        self.client.check_open()
        return CallRequest(function, args, touches, self.place, self.backend.runs_calls)

    async def drain(self) -> None:
        self.client.check_thread()
        if self.engine.is_halted:
            self.check_health(None)
        held = [batcher.drain() for batcher in self.batchers]
        await self.engine.drains.wait()
        for drained in held:
            await drained.result()

    def _refuse_all(self, error: GpuSchedError) -> None:
        self.engine.refuse_all(error)
        self.memory.stop_tidying()
        self.loader.stop_unloading()
        self._quiet.stop()

    # Breaking

    def names_in_flight(self) -> list[str]:
        return [op.name for op in statistics.in_flight(self.engine.ledger)]

    def break_soon(self, fault: DeviceFault) -> None:
        self.loop.call_from_anywhere(partial(self._break, fault))

    def _on_worker_error(self, error: GpuSchedError) -> None:
        if isinstance(error, DeviceFault):
            self._on_fault(error)

    def _on_fault(self, cause: DeviceFault) -> None:
        if self.engine.is_halted:
            return
        domain = self.fault_domain
        members = [self] if domain is None else process.members_of(domain)
        names = [name for member in members for name in member.names_in_flight()]
        fault = self._explained(cause, names)
        if domain is not None:
            fault = process.record_fault(domain, fault)

        logger.error("%s", fault)
        self._break(fault)
        for member in members:
            member.break_soon(fault)

    def _explained(self, cause: DeviceFault, names: list[str]) -> DeviceFault:
        remedy = (
            "Open a new scheduler."
            if self.fault_domain is None
            else "CUDA cannot recover from this, so the process must be replaced."
        )
        fault = DeviceFault(
            f"The device faulted: {str(cause).rstrip('.')}. In flight: {_listed(names)}. {remedy}"
        )
        fault.__cause__ = cause.__cause__ or cause
        return fault

    def on_bug(self, bug: BaseException) -> None:
        """The device may be well, but what is running on it is no longer known."""
        self._has_bug = True
        fault = DeviceFault(
            f"The scheduler has broken on an internal error ({type(bug).__name__}), and can run "
            "nothing more. Open a new one. If neither an interrupt nor a plugin caused this, it is "
            "a bug in gpusched."
        )
        fault.__cause__ = bug
        self._break(fault)
        logger.error("%s", fault, exc_info=bug)
        if isinstance(bug, KeyboardInterrupt | SystemExit):
            raise bug

    def _break(self, fault: DeviceFault) -> None:
        if self.engine.is_halted:
            return
        self.fault = fault
        self.broken.finish(fault)
        self.workers.turn_waiters_away(fault)
        self._stop_watching()
        self._refuse_all(fault)
        self.foreign.fail_all(fault)
        self.engine.halt(fault, lambda op: fault)
        for batcher in list(self.batchers):
            batcher.close(fault)

    # Closing

    async def close(self, grace: float | None) -> None:
        self.client.check_thread()
        if not self._closing.has_begun:
            if self.fault is None:
                self._refuse_all(SchedulerClosed("The scheduler has been closed."))
            self._closing.begin(self._stages_of_closing())
        await self._closing.wait(grace)

    def _stages_of_closing(self) -> Stages:
        engine, workers = self.engine, self.workers
        for drained in [batcher.drain() for batcher in self.batchers]:
            yield Until([drained, self._closing.out_of_patience])
        yield Until([engine.drains.begin(), self._closing.out_of_patience])
        for batcher in list(self.batchers):
            batcher.close(SchedulerClosed("The scheduler was closed before this request ran."))
        engine.close_queue()
        yield Until([engine.drains.begin()], LAST_CHANCE)

        closed = SchedulerClosed("The scheduler has been closed.")
        self._stop_watching()
        engine.halt(closed, lambda op: closed_before(op, "it was seen to finish"))
        workers.turn_waiters_away(closed)
        self.foreign.fail_all(closed)
        for thread in self._call_threads:
            thread.stop()
        self._composer.forget_batches()
        yield Until([idle := workers.idle()], LAST_CHANCE)

        process.forget(self)
        workers.attached = nullcontext  # a faulted device may refuse to be attached
        torn_down = workers.start(partial(self._tear_down, idle.is_done))
        workers.stop()
        yield Until([torn_down], TEARDOWN_PATIENCE)

        if torn_down.error is not None and self.fault is None:
            name = self.backend.name
            logger.warning("The %s backend did not close cleanly: %s", name, torn_down.error)
        self.client.is_closed = True
        self.broken.finish(None, SchedulerClosed("The scheduler was closed, unbroken."))
        engine.reporter.tell("closed")

    def _tear_down(self, workers_are_idle: bool) -> None:
        """Blocks. If anything may still be using the memory, all of it is leaked instead."""
        has_stopped = False
        workers_are_idle &= all(thread.join(LAST_CHANCE) for thread in self._call_threads)
        try:
            self._device.pump.close()
            with self.backend.attached():
                is_idle = not (self.engine.ledger.flights or self._has_bug)
                has_stopped = is_idle or self.backend.abort()
        finally:
            if not (has_stopped and workers_are_idle):
                process.leak(self)
        if not (has_stopped and workers_are_idle):
            if self.fault is None:
                logger.warning("Closed with work still running. Its memory will never be freed.")
            return

        self.engine.let_go()
        try:
            with self.backend.attached():
                for thread in self._call_threads:
                    thread.close()
                self.graphed.close()
                self.loader.close()
                self.memory.close()
        finally:
            self._device.close()

    # The process

    def note_fork(self) -> None:
        self.client.affinity.is_forked = True

    def close_at_exit(self) -> None:
        """The program never closed its scheduler, and the event loop is gone."""
        process.leak(self)
        pump, unfinished = self._device.pump, set(self.engine.ledger.flights)
        deadline = time.monotonic() + LAST_CHANCE
        while unfinished and pump.failure() is None and time.monotonic() < deadline:
            time.sleep(0.001)
            unfinished.difference_update(pump.poll())
        pump.close()
        if unfinished:
            with suppress(GpuSchedError), self.backend.attached():
                self.backend.abort()


def _listed(names: list[str]) -> str:
    counted = [name if n == 1 else f"{name} x{n}" for name, n in Counter(names).items()]
    more = f" and {len(counted) - MOST_NAMED} more" if len(counted) > MOST_NAMED else ""
    return ", ".join(counted[:MOST_NAMED]) + more or "nothing of gpusched's"


async def open_session(
    owner: object, open_device: Callable[[], OpenDevice], settings: Settings
) -> Session:
    loop = current_loop()
    workers = Workers(loop)
    call_threads = [Threads("gpusched-call") for _ in range(CALL_THREADS)]

    def open_all() -> OpenDevice:
        workers.start_the_rest()
        for thread in call_threads:
            thread.start(1)
        return open_device()

    def undo() -> None:
        if opening.error is None:
            workers.start(opening.value.close)
        workers.stop()
        for thread in call_threads:
            thread.stop()

    opening = workers.start(open_all)
    try:
        return Session(owner, await opening.result(), loop, workers, call_threads, settings)
    except BaseException:
        if opening.is_done:  # the loop may be about to end
            undo()
        else:
            opening.then(undo)
        raise
