"""A reusable sequence of launches and copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from .._describe.attributes import LaunchAttributes
from .._describe.dimensions import Dimensions
from .._describe.errors import ValidationCode, ValidationError
from .._describe.kernel import Kernel
from .._guard.deferred import copy_value
from .calls import Call, CopyCall, LaunchCall

MAX_STEPS = 4096


class Batch:
    """Launches and copies that run in order, as one submission with one handle.

    Pass it to `launch` or `submit` in place of a kernel, as often as you like. It holds its
    arrays, and reads their contents anew on each run.
    """

    __slots__ = ("__weakref__", "_calls", "_name", "_prepared")

    def __init__(self, name: str = "batch") -> None:
        self._name = name
        self._calls: list[Call] = []
        self._prepared: Any = None  # what the last scheduler to run it made of it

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
        call = LaunchCall(kernel, args, grid, block, total_threads, shared_bytes, attrs, touches)
        return self._add(call.converted(lambda values: tuple(map(copy_value, values))))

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
        self._prepared = None
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the same steps, and shares neither their list nor any scheduler's work."""
        return Batch, (self._name,), (None, {"_calls": list(self._calls)})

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
