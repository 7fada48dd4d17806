import threading

import anyio
import numpy as np

from calls.support import Gate

POISON = 666


class Poisoned(ValueError):
    pass


def item(value, length=2):
    return np.full(length, value, "uint32")


class Model:
    """Doubles its stack, and notes each row's first element. `busy` holds it in one batch."""

    __name__ = "model"

    def __init__(self):
        self.batches = []
        self._gate = None
        self._lock = threading.Lock()

    def __call__(self, stack):
        x = np.from_dlpack(stack)
        with self._lock:
            gate, is_plug = self._gate, not x.any()
            if not is_plug:
                self.batches.append(x.reshape(len(x), -1)[:, 0].tolist())
        if gate is not None and is_plug:
            gate()
        if (x == POISON).any():
            raise Poisoned(f"poison among {len(x)}")
        return x * 2

    async def busy(self, start, batcher, **options):
        """Start a request of zeros, which runs until `release`."""
        self._gate = Gate()
        plug = await start(batcher(item(0), **options))
        await self._gate.entered()
        return plug

    def release(self):
        if self._gate is not None:
            self._gate.open()

    @property
    def rows(self):
        return [row for batch in self.batches for row in batch]


async def together(*awaitables):
    """Each one's result, or its exception. They start in this order, on one turn of the loop."""
    outcomes = [None] * len(awaitables)
    waiting = list(enumerate(awaitables))[::-1]

    async def run():
        index, awaitable = waiting.pop()  # trio starts tasks in any order
        try:
            outcomes[index] = await awaitable
        except Exception as error:
            outcomes[index] = error

    async with anyio.create_task_group() as group:
        for _ in awaitables:
            group.start_soon(run)
    return outcomes


async def while_busy(model, start, batcher, *requests):
    """The outcomes of requests that all arrive, in this order, while a batch is running."""
    await model.busy(start, batcher)
    calls = [await start(request) for request in requests]
    model.release()
    return await outcomes_of(calls)


async def outcomes_of(calls):
    for call in calls:
        await call.ended()
    return [call.result if call.error is None else call.error for call in calls]


def firsts(rows):
    return [int(row[0]) for row in rows]
