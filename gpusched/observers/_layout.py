"""Where each launch lies on its stream's track, given times that are only bounds.

The host learns of an end late, and often of several at once. Drawn as reported, the launches of one
stream would overlap, and some would start before what they waited for had ended.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

GAP = 10
"""Nanoseconds between slices, and the least that one lasts, so that no rounding can nest them."""


class Run(NamedTuple):
    """A launch that was handed over. Times are in nanoseconds."""

    id: int
    stream: int
    follows: tuple[int, ...]
    handed_over_at: int
    ended_by: int
    device_time: int | None
    succeeded: bool


def lay_out(runs: Sequence[Run]) -> dict[int, tuple[int, int]]:
    """The start and end of each run, by id. They must come in the order of their hand-over."""
    predecessors = _predecessors(runs)

    # Backwards: a launch had ended by the time that any of its successors began.
    ended_by = {run.id: run.ended_by for run in runs}
    for run in reversed(runs):
        if run.succeeded:  # one that failed may not have waited for anything
            began_by = ended_by[run.id] - (run.device_time or 0)
            for earlier in predecessors[run.id]:
                ended_by[earlier] = min(ended_by[earlier], began_by)

    # Forwards: it cannot have begun before its hand-over, or before its predecessors had ended.
    slices: dict[int, tuple[int, int]] = {}
    for run in runs:
        free_at = [slices[earlier][1] + GAP for earlier in predecessors[run.id]]
        start, end = max([run.handed_over_at, *free_at]), ended_by[run.id]
        if run.device_time is not None:
            start = max(start, end - run.device_time)
            end = start + run.device_time
        slices[run.id] = start, max(end, start + GAP)
    return slices


def _predecessors(runs: Sequence[Run]) -> dict[int, list[int]]:
    """What each waited for and what was ahead of it on its stream, if those are among `runs`."""
    found: dict[int, list[int]] = {}
    tails: dict[int, int] = {}
    for run in runs:
        earlier = (*run.follows, tails.get(run.stream))
        found[run.id] = [other for other in earlier if other in found]
        tails[run.stream] = run.id
    return found
