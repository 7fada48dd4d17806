"""Validated steps, from which the pump's commands are made, for one run or for many."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .._describe.access import READ, READWRITE, WRITE
from .._describe.errors import ArgumentError, ValidationCode
from .._describe.events import LaunchEvent
from .._describe.info import DeviceInfo
from .._describe.spans import Span, new_span
from .._guard.arrays import (
    ArrayView,
    NeedsExport,
    Place,
    Producer,
    canonical,
    dtype_name,
    inspect,
    touched,
)
from .._guard.attribute_support import check_window
from .._guard.bound import Bound, HostArgument
from ..backend import Command, Opcode
from .calls import CopyCall
from .shapes import Shape
from .staging import HostUse, Region, Staging, group, without_repeats


class LaunchStep(NamedTuple):
    shape: Shape
    arguments: bytes
    staged: Sequence[HostArgument]
    window: ArrayView | None

    def command(self, staging: Staging | None, events: Iterator[int], eager: bool) -> Command:
        arguments = bytearray(self.arguments)
        for host in self.staged:
            address = _address(host.view, staging)
            arguments[host.offset : host.offset + 8] = address.to_bytes(8, "little")

        plan, attrs = self.shape.plan, self.shape.attrs
        if attrs is not None and (plan is None or (eager and attrs._dependent)):
            window = None if self.window is None else (self.window.address, self.window.nbytes)
            plan = self.shape.prepare(window, [next(events) for _ in attrs._events], eager=eager)
        return Opcode.LAUNCH, plan, bytes(arguments)


class CopyStep(NamedTuple):
    destination: ArrayView
    source: ArrayView | None

    def command(self, staging: Staging | None, events: Iterator[int], eager: bool) -> Command:
        destination, nbytes = _address(self.destination, staging), self.destination.nbytes
        if self.source is None:
            return Opcode.ZERO, destination, nbytes
        return Opcode.COPY, destination, _address(self.source, staging), nbytes


def _address(view: ArrayView, staging: Staging | None) -> int:
    return view.address if staging is None or view.host is None else staging.address(view)


class Recipe:
    """Add steps, then `seal` it."""

    def __init__(self, place: Place, device: DeviceInfo) -> None:
        self.place = place
        self._device = device
        self._steps: list[LaunchStep | CopyStep] = []
        self._owners: list[object] = []
        self._host_uses: list[HostUse] = []

        self.uses: dict[tuple[int, int], tuple[int, object]] = {}  # a range's access and owner
        self.producers: dict[int, object] = {}
        self.events: list[LaunchEvent] = []
        self.regions: list[Region] = []
        self.staged_bytes = 0
        self.largest_copy = 0  # which is more than that, if a view's elements overlap
        self.weight = 1
        self.is_cooperative = False
        self.fixed: tuple[list[Command], list[Command] | None] | None = None

    def add_launch(self, shape: Shape, bound: Bound, touches: Sequence[object]) -> None:
        name, attrs = shape.kernel.name, shape.attrs
        spans, producers = touched(touches, self.place, f"{name}: touches")
        if shape.config is None:
            return

        window = None
        if attrs is not None:
            self.events += attrs._events
            self.is_cooperative |= attrs._cooperative
            if attrs._window_array is not None:
                window = self._window(attrs._window_array, f"{name}: the access window's array")
                check_window(attrs, window.nbytes, self._device, name)

        self._steps.append(LaunchStep(shape, bound.arguments, bound.staged, window))
        self._host_uses += [
            HostUse(without_repeats(host.view), host.access, True) for host in bound.staged
        ]
        self._use([*bound.spans, *spans], [*bound.producers, *producers])

    def _window(self, array: object, what: str) -> ArrayView:
        try:
            view = inspect(array, self.place, what)
        except NeedsExport:
            view = None
        if view is None or view.host is not None or not view.contiguous:
            raise ArgumentError(
                f"{what} must be contiguous device memory. Use a DeviceArray, a CuPy array or a "
                "PyTorch tensor.",
                code=ValidationCode.ARRAY_MEMORY,
            )
        return view

    def add_copy(self, call: CopyCall) -> None:
        roles = zip(call.ends, ("destination", "source"), strict=False)
        views = [inspect(end, self.place, f"{call.name}: the {role}") for end, role in roles]
        destination, source, *_ = *views, None
        assert destination is not None
        if source is not None:
            _check_copy(call.name, destination, source)
        if not destination.nbytes:
            return

        self._steps.append(CopyStep(destination, source))
        for view, access in reversed(list(zip(views, (WRITE, READ), strict=False))):
            if view.host is not None:
                self._host_uses.append(HostUse(view, access, False))
            else:
                producers = [view.producer] if view.producer else []
                self._use([new_span(view.start, view.end, access, view.owner)], producers)

    def _use(self, spans: Iterable[Span], producers: Iterable[Producer]) -> None:
        # Within a step, reads come first: it cannot count on its own writes.
        for span in sorted(spans, key=lambda span: span.access == WRITE):
            access = span.access
            earlier, _ = self.uses.get((span.start, span.end), (access, None))
            if earlier != access:
                access = WRITE if earlier == WRITE else READWRITE
            self.uses[span.start, span.end] = access, span.owner
            self._owners.append(span.owner)
        self.producers.update(producers)

    def seal(self) -> Recipe:
        self.regions = group(self._host_uses)
        self.staged_bytes = sum(region.nbytes for region in self.regions)
        self.largest_copy = max((use.view.nbytes for use in self._host_uses), default=0)
        self.weight = max(1, len(self._steps) + 2 * sum(r.has_mirror for r in self.regions))
        if not self.regions and not self.events:
            self.fixed = self.commands(None, ())
        return self

    def emptied(self) -> Recipe:
        return Recipe(self.place, self._device)

    def commands(
        self, staging: Staging | None, events: Sequence[int]
    ) -> tuple[list[Command], list[Command] | None]:
        """The commands and, if the first is a dependent launch, those that let it begin early."""
        before, after = (staging.uploads(), staging.downloads()) if staging else ([], [])

        def make(first_is_eager: bool) -> list[Command]:
            handles = iter(events)
            steps = [
                step.command(staging, handles, first_is_eager or index > 0)
                for index, step in enumerate(self._steps)
            ]
            return [*before, *steps, *after]

        first = self._steps[0] if self._steps and not before else None
        attrs = first.shape.attrs if isinstance(first, LaunchStep) else None
        return make(False), make(True) if attrs and attrs._dependent else None


def _check_copy(name: str, destination: ArrayView, source: ArrayView) -> None:
    def refuse(code: ValidationCode, problem: str) -> ArgumentError:
        return ArgumentError(f"{name}: {problem}", code=code)

    if canonical(destination.dtype) != canonical(source.dtype):
        wanted = dtype_name(destination.dtype)
        raise refuse(
            ValidationCode.ARRAY_DTYPE,
            f"the source holds {dtype_name(source.dtype)} but the destination holds {wanted}, and "
            f'a copy converts nothing. Convert it with .astype("{wanted}").',
        )
    if destination.shape != source.shape:
        raise refuse(
            ValidationCode.ARRAY_EXTENT,
            f"the source has shape {source.shape} but the destination has {destination.shape}. "
            "Reshape or slice one of them.",
        )
    if not destination.writable:
        raise refuse(ValidationCode.ARRAY_READ_ONLY, "the destination is read-only.")
    if destination.host is not None and source.host is not None:
        raise refuse(ValidationCode.ARRAY_MEMORY, "both arrays are on the host. Use np.copyto().")
    if any(view.host is None and not view.contiguous for view in (destination, source)):
        raise refuse(
            ValidationCode.ARRAY_LAYOUT,
            "an array on the device must be C-contiguous to be copied. Copy the whole array, or "
            "gather the view with a kernel.",
        )
    if destination.start < source.end and source.start < destination.end:
        raise refuse(
            ValidationCode.ARRAY_LAYOUT, "the arrays overlap. Copy by way of a third array."
        )
