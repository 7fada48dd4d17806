"""What a caller asked for, before any scheduler has looked at it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Convert = Callable[[Sequence[object]], tuple[Any, ...]]


class LaunchRequest:
    __slots__ = (
        "args",
        "attrs",
        "block",
        "grid",
        "kernel",
        "scratch",
        "shared",
        "total",
        "touches",
    )

    kernel: Any
    args: tuple[Any, ...]
    grid: Any
    block: Any
    total: Any
    shared: Any
    attrs: Any
    touches: Any
    scratch: Any  # for a Triton kernel, if it has had to wait for that

    def __reduce__(self) -> tuple[Any, ...]:
        return launch_request, (self.kernel, self.args, *self.sizes(), self.attrs, self.touches)

    def sizes(self) -> tuple[Any, ...]:
        return self.grid, self.block, self.total, self.shared

    def has_launch_options(self) -> bool:
        if self.grid is self.block is self.total is self.shared is self.attrs is None:
            return not isinstance(self.touches, (tuple, list)) or bool(self.touches)
        return True

    def arrays(self) -> Sequence[object]:
        return (*self.args, *self.touches)

    def converted(self, convert: Convert) -> LaunchRequest:
        is_list = isinstance(self.touches, tuple | list)  # anything else is refused later
        return launch_request(
            self.kernel,
            convert(self.args),
            _frozen(self.grid),
            _frozen(self.block),
            _frozen(self.total),
            self.shared,
            self.attrs,
            convert(self.touches) if is_list else self.touches,
        )


def launch_request(
    kernel: Any,
    args: tuple[Any, ...],
    grid: Any,
    block: Any,
    total: Any,
    shared: Any,
    attrs: Any,
    touches: Any,
) -> LaunchRequest:
    """Compiled, this is a C call where a constructor is a Python one."""
    request = LaunchRequest.__new__(LaunchRequest)
    request.kernel = kernel
    request.args = args
    request.grid = grid
    request.block = block
    request.total = total
    request.shared = shared
    request.attrs = attrs
    request.touches = touches
    request.scratch = None
    return request


def _frozen(sizes: Any) -> Any:
    return copy.copy(sizes) if isinstance(sizes, list | np.ndarray) else sizes


class CopyRequest:
    """With no source, the destination is zeroed."""

    __slots__ = ("ends", "name", "result")

    def __init__(self, name: str, ends: Sequence[object], result: object = None) -> None:
        self.name = name
        self.ends = ends  # destination, source
        self.result = result

    def arrays(self) -> Sequence[object]:
        return self.ends

    def converted(self, convert: Convert) -> CopyRequest:
        return CopyRequest(self.name, convert(self.ends), self.result)


Step = LaunchRequest | CopyRequest


class StepsRequest:
    """The steps of a batch, for a run that cannot use them as they are.

    `steps` have the run's values in them. `as_added` still have the parameters, for errors to name.
    """

    __slots__ = ("as_added", "name", "steps")

    def __init__(self, name: str, steps: Sequence[Step], as_added: Sequence[Step]) -> None:
        self.as_added = as_added
        self.name = name
        self.steps = steps

    def converted(self, convert: Convert) -> StepsRequest:
        steps = [step.converted(convert) for step in self.steps]
        return StepsRequest(self.name, steps, self.as_added)


class NewArrayRequest:
    """A copy to an array that is made only once the copy has its place in the queue.

    `sources` has the one source, or none for zeros, which have a `layout` instead.
    """

    __slots__ = ("layout", "name", "on_host", "sources")

    def __init__(
        self,
        name: str,
        sources: Sequence[object],
        layout: tuple[tuple[int, ...], np.dtype[Any]] | None = None,
        on_host: bool = False,
    ) -> None:
        self.name = name
        self.sources = sources
        self.layout = layout
        self.on_host = on_host

    def converted(self, convert: Convert) -> NewArrayRequest:
        return NewArrayRequest(self.name, convert(self.sources), self.layout, self.on_host)


class Prebuilt:
    """Passed to `launch` or `submit` in place of a kernel, by the scheduler's other methods."""

    __slots__ = ("request",)

    def __init__(self, request: Any) -> None:
        self.request = request
