"""A user's function, which queues work through any library."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

from ..._describe.spans import Span
from ..._guard.arrays import Producer
from ..._guard.caller import TorchModes
from ..._plan.dispatch.estimates import Estimate
from .base import Work
from .forecasts import Forecasts


class CallerState(NamedTuple):
    """What the function takes from its caller, and where its results are going."""

    context: Context
    torch_modes: TorchModes | None
    torch_stream: int | None
    cupy_stream: Any
    # A batch has several callers.
    other_torch_streams: Sequence[int] = ()
    other_cupy_streams: Sequence[Any] = ()


class Call(Work):
    """It goes to a thread while it can still be cancelled. Whoever takes its claim decides."""

    __slots__ = (
        "_claim",
        "args",
        "caller",
        "declared",
        "function",
        "held",
        "kind",
        "on_revoke",
        "own_arrays",
        "part",
        "place_in_line",
        "undo",
    )

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        spans: Sequence[Span],
        producers: Sequence[Producer],
    ) -> None:
        self.init_work(name, spans, producers)
        self.is_call = self.is_eager = True
        self.part = 0  # of the device
        self.function: Any = function
        self.args = args
        self.caller: Any = None  # a `CallerState`
        self.kind: Hashable = name  # equal for calls that do the same to arrays of the same sizes
        self.own_arrays: Sequence[object] = ()  # its DeviceArrays
        self.declared: Sequence[Span] = ()  # and the ranges of them that it may use
        self.held: list[object] = []  # until its work has finished
        self.undo: list[Callable[[], object]] = []  # for `let_go`
        self.on_revoke: Callable[[], object] | None = None  # takes it from wherever it waits
        self.place_in_line: Any = None  # while it waits for a thread
        self._claim: threading.Lock | None = None

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        given, function = self.args, self.function
        if isinstance(function, partial):
            given += (*function.args, *function.keywords.values())
        sizes = [span.end - span.start for span in self.spans]
        numbers = [each for each in given if type(each) is int or type(each) is float]
        return forecasts.of_library_code(self.kind, hash((*sizes, *numbers)), part)

    def new_claim(self) -> threading.Lock:
        self._claim = threading.Lock()
        return self._claim

    def has_begun(self) -> bool:
        claim = self._claim
        return claim is not None and claim.locked()

    def revoke(self) -> bool:
        if self._claim is not None and not self._claim.acquire(blocking=False):
            return False
        on_revoke, self.on_revoke, self._claim = self.on_revoke, None, None
        if on_revoke is not None:
            on_revoke()
        return True

    def let_go(self) -> None:
        while self.undo:
            self.undo.pop()()
        self.function = self.caller = self.on_revoke = self.gate = None
        self.args = self.declared = self.own_arrays = ()
        self.held = []
        Work.let_go(self)
