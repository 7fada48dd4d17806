"""Reading a request's items, and its caller's streams and modes, at the call."""

from __future__ import annotations

from typing import Any

from numpy import ndarray

from ..._describe.access import READ, Marked
from ..._describe.errors import ArgumentError, ValidationCode
from ..._describe.spans import Span, new_span
from ..._guard.accepted import AcceptedDtypes
from ..._guard.adapters.numpy import quick_view
from ..._guard.arrays import NeedsExport, Place, Producer, SchedulerArray, inspect
from ..._guard.caller import CallerReader
from ..._guard.imported import is_a
from ..._guard.quick import QuickReader
from ..._guard.views import ArrayView
from ..memory.allocation import hold
from ..memory.layouts import as_dtype
from .request import CUPY, JAX, OURS, TORCH, Request


class ItemReader:
    def __init__(self, name: str, place: Place, to_host: bool) -> None:
        self._name = name
        self._place = place
        self._pinned = place.pinned
        self._to_host = to_host
        self._quick = QuickReader(place)
        self._caller = CallerReader(place.device)
        self._dtypes = AcceptedDtypes()
        self._frameworks: dict[type, str] = {}  # of the types that the quick reader may know

    def read(self, request: Request, items: tuple[Any, ...]) -> None:
        """Fill the request in. If this raises, the request holds nothing."""
        spans: list[Span] = []
        if not (items and self._read_usual(request, items, spans)):
            spans = self._read_any(request, items)
        hold(spans)
        request.spans = spans
        if request.submission.stream is not None:
            request.producers = (request.submission.stream,)
        request.modes = self._caller.torch_modes()
        if not self._to_host:
            request.torch_stream = self._caller.torch_stream()
            request.cupy_stream = self._caller.cupy_stream()

    def replace(self, request: Request, index: int, copy: Any) -> None:
        """Use this `DeviceArray` for one of the `uncopied` items."""
        view = inspect(copy, self._place, self._name)
        span = new_span(view.start, view.end, READ, view.owner)
        hold([span])
        request.columns[index] = OURS, view.dtype, view.shape
        request.items[index] = None
        request.spans[index] = span

    def _read_usual(self, request: Request, items: tuple[Any, ...], spans: list[Span]) -> bool:
        """The commonest arrays, of dtypes that `_read_any` has accepted. It never refuses."""
        self._quick.begin()
        host_bytes = 0
        for item in items:
            if type(item) is ndarray:
                view = quick_view(item, self._dtypes, READ, self._pinned)
                if view is None:
                    return False
                spans.append(new_span(view.start, view.end, READ, item))
                request.columns.append((OURS, view.dtype, view.shape))
                request.items.append(view.host)
                host_bytes += 0 if view.host is None else view.nbytes
                continue

            framework = self._frameworks.get(type(item))
            try:
                span = None if framework is None else self._quick.span(item, self._dtypes, READ)
            except Exception:  # such as a sparse tensor, which the full reader has words for
                return False
            if span is None or framework is None:
                return False
            spans.append(span)
            request.columns.append((framework, item.dtype, item.shape))
            request.items.append(None if framework is OURS else item)
        producers = self._quick.producers()
        request.producers = producers or ()
        request.submission.staged_bytes = host_bytes
        return producers is not None

    def _read_any(self, request: Request, items: tuple[Any, ...]) -> list[Span]:
        if not items:
            raise ArgumentError(
                f"{self._name} is batched, so a request needs at least one array as its item.",
                code=ValidationCode.ARGUMENT_COUNT,
            )
        request.columns, request.items, request.producers = [], [], ()
        request.submission.staged_bytes = 0
        spans: list[Span] = []
        for index, given in enumerate(items):
            item: Any = given.target if type(given) is Marked else given
            view = self._view_of(item, f"{self._name}: item {index + 1}")
            framework = self._framework_of(item, view)
            if framework is not OURS:
                request.columns.append((framework, item.dtype, item.shape))
                request.items.append(item)
            elif view is not None and (view.contiguous or view.host is not None):
                request.columns.append((OURS, as_dtype(view.dtype), view.shape))
                request.items.append(view.host)
                request.submission.staged_bytes += 0 if view.host is None else view.nbytes
            else:
                request.columns.append((OURS, None, ()))
                request.items.append(item)
                request.uncopied = [*(request.uncopied or ()), index]
                view = None

            if view is None:
                spans.append(new_span(0, 0, READ, None))
                continue
            spans.append(new_span(view.start, view.end, READ, view.owner))
            request.producers = with_producer(request.producers, view.producer)
            if view.host is None:
                request.is_contiguous = request.is_contiguous and view.contiguous
            self._learn(item, view, framework)
        return spans

    def _view_of(self, item: Any, what: str) -> ArrayView | None:
        """None if only a thread can read it."""
        try:
            return inspect(item, self._place, what)
        except NeedsExport:
            return None

    def _framework_of(self, item: Any, view: ArrayView | None) -> str:
        # With no GPU, a framework's host array stands for one on the device.
        if is_a(item, "torch", "Tensor"):
            return TORCH if item.is_cuda or not self._place.is_gpu else OURS
        if self._place.is_gpu and view is not None and view.host is not None:
            return OURS
        if is_a(item, "cupy", "ndarray"):
            return CUPY
        return JAX if is_a(item, "jax", "Array") else OURS

    def _learn(self, item: Any, view: ArrayView, framework: str) -> None:
        if framework is TORCH or framework is CUPY or isinstance(item, SchedulerArray):
            self._quick.meet_frameworks()
            self._frameworks[type(item)] = framework
        elif type(item) is not ndarray:
            return
        self._dtypes.add(item.dtype, view.dtype.itemsize, 1)


def with_producer(known: tuple[Producer, ...], producer: Producer | None) -> tuple[Producer, ...]:
    if producer is None:
        return known
    for other in known:
        if other[0] == producer[0]:
            return known
    return known + (producer,)  # noqa: RUF005, as unpacking would build a list
