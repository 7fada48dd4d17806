"""An event that a launch fires part of the way through."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, Protocol

from .errors import GpuSchedError


class EventSource(Protocol):
    """One launch's firing of an event. The scheduler supplies it, and does the waiting."""

    @property
    def fired(self) -> bool: ...

    async def wait(self) -> None:
        """Return once fired, or raise the launch's error if it never runs."""


class LaunchEvent:
    """A moment in a launch, for any number of tasks to await.

    Name it in `LaunchAttributes.launch_completion_event` or `.programmatic_event`. It stands for
    the latest launch admitted with it, and never means that the kernel has finished.
    """

    __slots__ = ("__weakref__", "_source")

    def __init__(self) -> None:
        self._source: EventSource | None = None

    def is_set(self) -> bool:
        """Whether the latest launch has been seen to fire this event."""
        return self._source is not None and self._source.fired

    def __await__(self) -> Generator[Any, None, None]:
        if self._source is None:
            raise GpuSchedError(
                "No launch has been admitted with this LaunchEvent, so nothing would fire it. "
                "Await it after `await sched.submit(..., attrs=attrs)` has returned."
            )
        return self._source.wait().__await__()

    def __repr__(self) -> str:
        if self._source is None:
            return "<LaunchEvent unused>"
        return "<LaunchEvent fired>" if self._source.fired else "<LaunchEvent pending>"
