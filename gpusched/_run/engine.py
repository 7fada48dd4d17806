"""Carries out the planner's decisions: it feeds the pump, and settles what comes back.

Everything here is synchronous and on the loop's thread, so no task sees a step half done.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from .._describe.errors import DeviceFault, GpuSchedError, renewed
from .._plan.door import Claim, Door
from .._plan.node import Node
from .._plan.planner import Planner
from .._plan.streams import follows_only_the_tail, waits
from ..backend import Opcode, Pump
from .failures import Failures
from .host_steps import HostSteps
from .loops import Loop
from .op import HostStep, Op
from .reporting import Reporter
from .waiters import Waiter
from .workers import Workers

LAUNCH = Opcode.LAUNCH
CROWD = 4096
"""If more ops than this are ever unfinished at once, the hazards are swept when none is."""


class Engine:
    def __init__(
        self,
        planner: Planner,
        door: Door,
        pump: Pump,
        loop: Loop,
        workers: Workers,
        reporter: Reporter,
        on_fault: Callable[[DeviceFault], None],
        on_idle: Callable[[], None],
    ) -> None:
        self.planner = planner
        self.door = door
        self.pump = pump
        self.loop = loop
        self.reporter = reporter
        self.on_fault = on_fault
        self.on_idle = on_idle
        self.failures = Failures(self)
        self._host_steps = HostSteps(self, workers)
        self._submit = pump.submit
        self._is_observed = reporter.is_observed
        self._is_timing = reporter.timing

        self.live: dict[Op, None] = {}  # unfinished, in admission order
        self.flights: dict[int, Op] = {}  # by ticket, in hand-over order
        self.at_door: dict[Claim, Waiter] = {}
        self.done = 0
        self.oldest_flight_since = 0.0
        self.refusal: GpuSchedError | None = None  # set once nothing more may be admitted
        self.is_halted = False
        self._was_crowded = False

    # Going in

    def check_open(self) -> None:
        if self.refusal is not None:
            raise renewed(self.refusal)

    def admit(self, op: Op, after: Sequence[Node]) -> None:
        """Put an op, whose place at the door has been taken, last in the order."""
        now = perf_counter()
        op.queued_at = now
        self.live[op] = None
        if len(self.live) > CROWD:
            self._was_crowded = True
        if op.escort is not None:
            self._host_steps.admit(op, after)
            self.advance(now)
        elif not self.planner.admit(op, op.spans, after):
            if op.is_counted:
                op.hide()
            self.advance(now)
        else:
            self._hand_over(op, now)
            if self.door.waiting.count or self._is_observed:
                self.advance(now)

        if op.deadline is not None and not op.ticket and not op.settled:
            expire = partial(self.failures.expire, op)
            op.cancel_timer = self.loop.call_later(op.deadline - now, expire)

    def _hand_over(self, op: Op, now: float) -> None:
        if op.instead is not None:
            stream = None
            ticket = op.instead(self.pump, op)
        else:
            stream = self.planner.streams.choose(op, now)
            commands = op.commands if op.plan is None else ((LAUNCH, op.plan, op.arguments),)
            if op.eager_commands is not None and follows_only_the_tail(op, stream):
                commands = op.eager_commands
            ticket = self._submit(stream.handle, commands, waits(op, stream), op.producers)

        if not self.flights:
            self.oldest_flight_since = now
        self.flights[ticket] = op
        op.handed_at = now
        self.leave_queue(op)
        self.planner.hand_over(op, stream, ticket, now)
        if self._is_observed:
            self.reporter.handed_over(op, self.flights)
        op.frontier = None

    def leave_queue(self, op: Op) -> None:
        if op.is_counted:
            self.door.leave(op.tenant)
            op.reveal()
        if op.cancel_timer is not None:
            op.cancel_timer()
            op.cancel_timer = None

    # Coming back

    def visit(self) -> bool:
        """Take the pump's news. False asks for another visit on the loop's next turn."""
        tickets = self.pump.poll()
        failure = self.pump.failure()  # asked second, so that no refused job passes for done
        if failure is not None:
            if isinstance(failure[1], DeviceFault):
                self.on_fault(failure[1])
                return True
            self.failures.refused(failure[0], failure[1])
        elif not tickets:
            return self.pump.rest()

        now = perf_counter()
        planner = self.planner
        oldest, used = next(iter(self.flights)), planner.window.used
        for ticket in tickets:
            op = self.flights.pop(ticket)
            if self._is_timing:
                op.device_span = self.pump.device_time(ticket)
            if op.instead is not None and not op.settled:  # it does not wait for its predecessor
                self.settle(op, now)
            planner.complete(op, now)
        if oldest not in self.flights:
            self.oldest_flight_since = now
        if planner.queue.count:
            planner.window.adapt(used - planner.window.used)

        self.advance(now)
        if not self.live:
            if self._was_crowded:
                self._was_crowded = False
                planner.hazards.sweep()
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
                self.failures.fail_dependent(*planner.doomed.pop())
            elif planner.runnable:
                self._host_steps.start(planner.runnable.pop())
            elif not self._hand_over_next(now) and not planner.doomed:
                break

        while self.door.waiting.count and (claim := self.door.grant()) is not None:
            self.at_door[claim].wake()
        if planner.spoils.count and planner.spoils.is_due_for_pruning(planner.serial):
            oldest = next(iter(self.live)).serial if self.live else planner.serial + 2
            planner.spoils.prune(oldest - 1, planner.serial)  # its snapshot may come just before it
        if self._is_observed:
            self.reporter.deliver()

    def _hand_over_next(self, now: float) -> bool:
        op: Any = self.planner.next(now)
        if op is None:
            return False
        if op.is_abandoned():
            self.failures.give_up(op)
        else:
            self._hand_over(op, now)
        return True

    def _retire(self, node: Node, now: float) -> None:
        """An op is over when the last of its nodes has finished."""
        if isinstance(node, Op):
            op = node
        elif isinstance(node, HostStep):
            op = node.op
        else:
            return
        if node is not op.last_node():
            return

        if op.escort is not None:
            self.door.staged -= op.escort.nbytes
        del self.live[op]
        op.let_go()
        if not op.settled:
            self.settle(op, now)
        op.tenant = None  # the hazards may hold a finished op for a long time

    def settle(self, op: Op, now: float) -> None:
        op.settled = True
        op.settled_at = now
        op.wake_all()
        if op.is_counted:
            if op.failure is None:
                self.done += 1
            if op.failure is not None or self._is_observed:
                self.reporter.settled(op)
