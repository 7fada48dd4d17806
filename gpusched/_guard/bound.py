"""What binding gives."""

from __future__ import annotations

from collections.abc import Sequence

from .._describe.access import READ
from .._describe.spans import Span, new_span
from .views import ArrayView, Producer


def holding_span(span: Span) -> Span:
    """A span that holds the same owner and orders nothing, since it is empty."""
    return new_span(span.start, span.start, READ, span.owner)


class HostArgument:
    """A host array to stage. Its device address belongs in the 8 bytes at `offset`."""

    __slots__ = ("access", "alignment", "offset", "view")

    def __init__(self, view: ArrayView, access: int, offset: int, alignment: int) -> None:
        self.view = view
        self.access = access
        self.offset = offset
        self.alignment = alignment


class Bound:
    """Arguments that fit their kernel."""

    __slots__ = ("arguments", "producers", "spans", "staged")

    arguments: bytes
    spans: list[Span]
    producers: tuple[Producer, ...]
    staged: Sequence[HostArgument]


def new_bound(
    arguments: bytes,
    spans: list[Span],
    producers: tuple[Producer, ...],
    staged: Sequence[HostArgument],
) -> Bound:
    """Compiled, this is a C call where a constructor is a Python one."""
    bound = Bound.__new__(Bound)
    bound.arguments = arguments
    bound.spans = spans
    bound.producers = producers
    bound.staged = staged
    return bound
