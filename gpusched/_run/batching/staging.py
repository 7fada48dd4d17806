"""The pinned memory that a batch's host items go up through, and its results come down through."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from ..._describe.dimensions import round_up
from ..memory.host_bytes import Bytes, bytes_at
from ..memory.pool import Block, Pool

MOST_ON_LOOP: Final = 8 << 20
"""The bytes that the event loop may copy for one batch: about a millisecond of it."""
ALIGNMENT: Final = 256


class Staging:
    """One batch's blocks."""

    __slots__ = ("_blocks", "_pool")

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._blocks: list[Block] = []

    def take(self, nbytes: int, may_wait: bool) -> Block | None:
        """Without `may_wait`, None where it would have to pin more memory."""
        # In few sizes, as batches come in every size and pinning is slow.
        nbytes = 1 << max(nbytes - 1, 1).bit_length()
        block = (self._pool.allocate if may_wait else self._pool.take)(nbytes)
        if block is not None:
            self._blocks.append(block)
        return block

    def give_back(self) -> None:
        while self._blocks:
            self._pool.give_back(self._blocks.pop())


def contents(block: Block) -> Bytes:
    return bytes_at(block.address, block.address + block.size)


def stack_in(block: Block, items: Sequence[NDArray[Any] | None]) -> None:
    """A row with no item is left as it is, and must be overwritten on the device."""
    first = next(item for item in items if item is not None)
    stack = np.ndarray((len(items), *first.shape), first.dtype, contents(block))
    for row, item in enumerate(items):
        if item is not None:
            stack[row] = item


def offsets_of(sizes: Sequence[int]) -> list[int]:
    """Where to put ranges of these sizes in one block, and at last where they end."""
    offsets = [0]
    for size in sizes:
        offsets.append(offsets[-1] + round_up(size, ALIGNMENT))
    return offsets
