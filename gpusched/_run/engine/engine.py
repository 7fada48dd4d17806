"""Carries out the plan: it feeds the pump, and settles what comes back.

Everything here is synchronous and on the loop's thread, so no task sees a step half done. The loop
comes in by `admit`, `visit` and `enter` alone. An exception inside any of those leaves the state
unknown, so it goes to `on_bug`, which breaks the scheduler and tells every waiter.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any

from ..._describe.errors import DeviceFault, GpuSchedError, renewed
from ..._plan.capacity import Capacity
from ..._plan.dispatch.dispatcher import Dispatcher
from ..._plan.dispatch.streams import follows_only_the_tail, waits
from ..._plan.fairness.accounts import Account, Accounts
from ..._plan.graph.graph import Graph
from ..._plan.graph.node import Node
from ...backend import Pump
from ..aio.loops import Loop
from ..aio.waiters import Waiter
from ..aio.workers import Workers
from ..calls.thread import CallThread
from ..memory.snapshots import Snapshots
from ..work.base import StagedWork, Work
from .calls import Calls
from .deadlines import Deadlines
from .drains import Drains
from .failure import Failures, disown
from .ledger import Ledger
from .op import AWAITED, DONE, FAILED, QUEUED, HostStep, Op, new_op
from .reporting import Reporter
from .steps import HostSteps
from .tickets import SideTickets
from .timekeeper import Timekeeper


class Engine:
    def __init__(
        self,
        graph: Graph,
        accounts: Accounts,
        dispatcher: Dispatcher,
        timekeeper: Timekeeper | None,
        capacity: Capacity,
        pump: Pump,
        loop: Loop,
        workers: Workers,
        call_threads: Sequence[CallThread],
        reporter: Reporter,
        on_fault: Callable[[DeviceFault], None],
        on_bug: Callable[[BaseException], None],
    ) -> None:
        self.graph = graph
        self.capacity = capacity
        self.accounts = accounts
        self.reporter = reporter
        self.snapshots = Snapshots()
        self.drains = Drains(graph, loop)
        self._deadlines = Deadlines(loop, self._expire)
        self.ledger = Ledger(capacity, self.accounts, self._deadlines, reporter)
        self._failures = Failures(graph, dispatcher, self.ledger)
        self._steps = HostSteps(graph, self.ledger, self._failures, workers, self.enter)
        self.tickets = SideTickets()
        self._calls = Calls(
            call_threads,
            graph,
            accounts,
            dispatcher,
            timekeeper,
            self.ledger,
            self._failures,
            reporter,
            self.tickets,
            pump,
            loop,
            self.enter,
            on_fault,
        )
        self._call_backlog = self._calls.backlog
        self._side_tickets = self.tickets.reports
        self._dispatcher = dispatcher
        self._timekeeper = timekeeper
        if timekeeper is not None:
            timekeeper.on_timer = self.review
        self._pump = pump
        self._on_fault = on_fault
        self._on_bug = on_bug
        self._is_observed = reporter.is_observed
        self._is_timing = reporter.timing
        self._draining = self.drains.waiting
        self._watches = self.snapshots.watches
        self.refusal: GpuSchedError | None = None  # set once nothing more may be admitted
        self.is_halted = False

    # The ways in

    def admit(
        self,
        work: Work,
        priority: int,
        tenant: Hashable,
        account: Account,
        after: Sequence[Node],
        deadline: float | None,
        audience: int,
        caller: Waiter | None,
        finish_by: float = 0.0,
    ) -> Op:
        """Put work last in the order. Its account is open, and a user's has its place."""
        now = perf_counter()
        op = new_op(work, priority, account, audience)
        op.tenant = tenant
        op.after = after
        op.caller = caller
        op.finish_by = finish_by
        self.ledger.open(op, now)
        if self.refusal is not None and self.is_halted:  # a marker, for a launch that broke it
            self._failures.halt_one(op, self.refusal)
            return op
        try:
            if self._timekeeper is not None and work.uses_stream:
                op.estimate = work.estimate(self._timekeeper.forecasts, account.part)
            if isinstance(work, StagedWork):
                self._steps.add_before(op, work)
                if self._dispatcher.admit(op, now):
                    self._hand_over(op, now)
                self._steps.add_after(op, work)
            elif work.is_call:
                self._admit_call(op, work, now)
            elif self._dispatcher.admit(op, now):
                self._hand_over(op, now)
            op.hide()
            if op.released and not self.capacity.waiting and not self._is_observed:
                return op
            self._advance(now)
            if deadline is not None and op.state is QUEUED:
                op.leave_by = deadline
                last_start = self._dispatcher.last_start(op) if finish_by else deadline
                self._deadlines.add(op, min(deadline, last_start))
        except BaseException as bug:
            self._on_bug(bug)
        return op

    def visit(self) -> bool:
        """Take the pump's news. False asks for another visit on the loop's next turn."""
        try:
            tickets = self._pump.poll()
            failure = self._pump.failure()  # asked second, so that no refused job passes for done
            timekeeper = self._timekeeper
            if failure is None and not tickets and (timekeeper is None or not timekeeper.is_due()):
                return self._pump.rest()
            if failure is not None and isinstance(failure[1], DeviceFault):
                self._on_fault(failure[1])
                return True
            if failure is not None:
                self._refused(failure[0], failure[1])
            now = perf_counter()
            if tickets:
                self._complete(tickets, now)
            self._dispatcher.review(now)
            self._advance(now)
        except BaseException as bug:
            self._on_bug(bug)
        return self.is_halted

    def enter(self, action: Callable[..., object], *args: Any) -> None:
        """Call `action`, and then do all that it has made possible."""
        if self.is_halted:
            return
        try:
            action(*args)
            self._dispatcher.review(now := perf_counter())
            self._advance(now)
        except BaseException as bug:
            self._on_bug(bug)

    def review(self) -> None:
        """Do what the passing of time has made possible."""
        self.enter(lambda: None)

    # For callers

    def check_open(self) -> None:
        if self.refusal is not None:
            raise renewed(self.refusal)

    def cancel(self, op: Op) -> bool:
        was_queued = op.state is QUEUED
        self.enter(self._failures.cancel, op)
        return was_queued and op.is_settled()

    def abandon(self, op: Op) -> None:
        disown(op)
        self.enter(self._failures.abandon, op)

    def error_of(self, op: Op) -> BaseException:
        """The error to give someone, who then counts as told."""
        assert op.failure is not None
        op.failure.tell(self.graph.serial)
        raised = op.result
        if op.audience == AWAITED:
            op.drop_result()
        return raised if isinstance(raised, BaseException) else renewed(op.failure.error)

    def _expire(self, op: Op, due: float) -> None:
        if op.finish_by and (op.leave_by == op.finish_by <= due or self._is_late(op)):
            self.enter(self._failures.give_up, op)
        elif due < op.leave_by:  # it may yet find the device idle
            self._deadlines.add(op, op.leave_by)
        else:
            self.enter(self._failures.expire, op)

    def _is_late(self, op: Op) -> bool:
        return self._dispatcher.is_late(op, perf_counter())

    # The end

    def refuse_all(self, error: GpuSchedError) -> None:
        self.refusal = error
        self.capacity.wake_all()

    def close_queue(self) -> None:
        self.enter(self._failures.close_queue)

    def halt(self, error: GpuSchedError, error_for: Callable[[Op], GpuSchedError]) -> None:
        """Give each op its own error, and any other waiter `error`."""
        self.is_halted = True
        self._deadlines.stop()
        self._calls.halt()
        if self._timekeeper is not None:
            self._timekeeper.halt()
        self._failures.halt(error_for)
        self.drains.fail_all(error)
        self.reporter.deliver()

    def let_go(self) -> None:
        """After `halt`, once the device and the workers are known to have stopped."""
        for op in list(self.ledger.live):
            self._failures.let_go_after_halt(op)
        self.ledger.flights.clear()

    # Inside

    def _advance(self, now: float) -> None:
        """Do everything that has become possible."""
        graph, late = self.graph, self._dispatcher.late
        while not self.is_halted:
            if graph.finished:
                finished, graph.finished = graph.finished, []
                for node in finished:
                    self._retire(node, now)
            elif graph.doomed:
                self._failures.fail_dependent(*graph.doomed.pop())
            elif late:
                self._failures.give_up(late.pop())  # type: ignore[arg-type]
            elif graph.runnable:
                self._steps.start(graph.runnable.pop())
            elif self._hand_over_next(now) or graph.doomed or late:
                continue
            elif not ((self._call_backlog and self._calls.offer()) or graph.tidy()):
                break

        if self._timekeeper is not None and not self.is_halted:
            self._timekeeper.arrange(now)
        if self.capacity.waiting:
            self.capacity.grant()
        if self._draining:
            self.drains.finish_due()
        if self._is_observed:
            self.reporter.deliver()

    def _admit_call(self, op: Op, work: Work, now: float) -> None:
        if work.gate is not None:
            self._steps.add_gate(op, *work.gate)
        self._calls.admit(op)
        if self._dispatcher.admit(op, now):
            self._dispatcher.enqueue(op)

    def _refused(self, ticket: int, refusal: GpuSchedError) -> None:
        if ticket in self._side_tickets:
            self.tickets.refuse(ticket, refusal)
            self._pump.resume(())
        elif self._timekeeper is None or not self._timekeeper.refused(ticket):
            self._failures.refused(self._pump, ticket, refusal)

    def _hand_over_next(self, now: float) -> bool:
        op: Any = self._dispatcher.next(now)
        if op is None:
            return False
        if op.is_due_to_leave(now):
            if not self._failures.turn_away(op):  # it is a call, which its thread has just reached
                self.graph.hold_back(op)
        elif op.work.is_call:
            self._calls.dispatch(op, now)
        else:
            self._hand_over(op, now)
        return True

    def _hand_over(self, op: Op, now: float) -> None:
        work, stream, handle, overlaps = op.work, None, 0, False
        assert work is not None
        if work.uses_stream:
            stream = self._dispatcher.choose_stream(op, now)
            handle = stream.handle
            overlaps = work.may_overlap and follows_only_the_tail(op, stream)
        is_first = op.state is QUEUED  # of its pieces, if it goes in several
        if is_first:
            self.ledger.start(op, now)  # first, so that it stays held if the pump raises
        timekeeper = self._timekeeper if stream is not None else None
        if timekeeper is None:
            ticket = work.issue(self._pump, handle, waits(op, stream), overlaps)
        else:
            ticket = timekeeper.issue(op, handle, waits(op, stream), overlaps)
        self.ledger.add_flight(op, ticket, now)
        if self._is_observed and is_first:
            self.reporter.handed_over(op, stream, self.ledger.flights)
        if timekeeper is None or not timekeeper.took_piece(op, ticket, now):
            self._dispatcher.hand_over(op, stream, ticket, now)

    def _complete(self, tickets: list[int], now: float) -> None:
        flights, timekeeper, window = self.ledger.flights, self._timekeeper, self._dispatcher.window
        oldest, used = next(iter(flights), None), window.used
        if timekeeper is not None:
            timekeeper.measure(flights)
        for ticket in tickets:
            op = flights.pop(ticket, None)
            if op is not None and self._is_timing:
                op.add_device_span(self._pump.device_time(ticket))
            if op is None and ticket in self._side_tickets:
                self.tickets.complete(ticket)
                continue
            if op is None or op.ticket != ticket:
                assert timekeeper is not None
                timekeeper.complete(ticket, now)
                continue
            if op.stream is None and not op.is_settled():  # a marker waits for no predecessor
                self.ledger.settle(op, DONE, now)
            self._dispatcher.complete(op, now)
        if oldest not in flights:
            self.ledger.oldest_flight_since = now
        self._dispatcher.end_visit(used - window.used)

    def _retire(self, node: Node, now: float) -> None:
        """An op is over when the last of its nodes has finished."""
        op: Any = node.op if isinstance(node, HostStep) else node
        if self._watches and (op.failure is None or (op.work is not None and op.work.is_call)):
            self._note_writes(op, node)
        op.open_nodes -= 1
        if op.open_nodes:
            return
        if not op.is_settled():
            is_unmeasured = self._is_timing and self._timekeeper is None and op.work.is_call
            if is_unmeasured and op.device_span is not None:
                op.device_span = op.device_span[0], now - op.device_span[0]
            self.ledger.settle(op, DONE if op.failure is None else FAILED, now)
        op.step_after = None
        self.ledger.let_go(op)

    def _note_writes(self, op: Op, node: Node) -> None:
        work: Any = op.work
        if node is not op.step_before:
            for view in work.written() if node is op else work.copied_back():
                self.snapshots.note_written(view)
