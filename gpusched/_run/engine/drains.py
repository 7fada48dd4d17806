"""Waiting for all the work admitted so far."""

from __future__ import annotations

from collections import OrderedDict

import anyio.lowlevel

from ..._describe.errors import GpuSchedError
from ..._plan.graph.graph import Graph
from ..aio.future import Future
from ..aio.loops import Loop


class Drains:
    """A drain is over once the oldest unfinished node is newer than it, so it needs no edges."""

    def __init__(self, graph: Graph, loop: Loop) -> None:
        self._graph = graph
        self._loop = loop
        self.waiting: OrderedDict[Future[None], int] = OrderedDict()  # with the serials to pass

    def begin(self) -> Future[None]:
        drained: Future[None] = Future(self._loop)
        if self._graph.count:
            self.waiting[drained] = self._graph.serial
        else:
            drained.finish()
        return drained

    async def wait(self) -> None:
        drained = self.begin()
        try:
            await (anyio.lowlevel.checkpoint() if drained.is_done else drained.result())
        finally:
            self.waiting.pop(drained, None)

    def finish_due(self) -> None:
        oldest = self._graph.oldest_serial()
        while self.waiting and next(iter(self.waiting.values())) < oldest:
            self.waiting.popitem(last=False)[0].finish()

    def fail_all(self, error: GpuSchedError) -> None:
        while self.waiting:
            self.waiting.popitem()[0].finish(None, error)
