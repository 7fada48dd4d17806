"""cloudpickle, taught about Triton's functions and graphed ones."""

from __future__ import annotations

import functools
import io
import pickle
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .. import graphed

GRAPHED = type(graphed(print))


def dumps(value: object, buffer_callback: Callable[[pickle.PickleBuffer], object]) -> bytes:
    with io.BytesIO() as file:
        _pickler()(file, protocol=5, buffer_callback=buffer_callback).dump(value)
        return file.getvalue()


@functools.cache
def _pickler() -> Any:
    from ray.cloudpickle import CloudPickler

    def reducer_override(self: Any, value: object) -> Any:
        triton = sys.modules.get("triton.runtime.jit")
        if triton is not None and isinstance(value, triton.KernelInterface):
            return pkgutil.resolve_name, (_name_of(value),)
        if isinstance(value, GRAPHED) and value.__module__ == "__main__":
            return graphed, (value.function,)  # by value: no worker could find it by its name
        return CloudPickler.reducer_override(self, value)

    return type("Pickler", (CloudPickler,), {"reducer_override": reducer_override})


def _name_of(kernel: Any) -> str:
    """It travels by name. Triton's objects hold locks, and need their source file."""
    function = kernel
    while hasattr(function, "fn"):  # through @triton.autotune, heuristics and jit
        function = function.fn
    name = f"{function.__module__}:{function.__qualname__}"
    with suppress(AttributeError, ImportError, ValueError):
        if function.__module__ != "__main__" and pkgutil.resolve_name(name) is kernel:
            return name
    raise pickle.PicklingError(
        f"The Triton function {function.__name__} travels by name. Define it at the top level of "
        "a module that the workers can import, and not in the main script"
    )
