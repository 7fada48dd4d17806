"""Admitted work that has not been handed over, and which of it goes next."""

from __future__ import annotations

from operator import attrgetter
from typing import Any, Final

from ..fairness.turns import Order
from ..lines import Line
from .job import Job

OLD_AFTER: Final = 1.0
"""Work that has been queued for this many seconds gets one turn in `OLD_SHARE`."""
OLD_SHARE: Final = 8
LOAN_RATION: Final = 64


class Queue:
    """A job whose turn comes before its predecessors are released steps out of the line. It lends
    them its urgency, and comes back at the front. Lending then, rather than on admission, visits
    an ancestor once however many urgent descendants arrive meanwhile.
    """

    def __init__(self, turns: Order) -> None:
        self._turns = turns
        self._by_age = Line()
        self._turns_since_oldest = 0
        self.count = 0
        self._lenders: list[Job] = []  # whose loans have been put off
        self._may_walk = 2**62
        self.loans = 0  # of urgency, so far

    def add(self, job: Job) -> None:
        job.queue = self
        job.age = self._by_age.add(job, False)
        self.count += 1
        self._step_in(job, False)

    def remove(self, job: Job, served: bool) -> None:
        assert job.age is not None
        if served:
            is_oldest = job.age is self._by_age.first
            self._turns_since_oldest = 0 if is_oldest else self._turns_since_oldest + 1
        self._by_age.remove(job.age)
        job.age = job.queue = None
        self.count -= 1
        self._step_out(job, served)

    def clear(self) -> None:
        self._lenders.clear()
        while self.count:
            self.remove(self._by_age.front(), False)

    def wake(self, job: Job) -> None:
        """What the job stepped out for is over."""
        if job.turn is None and job.age is not None:
            self._step_in(job, True)

    def park(self, job: Job, line: Line | None) -> None:
        """Have a job that cannot go yet wait in another line, or in none, until it is woken."""
        self._step_out(job, False)
        if line is not None:
            job.parking = line.add(job, False)

    def line_of(self, job: Job) -> Any:
        assert job.turn is not None
        return job.turn.line

    def top_urgency(self) -> int:
        return self._turns.top

    def overdue(self, now: float) -> Job | None:
        """The oldest job, if it is ready and has been passed over for too long."""
        if self._turns_since_oldest >= OLD_SHARE - 1 and self.count:
            oldest: Job = self._by_age.front()
            is_ready = oldest.turn is not None and not oldest.unreleased
            if is_ready and now - oldest.queued_at >= OLD_AFTER:
                return oldest
        return None

    def first(self) -> Job | None:
        """The job whose turn it is, of those whose predecessors have been released."""
        while self._turns.count:
            job: Job = self._turns.best()
            if not job.unreleased:
                return job
            self._step_out(job, False)
            if self._may_walk > 0:
                self._lend_urgency(job)
            else:
                self._lenders.append(job)
        return None

    def ration_loans(self) -> None:
        """Until this is next called, lend to only so many ancestors, and put further loans off.

        In a long chain of rising priorities, each arrival would otherwise visit the whole chain.
        """
        if self._lenders:
            lenders, self._lenders = self._lenders, []
            for job in sorted(lenders, key=attrgetter("urgency"), reverse=True):
                if job.queue is not None:
                    self._lend_urgency(job)
        self._may_walk = LOAN_RATION

    def _lend_urgency(self, job: Job) -> None:
        self.loans += 1
        ancestors = list(job.blockers or ())
        while ancestors:
            ancestor = ancestors.pop()
            self._may_walk -= 1
            if ancestor.released or ancestor.urgency >= job.urgency:
                continue
            job_ahead = ancestor if isinstance(ancestor, Job) else None
            queue: Queue | None = None if job_ahead is None else job_ahead.queue
            if ancestor.has_started and queue is None:  # one that is in pieces is still queued
                continue
            ancestor.urgency = job.urgency
            ancestor.lift_hold()
            if ancestor.unreleased:
                ancestors += ancestor.blockers or ()
            if job_ahead is not None and queue is not None:
                queue._step_out(job_ahead, False)
                if not ancestor.unreleased:
                    queue._step_in(job_ahead, True)

    def _step_in(self, job: Job, first: bool) -> None:
        self._step_out(job, False)
        job.turn = self._turns.add(job, job.urgency, job.account, first)

    def _step_out(self, job: Job, served: bool) -> None:
        if job.turn is not None:
            self._turns.remove(job.turn, served)
            job.turn = None
        elif job.parking is not None:
            parked: Line = job.parking.line
            parked.remove(job.parking)
            job.parking = None
