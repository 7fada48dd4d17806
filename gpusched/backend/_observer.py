"""Watching a scheduler: for metrics, traces and logs."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._describe.errors import GpuSchedError
from .._describe.states import LaunchState
from ._markers import hookimpl

Scheduler: TypeAlias = Any
"""`gpusched.Scheduler`, which is built on this package and so cannot be imported by it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class LaunchRecord:
    """A launch, batch or transfer at one moment. Times are on `time.perf_counter`."""

    id: int  # rises in admission order, within one scheduler
    name: str
    state: LaunchState
    priority: int
    tenant: Hashable
    admitted_at: float
    handed_over_at: float | None
    finished_at: float | None
    stream: int | None  # an index, not a handle
    follows: tuple[int, ...]  # on hand-over: the ids of the unfinished launches that it waits for
    device_start: float | None  # with timing on; an estimate, from when the end was noticed
    device_time: float | None  # with timing on
    error: GpuSchedError | None
    device_wait: float | None = None  # after its hand-over, for its stream or for room
    charged_time: float | None = None  # its tenant's cost: time that work shares is divided

    # Of a batcher's batch that has run, once it has finished
    row_tenants: tuple[Hashable, ...] = ()  # one for each request. They share `charged_time` alike
    row_waits: tuple[float, ...] = ()  # from each request's call until the batch began
    padding: int = 0  # rows that repeat another, to make up a graph's size


class Observer:
    """Override what you need. Methods run on the event loop's thread, so keep them quick.

    An observer is also a plugin that registers itself: `Scheduler(plugins=[observer])`. One that
    raises is logged and dropped.
    """

    def opened(self, scheduler: Scheduler) -> None:
        """The scheduler is ready for work."""

    def handed_over(self, scheduler: Scheduler, launch: LaunchRecord) -> None:
        """A launch has left the queue for the device."""

    def finished(self, scheduler: Scheduler, launch: LaunchRecord) -> None:
        """A launch has finished, failed or been cancelled."""

    def closed(self, scheduler: Scheduler) -> None:
        """The scheduler will report nothing more."""

    @hookimpl
    def gpusched_observers(self) -> list[Observer]:
        return [self]
