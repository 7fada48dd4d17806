"""How long work will take on the device, learned from how long it has taken."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Final

UNKNOWN: Final = 0.01
"""The seconds that work counts for until it has been measured: longer than any window."""
BRIEF: Final = 25e-6
"""Work that keeps the whole device for less than this is only counted, and seldom timed."""
NARROW: Final = 0.25
"""Work that takes less of the device than this counts as taking this much, for `BRIEF`."""
UNTIMED_RUNS: Final = 255
MEMORY: Final = 8
"""About how many runs an estimate remembers."""
ENOUGH_VARIANTS: Final = 4
MOST_VARIANTS: Final = 64


class Footprint:
    """What is known of some work without running it."""

    __slots__ = ("copying", "is_opaque", "part", "scale", "width")

    def __init__(
        self,
        part: int,
        width: float,
        scale: float = 1.0,
        copying: float = 0.0,
        is_opaque: bool = False,
    ) -> None:
        self.part = part  # of the device
        self.width = width  # its share of that part's block slots
        self.scale = scale  # how many times over it fills them
        self.copying = copying  # about how many of its seconds are copies, which take no slots
        self.is_opaque = is_opaque  # library code: any number of kernels, so `width` is a guess


class Estimate:
    """The seconds that one kind of work would take, were it alone on the device.

    `low` and `high` follow the shortest and longest recent runs. Until it has been measured
    itself, it borrows from its `family`, whose times are those of a scale of 1.
    """

    __slots__ = (
        "expected",
        "family",
        "footprint",
        "high",
        "is_brief",
        "is_known",
        "is_shared",
        "low",
        "samples",
        "untimed",
        "width",
    )

    def __init__(self, footprint: Footprint, family: Estimate | None = None) -> None:
        self.footprint = footprint
        self.family = family
        self.is_shared = False  # it stands for many variants, and so only ever borrows
        self.untimed = 8  # brief runs left before the next is timed
        self._reset()

    def _reset(self) -> None:
        self.samples = 0
        self.low = self.expected = 0.0
        self.high = UNKNOWN
        self.width = self.footprint.width
        self.is_known = self.is_brief = False

    def refresh(self) -> None:
        family = self.family
        if self.samples or family is None:
            return
        if family.samples >= ENOUGH_VARIANTS:
            scale = self.footprint.scale
            self._set(family.low * scale, family.expected * scale, family.high * scale)
        elif self.is_known:
            self._reset()

    def is_due(self) -> bool:
        """Whether to time this run of brief work."""
        self.untimed -= 1
        if self.untimed >= 0:
            return False
        self.untimed = UNTIMED_RUNS
        return True

    def learn(self, seconds: float) -> None:
        # Once for each variant, so that a common short one does not hide a rare long one.
        if self.family is not None and not self.samples:
            self.family.learn(seconds / self.footprint.scale)
        if self.is_shared:
            return
        self.samples += 1
        if self.samples == 1:
            self._set(seconds, seconds, seconds)
            return
        step = 1.0 / min(self.samples, MEMORY)
        self._set(
            min(seconds, self.low + (seconds - self.low) * step),
            self.expected + (seconds - self.expected) * step,
            max(seconds, self.high + (seconds - self.high) * step),
        )

    def forget(self) -> None:
        """A run that was not timed took far longer than expected."""
        if self.family is not None:
            self.family.forget()
        self._reset()

    def _set(self, low: float, expected: float, high: float) -> None:
        self.low = low
        self.expected = expected
        self.high = high
        self.width = self.footprint.width
        if self.footprint.copying and expected:
            self.width *= max(1.0 - self.footprint.copying / expected, NARROW)
        self.is_known = True
        self.is_brief = high * max(self.width, NARROW) < BRIEF


class Estimates:
    """One estimate for each variant of some work, such as each set of a kernel's numbers."""

    __slots__ = ("_any", "_variants")

    def __init__(self, footprint: Footprint, family: Estimate) -> None:
        self._any = Estimate(footprint, family)
        self._any.is_shared = True
        self._variants: dict[Hashable, Estimate] = {}

    def find(self, variant: Hashable) -> Estimate:
        estimate = self._variants.get(variant)
        if estimate is not None:
            return estimate
        estimate = self._any
        estimate.refresh()
        if estimate.is_brief:  # whatever its arguments, so a counter among them costs nothing
            return estimate
        if len(self._variants) == MOST_VARIANTS:
            del self._variants[next(iter(self._variants))]
        estimate = self._variants[variant] = Estimate(estimate.footprint, estimate.family)
        return estimate
