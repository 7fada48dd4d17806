"""Handing a long batch over a piece at a time, so that other work can get in between."""

from __future__ import annotations

from typing import Final

from ..dispatch.estimates import Estimate
from ..dispatch.job import Job
from .flights import Pieces

WHOLE: Final = 128
"""More commands than this would keep the pump from urgent work for too long."""
PIECE: Final = 64
FIRST_PIECE: Final = 4
"""Of a batch that has not been measured."""
MANY: Final = 8
"""A job with this many commands is taken to spend its time evenly over them."""


def commands_of(job: Job) -> int:
    """`job.weight` is only those that it has left."""
    pieces: Pieces | None = job.pieces
    return job.weight if pieces is None else pieces.total


def next_steps(job: Job, estimate: Estimate, horizon: float) -> int:
    """How many of the commands that `job` has left are to go together."""
    total = commands_of(job)
    if total < MANY:
        return job.weight
    if total <= WHOLE and (not estimate.is_known or estimate.high < 2 * horizon):
        return job.weight
    steps = PIECE if estimate.is_known else FIRST_PIECE
    # Powers of two, so that the pump meets its graphs again.
    while steps > 1 and estimate.is_known and steps * estimate.high > total * horizon:
        steps //= 2
    return min(steps, job.weight)
