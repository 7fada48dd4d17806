"""The pump: it issues work off the event loop's thread, and reports what has finished."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Final, Protocol, runtime_checkable

from .._describe.errors import GpuSchedError


class Opcode:
    """The first item of a `Command`. Plain ints, since a pump reads one for every launch."""

    LAUNCH: Final = 0
    """`(LAUNCH, plan, arguments)`"""
    COPY: Final = 1
    """`(COPY, destination, source, nbytes)`"""
    ZERO: Final = 2
    """`(ZERO, address, nbytes)`"""
    GRAPH: Final = 3
    """`(GRAPH, handle)`, of a `CUgraphExec`. Only for a pump whose `launches_graphs` is true."""
    COPY_ROWS: Final = 4
    """`(COPY_ROWS, destination, source, width, height, destination_pitch, source_pitch)`

    Only for a pump whose `copies_rows` is true. Any other gets a `COPY` for each row.
    """


Command = tuple[Any, ...]


class Pump(Protocol):
    """Takes jobs in order and gives each a ticket, counting up from 1. It holds no policy.

    Every method but `close` is called on the event loop's thread, and never waits for the driver.
    Most backends need not write one: the core's threaded pump drives any `Backend`.
    """

    name: str

    def submit(
        self,
        stream: int,
        commands: Sequence[Command],
        waits: Sequence[int],
        producers: Sequence[tuple[int, object]],
    ) -> int:
        """Run `commands` on one of the pump's streams.

        They start after the jobs whose tickets are in `waits`, and after whatever the frameworks'
        streams in `producers` hold. Each of those is a handle, and an owner to be ignored.
        """

    def signal(self, stream: int, waits: Sequence[int]) -> int:
        """Make a framework's stream wait for these tickets. Finished once that is queued."""

    def watch(self, event: int) -> int:
        """A job that finishes when `event`, recorded already or by an earlier job, is complete.

        If the backend `runs_calls`, later jobs may wait for its ticket.
        """

    def poll(self) -> list[int]:
        """Take the tickets that have finished since the last call."""

    def device_time(self, ticket: int) -> tuple[float, float] | None:
        """With timing on, take a finished job's start, on `time.perf_counter`, and its seconds."""

    def failure(self) -> tuple[int, GpuSchedError] | None:
        """The ticket and error that have stopped the pump, if any have.

        A `DeviceFault` stops it for good. After any other error the job skips its remaining
        commands and still finishes, but no later job is issued before `resume`.
        """

    def resume(self, skip: Collection[int]) -> None:
        """Go on after a refusal. The jobs in `skip` wait and finish, but run no commands."""

    def fileno(self) -> int:
        """A descriptor that turns readable, after `rest`, when there is something to report."""

    def rest(self) -> bool:
        """Clear the descriptor and ask for a wake-up. False means: poll again soon instead."""

    def close(self) -> None:
        """Stop the thread and free the pump's own resources. Unissued jobs are dropped."""


@runtime_checkable
class MeasuringPump(Pump, Protocol):
    """What a pump adds if the device is to be shared by time. Without it, launches are counted."""

    def submit_timed(
        self,
        stream: int,
        commands: Sequence[Command],
        waits: Sequence[int],
        producers: Sequence[tuple[int, object]],
        forecast: float,
        spares_events: bool,
        /,
    ) -> int:
        """As `submit`, for a job that `times` is to report. It should take `forecast` seconds.

        With `spares_events` it gets no timing events even if timing is on, since they would take
        a hardware queue. Its `device_time` then comes from looking often.
        """

    def watch_timed(self, event: int, stream: int, since: float, forecast: float, /) -> int:
        """As `watch`, for an event that was recorded on `stream` at `since`, and with times."""

    def times(self) -> list[tuple[float, float, int]]:
        """The end, start and ticket of the last `poll`'s timed jobs, on `time.perf_counter`.

        A job starts when its stream and its waits allow, even if the device has no room for it.
        Any other job that was seen running a millisecond past its time is reported too.
        """

    def follow(self, producers: Sequence[tuple[int, object]]) -> int:
        """A job that finishes with what the frameworks' streams hold now, and blocks no stream."""

    def spin(self) -> None:
        """From now on, neither the pump nor the event loop sleeps while a job is unfinished."""
