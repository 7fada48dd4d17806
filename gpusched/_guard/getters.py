"""Reading a framework's attributes without looking each one up again."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

if TYPE_CHECKING:  # the compiled module has this from its .pxd
    get_in_c: Callable[[object, object], Any]

IS_COMPILED: Final = not __file__.endswith(".py")


class Getter:
    """For one attribute of a class's instances. A subclass that overrides it needs its own."""

    def __init__(self, cls: object, name: str) -> None:
        found = inspect.getattr_static(cls, name, None)
        self._descriptor = found if IS_COMPILED and inspect.isgetsetdescriptor(found) else None
        self._name = name

    def of(self, instance: object) -> Any:
        if self._descriptor is None:
            return getattr(instance, self._name)
        return get_in_c(self._descriptor, instance)  # noqa: F821
