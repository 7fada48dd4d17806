"""Where tenants' shares bear on the window: who may pass it, and who must hold back."""

from __future__ import annotations

from typing import Final

from ..dispatch.job import Job
from ..fairness.shares import ShareLine, Shares
from .flights import WIDE, Flight
from .horizon import Horizon

KEEN_JOBS: Final = 4
KEEN_WORK: Final = 0.0001
"""A tenant with so many short jobs in flight, and so many seconds of them, feeds the device."""
COMEBACK: Final = 0.0001
"""The seconds that its tasks are given to submit again."""
LEAST_DUTY: Final = 0.5
"""It is billed at least this share of the time that others yield to it, used or not."""
UNMEASURED: Final = 0.0001
"""What work is billed until it is measured."""


class Fairness:
    def __init__(self, horizon: Horizon) -> None:
        self._horizon = horizon
        self._passed = 0.0  # the work in flight that found the window full
        self.looked_at = 0.0  # the last review
        self._yielded_at = self._yielded_from = -1.0  # a time, and the yielding line's tag
        self._least_tag = 0.0  # of the line that it yields to

    # The queue's length in time

    def join(self, job: Job) -> float:
        """`job` has joined its line, ready to go. Returns the seconds of work ahead of it there."""
        assert job.turn is not None
        line: ShareLine = job.turn.line
        ahead, estimate = line.queued_work, job.estimate
        if estimate is not None and estimate.samples and estimate.width >= WIDE:
            job.queued_in = line
            job.queued_work = estimate.low
            line.queued_work += estimate.low
        return ahead

    def leave(self, job: Job) -> None:
        line: ShareLine | None = job.queued_in
        if line is not None:
            line.queued_work = max(line.queued_work - job.queued_work, 0.0)
            job.queued_in = None

    # Exceptions to the window

    def may_pass(self, job: Job, seconds: float) -> bool:
        """A light tenant's short job goes at once, to run as soon as the running kernel lets it.

        So does its first job of a kind, which may be short. Such jobs have a window of their own.
        """
        assert job.estimate is not None
        horizon = self._horizon.seconds
        if self._passed >= horizon:
            return False
        if not job.estimate.is_known and job.is_eager:  # it has work to do meanwhile
            return True
        return job.account.work < horizon / 2 and (seconds < horizon or not job.estimate.is_known)

    def must_yield(self, part: int, line: ShareLine, now: float) -> bool:
        """Whether a tenant that is owed time is using the device, with all its work in flight.

        Its line is empty, though it is as busy as any. Without this, a few dozen tasks of short
        kernels would get one round between every two long ones.
        """
        keen = line.tier.keen
        if keen is None or keen is line or keen.tag >= line.tag:
            return False
        self._bill_for_yielding(line, keen, now)
        if _feeds_device(keen):
            # Unless it waits for long work, it finishes something all the time, or it is stuck.
            until = keen.active_at + self._horizon.seconds
            if now >= until and not self._horizon.backlog(part, line.tier.priority, True, now):
                return False
            self._horizon.wake_by(max(until, now + self._horizon.seconds / 2))
            return True
        if self.looked_at < keen.busy_until:
            self._horizon.wake_by(keen.busy_until)
            return True
        return False

    def _bill_for_yielding(self, line: ShareLine, keen: ShareLine, now: float) -> None:
        """Kernels that are shorter than the host takes to submit them leave the device idle."""
        if line.tag != self._yielded_from:
            self._yielded_from, self._least_tag = line.tag, keen.tag
        elif keen.active_at > self._yielded_at:  # so it is not waiting for room
            seconds = min(now - self._yielded_at, self._horizon.seconds / 4)
            self._least_tag += seconds * LEAST_DUTY / keen.account.weight
            keen.tag = max(keen.tag, self._least_tag)
        self._yielded_at = now

    # Paying

    def bill(self, flight: Flight, line: ShareLine, shares: Shares, now: float) -> None:
        seconds = flight.ran if flight.estimate.is_known else UNMEASURED
        flight.line = line
        flight.billed = seconds * flight.estimate.width
        shares.now = line.active_at = now
        shares.bill(line, flight.billed)
        if _feeds_device(line) and seconds < self._horizon.seconds:
            line.tier.keen = line
        if not flight.is_brief:
            flight.account.work += flight.high * flight.width
            self._passed += flight.passed

    def bill_ahead(self, job: Job, line: ShareLine, shares: Shares, now: float) -> None:
        """For a call, whose turn comes before its hand-over."""
        assert job.estimate is not None
        job.billed_to = line
        job.queued_work = job.estimate.expected if job.estimate.is_known else UNMEASURED
        shares.now = line.active_at = now
        shares.bill(line, job.queued_work)

    def bill_more(self, job: Job, seconds: float) -> None:
        line: ShareLine = job.billed_to
        line.tag += seconds / line.account.weight

    def settle_ahead(self, job: Job, shares: Shares, now: float) -> None:
        """The call has left nothing on the device."""
        line, job.billed_to = job.billed_to, None
        shares.now = line.active_at = now
        shares.settle(line, job.queued_work, 0.0)

    def bill_the_rest(self, job: Job, flight: Flight) -> None:
        flight.line, job.billed_to = job.billed_to, None
        flight.billed = job.queued_work
        flight.account.work += flight.high * flight.width
        if not flight.is_known and self._horizon.has_other_flights():
            flight.passed = flight.high
            self._passed += flight.passed

    def settle(self, flight: Flight, line: ShareLine, shares: Shares, now: float) -> None:
        if _feeds_device(line):
            line.busy_until = now + COMEBACK
        shares.now = line.active_at = now
        shares.settle(line, flight.billed, flight.charged)
        flight.line = None
        if not flight.is_brief:
            flight.account.work -= flight.high * flight.width
            self._passed -= flight.passed


def _feeds_device(line: ShareLine) -> bool:
    return line.flying >= KEEN_JOBS and line.flying_work >= KEEN_WORK
