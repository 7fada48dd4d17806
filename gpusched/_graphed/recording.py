"""A function captured for one key: its graphs, their buffers, and the commands of a replay."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

from .._describe.access import READ, WRITE
from ..backend import Command, Opcode
from .arguments import Arguments
from .capture import Graph
from .results import Fresh, Results
from .with_torch import count_write

COPY, GRAPH = Opcode.COPY, Opcode.GRAPH

_serials = itertools.count()


class Instance:
    """A graph with buffers of its own. Its replays must run one after another.

    `inputs` is the buffer of each region of the arguments, and `outputs` is where each block of
    the results lies. `stream` is the one that it was captured on.
    """

    def __init__(
        self,
        graph: Graph,
        stream: int,
        inputs: list[int],
        outputs: list[int],
        nbytes: int,
        holds: list[object],
    ) -> None:
        self.graph = graph
        self.stream = stream
        self.inputs = inputs
        self.outputs = outputs
        self.nbytes = nbytes
        self.holds = holds
        self.ticket = 0  # of its last replay through the pump, until that has finished
        self.last_stream = 0  # which that replay is on

    def waits_for(self, stream: int, waits: Sequence[int]) -> Sequence[int]:
        """The tickets that a replay on `stream` must follow, given those that it would anyway."""
        is_ordered = not self.ticket or self.last_stream == stream or self.ticket in waits
        return waits if is_ordered else (*waits, self.ticket)

    def begin(self, ticket: int, stream: int) -> None:
        self.ticket, self.last_stream = ticket, stream

    def end(self, ticket: int) -> None:
        if self.ticket == ticket:
            self.ticket = 0


class Recording:
    """Whatever replays an instance holds this until the replay has finished."""

    def __init__(
        self,
        instances: list[Instance],
        arguments: Arguments,
        results: Results,
        counted_writes: list[int],
        is_random: bool,
    ) -> None:
        self.instances = instances
        self.results = results
        self.counted_writes = counted_writes  # the leaves that PyTorch's own ops write
        self.is_random = is_random
        self.serial = next(_serials)
        self.spares: dict[
            Hashable, Any
        ] = {}  # the scheduler's, of results for each caller's stream
        self.nbytes = sum([instance.nbytes for instance in instances])

        # Each copy is a region's number, an offset in its buffer, one from its start, and a size.
        self._copies_in: list[tuple[int, int, int, int]] = []
        self._copies_back: list[tuple[int, int, int, int]] = []
        for array, (number, _) in zip(arguments.copied, arguments.places, strict=True):
            (start, nbytes, padding), view = arguments.regions[number], array.view
            whole, skipped = (number, padding, 0, nbytes), view.start - start
            if view.nbytes and array.access != WRITE and whole not in self._copies_in:
                self._copies_in.append(whole)
            if view.nbytes and array.access != READ:
                self._copies_back.append(
                    (number, padding + skipped, skipped, view.end - view.start)
                )
        sizes = [block.nbytes for block in results.blocks]
        self._copies_out = [(number, nbytes) for number, nbytes in enumerate(sizes) if nbytes]

    def next_instance(self) -> Instance:
        """An idle one, or else the one that has been in use for longest.

        It is chosen only as a replay is handed over, so that queued replays wait for no instance,
        and priorities and tenants' shares order them as they do any work.
        """
        best = self.instances[0]
        for instance in self.instances:
            if instance.ticket < best.ticket:
                best = instance
        return best

    def commands(self, instance: Instance, starts: list[int], fresh: Fresh) -> list[Command]:
        """Copy in the regions at `starts`, launch the graph, and copy out what it wrote."""
        inputs, addresses = instance.inputs, fresh.addresses
        commands: list[Command] = []
        for number, offset, skipped, nbytes in self._copies_in:
            commands.append((COPY, inputs[number] + offset, starts[number] + skipped, nbytes))
        commands.append((GRAPH, instance.graph.handle))
        for number, nbytes in self._copies_out:
            commands.append((COPY, addresses[number], instance.outputs[number], nbytes))
        for number, offset, skipped, nbytes in self._copies_back:
            commands.append((COPY, starts[number] + skipped, inputs[number] + offset, nbytes))
        return commands

    def result(self, leaves: Sequence[Any], fresh: Fresh) -> Any:
        """What the function would have returned. Autograd is told of what it would have written."""
        for leaf in self.counted_writes:
            count_write(leaves[leaf])
        return self.results.assemble(fresh, leaves)
