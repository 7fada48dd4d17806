"""`graphed`, and finding the function that it marked."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from .._describe.errors import ValidationCode, ValidationError

P = ParamSpec("P")
R = TypeVar("R")


class Graphed(Generic[P, R]):
    """A function that a scheduler captures and replays. Called directly, it only calls."""

    def __init__(self, function: Callable[P, R]) -> None:
        # A module's attributes are its weights, and must not be copied over.
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.identity = object()  # for keys, which must not keep the function alive
        self.name: str = getattr(function, "__name__", type(function).__name__)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """As a decorator this has taken its function's name, and is found under it."""
        name: str = getattr(self, "__qualname__", "")
        found: Any = inspect.getmodule(self.function)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Graphed, (self.function,))

    def __repr__(self) -> str:
        return f"<graphed {self.name}>"


def graphed(fn: Callable[P, R], /) -> Graphed[P, R]:
    """Mark `fn`, so that `sched.call` captures its GPU work as a CUDA graph and replays that.

    Whatever `fn` reads besides its arguments is frozen at capture. docs/graphed.md has the rules.
    """
    if isinstance(fn, Graphed):
        return fn
    if not callable(fn) or inspect.iscoroutinefunction(fn):
        what = "an async function" if callable(fn) else type(fn).__name__
        raise ValidationError(
            f"graphed takes a plain function that queues GPU work, not {what}.",
            code=ValidationCode.ARGUMENT_TYPE,
        )
    return Graphed(fn)


class Invocation(NamedTuple):
    """A graphed function and everything that it is to be given."""

    graphed: Graphed[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]


def invocation_of(fn: object, args: tuple[Any, ...]) -> Invocation | None:
    """Look through `functools.partial` and bound methods. None if no graphed function is inside."""
    keywords: dict[str, Any] = {}
    while not isinstance(fn, Graphed):
        if isinstance(fn, MethodType):
            args, fn = (fn.__self__, *args), fn.__func__
        elif isinstance(fn, functools.partial):
            args, keywords, fn = (*fn.args, *args), fn.keywords | keywords, fn.func
        else:
            return None
    return Invocation(fn, args, keywords)
