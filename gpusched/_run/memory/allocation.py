"""The one owner of a block of device memory, shared by an array and all its views.

The block is freed once it has been released, no work holds it and no framework does. Nothing there
waits for a finalizer, unless the array is dropped with no `release`, or a framework is the last.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from ..._describe.access import READ
from ..._describe.errors import ArgumentError, ValidationCode
from ..._describe.spans import Span, new_span
from ..._guard.arrays import Producer, lifetime_of
from ..._guard.lifetimes import watch
from ..._guard.owned import OwnedMemory
from ..current import running_call


class Allocation(OwnedMemory):
    __slots__ = (
        "__weakref__",
        "_export",
        "_free",
        "_holds",
        "_parts",
        "container",
        "is_exported",
        "was_closed",
    )

    def __init__(self, free: Callable[[bool], None], container: Any = None) -> None:
        """`free` is told whether it was ever exported. `container` is a variable's image, or the
        whole of which this is a part."""
        self._free: Callable[[bool], None] | None = free
        self._holds = 0  # by unfinished work
        self._export: weakref.ref[Export] | None = None
        self._parts: weakref.WeakSet[Allocation] | None = None
        self.container = container
        self.released = False
        self.was_closed = False  # released by its scheduler's closing
        self.is_exported = False
        self.producer = None

    @property
    def is_freed(self) -> bool:
        return self._free is None

    def release(self) -> None:
        """Safe on any thread: `hold` counts before it looks, and this sets before it looks."""
        self.released = True
        self.free_if_unused()

    def is_held_by_this_call(self) -> bool:
        """A call that was admitted before `release` may run its function after it."""
        call = running_call()
        return call is not None and self in [span.owner for span in call.call.declared]

    def part(self) -> Allocation:
        """An owner for some of this memory, whose `release` ends nothing else."""
        whole = [new_span(0, 0, READ, self)]
        keep(whole)
        part = Allocation(lambda was_exported: drop(whole), self)
        if self._parts is None:
            self._parts = weakref.WeakSet()
        self._parts.add(part)
        return part

    def close(self) -> None:
        """No work is left. What a framework has seen stays usable, for as long as it is held."""
        for part in list(self._parts or ()):
            part.close()
        if not self.is_exported:
            self.was_closed = not self.released
            self.released = True
            self._free_now()

    @property
    def is_lent(self) -> bool:
        return self._export is not None

    def lend(self) -> Export:
        """The memory stays for as long as the result does."""
        export = None if self._export is None else self._export()
        if export is None:
            export = Export(self)
            self._export = weakref.ref(export)
        return export

    def export(self, producer: Producer | None) -> Export:
        """`lend` it to a framework, which may use it on `producer` without our knowing."""
        export = self.lend()
        self.is_exported = True
        self.producer = producer
        if self.container is not None:
            self.container.is_exported = True
        return export

    def free_if_unused(self) -> None:
        if self.released and not self._holds and self._export is None:
            self._free_now()

    def end_export(self, export: Export) -> None:
        if self._export is not None and self._export() in (None, export):
            self._export = None
        self.free_if_unused()

    def _free_now(self) -> None:
        free, self._free = self._free, None
        self.container = None
        if free is not None:
            free(self.is_exported)

    def __del__(self) -> None:
        self._free_now()


class Export:
    """What frameworks' arrays hold."""

    __slots__ = ("__weakref__", "allocation")

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation

    def __del__(self) -> None:
        self.allocation.end_export(self)


def hold(spans: Sequence[Span]) -> None:
    """Keep our own memory among `spans` from being freed, until `drop`. If it raises, none is."""
    if keep(spans) and _any_is_gone(spans):
        drop(spans)
        raise ArgumentError(
            "An array has been released. Call release() only after the array's last use.",
            code=ValidationCode.ARRAY_MEMORY,
        )


def _any_is_gone(spans: Sequence[Span]) -> bool:
    owners = [span.owner for span in spans if type(span.owner) is Allocation]
    return any(owner.released and not owner.is_held_by_this_call() for owner in owners)


def keep(spans: Sequence[Span]) -> bool:
    """`hold` what is held already, even if it has been released. Return whether any has."""
    is_late = False
    for span in spans:
        if type(span.owner) is Allocation:
            allocation = span.owner
            allocation._holds += 1
            is_late |= allocation.released
    return is_late


def drop(spans: Sequence[Span]) -> None:
    for span in spans:
        if type(span.owner) is Allocation:
            allocation = span.owner
            allocation._holds -= 1
            if allocation.released:
                allocation.free_if_unused()


def memory_of(owner: object) -> Callable[[], object]:
    """Like a weak reference to the memory that `owner` keeps alive: None once that is freed."""
    if type(owner) is not Allocation:
        lifetime = lifetime_of(owner)
        owner = lifetime()
        if type(owner) is Export:
            owner = owner.allocation
        if type(owner) is not Allocation:
            return lifetime
    if owner.container is not None:
        return watch(owner.container)
    return watch(owner, attrgetter("is_freed"))
