"""Every way in which an admitted op comes not to run."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING

from .._describe.errors import DependencyFailed, GpuSchedError, LaunchCancelled, QueueTimeout
from .._describe.spans import Span, new_span
from .._guard.arrays import allocation_of
from .._plan.node import DEVICE, HOST, Node
from .._plan.spoils import Failure
from .op import HostStep, Op

if TYPE_CHECKING:
    from .engine import Engine


class Failures:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._planner = engine.planner

    # From outside the engine, which must then be advanced

    def cancel(self, op: Op, error: GpuSchedError) -> bool:
        """Stop an op that has not been handed over."""
        if op.ticket or op.settled:
            return False
        self.fail(op, error)
        self._engine.advance(perf_counter())
        return True

    def cancel_queued(self, error_for: Callable[[Op], GpuSchedError]) -> None:
        for op in list(self._engine.live):
            if op.is_counted and not op.ticket:
                self.fail(op, error_for(op))
        self._engine.advance(perf_counter())

    def expire(self, op: Op) -> None:
        waited = perf_counter() - op.queued_at
        message = f"{op.name} was still queued at its queue_timeout, after {waited:.3g} s."
        self.cancel(op, QueueTimeout(message))

    def abandon(self, op: Op) -> None:
        self.give_up(op)
        self._engine.advance(perf_counter())

    # From inside it

    def give_up(self, op: Op) -> None:
        """The caller of `launch` or `submit` was cancelled, and nobody else knows of the op."""
        op.was_submitted = op.has_handle = False
        op.is_orphan = True
        if op.escort is not None:
            op.escort.staging.forbid_writing()
        if not op.ticket:
            self.fail(op, LaunchCancelled(f"{op.name} was cancelled before it ran."))
        elif op.escort is not None and op.escort.after is not None and not self._engine.is_halted:
            op.escort.after.spans = ()
            self._kill_step(op.escort.after)

    def fail_dependent(self, op: Node, cause: Failure) -> None:
        assert isinstance(op, Op)
        first = cause.first
        error = DependencyFailed(
            f"{op.name} did not run, as it depends on {first.name}, which did not: {first.error}"
        )
        error.__cause__ = first.error
        self.fail(op, error, cause)

    def fail(self, op: Op, error: GpuSchedError, cause: Failure | None = None) -> None:
        if op.settled:
            return
        failure = op.failure = Failure(op.name, error, cause)
        escort = op.escort
        if escort is not None and escort.after is not None:
            escort.after.failure = failure
            escort.after.spans = _spoilable(escort.after, op)

        if op.ticket:  # the pump may have issued part of it, so it keeps what it holds
            op.holds = op.holds, op.spans
            op.spans = _spoilable(op, op)
            self._planner.spoils.mark(op, failure)
        else:
            op.spans = _spoilable(op, op)
            op.holds = None
            self._engine.leave_queue(op)
            self._planner.kill(op)

        if escort is not None:
            for step in escort.steps():
                self._kill_step(step)
            if not op.ticket and (escort.before.released or not escort.before.has_started):
                escort.let_go()
        self._engine.settle(op, perf_counter())

    def _kill_step(self, step: HostStep) -> None:
        if step.kind == HOST and not step.has_started:
            self._planner.kill(step)

    def refused(self, ticket: int, refusal: GpuSchedError) -> None:
        """The pump has paused at a job. Find which of those behind it depended on that one."""
        flights = self._engine.flights
        error = type(refusal)(f"{flights[ticket].name} was refused by the driver: {refusal}")
        error.__cause__ = refusal.__cause__ or refusal
        self.fail(flights[ticket], error)

        skip = []
        for later, op in flights.items():
            if later > ticket and not op.settled:
                cause = self._planner.blame(op)
                if cause is None:
                    self._planner.spoils.heal(op)
                else:
                    self.fail_dependent(op, cause)
                    skip.append(later)
        self._engine.pump.resume(skip)

    # The end

    def halt(self, error_for: Callable[[Op], GpuSchedError]) -> None:
        """Fail everything at once. What is in flight stays held, as the device may still use it."""
        engine, now = self._engine, perf_counter()
        engine.is_halted = True
        for op in engine.live:
            if op.escort is not None:
                op.escort.staging.forbid_writing()
            if not op.settled:
                op.failure = Failure(op.name, error_for(op))
                op.failure.tell(self._planner.serial)  # it is logged once, for all of them
                if not op.ticket and op.kind == DEVICE:
                    engine.leave_queue(op)
                engine.settle(op, now)
            if not op.ticket and op.escort is None:
                op.let_go()
                op.spans = ()
        # The garbage collector cannot see what these two hold.
        self._planner.queue.clear()
        self._planner.hazards.abandon()
        engine.reporter.deliver()

    def let_go(self) -> None:
        """After `halt`, once the device is known to have stopped."""
        for op in self._engine.live:
            for node in op, *(op.escort.steps() if op.escort else ()):
                node.spans = ()
            op.let_go()
        self._engine.live.clear()
        self._engine.flights.clear()


def _spoilable(node: Node, op: Op) -> list[Span]:
    """A failed op's spans, holding nothing. One that has no handle counts as never made."""
    if not op.was_submitted:
        return []
    return [
        new_span(span.start, span.end, span.access, weakref.ref(allocation_of(span.owner)))
        for span in node.spans
    ]
