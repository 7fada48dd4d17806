"""What all work on staged host arrays does on the host."""

from __future__ import annotations

from collections.abc import Callable

from ..._guard.views import ArrayView
from ..memory.memory import Memory
from ..memory.regions import StagingPlan
from ..memory.snapshots import Snapshots
from ..memory.staging import HostStaging, new_staging
from .base import StagedWork


class HostWork(StagedWork):
    __slots__ = ("_is_filled", "staging")

    staging: HostStaging

    def init_staging(self, plan: StagingPlan, memory: Memory) -> None:
        self.inputs = self.needed_inputs = plan.inputs
        self.outputs = plan.outputs
        self.staged_bytes = plan.staged_bytes
        self.staging = new_staging(plan, memory.pinned, memory.device)
        self._is_filled = False

    def snapshot(self, snapshots: Snapshots, has_writer: Callable[[int, int], bool]) -> None:
        awaits_writer = False
        for span in self.inputs:
            awaits_writer = awaits_writer or has_writer(span.start, span.end)
        if awaits_writer or not self.fill(False):
            self.staging.snapshot(snapshots, has_writer)

    def fill(self, may_wait: bool) -> bool:
        staging = self.staging
        may_begin = not self._is_filled and (may_wait or staging.plan.is_small)
        if may_begin and staging.acquire(may_wait):
            staging.copy_in()
            self._is_filled = True
        return self._is_filled

    def before(self, may_wait: bool) -> bool:
        return self.fill(may_wait)

    def drop_snapshots(self) -> None:
        self.staging.drop_snapshots()

    def after(self, may_wait: bool) -> bool:
        if not (may_wait or self.staging.plan.is_small):
            return False
        self.staging.copy_back()
        return True

    def copied_back(self) -> list[ArrayView]:
        return self.staging.written()

    def forbid_writing(self) -> None:
        self.staging.forbid_writing()

    def let_go(self) -> None:
        self.staging.give_back()
        StagedWork.let_go(self)
