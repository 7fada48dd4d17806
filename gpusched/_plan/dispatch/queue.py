"""Admitted work that has not been handed over, and which of it goes next."""

from __future__ import annotations

from typing import Final

from ..fairness.turns import Turns
from ..graph.node import DEVICE
from ..lines import Line
from .job import Job
from .window import Window

OLD_AFTER: Final = 1.0
"""Work that has been queued for this many seconds gets one turn in `OLD_SHARE`."""
OLD_SHARE: Final = 8


class Queue:
    """A job whose turn comes before its predecessors are released steps out of the line. It lends
    them its urgency, and comes back at the front. Lending then, rather than on admission, visits
    an ancestor once however many urgent descendants arrive meanwhile.
    """

    def __init__(self) -> None:
        self._turns = Turns()
        self._by_age = Line()
        self._turns_since_oldest = 0
        self.count = 0

    def add(self, job: Job) -> None:
        job.age = self._by_age.add(job, False)
        self.count += 1
        self._step_in(job, False)

    def remove(self, job: Job, served: bool) -> None:
        assert job.age is not None
        if served:
            is_oldest = job.age is self._by_age.first
            self._turns_since_oldest = 0 if is_oldest else self._turns_since_oldest + 1
        self._by_age.remove(job.age)
        job.age = None
        self.count -= 1
        self._step_out(job, served)

    def clear(self) -> None:
        while self.count:
            self.remove(self._by_age.front(), False)

    def wake(self, job: Job) -> None:
        """The last of the job's predecessors has been released."""
        if job.turn is None and job.age is not None:
            self._step_in(job, True)

    def top_urgency(self) -> int:
        return self._turns.top

    def best(self, now: float, window: Window) -> Job | None:
        """The job to hand over next, of those that can be."""
        if self._turns_since_oldest >= OLD_SHARE - 1 and self.count:
            oldest: Job = self._by_age.front()
            is_due = not oldest.unreleased and now - oldest.queued_at >= OLD_AFTER
            if is_due and window.has_room(oldest.urgency):
                return oldest

        while self._turns.count:
            job: Job = self._turns.best()
            if not job.unreleased:
                return job
            self._step_out(job, False)
            self._lend_urgency(job)
        return None

    def _lend_urgency(self, job: Job) -> None:
        ancestors = list(job.blockers or ())
        while ancestors:
            ancestor = ancestors.pop()
            if ancestor.has_started or ancestor.released or ancestor.urgency >= job.urgency:
                continue
            ancestor.urgency = job.urgency
            if ancestor.unreleased:
                ancestors += ancestor.blockers or ()
            if isinstance(ancestor, Job) and ancestor.kind == DEVICE:
                self._step_out(ancestor, False)
                if not ancestor.unreleased:
                    self._step_in(ancestor, True)

    def _step_in(self, job: Job, first: bool) -> None:
        job.turn = self._turns.add(job, job.urgency, job.account, first)

    def _step_out(self, job: Job, served: bool) -> None:
        if job.turn is not None:
            self._turns.remove(job.turn, served)
            job.turn = None
