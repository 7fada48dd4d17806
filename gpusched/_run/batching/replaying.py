"""A batch whose graph is warm, as commands for the pump. It runs none of the user's Python."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ..._describe.spans import Span
from ..._graphed.recording import Instance, Recording
from ..._graphed.results import Fresh
from ..._graphed.streams import current_streams
from ..._guard.adapters.torch import torch_dtype
from ..._guard.arrays import Producer
from ..._plan.dispatch.estimates import Estimate
from ...backend import Command, Opcode, Pump
from ..memory.pool import Block
from ..session import Session
from ..work.base import Work
from ..work.forecasts import Forecasts
from .batch import MergedBatch
from .graphs import BatchGraphs
from .request import OURS, TORCH
from .results import Results
from .staging import MOST_ON_LOOP, Staging, contents, offsets_of, stack_in


class BatchReplay(Work):
    """Its items go straight into the graph's own buffers. `prepare` it before it is admitted."""

    __slots__ = (
        "_batch",
        "_blocks",
        "_destinations",
        "_fresh",
        "_graphs",
        "_host_items",
        "_instance",
        "_recording",
        "_session",
        "_sources",
        "_staging",
        "_ticket",
        "_to_host",
    )

    def __init__(
        self,
        session: Session,
        graphs: BatchGraphs,
        recording: Recording,
        batch: MergedBatch,
        spans: Sequence[Span],
        producers: Sequence[Producer],
        to_host: bool,
    ) -> None:
        self.init_work(graphs.graphed.name, spans, producers)
        self._session = session
        self._graphs: Any = graphs  # which keeps the weights that the graph refers to
        self._recording: Any = recording
        self._batch: Any = batch
        self._to_host = to_host
        self._staging: Staging | None = None
        self._fresh: Fresh | None = None  # held even if every caller leaves
        self._destinations: Sequence[int] | None = None  # of each block of the results
        self._instance: Instance | None = None
        self._ticket = 0

        self._sources: list[list[int]] = []
        self._host_items: dict[int, list[Any]] = {}  # by column. None stands for a device item
        self._blocks: dict[int, Block] = {}  # that they have been stacked in
        for index, column in enumerate(batch.group.columns):
            self._sources.append(batch.addresses(index))
            if column[0] is OURS and batch.has_host_items(index):
                self._host_items[index] = batch.items(index)

    # Before it is admitted

    def prepare(self, may_wait: bool) -> bool:
        """Without `may_wait`, return False rather than do anything slow."""
        if self._destinations is None and not (
            self._take_pinned(may_wait) if self._to_host else self._take_fresh(may_wait)
        ):
            return False
        return not self._host_items or self._stack_host_items(may_wait)

    def _take_fresh(self, may_wait: bool) -> bool:
        batch, calls, results = self._batch, self._session.graphed, self._recording.results
        streams = batch.first_streams()
        if may_wait:
            assert calls.graphs is not None
            with current_streams(calls.place.device, *streams):
                (self._fresh,) = results.allocate(calls.graphs.maker, 1)
        else:
            self._fresh = calls.spares(self._recording, *streams).take()
        if self._fresh is None:
            return False
        self._destinations = self._fresh.addresses
        batch.results = Results(results._structure, self._fresh.leaves, len(batch.requests))
        return True

    def _take_pinned(self, may_wait: bool) -> bool:
        results = self._recording.results
        offsets = offsets_of([block.padding + block.nbytes for block in results.blocks])
        pinned = self._pin(offsets[-1], may_wait)
        if pinned is None:
            return False
        arrays, self._destinations = {}, []
        for index, block in enumerate(results.blocks):
            self._destinations.append(pinned.address + offsets[index] + block.padding)
            for leaf, layout, offset in block.outputs:
                dtype = torch_dtype(layout.dtype) if layout.framework == TORCH else layout.dtype
                first = offsets[index] + offset
                arrays[leaf] = np.ndarray(
                    layout.shape, dtype, contents(pinned), first, layout.strides
                )
        leaves = [arrays[leaf] for leaf in range(len(arrays))]
        self._batch.results = Results(results._structure, leaves, len(self._batch.requests))
        return True

    def _stack_host_items(self, may_wait: bool) -> bool:
        count, row_bytes = len(self._batch.requests), self._batch.group.row_bytes
        if not may_wait and count * sum(row_bytes) > MOST_ON_LOOP:
            return False
        for index, items in self._host_items.items():
            if index not in self._blocks:
                block = self._pin(count * row_bytes[index], may_wait)
                if block is None:
                    return False
                stack_in(block, items)
                self._blocks[index] = block
        return True

    def _pin(self, nbytes: int, may_wait: bool) -> Block | None:
        if self._staging is None:
            self._staging = Staging(self._session.memory.pinned)
        return self._staging.take(nbytes, may_wait)

    # For the engine

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        return forecasts.of_library_code((BatchReplay, self._recording.serial), None, part)

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        # Side by side, two batches would end together, and the device would idle while the loop
        # answered both. One after the other, it runs the second meanwhile.
        is_urgent = self._batch.leader.submission.priority > 0
        instance = self._instance = self._recording.instances[-1 if is_urgent else 0]
        commands: list[Command] = []
        for index, nbytes in enumerate(self._batch.group.row_bytes):
            if nbytes:
                commands += self._fill(index, instance.inputs[index], nbytes)
        commands.append((Opcode.GRAPH, instance.graph.handle))
        assert self._destinations is not None
        for index, block in enumerate(self._recording.results.blocks):
            if block.nbytes:
                to, source = self._destinations[index], instance.outputs[index]
                commands.append((Opcode.COPY, to, source, block.nbytes))

        self._batch.started_at = perf_counter()
        waits = instance.waits_for(stream, waits)
        self._ticket = pump.submit(stream, commands, waits, self.producers)
        instance.begin(self._ticket, stream)
        return self._ticket

    def _fill(self, index: int, address: int, nbytes: int) -> list[Command]:
        """Write every row of one buffer, so that nothing of an earlier batch is left there."""
        sources, gather = self._sources[index], self._graphs.gather
        padding = self._batch.size - len(sources)
        if index not in self._blocks:
            return gather.commands(address, sources + sources[-1:] * padding, nbytes)  # type: ignore[no-any-return]

        end = address + len(sources) * nbytes
        commands: list[Command] = [
            (Opcode.COPY, address, self._blocks[index].address, end - address)
        ]
        for row, item in enumerate(self._host_items[index]):
            if item is None:
                commands.append((Opcode.COPY, address + row * nbytes, sources[row], nbytes))
        commands += gather.commands(end, [end - nbytes] * padding, nbytes)
        return commands

    def let_go(self) -> None:
        if self._instance is not None:
            self._instance.end(self._ticket)
        if self._staging is not None:
            self._staging.give_back()
        self._batch.let_go()
        self._host_items.clear()
        self._graphs = self._recording = self._batch = self._fresh = self._instance = None
        Work.let_go(self)
