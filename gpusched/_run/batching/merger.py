"""When a batch goes, and with which requests.

Batches are made at the end of the event loop's turn, so that tasks which wake together go together.
While a batch is out, only a full one follows it: whatever else arrives meanwhile waits, and makes
a larger batch. A batch costs the event loop far more than a request does.

A brief replay goes as soon as it is half full. The loop takes as long to answer its requests as the
device does to compute them, so two halves keep both at work.
"""

from __future__ import annotations

from functools import partial
from time import perf_counter
from typing import Final

from ..._describe.errors import GpuSchedError, renewed
from ..aio.future import Future
from ..session import Session
from .batch import MergedBatch
from .expiries import Expiries
from .flights import Flights
from .gate import Gate
from .groups import Group, Groups, Lane
from .ledger import RequestLedger
from .request import Request
from .runner import Runner

MOST_FLIGHTS: Final = 2
"""Of one lane: one that runs, and one that is being prepared."""
BRIEF: Final = 0.001
"""A replay is brief if it takes fewer seconds than this."""
LEAST_HALF: Final = 16


class Merger:
    def __init__(self, session: Session, runner: Runner, max_size: int, max_wait: float) -> None:
        engine, loop = session.engine, session.loop
        self._name = runner.name
        self._max_size = max_size
        self._half = max(max_size // 2, LEAST_HALF)
        self._max_wait = max_wait
        self._engine = engine
        self._hazards = engine.graph.hazards
        self._spoils = engine.graph.spoils
        self._loop = loop
        self._on_bug = session.on_bug
        self._groups = Groups(engine.accounts)
        self._expiries = Expiries(runner.name, max_size, max_wait, loop, self.drop)
        self.ledger = RequestLedger(engine, session.dispatcher, loop)
        self._flights = Flights(
            runner, self.ledger, engine, session.workers, self._landed, self._expiries.timeout_of
        )
        self._stirred: dict[Lane, None] = {}  # those that may have something to send
        self._opened_gates: list[Gate] = []
        self._is_visit_due = False
        self._was_alone = False  # the last batch had one request, and none came while it ran

    # Requests

    def admit(self, request: Request) -> None:
        """Take over a request that has its place in the queue."""
        self._engine.check_open()
        submission = request.submission
        if submission.after or self._follows_work(request):
            request.gate = Gate(self._name, request, self._engine, self._gate_opened)
        request.is_admitted = True
        self.ledger.open(request)
        if request.gate is None:
            self._join(request, request.arrived_at)
        elif submission.deadline is not None:
            request.expires_at = submission.deadline
            self._expiries.add(request)

    def _follows_work(self, request: Request) -> bool:
        for span in request.spans:
            if span.start < span.end and self._hazards.has_writer(span.start, span.end):
                return True
        return bool(self._spoils.count and self._spoils.find(request.spans, 1 << 62))

    def _join(self, request: Request, now: float) -> None:
        group = self._groups.of(request)
        group.add(request)
        self._was_alone = self._was_alone and not group.lane.flights
        if request.submission.deadline is not None and not self._expiries.watch(request, group):
            return
        if self._max_wait and not group.is_due and group.cancel_timer is None:
            group.due_at = now + self._max_wait
            group.cancel_timer = self._loop.call_later(self._max_wait, partial(self._hurry, group))
        if group.turn is None or group.count == self._max_size:
            self._review(group)
        # In light traffic, the end of the turn would be a good part of a replay's time.
        is_alone = self._was_alone and group.is_replayed
        is_half = self._half == group.count < self._max_size and self._is_worth_sending(group)
        is_now_or_never = 0 < request.expires_at <= now  # as with queue_timeout=0
        if is_alone or is_half or is_now_or_never:
            try:
                self._send_all(group.lane, request if is_now_or_never else None)
            except BaseException as bug:
                self._on_bug(bug)

    def drop(self, request: Request, error: BaseException | None, outcome: str) -> None:
        """End a request that has no row. If it has not started, it never will."""
        if request.is_over:
            return
        request.end(None, error)
        batch, gate, group = request.batch, request.gate, request.group
        if batch is not None:
            self._flights.note_dropped(batch, outcome)
            return

        self._engine.reporter.count(outcome)
        if request.turn is not None:
            group.remove(request, False)
            self._review(group)
        self.ledger.close(request)
        if gate is not None:
            self._engine.cancel(gate.op)
        self._engine.enter(self._engine.capacity.grant)  # which passes its place on
        self._visit_soon()

    # Groups

    def _is_worth_sending(self, group: Group) -> bool:
        """Even while another batch is out."""
        is_brief = group.is_replayed and 0 < group.seconds < BRIEF
        return group.count >= self._max_size or (is_brief and group.count >= self._half)

    def _review(self, group: Group) -> None:
        is_due = group.is_due or not self._max_wait
        if group.count >= self._max_size or (group.count and is_due):
            group.step_in()
        else:
            group.step_out()
        self._stir(group.lane)

    def _hurry(self, group: Group) -> None:
        group.stop_timer()
        group.is_due = True
        self._review(group)

    def _stir(self, lane: Lane) -> None:
        self._stirred[lane] = None
        self._visit_soon()

    def _send_all(self, lane: Lane, joining: Request | None) -> None:
        """A request that is just `joining` has not waited, whatever the clock says."""
        was_idle = not lane.flights
        while lane.flights < MOST_FLIGHTS and lane.ready.count:
            group: Group = lane.ready.best()
            if not (self._is_worth_sending(group) or (was_idle and not group.flights)):
                break
            now = perf_counter()
            lane.take_turn(group, now)
            requests = self._take_rows(group, joining, now)
            if requests:
                self._was_alone = len(requests) == 1 and not lane.flights
                self._flights.send(group, requests, now)
            self._review(group)
        if not lane.ready.count:
            lane.ready.forget_idle()

    def _take_rows(self, group: Group, joining: Request | None, now: float) -> list[Request]:
        requests: list[Request] = []
        while group.count and len(requests) < self._max_size:
            request = group.next()
            if request.waiter.is_cancelled:
                self.drop(request, None, "cancelled")
            elif request.expires_at and self._expiries.is_late(request, request is joining, now):
                self._expiries.time_out(request)
            else:
                group.remove(request, True)
                requests.append(request)
        return requests

    # The engine wakes these two inside its own steps, so they leave the rest for a visit.

    def _gate_opened(self, gate: Gate) -> None:
        self._opened_gates.append(gate)
        self._visit_soon()

    def _landed(self, batch: MergedBatch) -> None:
        self._stir(batch.group.lane)

    def _visit_soon(self) -> None:
        if not self._is_visit_due:
            self._is_visit_due = True
            self._loop.call_soon(self._visit)

    def _visit(self) -> None:
        try:
            while self._opened_gates or self._flights.failed or self._stirred:
                if self._opened_gates:
                    self._pass(self._opened_gates.pop(0))
                elif self._flights.failed:
                    self._flights.recover(self._flights.failed.pop(0))
                else:
                    lane = next(iter(self._stirred))
                    self._send_all(lane, None)
                    del self._stirred[lane]
            if not self.ledger.live:
                self._expiries.clear()
            if self._engine.capacity.waiting:
                self._engine.enter(self._engine.capacity.grant)
        except BaseException as bug:
            self._on_bug(bug)
        finally:
            self._is_visit_due = False

    def _pass(self, gate: Gate) -> None:
        request = gate.request
        request.gate = None
        gate.op.set_caller(None)
        if request.is_over:
            return
        if gate.op.failure is not None:
            self.drop(request, self._engine.error_of(gate.op), "failed")
        else:
            self._join(request, perf_counter())
            if self.ledger.drains and request.turn is not None:
                self._hurry(request.group)

    # For the session

    def drain(self) -> Future[None]:
        """Wait no longer for company. Done when every request admitted so far has ended."""
        for group in self._groups.waiting():
            self._hurry(group)
        return self.ledger.drained()

    def close(self, error: GpuSchedError) -> None:
        """Give `error` to every request that has not started, and send nothing more."""
        self._flights.refusal = error
        for request in list(self.ledger.live):
            if request.batch is None:
                self.drop(request, renewed(error), "cancelled")
            elif self._engine.is_halted:  # after an internal error, its batch may have no op
                request.end(None, renewed(error))
                self.ledger.leave_queue(request)
        while self._engine.is_halted and self.ledger.drains:
            self.ledger.drains.pop()[1].finish()
        self._expiries.clear()
