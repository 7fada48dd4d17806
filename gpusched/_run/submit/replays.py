"""The last step to a replay: memory for its results, which may have to be waited for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._describe.spans import Span
from ..._graphed.recording import Recording
from ..._graphed.results import Fresh
from ..._guard.arrays import Producer
from ..calls.spares import Spares
from ..work.replay import Replay, new_replay


class NeedsResults(Exception):
    """Leave one of `spares` in `fresh`, once the submission has its place."""

    def __init__(self, spares: Spares, parts: tuple[Any, ...]) -> None:
        self.spares = spares
        self.fresh: Fresh | None = None
        self._parts = parts

    def replay(self) -> Replay | NeedsResults:
        if self.fresh is None:
            return self
        graphed, recording, leaves, starts, spans, producers = self._parts
        return new_replay(graphed, recording, leaves, starts, spans, producers, self.fresh)


def replay_or_need(
    graphed: Any,
    recording: Recording,
    leaves: list[Any],
    starts: list[int],
    spans: Sequence[Span],
    producers: Sequence[Producer],
    spares: Spares,
    has_room: bool,
) -> Replay | NeedsResults:
    """Without `has_room` in the queue it takes no results, so a waiting caller holds none."""
    fresh = spares.take() if has_room else None
    if fresh is None:
        return NeedsResults(spares, (graphed, recording, leaves, starts, spans, producers))
    return new_replay(graphed, recording, leaves, starts, spans, producers, fresh)
