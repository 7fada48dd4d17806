"""Whether a job can still finish in time."""

from __future__ import annotations

from typing import Final

from ..dispatch.job import Job
from .flights import TimedStream
from .horizon import Horizon

MARGIN: Final = 1 / 16
"""Of a job's whole wait. Under overload all work goes at its last moment, and estimates err."""


def own_time(job: Job) -> float:
    """What `job` needs of the device, or 0 if that has not been measured."""
    estimate = job.estimate
    if estimate is None:
        return 0.0
    if estimate.samples:
        return estimate.expected
    estimate.refresh()  # it may borrow from other arguments, if those have made no difference
    return estimate.low if estimate.high < 1.5 * estimate.low else 0.0


def is_hopeless(job: Job, horizon: Horizon, queued_ahead: float, now: float) -> bool:
    """For measured work on a busy device. Counts only what is sure to come first."""
    assert job.estimate is not None
    seconds, footprint = own_time(job), job.estimate.footprint
    if seconds < horizon.seconds:
        delay = horizon.next_gap(footprint.part, job.urgency, now)
    else:
        delay = horizon.backlog(footprint.part, job.urgency, footprint.is_opaque, now)
    delay += queued_ahead
    wait = job.frontier
    while wait is not None:
        stream: TimedStream = wait.stream
        if wait.ticket == stream.tail:
            delay = max(delay, horizon.expected(stream, now))
        wait = wait.next
    margin = (now - job.queued_at + delay) * MARGIN
    return now + delay + seconds + margin > job.finish_by
