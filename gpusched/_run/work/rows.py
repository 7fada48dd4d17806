"""A copy between strided arrays, as commands that each copy evenly spaced rows of bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._guard.views import ArrayView, on_host
from ...backend import Command, Opcode
from ..memory.layouts import merged_axes, packed_strides, strides_of

MOST_PITCH = 2**31 - 1  # CUDA's

Axis = tuple[int, ...]
"""A length, and the destination's and the source's step along it."""


class Rows(NamedTuple):
    """One command copies `inner` rows of `width` bytes. There is one for each place in `outer`."""

    offsets: tuple[int, int]  # of the first row, from the first element of each array
    width: int
    inner: Axis
    outer: list[Axis]

    def command_count(self) -> int:
        return math.prod(length for length, _, _ in self.outer)

    def commands(self, destination: int, source: int) -> list[Command]:
        starts = [(destination + self.offsets[0], source + self.offsets[1])]
        for length, to_step, from_step in self.outer:
            starts = [
                (a + i * to_step, b + i * from_step) for a, b in starts for i in range(length)
            ]
        if self.inner[0] == 1:
            return [(Opcode.COPY, a, b, self.width) for a, b in starts]
        return [(Opcode.COPY_ROWS, a, b, self.width, *self.inner) for a, b in starts]


def rows_between(destination: ArrayView, source: ArrayView, copies_rows: bool) -> Rows:
    """An array that is staged counts as packed. Without `copies_rows`, each row is a command."""
    ends = [strides_of(v) if v.host is None else packed_strides(v) for v in (destination, source)]
    offsets, (shape, *strides) = _in_memory_order(destination.shape, ends)
    axes, width = merged_axes(shape, strides), destination.dtype.itemsize
    if axes and axes[-1][1:] == (width, width):
        width *= axes.pop()[0]

    fitting = [axis for axis in axes if width <= min(axis[1:]) and max(axis) <= MOST_PITCH]
    if not (copies_rows and fitting):
        return Rows(offsets, width, (1, width, width), axes)
    axes.remove(inner := max(fitting))
    return Rows(offsets, width, inner, axes)


def rearranged(device: ArrayView, host: ArrayView) -> tuple[ArrayView, ArrayView]:
    """The same pairs of elements, in the order of the device's memory.

    So whatever must be reversed or transposed is, by the host, as it stages the array.
    """
    offsets, (shape, *strides) = _in_memory_order(
        device.shape, [strides_of(device), strides_of(host)]
    )
    first, second = (
        _with_layout(view, offset, shape, steps)
        for view, offset, steps in zip((device, host), offsets, strides, strict=True)
    )
    return first, on_host(second)


def _with_layout(
    view: ArrayView, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> ArrayView:
    return ArrayView(
        view.address + offset,
        shape,
        view.dtype,
        view.owner,
        strides=strides,
        writable=view.writable,
        producer=view.producer,
    )


def _in_memory_order(
    shape: Sequence[int], strides: Sequence[Sequence[int]]
) -> tuple[tuple[int, int], list[tuple[int, ...]]]:
    """Turn and sort two arrays' axes alike, so that the first array is walked upwards.

    Return how far each one's first element has moved, and the new shape and strides.
    """
    axes, first_offset, second_offset = [], 0, 0
    for length, first, second in zip(shape, *strides, strict=True):
        if first < 0:
            first_offset += (length - 1) * first
            second_offset += (length - 1) * second
        axes.append((length, -first, -second) if first < 0 else (length, first, second))
    axes.sort(key=lambda axis: -axis[1])
    return (first_offset, second_offset), list(zip(*axes, strict=True))
