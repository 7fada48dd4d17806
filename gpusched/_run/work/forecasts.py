"""Finding the estimate for a piece of work, and what can be told of it before it has run."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Final

from ..._plan.dispatch.estimates import Estimate, Estimates, Footprint
from ..._plan.timing.parts import DOWNLOADS, UPLOADS
from ..device.kernels import LaunchPlan

LINK_SPEED: Final = 25e9
"""Bytes a second between host and device. It only weighs a job's copies against its kernels."""
LARGE_COPY: Final = 1 << 20
FULL_COPY: Final = 1 << 22
"""A copy of so many bytes within the device takes all of it."""
LEAST_WIDTH: Final = 0.001
MOST_KINDS: Final = 1024


class Forecasts:
    def __init__(self, multiprocessors: Sequence[int]) -> None:
        """`multiprocessors` has those of each part of the device."""
        self._multiprocessors = list(multiprocessors)
        self._kinds: dict[Hashable, Estimates] = {}
        self._families: dict[Hashable, Estimate] = {}

    def of_launch(self, plan: LaunchPlan, arguments: bytes, part: int) -> Estimate:
        estimates: Estimates | None = plan.estimates.get(part)
        if estimates is None:
            waves = self._waves(plan, part)
            footprint = Footprint(part, _width(waves), max(waves, 1.0))
            family = self._family(plan.kernel.serial, footprint)
            estimates = plan.estimates[part] = Estimates(footprint, family)
        return estimates.find(plan.kernel.variant(arguments))

    def of_steps(
        self, plans: Sequence[LaunchPlan], uploaded: int, downloaded: int, moved: int, part: int
    ) -> Estimates:
        """For these launches, and bytes copied in, out, and within the device."""
        kind = [part, uploaded, downloaded, moved]
        for plan in plans:
            kind.append(plan.serial)
        estimates = self._kinds.get(key := tuple(kind))
        if estimates is None:
            footprint = self._footprint(plans, uploaded, downloaded, moved, part)
            kernels = [plan.kernel.serial for plan in plans]
            family = self._family((uploaded > 0, downloaded > 0, *kernels), footprint)
            estimates = _remember(self._kinds, key, Estimates(footprint, family))
        return estimates

    def of_library_code(self, kind: Hashable, variant: Hashable, part: int) -> Estimate:
        """For work that we cannot see into, such as a function and the shapes that it is given."""
        estimates = self._kinds.get((kind, part))
        if estimates is None:
            footprint = Footprint(part, 1.0, is_opaque=True)
            estimates = _remember(
                self._kinds, (kind, part), Estimates(footprint, Estimate(footprint))
            )
        return estimates.find(variant)

    def _footprint(
        self, plans: Sequence[LaunchPlan], uploaded: int, downloaded: int, moved: int, part: int
    ) -> Footprint:
        crossing = uploaded + downloaded
        if not plans and not moved and crossing >= LARGE_COPY:
            return Footprint(
                UPLOADS if uploaded >= downloaded else DOWNLOADS, 1.0, crossing / LARGE_COPY
            )
        waves = [self._waves(plan, part) for plan in plans] + [moved / FULL_COPY]
        scale = sum([max(each, 1.0) for each in waves]) + crossing / LARGE_COPY
        return Footprint(part, _width(max(waves)), scale, crossing / LINK_SPEED)

    def _waves(self, plan: LaunchPlan, part: int) -> float:
        return plan.multiprocessors_filled() / self._multiprocessors[part]

    def _family(self, key: Hashable, footprint: Footprint) -> Estimate:
        family = self._families.get((key, footprint.part))
        return family or _remember(self._families, (key, footprint.part), Estimate(footprint))


def _width(waves: float) -> float:
    return min(max(waves, LEAST_WIDTH), 1.0)


def _remember(cache: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(cache) == MOST_KINDS:
        del cache[next(iter(cache))]
    cache[key] = value
    return value
