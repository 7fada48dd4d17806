"""Every change of an op's state, with the accounts that must change with it."""

from __future__ import annotations

from ..._describe.states import LaunchState
from ..._plan.capacity import Capacity
from ..._plan.fairness.accounts import Accounts
from ..work.base import StagedWork
from .deadlines import Deadlines
from .op import AWAITED, DONE, INTERNAL, QUEUED, RUNNING, SUBMITTED, Op
from .reporting import Reporter


class Ledger:
    def __init__(
        self, capacity: Capacity, accounts: Accounts, deadlines: Deadlines, reporter: Reporter
    ) -> None:
        self._capacity = capacity
        self._accounts = accounts
        self._deadlines = deadlines
        self._reporter = reporter
        self._is_observed = reporter.is_observed
        self.live: dict[Op, None] = {}  # those that hold their work, in admission order
        self.flights: dict[int, Op] = {}  # by ticket, in hand-over order
        self.oldest_flight_since = 0.0
        self.done = 0

    def open(self, op: Op, now: float) -> None:
        """Take over an op, with the place and the account that were taken for it."""
        op.queued_at = now
        self.live[op] = None

    def start(self, op: Op, now: float) -> None:
        op.move_to(RUNNING)
        op.handed_at = now
        if op.audience != INTERNAL:
            op.account.in_flight += 1
            op.account.queue_time += now - op.queued_at
        self._leave_queue(op)

    def add_flight(self, op: Op, ticket: int, now: float) -> None:
        if not self.flights:
            self.oldest_flight_since = now
        self.flights[ticket] = op

    def settle(self, op: Op, state: LaunchState, now: float) -> None:
        was_queued = op.state is QUEUED
        op.move_to(state)
        op.settled_at = now
        is_heard = op.audience == AWAITED or op.audience == SUBMITTED
        if state is DONE and is_heard and op.work is not None:
            op.result = op.work.result  # a batcher drops it as soon as it is woken
        op.wake_all()  # before anything that could fail
        if was_queued:
            self._leave_queue(op)
        if op.audience == INTERNAL:
            return
        if not was_queued:
            op.account.in_flight -= 1
        if state is DONE:
            self.done += 1
            op.account.done += 1
        if state is not DONE or self._is_observed:
            self._reporter.settled(op)

    def let_go(self, op: Op) -> None:
        """Nothing can be using a settled op's work any more."""
        work = op.work
        if work is None:
            return
        op.reveal()
        del self.live[op]
        self._accounts.close(op.account)
        op.account = self._accounts.anonymous  # the hazards may hold the op for a long time
        op.work = op.tenant = op.step_before = None
        op.producers = ()
        if isinstance(work, StagedWork):
            self._capacity.free_staging(work.staged_bytes)
        work.let_go()

    def _leave_queue(self, op: Op) -> None:
        if op.audience != INTERNAL:
            self._capacity.leave(op.account)
        if op.deadline is not None:
            self._deadlines.remove(op)
