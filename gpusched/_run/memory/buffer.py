"""The pinned memory that one submission's host arrays pass through."""

from __future__ import annotations

import threading
from array import array
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .host_bytes import copy_bytes, copy_parts
from .pool import Block, Pool

PIECE = 2 << 20
"""Memory is pinned this much at a time, since the process can map none meanwhile. A piece takes
about a millisecond. A cancelled launch also waits for at most one piece of its copy back."""

_ALWAYS, _NEVER = bytearray([1]), bytearray([0])
_NO_LOCK = nullcontext()


class StagingBuffer:
    """A small one is used on the loop's thread alone, and is one piece."""

    __slots__ = ("_is_small", "_may_write", "_nbytes", "_pieces", "_pool", "_writing")

    _pool: Pool
    _nbytes: int
    _is_small: bool
    _pieces: tuple[Block, ...]
    _may_write: bytearray  # one flag, which C code can watch
    _writing: AbstractContextManager[object]

    def acquire(self, may_wait: bool) -> bool:
        """Get the memory. Without `may_wait`, get what is at hand and say whether that was all."""
        while (missing := self._nbytes - PIECE * len(self._pieces)) > 0:
            size = min(missing, PIECE)
            piece = self._pool.allocate(size) if may_wait else self._pool.take(size)
            if piece is None:
                return False
            self._pieces += (piece,)
        return True

    def give_back(self) -> None:
        pieces, self._pieces = self._pieces, ()
        for piece in pieces:
            self._pool.give_back(piece)

    def addresses(self, position: int, nbytes: int) -> list[tuple[int, int, int]]:
        """For each piece of this range: how far into the range it is, its address and its size."""
        parts, done = [], 0
        while done < nbytes:
            size = min(PIECE - (position + done) % PIECE, nbytes - done)
            parts.append((done, self.address_of(position + done), size))
            done += size
        return parts

    def fill(self, position: int, source: int, nbytes: int) -> None:
        """Copy from the host's address `source`."""
        if self._is_small:
            copy_bytes(self.address_of(position), source, nbytes)
            return
        parts = array("Q")
        for done, address, size in self.addresses(position, nbytes):
            parts.extend((address, source + done, size))
        copy_parts(parts, _ALWAYS)

    def empty_into(self, destination: int, position: int, nbytes: int) -> None:
        """Copy to the host's address `destination`, unless or until that is forbidden."""
        if self._is_small:
            if self.may_write():
                copy_bytes(destination, self.address_of(position), nbytes)
            return
        parts = array("Q")
        for done, address, size in self.addresses(position, nbytes):
            parts.extend((destination + done, address, size))
        with self._writing:
            copy_parts(parts, self._may_write)

    def scatter(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        """Copy between host arrays, a piece's worth at a time, until that is forbidden."""
        if target.nbytes <= PIECE or target.size == 1:
            with self._writing:
                if self.may_write():
                    np.copyto(target, source)
        elif len(target) == 1:
            self.scatter(target[0], source[0])
        else:
            half = len(target) // 2
            self.scatter(target[:half], source[:half])
            self.scatter(target[half:], source[half:])

    def may_write(self) -> bool:
        return self._may_write[0] != 0

    def forbid_writing(self) -> None:
        """Once this returns, no host array is written."""
        if self._is_small:
            self._may_write = _NEVER
            return
        self._may_write[0] = 0
        with self._writing:
            pass

    def address_of(self, position: int) -> int:
        piece = self._pieces[position // PIECE]
        return piece.address + position % PIECE


def new_buffer(pool: Pool, nbytes: int, is_small: bool) -> StagingBuffer:
    """Compiled, this is a C call where a constructor is a Python one."""
    buffer = StagingBuffer.__new__(StagingBuffer)
    buffer._pool = pool
    buffer._nbytes = nbytes
    buffer._is_small = is_small
    buffer._pieces = ()
    buffer._may_write = _ALWAYS if is_small else _ALWAYS.copy()
    buffer._writing = _NO_LOCK if is_small else threading.Lock()
    return buffer
