"""One run of a program: a batch, a transfer, or a launch that needs more than its kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ..._describe.events import LaunchEvent
from ..._guard.arrays import ArrayView, Producer
from ..._plan.dispatch.estimates import Estimate
from ...backend import Pump
from ..memory.memory import Memory
from ..memory.snapshots import Snapshots
from ..memory.staging import HostStaging
from .base import StagedWork, Work
from .forecasts import Forecasts
from .markers import EventWatch
from .program import Commands, Program

INLINE_BYTES = 256 << 10
"""Up to here a copy takes less of the loop's time than a hop to a thread would."""


def new_run(name: str, program: Program, producers: Sequence[Producer], memory: Memory) -> Work:
    run = ProgramRun(program) if program.fixed else StagedRun(program, memory)
    run.init_work(name, program.spans, producers)
    run.weight = program.weight
    run.is_cooperative = program.is_cooperative
    run.may_overlap = program.fixed is not None and program.fixed[1] is not None
    run.is_eager = program.is_dependent
    run.is_divisible = not (program.is_dependent or program.events)
    return run


def _issue(
    run: Work, commands: Commands, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool
) -> int:
    usual, overlapping = commands
    return pump.submit(
        stream, overlapping if overlaps and overlapping else usual, waits, run.producers
    )


class ProgramRun(Work):
    """Its commands are the same on every run."""

    __slots__ = ("program",)

    def __init__(self, program: Program) -> None:
        self.program = program

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        return self.program.estimate(forecasts, part)

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        assert self.program.fixed is not None
        return _issue(self, self.program.fixed, pump, stream, waits, overlaps)


class LentEvents(list[int]):
    """A run's events. They go back once neither the run nor any watch on them is left."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def __del__(self) -> None:
        for event in self:
            self._memory.give_back_event(event)


class StagedRun(StagedWork):
    """Its commands are made once it has buffers for its host arrays, and its launch events."""

    __slots__ = ("_commands", "_events", "_memory", "_staging", "program")

    def __init__(self, program: Program, memory: Memory) -> None:
        self.program = program
        self.inputs = program.inputs
        self.needed_inputs = program.needed_inputs
        self.outputs = program.outputs
        self.staged_bytes = program.staged_bytes
        self._memory = memory
        self._staging = HostStaging(program.regions, memory.pinned, memory.device)
        self._events = LentEvents(memory) if program.events else []
        self._commands: Commands = [], None

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        return self.program.estimate(forecasts, part)

    def event_watches(self) -> list[tuple[LaunchEvent, Work]]:
        return [
            (event, EventWatch(partial(self._events.__getitem__, index)))
            for index, event in enumerate(self.program.events)
        ]

    def snapshot(self, snapshots: Snapshots, has_writer: Callable[[int, int], bool]) -> None:
        self._staging.snapshot(snapshots, has_writer)

    def before(self, may_wait: bool) -> bool:
        if not (may_wait or self._is_small()):
            return False
        while len(self._events) < len(self.program.events):
            if (event := self._memory.take_event(may_wait=may_wait)) is None:
                return False
            self._events.append(event)
        if not self._staging.acquire(may_wait=may_wait):
            return False
        self._staging.copy_in()
        self._commands = self.program.commands(self._staging, self._events)
        self.may_overlap = self._commands[1] is not None
        return True

    def drop_snapshots(self) -> None:
        self._staging.drop_snapshots()

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        return _issue(self, self._commands, pump, stream, waits, overlaps)

    def after(self, may_wait: bool) -> bool:
        if not (may_wait or self._is_small()):
            return False
        self._staging.copy_back()
        return True

    def copied_back(self) -> list[ArrayView]:
        return self._staging.written()

    def forbid_writing(self) -> None:
        self._staging.forbid_writing()

    def let_go(self) -> None:
        self._staging.give_back()
        super().let_go()

    def _is_small(self) -> bool:
        return max(self.staged_bytes, self.program.largest_copy) <= INLINE_BYTES
