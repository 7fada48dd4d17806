"""What a caller asked for, before any scheduler has looked at it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

try:
    import cython
except ImportError:
    from .._describe import uncompiled as cython

Convert = Callable[[Sequence[object]], tuple[Any, ...]]


@cython.freelist(1)
@cython.cclass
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

    def __reduce__(self) -> tuple[Any, ...]:
        sizes = self.grid, self.block, self.total, self.shared
        return LaunchCall, (self.kernel, self.args, *sizes, self.attrs, self.touches)

    def has_more_than_a_kernel(self) -> bool:
        options = (self.grid, self.block, self.total, self.shared, self.attrs)
        touches_nothing = isinstance(self.touches, tuple | list) and not self.touches
        return bool(self.args) or not touches_nothing or any(o is not None for o in options)

    def arrays(self) -> Sequence[object]:
        return (*self.args, *self.touches)

    def converted(self, convert: Convert) -> LaunchCall:
        is_list = isinstance(self.touches, tuple | list)  # anything else is refused later
        return LaunchCall(
            self.kernel,
            convert(self.args),
            _frozen(self.grid),
            _frozen(self.block),
            _frozen(self.total),
            self.shared,
            self.attrs,
            convert(self.touches) if is_list else self.touches,
        )


def _frozen(sizes: Any) -> Any:
    return copy.copy(sizes) if isinstance(sizes, list | np.ndarray) else sizes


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
