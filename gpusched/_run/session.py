"""An open scheduler's parts, and the ways in which they come to an end."""

from __future__ import annotations

import time
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

import anyio

from .._describe.errors import DeviceFault, GpuSchedError, SchedulerClosed, renewed
from .._guard.arrays import Place
from .._plan.door import Door
from .._plan.planner import Planner
from ..backend import Capability
from . import followers, process
from .composer import Composer
from .device import OpenDevice
from .engine import Engine
from .intake import Intake
from .loader import Loader
from .lobby import Lobby
from .loops import Loop
from .memory import Memory
from .op import Op
from .options import Settings
from .reporting import Reporter, logger
from .workers import Job, Workers

if TYPE_CHECKING:
    from .scheduler import Scheduler

LAST_CALL = 1.0
"""How many seconds closing waits for work in flight, once it has stopped being patient."""
TEARDOWN_PATIENCE = 5.0
MOST_NAMED = 8


class Session:
    def __init__(
        self, owner: Scheduler, device: OpenDevice, loop: Loop, workers: Workers, settings: Settings
    ) -> None:
        chosen = device.chosen
        self.backend = backend = chosen.backend
        self.device_info = chosen.device
        self.loop = loop
        self.workers = workers
        self.import_stream = device.import_stream
        self._device = device

        is_gpu = Capability.GPU in backend.capabilities
        self.place = place = Place(
            settings.device, is_gpu, backend.name, backend.pointer_info, backend.is_capturing
        )
        self.memory = Memory(backend, loop, workers, settings.memory_limit)
        self.loader = Loader(chosen, place, workers)
        self.engine = engine = Engine(
            Planner(device.streams, settings.max_in_flight),
            Door(settings.max_queued, settings.max_queued_per_tenant, settings.max_staged_bytes),
            device.pump,
            loop,
            workers,
            Reporter(owner, chosen.plugins.observers(), settings.timing),
            self._on_fault,
            self._on_idle,
        )
        composer = Composer(self.loader, self.memory, place, chosen.device)
        lobby = Lobby(engine, composer, self.loader, workers, place, device.import_stream)
        self.intake = Intake(engine, composer, lobby)

        self.fault: DeviceFault | None = None
        self.broken: Job[DeviceFault] = Job(loop)
        self.closed: Job[None] = Job(loop)
        self._patience: anyio.CancelScope | None = None
        self._is_unloading = False

        workers.attached = backend.attached
        workers.on_error = self._on_worker_error
        self._stop_watching = loop.watch(device.pump.fileno(), engine.visit)
        process.register(self)

    def _on_idle(self) -> None:
        def unloaded(*_: object) -> None:
            self._is_unloading = False

        if self.loader.unused and not self._is_unloading and self.engine.refusal is None:
            self._is_unloading = True
            self.workers.start(self.loader.unload_unused, unloaded)

    def _refuse_all(self, error: GpuSchedError) -> None:
        self.engine.refusal = error
        self.memory.stop_tidying()
        for waiter in self.engine.at_door.values():
            waiter.wake()

    # Faults

    def _on_worker_error(self, error: GpuSchedError) -> None:
        if isinstance(error, DeviceFault):
            self._on_fault(error)

    def _on_fault(self, cause: DeviceFault) -> None:
        if self.engine.is_halted:
            return
        domain = self.backend.fault_domain
        sessions = [self] if domain is None else process.sessions_in(domain)
        # Copying a dict is atomic, so those of schedulers on other threads can be read too.
        names = [
            op.name for s in sessions for op in s.engine.flights.copy().values() if op.is_counted
        ]
        remedy = (
            "Open a new scheduler."
            if domain is None
            else "CUDA cannot recover from this, so the process must be replaced."
        )
        fault = DeviceFault(
            f"The device faulted: {str(cause).rstrip('.')}. In flight: {_listed(names)}. {remedy}"
        )
        fault.__cause__ = cause.__cause__ or cause
        if domain is not None:
            fault = process.record_fault(domain, fault)

        logger.error("%s", fault)
        self._break(fault)
        for session in sessions:
            session.loop.call_from_anywhere(partial(session._break, fault))

    def _break(self, fault: DeviceFault) -> None:
        if self.engine.is_halted:
            return
        self.fault = fault
        self._stop_watching()
        self._refuse_all(fault)
        self.engine.failures.halt(lambda op: fault)
        self.workers.turn_waiters_away(fault)
        self.broken.finish(fault)

    # Closing

    async def close(self, grace: float | None) -> None:
        """The closing itself is a task of our own, so that no cancellation leaves it half done."""
        self.intake.check_thread()
        if self._patience is None:
            self._patience = anyio.CancelScope()
            if self.fault is None:
                self._refuse_all(SchedulerClosed("The scheduler has been closed."))
            self.loop.spawn_unstoppable(self._close)
        if grace is not None:
            self._patience.deadline = min(self._patience.deadline, anyio.current_time() + grace)

        try:
            await self.closed.result()
        except BaseException:
            self._patience.cancel()
            with anyio.CancelScope(shield=True):
                await self.closed.result()
            raise

    async def _close(self) -> None:
        assert self._patience is not None
        engine = self.engine
        with self._patience:
            await self._drain()
        if not engine.is_halted:
            engine.failures.cancel_queued(lambda op: _closed_before(op, "it ran"))
        with anyio.move_on_after(LAST_CALL):
            await self._drain()

        self._stop_watching()
        engine.failures.halt(lambda op: _closed_before(op, "it was seen to finish"))
        self.workers.turn_waiters_away(SchedulerClosed("The scheduler has been closed."))
        with anyio.move_on_after(LAST_CALL):
            await self.workers.wait_until_idle()

        process.forget(self)
        self.workers.attached = nullcontext  # a faulted device may refuse to be attached
        job = self.workers.start(partial(self._tear_down, self.workers.is_idle))
        try:
            with anyio.move_on_after(TEARDOWN_PATIENCE):
                await job.result()
        except GpuSchedError as error:
            if self.fault is None:
                logger.warning("The %s backend did not close cleanly: %s", self.backend.name, error)
        self.broken.finish(None, SchedulerClosed("The scheduler was closed, unbroken."))
        engine.reporter.tell("closed")
        self.closed.finish(None)

    async def _drain(self) -> None:
        if not self.engine.is_halted and self.engine.live:
            with suppress(DeviceFault):
                await followers.drain(self.intake)

    def _tear_down(self, workers_are_idle: bool) -> None:
        """Blocks. If anything may still be using the memory, all of it is leaked instead."""
        engine = self.engine
        engine.pump.close()
        has_stopped = False
        try:
            with self.backend.attached():
                has_stopped = not engine.flights or self.backend.abort()
        finally:
            if not (has_stopped and workers_are_idle):
                process.leak(self)
        if not (has_stopped and workers_are_idle):
            if self.fault is None:
                logger.warning("Closed with work still running. Its memory will never be freed.")
            return

        engine.failures.let_go()
        try:
            with self.backend.attached():
                self.loader.close()
                self.memory.close()
        finally:
            self._device.close()

    def close_at_exit(self) -> None:
        """The program never closed its scheduler, and the event loop is gone."""
        process.leak(self)
        pump, unfinished = self.engine.pump, set(self.engine.flights)
        deadline = time.monotonic() + LAST_CALL
        while unfinished and pump.failure() is None and time.monotonic() < deadline:
            time.sleep(0.001)
            unfinished.difference_update(pump.poll())
        pump.close()
        if unfinished:
            with suppress(GpuSchedError), self.backend.attached():
                self.backend.abort()

    def check_unbroken(self) -> None:
        """For any thread. It does not wait for news of another scheduler's fault to arrive."""
        error = process.fault_in(self.backend.fault_domain) or self.engine.refusal
        if error is not None:
            raise renewed(error)


def _closed_before(op: Op, what: str) -> SchedulerClosed:
    return SchedulerClosed(f"{op.name}: the scheduler was closed before {what}.")


def _listed(names: list[str]) -> str:
    counted = [n if names.count(n) == 1 else f"{n} x{names.count(n)}" for n in dict.fromkeys(names)]
    more = f" and {len(counted) - MOST_NAMED} more" if len(counted) > MOST_NAMED else ""
    return ", ".join(counted[:MOST_NAMED]) + more or "nothing of gpusched's"
