"""The host's share of an op: staging its host arrays, and finding its launch events."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._plan.hazards import Hazards
from ..backend import Command
from .memory import EventLease, Memory
from .op import HostStep, Op
from .staging import Staging, read_spans, written_spans

if TYPE_CHECKING:
    from .recipe import Recipe

INLINE_BYTES = 256 << 10
"""Up to here a copy takes less of the loop's time than a hop to a thread would."""


class Escort:
    """`before` follows earlier copy-backs to what it reads. `after` follows the device's part."""

    def __init__(self, op: Op, recipe: Recipe, memory: Memory) -> None:
        self.recipe = recipe
        self.nbytes = recipe.staged_bytes
        self.staging = Staging(recipe.regions, memory)
        self.events: list[EventLease] = []
        self.commands: tuple[list[Command], list[Command] | None] = [], None  # made by `before`
        self._memory = memory

        self.before = HostStep(op)
        self.reads, self.before.spans = read_spans(recipe.regions)
        self.after: HostStep | None = None
        if writes := written_spans(recipe.regions):
            self.after = HostStep(op)
            self.after.spans = writes

    def steps(self) -> list[HostStep]:
        return [self.before] if self.after is None else [self.before, self.after]

    def freeze(self, hazards: Hazards) -> None:
        """For a caller who cannot wait for the snapshot. What awaits a copy-back is not theirs."""
        for region in self.recipe.regions:
            for view in region.sources():
                if not hazards.has_writer(view.start, view.end):
                    self.staging.freeze(view)

    def let_go(self) -> None:
        """The op has died with no step running. It stays in the order, but holds no array."""
        self.staging = Staging((), self._memory)
        self.reads = []
        self.before.spans = ()
        self.recipe = self.recipe.emptied()

    def run(self, step: HostStep, *, may_wait: bool) -> bool:
        """Do a step. Without `may_wait`, do it only if that is quick, and say whether it was."""
        if not may_wait and max(self.nbytes, self.recipe.largest_copy) > INLINE_BYTES:
            return False
        if step is self.after:
            self.staging.copy_back()
            return True

        while len(self.events) < len(self.recipe.events):
            if (event := self._memory.event(may_wait=may_wait)) is None:
                return False
            self.events.append(event)
        if not self.staging.acquire(may_wait=may_wait):
            return False
        self.staging.snapshot()
        self.commands = self.recipe.commands(self.staging, [event.handle for event in self.events])
        return True
