"""Validated steps, from which the pump's commands are made, for one run or for many."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..._describe.access import READ, READWRITE, WRITE
from ..._describe.errors import ArgumentError, ValidationCode
from ..._describe.events import LaunchEvent
from ..._describe.info import DeviceInfo
from ..._describe.spans import Span, new_span
from ..._guard.arrays import ArrayView, NeedsExport, Place, Producer, announce_writes, inspect
from ..._guard.attribute_support import check_window
from ..._guard.bound import Bound
from ..._plan.dispatch.estimates import Estimate, Estimates
from ...backend import Command
from ..device.kernels import LaunchPlan
from ..memory.host_bytes import without_repeats
from ..memory.regions import HostUse, Region, group
from ..memory.staging import HostStaging
from .footprint import Footprint
from .forecasts import Forecasts
from .launch_step import LaunchStep, commands_of, hash_of_numbers, new_launch_step
from .steps import CopyStep, check_copy

Commands = tuple[list[Command], list[Command] | None]
"""The commands and, if the first is a dependent launch, those that let it begin early."""


class Program:
    """Add steps, then `seal` it. After that nothing changes, so its runs can share it."""

    def __init__(self, place: Place, device: DeviceInfo) -> None:
        self.place = place
        self._device = device
        self.steps: list[LaunchStep | CopyStep] = []
        self._on_device = Footprint()
        self._on_host = Footprint()
        self._host_uses: list[HostUse] = []
        self._region_of: dict[int, int] = {}  # by the id of a view

        self.spans: list[Span] = []
        self.producers: dict[int, object] = {}
        self.events: list[LaunchEvent] = []
        self.weight = 1
        self.is_cooperative = self.is_dependent = False
        self._estimates: dict[int, Estimates] = {}  # by part of the device
        self._variant: int | None = None
        self.fixed: Commands | None = None  # if it needs no staging and no events

        self.regions: list[Region] = []
        self.inputs: list[Span] = []
        self.needed_inputs: list[Span] = []
        self.outputs: list[Span] = []
        self.staged_bytes = 0
        self.largest_copy = 0  # which is more than that, if a view's elements overlap

    def add_launch(self, plan: LaunchPlan, bound: Bound) -> None:
        name, attrs = plan.kernel.name, plan.attrs
        if plan.config is None:
            return

        window = None
        if attrs is not None:
            self.events += attrs._events
            self.is_cooperative |= attrs._cooperative
            self.is_dependent |= bool(attrs._dependent)
            if attrs._window_array is not None:
                window = self._window(attrs._window_array, f"{name}: the access window's array")
                check_window(attrs, window.nbytes, self._device, name)

        for host in bound.staged:
            host.view = without_repeats(host.view)
        self.steps.append(new_launch_step(plan, bound.arguments, bound.staged, window))
        host_uses = [HostUse(host.view, host.access, True) for host in bound.staged]
        self._use(bound.spans, host_uses, bound.producers)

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

    def add_copy(self, name: str, ends: Sequence[object]) -> None:
        """`ends` is the destination, and the source unless it is to be zeroed."""
        roles = zip(ends, ("destination", "source"), strict=False)
        views = [inspect(end, self.place, f"{name}: the {role}") for end, role in roles]
        source = views[1] if len(views) > 1 else None
        if source is not None:
            check_copy(name, views[0], source)
        if not views[0].nbytes:
            return

        self.steps.append(CopyStep(views[0], source))
        announce_writes([_span(views[0], WRITE)])
        uses = [HostUse(*pair, False) for pair in zip(views, (WRITE, READ), strict=False)]
        self._use(
            [_span(use.view, use.access) for use in uses if use.view.host is None],
            [use for use in uses if use.view.host is not None],
            [view.producer for view in views if view.producer],
        )

    def add_program(self, other: Program) -> None:
        """Add the steps of a sealed program, with no second look at them."""
        self.steps += other.steps
        self.events += other.events
        self.is_cooperative |= other.is_cooperative
        self.is_dependent |= other.is_dependent
        self.producers.update(other.producers)
        self._on_device.add_step(other.spans)
        if other._host_uses:
            self._host_uses += other._host_uses
            self._on_host.add_step(other._on_host.spans())

    def _use(
        self, spans: Iterable[Span], host_uses: list[HostUse], producers: Iterable[Producer]
    ) -> None:
        self._on_device.add_step(spans)
        self.producers.update(producers)
        if host_uses:
            self._host_uses += host_uses
            # Writing a view with gaps overwrites none of its range whole, and needs none of it.
            whole = [use for use in host_uses if use.access != WRITE or use.view.contiguous]
            self._on_host.add_step(_span(use.view, use.access) for use in whole)

    def seal(self) -> Program:
        self.spans = self._on_device.spans()
        if self._host_uses:
            self._plan_staging()
        mirrors = sum(region.has_mirror for region in self.regions)
        self.weight = max(1, len(self.steps) + 2 * mirrors)
        if not self.regions and not self.events:
            self.fixed = self.commands(None, ())
        return self

    def with_steps(
        self, steps: list[LaunchStep | CopyStep], variant: int | None, is_resized: bool
    ) -> Program:
        """A sealed program's twin, whose launches differ in their numbers and sizes alone.

        It has no `producers`, since other streams may be current by now. A `variant` spares
        it a look at every launch.
        """
        twin = Program.__new__(Program)
        twin.__dict__ = self.__dict__.copy()
        twin.steps = steps
        twin.producers = {}
        twin._variant = variant
        if is_resized:
            twin._estimates = {}
        if self.fixed is not None:
            twin.fixed = twin.commands(None, ())
        return twin

    def _plan_staging(self) -> None:
        self.regions = group(self._host_uses)
        self.largest_copy = max(use.view.nbytes for use in self._host_uses)
        self.needed_inputs = [span for span in self._on_host.spans() if span.access != WRITE]
        for index, region in enumerate(self.regions):
            self._region_of.update((id(use.view), index) for use in region.uses)
            self.staged_bytes += region.nbytes
            self.inputs += [_span(view, READ) for view in region.sources]
            self.outputs += [_span(v, WRITE if v.contiguous else READWRITE) for v in region.targets]

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        estimates = self._estimates.get(part)
        if estimates is None:
            copies = [step for step in self.steps if isinstance(step, CopyStep)]
            estimates = self._estimates[part] = forecasts.of_steps(
                [step.plan for step in self.steps if isinstance(step, LaunchStep)],
                sum(region.nbytes for region in self.regions if region.sources),
                sum(region.nbytes for region in self.regions if region.targets),
                sum(copy.destination.nbytes for copy in copies if copy.stays_on_device()),
                part,
            )
        return estimates.find(self.variant())

    def variant(self) -> int:
        """A hash of the numbers that its kernels are given."""
        if self._variant is None:
            self._variant = hash_of_numbers(self.steps)
        return self._variant

    def commands(self, staging: HostStaging | None, events: Sequence[int]) -> Commands:
        uploads, downloads = staging.mirror_copies() if staging else ([], [])

        def locate(view: ArrayView) -> list[tuple[int, int, int]]:
            if staging is None or view.host is None:
                return [(0, view.address, view.nbytes)]
            return staging.addresses(view, self._region_of[id(view)])

        def make(first_overlaps: bool) -> list[Command]:
            return (
                uploads + commands_of(self.steps, locate, iter(events), first_overlaps) + downloads
            )

        first = self.steps[0] if self.steps and not uploads else None
        attrs = first.plan.attrs if isinstance(first, LaunchStep) else None
        return make(False), make(True) if attrs and attrs._dependent else None


def _span(view: ArrayView, access: int) -> Span:
    return new_span(view.start, view.end, access, view.owner)
