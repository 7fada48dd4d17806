"""One run of a program: a batch, or a launch that needs more than its kernel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..._describe.events import LaunchEvent
from ..._guard.arrays import Producer
from ..._plan.dispatch.estimates import Estimate
from ...backend import Pump
from ..memory.memory import Memory
from .base import Work
from .forecasts import Forecasts
from .markers import EventWatch
from .program import Commands, Program
from .staged import HostWork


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


class StagedRun(HostWork):
    """Its commands are made once it has buffers for its host arrays, and its launch events."""

    __slots__ = ("_commands", "_events", "_memory", "program")

    def __init__(self, program: Program, memory: Memory) -> None:
        self.init_staging(program.staging, memory)
        self.program = program
        self.needed_inputs = program.needed_inputs
        self._memory = memory
        self._events: Any = LentEvents(memory) if program.events else ()
        self._commands: Commands = [], None

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        return self.program.estimate(forecasts, part)

    def event_watches(self) -> list[tuple[LaunchEvent, Work]]:
        return [
            (event, EventWatch(partial(self._events.__getitem__, index)))
            for index, event in enumerate(self.program.events)
        ]

    def before(self, may_wait: bool) -> bool:
        while len(self._events) < len(self.program.events):
            if (event := self._memory.take_event(may_wait=may_wait)) is None:
                return False
            self._events.append(event)
        if not self.fill(may_wait):
            return False
        self._commands = self.program.commands(self.staging, self._events)
        self.may_overlap = self._commands[1] is not None
        return True

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        return _issue(self, self._commands, pump, stream, waits, overlaps)
