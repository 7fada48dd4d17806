"""A reusable sequence of launches and copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .._describe.access import Marked
from .._describe.attributes import LaunchAttributes
from .._describe.dimensions import Dimensions
from .._describe.errors import ValidationCode, ValidationError
from .._describe.kernel import Kernel
from .._guard.deferred import copy_value
from .._guard.frameworks import is_a
from .calls import Call, CopyCall, LaunchCall

MAX_STEPS = 4096


class Batch:
    """Launches and copies that run in order, as one submission with one handle.

    Pass it to `launch` or `submit` in place of a kernel, as often as you like. It holds its
    arrays, and reads their contents anew on each run.
    """

    __slots__ = ("_calls", "_name", "_recipe")

    def __init__(self, name: str = "batch") -> None:
        self._name = name
        self._calls: list[Call] = []
        self._recipe: Any = None  # what the last scheduler to run it made of it

    def launch(
        self,
        kernel: Kernel,
        /,
        *args: object,
        grid: Dimensions | None = None,
        block: Dimensions | None = None,
        total_threads: Dimensions | None = None,
        shared_bytes: int | None = None,
        attrs: LaunchAttributes | None = None,
        touches: Sequence[object] = (),
    ) -> Self:
        """Add a launch, and return the batch."""
        require_kernel(kernel)
        values = tuple(map(copy_value, args))
        return self._add(
            LaunchCall(kernel, values, grid, block, total_threads, shared_bytes, attrs, touches)
        )

    def copy(self, destination: object, source: object) -> Self:
        """Add a copy, and return the batch."""
        return self._add(CopyCall("copy", destination, source))

    def _add(self, call: Call) -> Self:
        if len(self._calls) == MAX_STEPS:
            raise ValidationError(
                f"A batch holds at most {MAX_STEPS} steps. Split it in two.",
                requested=MAX_STEPS + 1,
                limit=MAX_STEPS,
            )
        self._calls.append(call)
        self._recipe = None
        return self

    def __len__(self) -> int:
        return len(self._calls)

    def __repr__(self) -> str:
        return f"<Batch {self._name!r} of {len(self)} steps>"


def require_kernel(kernel: object) -> None:
    if not isinstance(kernel, Kernel):
        raise ValidationError(
            f"Expected a Kernel, not {type(kernel).__name__}. Make one with Kernel(source, name), "
            "module.kernel(name) or Kernel.from_cupy(raw_kernel).",
            code=ValidationCode.ARGUMENT_TYPE,
        )


def calls_in(call: Call) -> list[Call]:
    if isinstance(call, LaunchCall) and isinstance(call.kernel, Batch):
        return call.kernel._calls
    return [call]


def changeable_arrays(calls: Sequence[Call]) -> list[object]:
    """The arrays that may have been released, or be on another stream, by a batch's next run."""
    arrays: dict[object, object] = {}
    for call in calls:
        for marked in call.arrays():
            array: Any = marked.target if isinstance(marked, Marked) else marked
            if is_a(array, "cupy", "ndarray") or (is_a(array, "torch", "Tensor") and array.is_cuda):
                arrays[type(array)] = array  # all of a framework's arrays share its current stream
            elif not isinstance(array, int | float | np.generic | np.ndarray):
                arrays[id(array)] = array
    return list(arrays.values())
