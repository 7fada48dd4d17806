"""The memory that one region of host arrays passes through."""

from __future__ import annotations

from collections.abc import Iterator

from .host_bytes import Bytes, bytes_at
from .pool import Block, Pool

PIECE = 2 << 20
"""Memory is pinned this much at a time, since the process can map none meanwhile. A piece takes
about a millisecond. A cancelled launch also waits for at most one piece of its copy back."""


class StagingBuffer:
    """Pinned pieces and, for a kernel, one block on the device that mirrors them."""

    __slots__ = ("_nbytes", "_pieces", "mirror")

    def __init__(self, nbytes: int) -> None:
        self._nbytes = nbytes
        self._pieces: list[Block] = []
        self.mirror: Block | None = None

    def acquire(self, pinned: Pool, device: Pool | None, *, may_wait: bool) -> bool:
        """Get the memory. Without `may_wait`, get what is at hand and say whether that was all."""
        while (missing := self._nbytes - PIECE * len(self._pieces)) > 0:
            piece = (pinned.allocate if may_wait else pinned.take)(min(missing, PIECE))
            if piece is None:
                return False
            if piece.contents is None:
                piece.contents = bytes_at(piece.address, piece.address + piece.size)
            self._pieces.append(piece)
        if device is not None and self.mirror is None:
            self.mirror = (device.allocate if may_wait else device.take)(self._nbytes)
        return device is None or self.mirror is not None

    def give_back(self, pinned: Pool, device: Pool) -> None:
        while self._pieces:
            pinned.give_back(self._pieces.pop())
        if self.mirror is not None:
            device.give_back(self.mirror)
            self.mirror = None

    def addresses(self, offset: int, nbytes: int) -> Iterator[tuple[int, int, int]]:
        """For each piece of this range: how far into the range it is, its address and its size."""
        for done, piece, start, size in self._parts(offset, nbytes):
            yield done, piece.address + start, size

    def beside(self, offset: int, data: Bytes) -> Iterator[tuple[Bytes, Bytes]]:
        """Each piece from `offset` on, with the part of `data` that it stands for."""
        for done, piece, start, size in self._parts(offset, len(data)):
            yield piece.contents[start : start + size], data[done : done + size]

    def _parts(self, offset: int, nbytes: int) -> Iterator[tuple[int, Block, int, int]]:
        done = 0
        while done < nbytes:
            index, start = divmod(offset + done, PIECE)
            size = min(PIECE - start, nbytes - done)
            yield done, self._pieces[index], start, size
            done += size
