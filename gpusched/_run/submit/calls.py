"""From a function and its arguments to a `Call`."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ..._describe.access import READ, READWRITE, WRITE, Marked
from ..._describe.errors import ArgumentError, ValidationCode, ValidationError
from ..._describe.kernel import Kernel
from ..._describe.spans import Span, new_span
from ..._guard import caller
from ..._guard.arrays import (
    UNORDERED,
    NeedsExport,
    Place,
    Producer,
    Usage,
    access_to,
    check_producer,
    find_view,
)
from ..._guard.imported import is_a, loaded
from ..._guard.views import producer_of
from ..calls.containers import leaves
from ..calls.thread import RESUMABLE
from ..calls.unwrapping import unwrapped
from ..memory.array import DeviceArray
from ..work.call import Call, CallerState
from .batch import Batch
from .request import Convert


class CallRequest:
    __slots__ = (
        "args",
        "arrays",
        "caller",
        "function",
        "name",
        "place",
        "runs_on_stream",
        "touches",
    )

    def __init__(
        self, function: Any, args: tuple[Any, ...], touches: Any, place: Place, runs_on_stream: bool
    ) -> None:
        """Made in the caller's task, whose state it takes."""
        self.name = _checked_name(function)
        self.place = place
        self.runs_on_stream = runs_on_stream  # or else after its predecessors have finished
        check_touches(self.name, touches)
        self.function = function
        found = leaves(args)
        try:
            self.args = tuple(map(unwrapped, args)) if Marked in map(type, found) else args
        except RecursionError:
            raise ArgumentError(
                f"{self.name}: an argument with a wrapped array contains itself, or is nested too "
                "deeply. Leave the wrapper out.",
                code=ValidationCode.ARGUMENT_TYPE,
            ) from None
        self.arrays: Sequence[Any] = [part for leaf in found for part in _memory_of(leaf)]
        self.touches: Sequence[Any] = [part for item in touches for part in _memory_of(item)]
        self.caller = CallerState(
            caller.context(),
            caller.torch_modes(),
            caller.torch_stream(place.device) if place.is_gpu else None,
            caller.cupy_stream(place.device) if place.is_gpu else None,
        )

    def converted(self, convert: Convert) -> CallRequest:
        self.arrays, self.touches = convert(self.arrays), convert(self.touches)
        return self

    def compose(self) -> Call | NeedsExport:
        try:
            return self._compose()
        except NeedsExport as need:
            return need.with_traceback(None)

    def _compose(self) -> Call:
        place, usage, on_host = self.place, Usage(), []
        waits_on_host = not self.runs_on_stream
        declared: list[Span] = []
        own_arrays: list[object] = []
        for item, is_required in [(a, False) for a in self.arrays] + [
            (t, True) for t in self.touches
        ]:
            what = f"{self.name}: an array in touches" if is_required else f"{self.name}: an array"
            is_marked = isinstance(item, Marked)
            array = item.target if is_marked else item
            view = find_view(array, place, what)
            if view is None:
                if is_required or is_marked:
                    raise ArgumentError(
                        f"{what} must be an array, not {type(array).__name__}.",
                        code=ValidationCode.ARGUMENT_TYPE,
                    )
                continue

            access = access_to(item, view, READWRITE if view.writable else READ, what)
            usage.add(view, access)
            if view.is_on_host() and view.nbytes:
                on_host.append(usage.spans[-1])
            if isinstance(array, DeviceArray):
                own_arrays.append(array)
                usable = READWRITE if access == UNORDERED else access
                declared.append(new_span(view.start, view.end, usable, view.owner))

        theirs = callers_streams(
            self.caller.torch_stream, self.caller.cupy_stream, place, self.name
        )
        producers = dict([*usage.producers, *theirs])
        call = Call(self.name, self.function, self.args, usage.spans, tuple(producers.items()))
        call.caller, call.declared, call.own_arrays = self.caller, declared, own_arrays
        call.kind = self.name, _identity_of(self.function)
        if waits_on_host or on_host:
            # The gate only waits. As a pure write it would count as healing spoiled bytes.
            gate = [
                new_span(s.start, s.end, READWRITE if s.access == WRITE else s.access, None)
                for s in (usage.spans if waits_on_host else on_host)
            ]
            call.gate = gate, waits_on_host
        return call


def check_touches(name: str, touches: object) -> None:
    if not isinstance(touches, (tuple, list)):
        raise ArgumentError(
            f"{name}: touches must be a list of arrays, not {type(touches).__name__}. "
            "Write touches=[x].",
            code=ValidationCode.ARGUMENT_TYPE,
        )


def callers_streams(
    torch_stream: int | None, cupy_stream: Any, place: Place, name: str
) -> list[Producer]:
    """The function may use arrays that it was not passed, such as a model's weights."""
    producers = [] if torch_stream is None else [producer_of(torch_stream, None)]
    if cupy_stream is not None:
        producers.append(producer_of(cupy_stream.ptr, cupy_stream))
    for producer in dict(producers).items():
        check_producer(producer, place, f"{name}: the call")
    return producers


def _checked_name(function: Any) -> str:
    if isinstance(function, (Kernel, Batch)):
        raise ValidationError(
            f"A call takes a function, and not a {type(function).__name__}. Use sched.launch.",
            code=ValidationCode.ARGUMENT_TYPE,
        )
    if not callable(function):
        raise ValidationError(
            f"A call takes a function, not {type(function).__name__}. Write sched.call(fn, x), "
            "and not sched.call(fn(x)).",
            code=ValidationCode.ARGUMENT_TYPE,
        )
    while isinstance(function, partial):
        function = function.func
    name = getattr(function, "__name__", None)
    name = name if isinstance(name, str) else type(function).__name__
    if type(function) is FunctionType and not function.__code__.co_flags & RESUMABLE:
        return name
    code = function if inspect.isroutine(function) else type(function).__call__
    if inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code):
        kind = "an `async def`"
    elif inspect.isgeneratorfunction(code):
        kind = "a generator"
    else:
        return name
    raise ValidationError(
        f"{name} is {kind}, whose body would not run in the call. Pass a plain function, and "
        "await the rest outside it.",
        code=ValidationCode.ARGUMENT_TYPE,
    )


def _identity_of(function: Any) -> int:
    """The same for the lambdas, partials and bound methods that a program makes for each call."""
    while isinstance(function, partial):
        function = function.func
    if type(function) is MethodType:
        return id(function.__self__)
    return id(getattr(function, "__code__", function))


def _memory_of(leaf: Any) -> list[Any]:
    """Plain arrays over the memory of one that a kernel could not take, but a library can."""
    if isinstance(leaf, Marked):
        array: Any = leaf.target
        if leaf.access > READ and is_a(array, "torch", "Tensor"):
            array = array.detach()  # a parameter counts as read, unless it is said to be written
        return [leaf.around(part) for part in _memory_of(array)]
    if isinstance(leaf, np.ndarray):
        return [] if leaf.dtype.hasobject else [np.asarray(leaf)]
    if not is_a(leaf, "torch", "Tensor"):
        return [leaf]

    if leaf.is_meta:
        return []
    if leaf.layout is loaded("torch", "sparse_coo"):
        return [leaf._indices(), leaf._values()]
    if leaf.is_nested or leaf.layout is not loaded("torch", "strided"):
        return [leaf.values()]
    if leaf.is_quantized or leaf.is_conj() or leaf.is_neg():
        nothing = loaded("torch", "empty")(0, dtype=loaded("torch", "uint8"), device=leaf.device)
        return [nothing.set_(leaf.untyped_storage())]
    return [leaf]
