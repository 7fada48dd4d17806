"""A copy among a program's steps: what it may be, and the pump's commands for it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..._describe.errors import ArgumentError, ValidationCode
from ..._guard.arrays import ArrayView, canonical, dtype_name
from ...backend import Command, Opcode
from .launch_step import Locate


class CopyStep(NamedTuple):
    """With no source, the destination is zeroed."""

    destination: ArrayView
    source: ArrayView | None

    def stays_on_device(self) -> bool:
        return self.destination.host is None and (self.source is None or self.source.host is None)

    def commands(self, locate: Locate, events: Iterator[int], overlaps: bool) -> list[Command]:
        to, source = self.destination.address, self.source
        if source is None:
            return [(Opcode.ZERO, to, self.destination.nbytes)]
        if self.destination.host is None:
            return [(Opcode.COPY, to + offset, at, size) for offset, at, size in locate(source)]
        pieces = locate(self.destination)
        return [(Opcode.COPY, at, source.address + offset, size) for offset, at, size in pieces]


def check_copy(name: str, destination: ArrayView, source: ArrayView) -> None:
    def refuse(code: ValidationCode, problem: str) -> ArgumentError:
        return ArgumentError(f"{name}: {problem}", code=code)

    if canonical(destination.dtype) != canonical(source.dtype):
        wanted = dtype_name(destination.dtype)
        raise refuse(
            ValidationCode.ARRAY_DTYPE,
            f"the source holds {dtype_name(source.dtype)} but the destination holds {wanted}, and "
            f'a copy converts nothing. Convert it with .astype("{wanted}").',
        )
    if destination.shape != source.shape:
        raise refuse(
            ValidationCode.ARRAY_EXTENT,
            f"the source has shape {source.shape} but the destination has {destination.shape}. "
            "Reshape or slice one of them.",
        )
    if not destination.writable:
        raise refuse(ValidationCode.ARRAY_READ_ONLY, "the destination is read-only.")
    if destination.host is not None and source.host is not None:
        raise refuse(ValidationCode.ARRAY_MEMORY, "both arrays are on the host. Use np.copyto().")
    if any(view.host is None and not view.contiguous for view in (destination, source)):
        raise refuse(
            ValidationCode.ARRAY_LAYOUT,
            "an array on the device must be C-contiguous to be copied. Copy the whole array, or "
            "gather the view with a kernel.",
        )
    if destination.start < source.end and source.start < destination.end:
        raise refuse(
            ValidationCode.ARRAY_LAYOUT, "the arrays overlap. Copy by way of a third array."
        )
