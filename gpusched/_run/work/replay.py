"""A graphed function that has been captured, as commands for the pump."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._describe.spans import Span
from ..._graphed.recording import Recording
from ..._graphed.results import Fresh
from ..._graphed.wrapper import Graphed
from ..._guard.arrays import Producer
from ..._plan.dispatch.estimates import Estimate
from ...backend import Pump
from .base import Work
from .forecasts import Forecasts


class Replay(Work):
    __slots__ = ("fresh", "graphed", "instance", "recording", "starts", "ticket")

    graphed: Any  # which keeps the weights that it refers to
    recording: Any
    starts: list[int]
    fresh: Any  # held even if the caller leaves, and its result is dropped
    instance: Any  # once it has been issued
    ticket: int

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        return forecasts.of_library_code(("replay", self.recording.serial), None, part)

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        instance = self.recording.next_instance()
        commands = self.recording.commands(instance, self.starts, self.fresh)
        self.ticket = pump.submit(
            stream, commands, instance.waits_for(stream, waits), self.producers
        )
        self.instance = instance
        instance.begin(self.ticket, stream)
        return self.ticket

    def let_go(self) -> None:
        if self.instance is not None:
            self.instance.end(self.ticket)
        self.graphed = self.recording = self.fresh = self.instance = None
        Work.let_go(self)


def new_replay(
    graphed: Graphed[..., Any],
    recording: Recording,
    leaves: list[Any],
    starts: list[int],
    spans: Sequence[Span],
    producers: Sequence[Producer],
    fresh: Fresh,
) -> Replay:
    """`leaves` are those of the arguments, and `starts` is where each of their regions begins."""
    result = recording.result(leaves, fresh)
    replay = Replay.__new__(Replay)
    replay.init_work(graphed.name, spans, producers)
    replay.result = result
    replay.graphed = graphed
    replay.recording = recording
    replay.starts = starts
    replay.fresh = fresh
    replay.instance = None
    return replay
