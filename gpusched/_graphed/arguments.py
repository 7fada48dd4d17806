"""A call's arguments as a graph sees them: what is copied, and the key that picks the graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._describe.access import ACCUMULATE, READ, READWRITE, Marked, Pointer
from .._describe.errors import ArgumentError, ValidationCode
from .._guard.arrays import UNORDERED, Usage, access_to, find_view
from .._guard.imported import is_a
from .._guard.views import ArrayView, NeedsExport, Place
from .arrays import Layout, layout_of
from .regions import regions_of
from .trees import flatten, unflatten
from .wrapper import Invocation

EXACT_TYPES = frozenset({int, bool, str, bytes, type(None)})  # equal only if they act alike
_AN_ARGUMENT = ": an argument"


class Copied(NamedTuple):
    """An array that goes through the graph's own buffer. `leaf` is its place among the leaves."""

    leaf: int
    view: ArrayView
    access: int
    layout: Layout


class Arguments:
    """Read on the caller's thread, without blocking.

    `leaves` have no wrappers. `arrays` are those among them and in `touches`, each wrapped as it is
    to be ordered, and `usage` is their memory.
    """

    __slots__ = ("_structure", "arrays", "copied", "key", "leaves", "places", "regions", "usage")

    def __init__(self, invocation: Invocation, touches: Sequence[object], place: Place) -> None:
        graphed, args, keywords = invocation
        name = graphed.name
        leaves: list[Any] = []
        try:
            self._structure = flatten((args, keywords) if keywords else (args,), leaves)
        except RecursionError:
            raise _refusal(name, "is nested too deeply, or contains itself") from None
        self.leaves = leaves
        self.arrays: list[object] = []
        self.usage = Usage()

        in_place = [self._touched(array, place, name) for array in touches]
        keys: list[object] = [_address_key(view) for view in in_place]
        arrays: list[Copied] = []
        for leaf, given in enumerate(leaves):
            leaves[leaf] = value = given.target if type(given) is Marked else given
            view = None if type(value) in EXACT_TYPES else _view_of(value, place, name)
            if view is None:
                keys.append(_value_key(given, name))
                continue

            layout, access = layout_of(value, view), self._use(given, view, name)
            if access == UNORDERED or type(value) is Pointer:
                in_place.append(view)
                keys.append((type(value), layout, _address_key(view)))
            elif layout is None:
                raise _other_array(value, name)
            else:
                arrays.append(Copied(leaf, view, access, layout))
                keys.append((layout, access))

        if in_place:
            arrays, aliased = _apart_from(arrays, in_place)
            keys += [(array.leaf, array.view.address) for array in aliased]
        self.copied = arrays
        self.regions, self.places = regions_of([array.view for array in arrays])
        self.key: Hashable = self._structure, len(touches), tuple(keys), tuple(self.places)

    def _touched(self, given: Any, place: Place, name: str) -> ArrayView:
        view = _view_of(given.target if type(given) is Marked else given, place, name)
        if view is None:
            raise _refusal(name, f"in touches is a {type(given).__name__}, and not an array")
        self._use(given, view, name)
        return view

    def _use(self, given: Any, view: ArrayView, name: str) -> int:
        if type(given) is Marked and given.access == ACCUMULATE:  # the copy back is not atomic
            given = Marked(given.target, READWRITE, given.strided, given.unordered)
        access = access_to(given, view, READWRITE if view.writable else READ, name + _AN_ARGUMENT)
        self.arrays.append(given)
        self.usage.add(view, access)
        return access

    def starts(self) -> list[int]:
        return [region.start for region in self.regions]

    def call(self, function: Any, leaves: Iterable[Any]) -> Any:
        """Call `function` with these leaves in place of ours."""
        args, *keywords = unflatten(self._structure, iter(leaves))
        return function(*args, **dict(*keywords))


def _view_of(value: Any, place: Place, name: str) -> ArrayView | None:
    if isinstance(value, float | np.generic | type):
        return None
    try:
        view = find_view(value, place, name + _AN_ARGUMENT)
    except NeedsExport:
        raise _other_array(value, name) from None
    # With no GPU, a CPU tensor stands for one on the device.
    if view and view.host is not None and (place.is_gpu or not is_a(value, "torch", "Tensor")):
        problem = "is a host array, which a graph cannot read. Move it with sched.to_device()"
        raise _refusal(name, problem, ValidationCode.ARRAY_MEMORY)
    return view


def _value_key(value: Any, name: str) -> object:
    """0.0 equals -0.0, 1 equals True, and a NaN equals nothing."""
    if type(value) is Marked:
        raise _refusal(name, f"is {value!r}, and only an array can be wrapped so")
    if isinstance(value, np.generic):
        return value.dtype, value.tobytes()
    if isinstance(value, float | complex):
        return type(value), repr(value)
    try:
        hash(value)
    except TypeError:
        raise _refusal(
            name,
            f"is a {type(value).__name__}, which cannot be hashed. There is a graph for each "
            "value, so pass a hashable one, or an array",
        ) from None
    return type(value), value


def _address_key(view: ArrayView) -> Hashable:
    return view.address, view.shape, view.strides, view.dtype


def _apart_from(
    arrays: list[Copied], in_place: list[ArrayView]
) -> tuple[list[Copied], list[Copied]]:
    """Those that can be copied, and those that must stay, as they overlap what is used in place."""
    aliased = []
    for fixed in in_place:  # which grows
        for array in list(arrays):
            if array.view.start < fixed.end and fixed.start < array.view.end:
                arrays = [other for other in arrays if other is not array]
                aliased.append(array)
                in_place.append(array.view)
    return arrays, aliased


def _other_array(value: object, name: str) -> ArgumentError:
    return _refusal(
        name,
        f"is a {type(value).__name__}, and a graph can copy only a plain PyTorch tensor, a CuPy "
        "array or a DeviceArray. Convert it to one of those",
    )


def _refusal(
    name: str, problem: str, code: ValidationCode = ValidationCode.ARGUMENT_TYPE
) -> ArgumentError:
    return ArgumentError(f"{name} is graphed, but an argument {problem}.", code=code)
