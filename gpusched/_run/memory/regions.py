"""Where each of a submission's host arrays lies in its staging buffer.

Every launch on a NumPy array makes one of these plans. So what outlasts the making is tuples and,
compiled, objects that the garbage collector does not count.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from operator import attrgetter
from typing import TYPE_CHECKING, Final

from ..._describe.access import READ, READWRITE, WRITE
from ..._describe.errors import ArgumentError, ValidationCode
from ..._describe.spans import Span, new_span
from ..._guard.bound import HostArgument
from ..._guard.views import ArrayView
from .host_bytes import INLINE_BYTES, layout_of, without_repeats
from .layouts import may_share

if TYPE_CHECKING:  # the compiled module has this from its .pxd
    PyObject_GC_UnTrack: Callable[[object], None]

IS_COMPILED: Final = not __file__.endswith(".py")

ALIGNMENT = 256  # that of an allocation, which a kernel may assume of any array
FEW_USES = 8
_BY_START = attrgetter("view.start")
_BY_RANK = attrgetter("rank")


class HostUse:
    __slots__ = ("access", "by_kernel", "needs_mirror", "view")

    view: ArrayView
    access: int
    by_kernel: bool  # rather than by a copy
    needs_mirror: bool

    def span(self) -> Span:
        return new_span(self.view.start, self.view.end, self.access, self.view.owner)


def new_use(view: ArrayView, access: int, by_kernel: bool, needs_mirror: bool) -> HostUse:
    """Compiled, this is a C call where a constructor is a Python one."""
    use = HostUse.__new__(HostUse)
    use.view = view
    use.access = access
    use.by_kernel = by_kernel
    use.needs_mirror = needs_mirror
    return use


def kernel_uses(staged: Sequence[HostArgument]) -> list[HostUse]:
    """Each argument's view loses any repeats, which have no bytes of their own."""
    uses = []
    for host in staged:
        host.view = without_repeats(host.view)
        uses.append(new_use(host.view, host.access, True, True))
    return uses


class Region:
    """Host arrays that overlap. They share a part of the buffer, and alias there as they do here.

    A strided array that is copied, not passed to a kernel, is *packed*: it loses its gaps on the
    way. A region that a kernel uses has a *mirror* on the device.
    """

    __slots__ = (
        "has_mirror",
        "index",
        "is_packed",
        "nbytes",
        "position",
        "rank",
        "sources",
        "start",
        "targets",
        "uses",
    )

    uses: tuple[HostUse, ...]
    sources: tuple[ArrayView, ...]  # which are copied in
    targets: tuple[ArrayView, ...]  # which are copied back
    is_packed: bool
    has_mirror: bool
    start: int  # on the host
    nbytes: int
    rank: int  # which orders the regions
    index: int  # in that order
    position: int  # in the buffer

    def offset_of(self, address: int) -> int:
        return 0 if self.is_packed else address - self.start


class StagingPlan:
    """The regions lie in this order: mirrors that go in, both ways, or out, and then the rest.

    So one copy can fill all the mirrors, up to `upload_end`, and one can read them back, from
    `download_start` to `mirrors_end`.
    """

    __slots__ = (
        "_region_of",
        "download_start",
        "downloaded",
        "inputs",
        "is_small",
        "mirrors",
        "mirrors_end",
        "nbytes",
        "outputs",
        "regions",
        "staged_bytes",
        "upload_end",
        "uploaded",
    )

    regions: tuple[Region, ...]
    _region_of: dict[ArrayView, Region] | None  # if there are many
    inputs: tuple[Span, ...]
    outputs: tuple[Span, ...]
    is_small: bool  # enough to be copied on the loop's thread
    nbytes: int  # of the buffer
    staged_bytes: int  # the same, less padding
    uploaded: int
    downloaded: int
    mirrors: int
    upload_end: int
    download_start: int
    mirrors_end: int

    def add(self, region: Region) -> None:
        region.position = self.nbytes + -self.nbytes % ALIGNMENT
        self.nbytes = region.position + region.nbytes
        self.staged_bytes += region.nbytes
        self.uploaded += region.nbytes if region.sources else 0
        self.downloaded += region.nbytes if region.targets else 0
        if not region.has_mirror:
            return
        if self.download_start == self.mirrors_end:  # no earlier one comes back
            self.download_start = region.position if region.targets else self.nbytes
        if region.sources:
            self.upload_end = self.nbytes
        self.mirrors_end = self.nbytes
        self.mirrors += 1

    def region_of(self, view: ArrayView) -> Region:
        if self._region_of is not None:
            return self._region_of[view]
        for region in self.regions:
            for use in region.uses:
                if use.view is view:
                    return region
        raise KeyError(view)

    def mirror_commands(self) -> int:
        """About how many commands its mirrors take."""
        return 2 * (min(self.mirrors, 1) if self.is_small else self.mirrors)


def plan_staging(uses: list[HostUse]) -> StagingPlan:
    plan = StagingPlan.__new__(StagingPlan)
    plan.nbytes = plan.staged_bytes = plan.uploaded = plan.downloaded = 0
    plan.mirrors = plan.upload_end = plan.download_start = plan.mirrors_end = 0
    regions = _group(uses)
    if len(regions) > 1:
        regions.sort(key=_BY_RANK)

    inputs, outputs = [], []
    for index, region in enumerate(regions):
        region.index = index
        plan.add(region)
        for view in region.sources:
            inputs.append(new_span(view.start, view.end, READ, view.owner))
        for view in region.targets:
            access = WRITE if view.contiguous else READWRITE
            outputs.append(new_span(view.start, view.end, access, view.owner))
    plan.regions, plan.inputs, plan.outputs = tuple(regions), tuple(inputs), tuple(outputs)
    plan._region_of = None
    if len(uses) > FEW_USES:
        plan._region_of = {use.view: region for region in regions for use in region.uses}

    plan.is_small = plan.nbytes <= INLINE_BYTES
    for use in uses:  # a view whose elements overlap is larger than its range
        plan.is_small = plan.is_small and use.view.nbytes <= INLINE_BYTES
    return plan


def _group(uses: list[HostUse]) -> list[Region]:
    if len(uses) == 1:
        return [_region(uses, _is_packed(uses[0]))]
    packed: dict[object, list[HostUse]] = {}
    plain: list[list[HostUse]] = []
    end = 0
    for use in sorted(uses, key=_BY_START):
        if _is_packed(use):
            packed.setdefault(layout_of(use.view), []).append(use)
            continue
        if use.view.start >= end:
            plain.append([])
        plain[-1].append(use)
        end = max(end, use.view.end)

    regions = [_region(alike, False) for alike in plain]
    if packed:
        regions += [_region(alike, True) for alike in packed.values()]
        _check_apart(regions)
    return regions


def _is_packed(use: HostUse) -> bool:
    return not use.by_kernel and not use.view.contiguous


def _region(uses: list[HostUse], is_packed: bool) -> Region:
    """`uses` are in the order of their addresses."""
    region = Region.__new__(Region)
    region.uses, region.is_packed, region.has_mirror = tuple(uses), is_packed, False
    first = uses[0]
    sources, targets, end = [], [], 0
    for use in uses:
        end = max(end, use.view.end)
        region.has_mirror |= use.needs_mirror
        # A kernel's write() is uploaded too. Were its promise broken, the array would otherwise be
        # filled with what another request left in the pool.
        if use.by_kernel or use.access != WRITE:
            sources.append(use.view)
        if use.access != READ:
            targets.append(use.view)

    region.start = first.view.start
    region.nbytes = first.view.nbytes if is_packed else end - region.start
    region.sources, region.targets = _distinct(sources), _distinct(targets)
    if IS_COMPILED:  # the collector cannot see who holds these, so walking them would be in vain
        PyObject_GC_UnTrack(region.sources)  # noqa: F821
        PyObject_GC_UnTrack(region.targets)  # noqa: F821
        for use in uses:
            PyObject_GC_UnTrack(use.view)  # noqa: F821
    region.rank = 3 if not region.has_mirror else 0 if not targets else 1 if sources else 2
    return region


def _distinct(views: list[ArrayView]) -> tuple[ArrayView, ...]:
    return tuple({layout_of(view): view for view in views}.values() if len(views) > 1 else views)


def _check_apart(regions: Sequence[Region]) -> None:
    """What is written in one region would not be seen in another."""
    if not any(region.targets for region in regions):
        return
    for first, second in combinations(regions, 2):
        if not (first.is_packed or second.is_packed):
            continue
        for writer, other in (first, second), (second, first):
            if any(may_share(a, b) for a in writer.targets for b in other.sources + other.targets):
                raise ArgumentError(
                    "A batch copies a host array that is not contiguous and overlaps another of "
                    "its host arrays, and one of the two is written. Use np.ascontiguousarray(), "
                    "or a separate copy.",
                    code=ValidationCode.ARRAY_LAYOUT,
                )
