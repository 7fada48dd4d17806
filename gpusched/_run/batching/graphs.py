"""A graphed function's graphs, one for each group and size. Only their own batcher replays them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from ..._graphed.arguments import Arguments
from ..._graphed.graphs import run_plainly
from ..._graphed.recording import Recording
from ..._graphed.trees import unflatten
from ..._graphed.wrapper import Graphed, Invocation
from ..current import running_call
from ..session import Session
from .batch import MergedBatch
from .gather import Gather
from .results import arrays_in, packed
from .staging import MOST_ON_LOOP

INSTANCES = 2
"""Of each graph: one for urgent batches, and one for the rest."""


class BatchGraphs:
    """A graph is replayed by the pump or by call threads, and never by both."""

    def __init__(
        self, session: Session, name: str, function: Callable[..., Any], to_host: bool
    ) -> None:
        self._calls = session.graphed
        self._graphs = session.graphed.graphs
        self._place = session.place
        self._to_host = to_host
        self._identity = object()
        self.graphed: Graphed[..., Any] = Graphed(partial(_checked, function, name, to_host))
        self.graphed.name = name
        self.gather = Gather(session.loader, session.device_info)

    def key_of(self, batch: MergedBatch) -> Hashable:
        # The pump copies only whole ranges, and its results are made for one caller's streams.
        is_usual = batch.is_contiguous and not (batch.torch_streams[1:] or batch.cupy_streams[1:])
        group = batch.group
        return self._identity, group.columns, group.modes, group.part, batch.size, is_usual

    def for_pump(self, key: Any) -> Recording | None:
        """Raises the error of a capture that has failed."""
        recording = None if self._graphs is None else self._graphs.cache.find(key)
        return recording if recording is not None and self._is_pumps(key, recording) else None

    def _is_pumps(self, key: Any, recording: Recording) -> bool:
        blocks = recording.results.blocks
        is_large = self._to_host and sum([block.nbytes for block in blocks]) > MOST_ON_LOOP
        return key[-1] and not is_large and self._calls.can_pump(recording)

    def run(self, key: Hashable, batch: MergedBatch, *stacks: object) -> Any:
        """On a call's thread: call the function, capture it too, or replay it."""
        arguments = Arguments(Invocation(self.graphed, stacks, {}), (), self._place)
        graphs = self._graphs
        if graphs is None:
            return run_plainly(self.graphed, arguments, self._place)
        recording = graphs.cache.find(key)
        if recording is not None and not self._is_pumps(key, recording):
            return graphs.replay_here(recording, arguments, running_call())
        batch.is_typical = False
        self.gather.load()
        return graphs.run(self.graphed, arguments, key, running_call(), batch.group.part, INSTANCES)


def _checked(function: Callable[..., Any], name: str, to_host: bool, *stacks: Any) -> Any:
    """What is captured. A result is never an argument itself, so a replay copies them all out."""
    structure, arrays = arrays_in(function(*stacks), stacks[0].shape[0], name)
    return unflatten(structure, (packed(array[:]) if to_host else array[:] for array in arrays))
