"""Which of a submission's host arrays share a staging buffer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..._describe.access import READ, WRITE
from ..._describe.errors import ArgumentError, ValidationCode
from ..._guard.arrays import ArrayView
from .host_bytes import elements_in, layout_of, range_of

_MOST_WORK = 10_000  # for NumPy's exact test of overlap, which can otherwise take exponential time


class HostUse(NamedTuple):
    view: ArrayView
    access: int
    by_kernel: bool  # rather than by a copy


class Region:
    """Host arrays that overlap. They share one buffer, so they alias there as they do here.

    A strided array that is copied, not passed to a kernel, is *packed*: it loses its gaps on the
    way. A region that a kernel uses has a *mirror* on the device.
    """

    __slots__ = ("has_mirror", "is_packed", "nbytes", "sources", "start", "targets", "uses")

    def __init__(self, uses: Sequence[HostUse], *, is_packed: bool) -> None:
        self.uses = uses
        self.is_packed = is_packed
        self.has_mirror = any(use.by_kernel for use in uses)
        self.start = min(use.view.start for use in uses)
        end = max(use.view.end for use in uses)
        self.nbytes = uses[0].view.nbytes if is_packed else end - self.start
        # A kernel's write() is uploaded too. Were its promise broken, the array would otherwise be
        # filled with what another request left in the pool.
        self.sources = _distinct(use for use in uses if use.by_kernel or use.access != WRITE)
        self.targets = _distinct(use for use in uses if use.access != READ)

    def offset_of(self, address: int) -> int:
        return 0 if self.is_packed else address - self.start


def group(uses: Sequence[HostUse]) -> list[Region]:
    packed: dict[object, list[HostUse]] = {}
    plain: list[list[HostUse]] = []
    end = 0
    for use in sorted(uses, key=lambda use: use.view.start):
        if not use.by_kernel and not use.view.contiguous:
            packed.setdefault(layout_of(use.view), []).append(use)
            continue
        if use.view.start >= end:
            plain.append([])
        plain[-1].append(use)
        end = max(end, use.view.end)

    regions = [Region(alike, is_packed=False) for alike in plain]
    if packed:
        regions += [Region(alike, is_packed=True) for alike in packed.values()]
        _check_apart(regions)
    return regions


def _distinct(uses: Iterable[HostUse]) -> list[ArrayView]:
    return list({layout_of(use.view): use.view for use in uses}.values())


def _check_apart(regions: list[Region]) -> None:
    """What is written in one buffer would not be seen in another."""
    if not any(region.targets for region in regions):
        return
    for first, second in combinations(regions, 2):
        if not (first.is_packed or second.is_packed):
            continue
        for writer, other in (first, second), (second, first):
            if any(_share(a, b) for a in writer.targets for b in other.sources + other.targets):
                raise ArgumentError(
                    "A batch copies a host array that is not contiguous and overlaps another of "
                    "its host arrays, and one of the two is written. Use np.ascontiguousarray(), "
                    "or a separate copy.",
                    code=ValidationCode.ARRAY_LAYOUT,
                )


def _share(first: ArrayView, second: ArrayView) -> bool:
    if first.start >= second.end or second.start >= first.end:
        return False
    a, b = (elements_in(range_of(view), view) for view in (first, second))
    return np.may_share_memory(a, b, _MOST_WORK)  # type: ignore[arg-type]
