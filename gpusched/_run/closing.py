"""The stages of closing. They run from callbacks, so no cancellation can leave them half done."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import anyio

from .aio.future import Future
from .aio.loops import Callback, Loop


class Until(NamedTuple):
    """What a stage waits for: any of the futures, or the time."""

    futures: Sequence[Future[Any]]
    seconds: float | None = None


Stages = Generator[Until, None, None]


class Closing:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._timers: list[Callback] = []
        self.has_begun = False
        self.out_of_patience: Future[None] = Future(loop)
        self.closed: Future[None] = Future(loop)

    def begin(self, stages: Stages) -> None:
        self.has_begun = True
        self._loop.call_from_anywhere(lambda: self._resume(stages))

    async def wait(self, grace: float | None) -> None:
        """A caller who is cancelled ends the patience, and still sees the closing through."""
        if grace == 0:
            self.out_of_patience.finish()
        elif grace is not None and not self.closed.is_done:
            self._timers.append(self._loop.call_later(grace, self.out_of_patience.finish))
        try:
            await self.closed.result()
        except BaseException:
            self.out_of_patience.finish()
            with anyio.CancelScope(shield=True):
                await self.closed.result()
            raise

    def _resume(self, stages: Stages) -> None:
        until = None
        try:
            until = next(stages, None)
        finally:
            if until is None:
                for cancel in self._timers:
                    cancel()
                self.closed.finish()
        if until is None:
            return

        over: Future[None] = Future(self._loop)
        over.then(lambda: self._resume(stages))
        for future in until.futures:
            future.then(over.finish)
        if until.seconds is not None:
            self._timers.append(self._loop.call_later(until.seconds, over.finish))
