"""What a graphed function returns, and how to make each replay's own copy of it."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from .._describe.errors import UnsupportedFeature
from .._guard.arrays import find_view
from .._guard.imported import is_a, loaded
from .._guard.views import ArrayView, Place
from .arrays import ArrayMaker, Layout, layout_of
from .regions import Region, regions_of
from .trees import flatten, unflatten

_CONSTANTS = (type(None), int, float, complex, str, bytes, enum.Enum, np.generic, np.dtype)


class Output(NamedTuple):
    """An array among the results. `offset` is that of its first element in its buffer."""

    leaf: int
    layout: Layout
    offset: int


class Block(NamedTuple):
    """One allocation: the arrays in it, and how many bytes are copied to `padding` bytes in."""

    outputs: tuple[Output, ...]
    nbytes: int
    padding: int


class Fresh:
    """Memory for one replay's results: the leaves, and where each block's bytes go."""

    __slots__ = ("addresses", "leaves")

    def __init__(self, leaves: list[Any]) -> None:
        self.leaves = leaves
        self.addresses: list[int] = []


class Results:
    """The form of a function's results. It holds none of its arrays.

    `starts` is where each block's bytes are in the graph from which this was read.
    """

    def __init__(self, result: object, arguments: Sequence[Any], place: Place, name: str) -> None:
        self._leaves: list[Any] = []
        self._structure = flatten(result, self._leaves)
        self._passed_back: list[tuple[int, int]] = []  # a leaf, and the argument that it is
        self._is_inference = False

        positions = {id(argument): position for position, argument in enumerate(arguments)}
        by_framework: dict[str, list[tuple[int, Layout, ArrayView]]] = {}
        for leaf, value in enumerate(self._leaves):
            if _is_constant(value):
                continue
            self._leaves[leaf] = None
            if id(value) in positions:
                self._passed_back.append((leaf, positions[id(value)]))
            elif found := _read_array(value, place, name):
                by_framework.setdefault(found[0].framework, []).append((leaf, *found))
                self._is_inference |= found[0].framework == "torch" and value.is_inference()

        self.blocks: list[Block] = []
        self.starts: list[int] = []
        for arrays in by_framework.values():
            regions, places = regions_of([view for _, _, view in arrays])
            for number, region in enumerate(regions):
                outputs = [
                    Output(leaf, layout, offset)
                    for (leaf, layout, _), (found_in, offset) in zip(arrays, places, strict=True)
                    if found_in == number
                ]
                self._add_block(region, outputs)

    def _add_block(self, region: Region, outputs: list[Output]) -> None:
        self.blocks.append(Block(tuple(outputs), region.nbytes, region.padding))
        self.starts.append(region.start)

    def is_like(self, other: Results) -> bool:
        mine = self._structure, self.blocks, self._passed_back, repr(self._leaves)
        return mine == (other._structure, other.blocks, other._passed_back, repr(other._leaves))

    def allocate(self, maker: ArrayMaker, count: int) -> list[Fresh]:
        """May block, if there is any array. The memory is for the frameworks' current streams."""
        made = [Fresh(self._leaves.copy()) for _ in range(count)]
        if not self.blocks:
            return made
        mode = loaded("torch", "inference_mode")
        with nullcontext() if mode is None else mode(self._is_inference):
            for block in self.blocks:
                _allocate_block(block, maker, made)
        return made

    def assemble(self, fresh: Fresh, arguments: Sequence[Any]) -> Any:
        for leaf, position in self._passed_back:
            fresh.leaves[leaf] = arguments[position]
        if self._structure is None:
            return fresh.leaves[0]
        return unflatten(self._structure, iter(fresh.leaves))


def _allocate_block(block: Block, maker: ArrayMaker, made: list[Fresh]) -> None:
    outputs, nbytes, padding = block
    leaf, layout, _ = outputs[0]
    if len(outputs) == 1 and layout.framework == "torch" and layout.strides is None:
        for fresh, tensor in zip(made, maker.tensors(layout, len(made)), strict=True):
            fresh.leaves[leaf] = tensor
            fresh.addresses.append(tensor.data_ptr())
        return
    for fresh in made:
        buffer = maker.allocate(layout.framework, padding + nbytes)
        fresh.addresses.append(buffer.address + padding)
        for output in outputs:
            fresh.leaves[output.leaf] = maker.view(buffer, output.offset, output.layout)


def _is_constant(value: object) -> bool:
    return isinstance(value, _CONSTANTS) or any(
        is_a(value, "torch", name) for name in ("Size", "dtype", "device")
    )


def _read_array(value: Any, place: Place, name: str) -> tuple[Layout, ArrayView] | None:
    """None for a NumPy array where there is no GPU, as it then stands for a device array."""
    if isinstance(value, np.ndarray) and not place.is_gpu:
        return None
    is_array = hasattr(value, "shape") and hasattr(value, "dtype")
    view = find_view(value, place, f"{name}: a result") if is_array else None
    layout = None if view is None else layout_of(value, view)

    if view and view.host is not None and place.is_gpu:
        problem = "a host array, which a replay would not fill. Return it on the device"
    elif view is None or layout is None:
        problem = (
            f"a {type(value).__name__}, which a replay cannot rebuild. Return PyTorch, CuPy or "
            "device arrays and plain constants, in tuples, lists and dicts"
        )
    elif layout.requires_grad:
        problem = (
            "a tensor that requires gradients, and a replay records nothing for autograd. Call it "
            "under torch.inference_mode() or torch.no_grad(), or detach the result"
        )
    else:
        return layout, view
    raise UnsupportedFeature(f"{name} is graphed, but returned {problem}.")
