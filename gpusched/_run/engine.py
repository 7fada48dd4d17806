"""Carries out the planner's decisions: it feeds the pump, and settles what comes back.

Everything here is synchronous and on the loop's thread, so no task sees a step half done.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from .._describe.errors import (
    DependencyFailed,
    DeviceFault,
    GpuSchedError,
    LaunchCancelled,
    QueueTimeout,
    translated,
)
from .._guard.arrays import allocation_of
from .._plan.door import Claim, Door
from .._plan.node import DEVICE, HOST, Node
from .._plan.planner import Planner
from .._plan.spoils import Failure
from .._plan.streams import follows_only_the_tail, waits
from ..backend import Pump
from .loops import Loop, Waiter, wake
from .op import HostStep, Op
from .reporting import Reporter
from .workers import Workers


class Engine:
    def __init__(
        self,
        planner: Planner,
        door: Door,
        pump: Pump,
        loop: Loop,
        workers: Workers,
        reporter: Reporter,
    ) -> None:
        self.planner = planner
        self.door = door
        self.pump = pump
        self.loop = loop
        self.reporter = reporter
        self._workers = workers
        self._submit = pump.submit
        self.live: dict[Op, None] = {}  # unfinished, in admission order
        self.flights: dict[int, Op] = {}  # by ticket, in hand-over order
        self.at_door: dict[Claim, Waiter] = {}
        self.oldest_flight_since = 0.0
        self.is_halted = False
        self.on_fault: Callable[[DeviceFault], None] = lambda fault: None
        self.on_idle: Callable[[], None] = lambda: None

    # Going in

    def admit(self, op: Op, after: Sequence[Node]) -> None:
        """Put an op, whose place at the door has been taken, last in the order."""
        op.queued_at = now = perf_counter()
        self.live[op] = None
        escort = op.escort
        if escort is not None:
            self.planner.admit(escort.before, escort.reads, ())
            after = (*after, escort.before)

        may_go = self.planner.admit(op, op.spans, after)
        if escort is not None and escort.after is not None:
            self.planner.admit(escort.after, escort.after.spans, (op,))
        if may_go:
            self._hand_over(op, now)
        if not may_go or self.door.waiting.count:
            self.advance(now)
        if op.deadline is not None and not op.ticket and not op.settled:
            op.cancel_timer = self.loop.call_later(op.deadline - now, lambda: self._expire(op))

    def _hand_over(self, op: Op, now: float) -> None:
        if op.instead is not None:
            stream, ticket = None, op.instead(self.pump, op)
        else:
            stream = self.planner.streams.choose(op, now)
            commands = op.commands
            if op.eager_commands is not None and follows_only_the_tail(op, stream):
                commands = op.eager_commands
            ticket = self._submit(stream.handle, commands, waits(op, stream), op.producers)

        if not self.flights:
            self.oldest_flight_since = now
        self.flights[ticket] = op
        op.handed_at = now
        self._leave_queue(op)
        self.planner.hand_over(op, stream, ticket, now)
        if self.reporter.is_observed:
            self.reporter.handed_over(op, self.flights)

    def _leave_queue(self, op: Op) -> None:
        if op.is_counted:
            self.door.leave(op.tenant)
        if op.cancel_timer is not None:
            op.cancel_timer()
            op.cancel_timer = None

    # Coming back

    def visit(self) -> bool:
        """Take the pump's news. False asks for another visit on the loop's next turn."""
        tickets = self.pump.poll()
        failure = self.pump.failure()  # asked second, so that no refused job passes for done
        if not tickets and failure is None:
            return self.pump.rest()

        if failure is not None:
            if isinstance(failure[1], DeviceFault):
                self.on_fault(failure[1])
                return True
            self._refused(failure[0], failure[1])

        now, planner, flights = perf_counter(), self.planner, self.flights
        oldest, used = next(iter(flights)), planner.window.used
        for ticket in tickets:
            op = flights.pop(ticket)
            if self.reporter.timing:
                op.device_span = self.pump.device_time(ticket)
            if op.instead is not None and not op.settled:  # it does not wait for its predecessor
                self._settle(op, now)
            planner.complete(op, now)
        if oldest not in flights:
            self.oldest_flight_since = now
        if planner.queue.count:
            planner.window.adapt(used - planner.window.used)
        self.advance(now)
        if not self.live:
            self.on_idle()
        return False

    def advance(self, now: float) -> None:
        """Do everything that has become possible."""
        planner = self.planner
        while not self.is_halted:
            if planner.finished:
                finished, planner.finished = planner.finished, []
                for node in finished:
                    self._retire(node, now)
            elif planner.doomed:
                doomed, cause = planner.doomed.pop()
                assert isinstance(doomed, Op)
                self._fail_dependent(doomed, cause)
            elif planner.runnable:
                step = planner.runnable.pop()
                assert isinstance(step, HostStep)
                self._start_host_step(step, now)
            elif planner.queue.count and (op := planner.next(now)) is not None:
                assert isinstance(op, Op)
                if op.is_abandoned():
                    self._abandon(op)
                else:
                    self._hand_over(op, now)
            elif not planner.doomed:
                break

        while self.door.waiting.count and (claim := self.door.grant()) is not None:
            wake(self.at_door[claim])
        if planner.spoils.count >= planner.spoils.prune_at:
            oldest = next(iter(self.live)).serial if self.live else planner.serial + 2
            planner.spoils.prune(oldest - 1)  # its snapshot may come just before it

    def _retire(self, node: Node, now: float) -> None:
        if isinstance(node, Op):
            op = node
        elif isinstance(node, HostStep):
            op = node.op
        else:
            return
        escort = op.escort
        if escort is not None:
            if node is not (escort.after or op):
                return
            self.door.staged -= escort.nbytes
        elif node is not op:
            return

        del self.live[op]
        op.let_go()
        if not op.settled:
            self._settle(op, now)

    def _settle(self, op: Op, now: float) -> None:
        op.settled = True
        op.settled_at = now
        op.wake_all()
        if op.is_counted:
            self.reporter.settled(op)

    # The host's steps

    def _start_host_step(self, step: HostStep, now: float) -> None:
        op, escort = step.op, step.op.escort
        if step.kind != HOST or escort is None:
            return
        if op.is_abandoned():
            self._abandon(op)
            return
        if step is escort.before and (cause := self.planner.blame(step)) is not None:
            self._fail_dependent(op, cause)
            return

        def returned(_: object, error: GpuSchedError | None) -> None:
            self._end_host_step(step, error, perf_counter())
            self.advance(perf_counter())

        step.has_started = True
        try:
            was_quick = escort.run(step, may_wait=False)
        except Exception as error:
            self._end_host_step(step, translated(error), now)
            return
        if was_quick:
            self._end_host_step(step, None, now)
        else:
            self._workers.start(partial(escort.run, step, may_wait=True), returned)

    def _end_host_step(self, step: HostStep, error: GpuSchedError | None, now: float) -> None:
        op, escort = step.op, step.op.escort
        if self.is_halted or escort is None:
            return
        if error is not None:
            self._fail(op, error)
        if op.settled and not op.ticket:
            escort.let_go()
        elif step is escort.before:
            events = [event.handle for event in escort.events]
            op.commands, op.eager_commands = escort.recipe.commands(escort.staging, events)
            if op.handle is not None and op.caller is not None:
                wake(op.caller)  # `submit` returns once the snapshot is taken
        self.planner.complete(step, now)

    # Not running

    def cancel(self, op: Op, error: GpuSchedError) -> bool:
        """Stop an op that has not been handed over."""
        if op.ticket or op.settled:
            return False
        self._fail(op, error)
        self.advance(perf_counter())
        return True

    def cancel_queued(self, error_for: Callable[[Op], GpuSchedError]) -> None:
        for op in list(self.live):
            if op.is_counted and not op.ticket:
                self._fail(op, error_for(op))
        self.advance(perf_counter())

    def abandon(self, op: Op) -> None:
        """The caller of `launch` or `submit` was cancelled, and nobody else knows of the op."""
        self._abandon(op)
        self.advance(perf_counter())

    def _abandon(self, op: Op) -> None:
        op.handle = None
        if op.escort is not None:
            op.escort.staging.forbid_writing()
        if not op.ticket:
            self._fail(op, LaunchCancelled(f"{op.name} was cancelled before it ran."))
        elif op.escort is not None and op.escort.after is not None and not self.is_halted:
            op.escort.after.spans = ()
            self._kill_step(op.escort.after)

    def _expire(self, op: Op) -> None:
        waited = perf_counter() - op.queued_at
        message = f"{op.name} was still queued at its queue_timeout, after {waited:.3g} s."
        self.cancel(op, QueueTimeout(message))

    def _fail_dependent(self, op: Op, cause: Failure) -> None:
        first = cause.cause or cause
        error = DependencyFailed(
            f"{op.name} did not run, as it depends on {first.name}, which did not: {first.error}"
        )
        error.__cause__ = first.error
        self._fail(op, error, cause)

    def _fail(self, op: Op, error: GpuSchedError, cause: Failure | None = None) -> None:
        if op.settled:
            return
        failure = op.failure = Failure(op.name, error, cause)
        if op.escort is not None and op.escort.after is not None:
            op.escort.after.failure = failure
            op.escort.after.spans = _spoilable(op.escort.after, op)

        if op.ticket:  # the pump may have issued part of it, so it keeps what it holds
            op.holds = op.holds, op.spans
            op.spans = _spoilable(op, op)
            self.planner.spoils.mark(op, failure)
        else:
            op.spans = _spoilable(op, op)
            op.holds = op.request = None
            self._leave_queue(op)
            self.planner.kill(op)
        if op.escort is not None:
            for step in op.escort.steps():
                self._kill_step(step)
            before = op.escort.before
            if not op.ticket and (before.released or not before.has_started):
                op.escort.let_go()
        self._settle(op, perf_counter())

    def _kill_step(self, step: HostStep) -> None:
        if step.kind == HOST and not step.has_started:
            self.planner.kill(step)

    def _refused(self, ticket: int, refusal: GpuSchedError) -> None:
        """The pump has paused at a job. Find which of those behind it depended on that one."""
        refused = self.flights[ticket]
        error = type(refusal)(f"{refused.name} was refused by the driver: {refusal}")
        error.__cause__ = refusal.__cause__ or refusal
        self._fail(refused, error)

        skip = []
        for later, op in self.flights.items():
            if later > ticket and not op.settled:
                cause = self.planner.blame(op)
                if cause is None:
                    self.planner.spoils.heal(op)
                else:
                    self._fail_dependent(op, cause)
                    skip.append(later)
        self.pump.resume(skip)

    def halt(self, error_for: Callable[[Op], GpuSchedError]) -> None:
        """Fail everything at once. What is in flight stays held, as the device may still use it."""
        now = perf_counter()
        self.is_halted = True
        for op in self.live:
            if op.escort is not None:
                op.escort.staging.forbid_writing()
            if not op.settled:
                op.failure = Failure(op.name, error_for(op))
                op.failure.tell(self.planner.serial)
                if not op.ticket and op.kind == DEVICE:
                    self._leave_queue(op)
                self._settle(op, now)
            if not op.ticket and op.escort is None:
                op.let_go()
                op.spans = ()

    def let_go(self) -> None:
        """After `halt`, once the device is known to have stopped."""
        for op in self.live:
            for node in op, *(op.escort.steps() if op.escort else ()):
                node.spans = ()
            op.let_go()
        self.live.clear()
        self.flights.clear()


def _spoilable(node: Node, op: Op) -> list[Any]:
    """A failed op's spans, holding nothing. One that has no handle counts as never made."""
    if op.handle is None:
        return []
    return [
        (start, end, access, weakref.ref(allocation_of(owner)))
        for start, end, access, owner in node.spans
    ]
