"""Every way in which an admitted op comes not to run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from time import perf_counter

from ..._describe.access import READ
from ..._describe.errors import (
    DependencyFailed,
    GpuSchedError,
    LaunchCancelled,
    QueueTimeout,
    SchedulerClosed,
)
from ..._plan.dispatch.dispatcher import Dispatcher
from ..._plan.graph.failure import Failure
from ..._plan.graph.graph import Graph
from ..._plan.graph.node import HOST, Node
from ..._plan.graph.spoils import Spoil
from ...backend import Pump
from ..memory.allocation import memory_of
from ..work.base import StagedWork
from .ledger import Ledger
from .op import (
    ABANDONED,
    AWAITED,
    CANCELLED,
    FAILED,
    FORGOTTEN,
    INTERNAL,
    QUEUED,
    SUBMITTED,
    HostStep,
    Op,
)


class Failures:
    def __init__(self, graph: Graph, dispatcher: Dispatcher, ledger: Ledger) -> None:
        self._graph = graph
        self._dispatcher = dispatcher
        self._ledger = ledger

    def cancel(self, op: Op) -> None:
        if op.state is QUEUED:
            self.fail(op, LaunchCancelled(f"{op.name} was cancelled before it ran."))

    def expire(self, op: Op) -> None:
        waited = perf_counter() - op.queued_at
        message = f"{op.name} was still queued at its queue_timeout, after {waited:.3g} s."
        self.fail(op, QueueTimeout(message))

    def give_up(self, op: Op) -> None:
        waited, left = perf_counter() - op.queued_at, max(op.finish_by - perf_counter(), 0)
        self.fail(
            op,
            QueueTimeout(
                f"{op.name} could not meet its finish_within, and did not run. It had been queued "
                f"for {waited:.3g} s, and had {left:.3g} s left."
            ),
        )

    def turn_away(self, op: Op) -> bool:
        """For an op that is due to leave. False if it is a call whose function has begun."""
        if op.is_abandoned():
            self.abandon(op)
        elif op.leave_by == op.finish_by:
            self.give_up(op)
        else:
            self.expire(op)
        return op.is_settled()

    def close_queue(self) -> None:
        for op in list(self._ledger.live):
            if op.state is QUEUED and op.audience != INTERNAL:
                self.fail(op, closed_before(op, "it ran"))

    def abandon(self, op: Op) -> None:
        """The caller of `launch` or `submit` was cancelled, and nobody else knows of the op."""
        disown(op)
        self.cancel(op)
        self._kill_step(op.step_after)

    def fail_dependent(self, op: Node, cause: Failure) -> None:
        assert isinstance(op, Op)
        first = cause.first
        error = DependencyFailed(
            f"{op.name} did not run, as it depends on {first.name}, which did not: {first.error}"
        )
        error.__cause__ = first.error
        self.fail(op, error, cause)

    def fail(self, op: Op, error: GpuSchedError, cause: Failure | None = None) -> None:
        before, after, was_queued = op.step_before, op.step_after, op.state is QUEUED
        if op.is_settled() or (was_queued and not _revoke(op)):
            return
        self._mark(op, Failure(op.name, error, cause))

        if was_queued:
            if after is not None:  # so that its host arrays wait for nothing on the device
                self._graph.unlink(op, after)
            self._dispatcher.kill(op)
        self._kill_step(before)
        self._kill_step(after)
        self._settle(op, error)
        # The pump may have issued part of a job that it took, and a thread may be in a step.
        if was_queued and not (before is not None and before.is_pending):
            self._ledger.let_go(op)

    def raised(self, op: Op, exception: BaseException) -> None:
        """A call's function has raised. It is settled once what it had queued has finished."""
        try:
            text = str(exception)
        except Exception:
            text = "(which cannot be printed)"
        error = GpuSchedError(f"{op.name} raised {type(exception).__name__}: {text}")
        if op.audience in (AWAITED, SUBMITTED):
            op.result = error.__cause__ = exception
        self._mark(op, Failure(op.name, error))

    def _mark(self, op: Op, failure: Failure) -> None:
        for node in (op,) if op.step_after is None else (op, op.step_after):
            spoils = _spoils(node, failure) if op.audience in (SUBMITTED, FORGOTTEN) else []
            self._graph.fail(node, failure, spoils)

    def refused(self, pump: Pump, ticket: int, refusal: GpuSchedError) -> None:
        """The pump has paused at a job. Find which of those behind it depended on that one."""
        flights = self._ledger.flights
        error = type(refusal)(f"{flights[ticket].name} was refused by the driver: {refusal}")
        error.__cause__ = refusal.__cause__ or refusal
        self.fail(flights[ticket], error)

        skip = []
        for later, op in flights.items():
            if later > ticket and not op.is_settled():
                cause = self._graph.blame(op)
                if cause is None:
                    self._graph.heal(op)
                else:
                    self.fail_dependent(op, cause)
            if later > ticket and op.failure is not None:  # it may be a later piece of a failed op
                skip.append(later)
        pump.resume(skip)

    def halt(self, error_for: Callable[[Op], GpuSchedError]) -> None:
        """Fail everything at once. What has started stays held, as it may still be running.

        This also ends a run in which the engine itself has failed. So it trusts no state but each
        op's own, and no error keeps it from the next op.
        """
        for op in list(self._ledger.live):
            with suppress(Exception):
                self.halt_one(op, error_for(op))
        with suppress(Exception):  # the garbage collector cannot see what these two hold
            self._dispatcher.clear()
            self._graph.freeze()

    def halt_one(self, op: Op, error: GpuSchedError) -> None:
        is_stopped = _revoke(op)
        if op.state is QUEUED and not is_stopped:  # a call, which its thread has just reached
            self._ledger.start(op, perf_counter())
        if not op.is_settled():
            op.drop_result()
            op.failure = Failure(op.name, error)
            op.failure.tell(self._graph.serial)  # it is logged once, for all of them
            self._settle(op, error)
        if isinstance(op.work, StagedWork):
            op.work.forbid_writing()
        is_staging = op.step_before is not None and op.step_before.has_started
        if is_stopped and not op.handed_at and not is_staging:
            self.let_go_after_halt(op)

    def let_go_after_halt(self, op: Op) -> None:
        for node in op, op.step_before, op.step_after:
            if node is not None:
                node.spans = node.after = ()
                node.needs = None
        self._ledger.let_go(op)

    def _settle(self, op: Op, error: GpuSchedError) -> None:
        was_stopped = op.state is QUEUED and isinstance(error, LaunchCancelled | SchedulerClosed)
        self._ledger.settle(op, CANCELLED if was_stopped else FAILED, perf_counter())

    def _kill_step(self, step: HostStep | None) -> None:
        if step is not None and step.kind == HOST and not step.has_started:
            self._graph.kill(step)


def disown(op: Op) -> None:
    """Nobody is left to hear of `op`, or to expect its host arrays to change."""
    op.audience = ABANDONED
    op.drop_result()
    if isinstance(op.work, StagedWork):
        op.work.forbid_writing()


def _revoke(op: Op) -> bool:
    return op.work is None or op.work.revoke()


def closed_before(op: Op, what: str) -> SchedulerClosed:
    return SchedulerClosed(f"{op.name}: the scheduler was closed before {what}.")


def _spoils(node: Node, failure: Failure) -> list[Spoil]:
    return [
        Spoil(span.start, span.end, node.serial, failure, memory_of(span.owner))
        for span in node.spans
        if span.access != READ and span.start < span.end
    ]
