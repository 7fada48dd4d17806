"""A kernel's parameter block, filled in place."""

from __future__ import annotations

from typing import Any

from .scalars import encode
from .slots import ValueSlot


class Packer:
    """Compiled, these views are C arrays, and a usual value is stored with no call at all."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._buffer = bytearray(size + 8 - size % 8)
        view = memoryview(self._buffer)
        self._words = view.cast("Q")
        self._floats = view.cast("f")
        self._doubles = view.cast("d")

    def load(self, arguments: bytes) -> None:
        """Start from what an earlier `packed` gave."""
        source, target = arguments, self._buffer
        for index in range(min(len(arguments), self._size)):
            target[index] = source[index]

    def put_address(self, offset: int, address: int) -> None:
        if offset & 7:  # an 8-byte struct of narrower members may lie anywhere
            self._buffer[offset : offset + 8] = address.to_bytes(8, "little")
        else:
            self._words[offset >> 3] = address

    def put_value(self, slot: ValueSlot, value: Any) -> None:
        offset = slot.offset
        number = slot.usual(value) if type(value) is slot.numpy_type else value
        is_usual = type(number) is slot.usual and slot.least <= number <= slot.most
        if not is_usual or offset & (slot.size - 1):
            self._buffer[offset : offset + slot.size] = encode(value, slot.ctype, slot.what)
        elif slot.usual is not float:
            bits, target = number, self._buffer
            for index in range(slot.size):
                target[offset + index] = (bits >> 8 * index) & 0xFF
        elif slot.size == 4:
            self._floats[offset >> 2] = number
        else:
            self._doubles[offset >> 3] = number

    def packed(self) -> bytes:
        start = self._buffer
        data: Any = start[: self._size]  # which is `bytes` already, if compiled
        return data if type(data) is bytes else bytes(data)
