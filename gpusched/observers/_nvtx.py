"""NVTX ranges, for Nsight Systems."""

from __future__ import annotations

from importlib import import_module

from .._run.scheduler import Scheduler
from ..backend import LaunchRecord, Observer
from ._support import Labels, importing

DOMAIN = "gpusched"
MOST_NAMES = 4096  # NVTX keeps every message that it has been given


class NvtxRanges(Observer):
    """A range for each launch, from its hand-over until its end is noticed.

    A launch that fails or is cancelled gets a mark, whether or not it left the queue.
    """

    def __init__(self) -> None:
        with importing("nvtx", "nvtx"):
            self._nvtx = import_module("nvtx")
        self._names = Labels(MOST_NAMES)
        self._open: dict[tuple[Scheduler, int], object] = {}

    def handed_over(self, scheduler: Scheduler, launch: LaunchRecord) -> None:
        # Launches overlap and end in any order, which rules out push_range and pop_range.
        self._open[scheduler, launch.id] = self._nvtx.start_range(
            self._names(launch.name),
            domain=DOMAIN,
            category=f"stream {launch.stream}",
            payload=launch.id,
        )

    def finished(self, scheduler: Scheduler, launch: LaunchRecord) -> None:
        if (scheduler, launch.id) in self._open:
            self._nvtx.end_range(self._open.pop((scheduler, launch.id)))
        if launch.error is not None:
            self._nvtx.mark(
                self._names(launch.name),
                color="red",
                domain=DOMAIN,
                category=type(launch.error).__name__,
                payload=launch.id,
            )
