"""Where arrays lie relative to each other, so that copies of them overlap as they do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._guard.views import ArrayView

ALIGNMENT = 16  # that of the widest element


class Region(NamedTuple):
    """The bytes of some overlapping arrays. A copy of them goes `padding` bytes into a buffer."""

    start: int
    nbytes: int
    padding: int


def regions_of(views: Sequence[ArrayView]) -> tuple[list[Region], list[tuple[int, int]]]:
    """The regions, and for each view its region's number and its offset in that region's buffer.

    Regions are numbered by their first view, so that the answer depends on no address.
    """
    if len(views) == 1:
        (view,) = views
        return [Region(view.start, view.end - view.start, 0)], [(0, view.address - view.start)]

    groups: list[list[int]] = []
    empty: list[list[int]] = []
    end = 0
    for index in sorted(range(len(views)), key=lambda index: views[index].start):
        view = views[index]
        if not view.nbytes:
            empty.append([index])
            continue
        if view.start >= end:
            groups.append([])
        groups[-1].append(index)
        end = max(end, view.end)

    regions, places = [], [(0, 0)] * len(views)
    for number, group in enumerate(sorted(groups + empty, key=min)):
        start = views[group[0]].start
        # A narrow type may come first, and a wider one must still be aligned.
        padding = start % max(views[index].dtype.itemsize for index in group) % ALIGNMENT
        regions.append(Region(start, max(views[index].end for index in group) - start, padding))
        for index in group:
            places[index] = number, views[index].address - start + padding
    return regions, places
