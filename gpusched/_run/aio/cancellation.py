"""Whether a task has anything to ask of anyio's check for cancellation.

That check is a coroutine, and costs a fifth of a launch. This looks at the same scopes without one,
but decides nothing: at any doubt, anyio is asked.
"""

from __future__ import annotations

from asyncio import current_task
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final
from weakref import WeakKeyDictionary, ref

if TYPE_CHECKING:  # the compiled module has this from its .pxd
    reference_in_c: Callable[[object], object]

IS_COMPILED: Final = not __file__.endswith(".py")


class ScopeReader:
    """For trio, whose own check is left to do the work."""

    def may_be_cancelled(self) -> bool:
        return True


class AsyncioScopeReader(ScopeReader):
    def __init__(self, backend: Any, loop: object) -> None:
        """`backend` is anyio's module for asyncio, in which nothing that this reads is public."""
        states = getattr(backend, "_task_states", None)
        self._states: Any = states.data if type(states) is WeakKeyDictionary else None  # type: ignore[attr-defined]
        self._loop: Any = loop

    def may_be_cancelled(self) -> bool:
        if not self._states:  # no task is inside a scope, or else they cannot be read
            return self._states is None
        try:
            state = self._states.get(_reference_to(current_task(self._loop)))
            scope = None if state is None else state.cancel_scope
            while scope is not None:
                if scope._cancel_called:
                    return True
                scope = scope._parent_scope
        except (AttributeError, TypeError):  # another anyio, or a caller that is no task
            return True
        return False


def _reference_to(task: object) -> object:
    return reference_in_c(task) if IS_COMPILED else ref(task)  # noqa: F821
