"""What a caller asked for, before any scheduler has looked at it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from .._describe.attributes import LaunchAttributes
from .._describe.dimensions import Dimensions
from .._describe.errors import ValidationCode, ValidationError
from .._describe.kernel import Kernel
from .._guard.deferred import copy_value

MAX_STEPS = 4096

Convert = Callable[[Sequence[object]], tuple[Any, ...]]


class LaunchCall:
    __slots__ = ("args", "attrs", "block", "grid", "kernel", "shared", "total", "touches")

    def __init__(
        self,
        kernel: Any,
        args: tuple[Any, ...],
        grid: Any,
        block: Any,
        total: Any,
        shared: Any,
        attrs: Any,
        touches: Any,
    ) -> None:
        self.kernel = kernel
        self.args = args
        self.grid = grid
        self.block = block
        self.total = total
        self.shared = shared
        self.attrs = attrs
        self.touches = touches

    def arrays(self) -> Sequence[object]:
        return (*self.args, *self.touches)

    def converted(self, convert: Convert) -> LaunchCall:
        is_list = isinstance(self.touches, tuple | list)  # anything else is refused later
        return LaunchCall(
            self.kernel,
            convert(self.args),
            self.grid,
            self.block,
            self.total,
            self.shared,
            self.attrs,
            convert(self.touches) if is_list else self.touches,
        )


class CopyCall:
    """With no source, the destination is zeroed."""

    __slots__ = ("ends", "name")

    def __init__(self, name: str, *ends: object) -> None:
        self.name = name
        self.ends = ends  # destination, source

    def arrays(self) -> Sequence[object]:
        return self.ends

    def converted(self, convert: Convert) -> CopyCall:
        return CopyCall(self.name, *convert(self.ends))


Call = LaunchCall | CopyCall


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
