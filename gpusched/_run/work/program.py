"""Validated steps, from which the pump's commands are made, for one run or for many."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..._describe.access import WRITE
from ..._describe.errors import ArgumentError, ValidationCode
from ..._describe.events import LaunchEvent
from ..._describe.info import DeviceInfo
from ..._describe.spans import Span
from ..._guard.arrays import inspect
from ..._guard.attribute_support import check_window
from ..._guard.bound import Bound
from ..._guard.views import ArrayView, NeedsExport, Place, Producer
from ..._plan.dispatch.estimates import Estimate, Estimates
from ...backend import Command
from ..device.kernels import LaunchPlan
from ..memory.regions import HostUse, kernel_uses, plan_staging
from ..memory.staging import HostStaging, in_place
from .copies import CopyStep, checked_copy, views_of
from .footprint import Footprint
from .forecasts import Forecasts
from .launch_step import LaunchStep, commands_of, hash_of_numbers, new_launch_step

Commands = tuple[list[Command], list[Command] | None]
"""The commands and, if the first is a dependent launch, those that let it begin early."""

NO_STAGING = plan_staging([])


class Program:
    """Add steps, then `seal` it. After that nothing changes, so its runs can share it."""

    def __init__(self, place: Place, device: DeviceInfo) -> None:
        self.place = place
        self._device = device
        self.steps: list[LaunchStep | CopyStep] = []
        self._on_device = Footprint()
        self._on_host = Footprint()
        self._host_uses: list[HostUse] = []
        self._extra_commands = 0  # beyond one for each step

        self.spans: list[Span] = []
        self.producers: dict[int, object] = {}
        self.events: list[LaunchEvent] = []
        self.weight = 1
        self.is_cooperative = self.is_dependent = False
        self._estimates: dict[int, Estimates] = {}  # by part of the device
        self._variant: int | None = None
        self.fixed: Commands | None = None  # if it needs no staging and no events

        self.staging = NO_STAGING
        self.needed_inputs: list[Span] = []
        self.outputs: list[Span] = []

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

        host_uses = kernel_uses(bound.staged)
        self.steps.append(new_launch_step(plan, bound.arguments, bound.staged, window))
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
        step = checked_copy(name, *views_of(name, ends, self.place), self.place)
        if step.destination.nbytes:
            self.steps.append(step)
            self._extra_commands += step.weight() - 1
            self._use(step.spans(), step.host_uses(), step.producers())

    def add_program(self, other: Program) -> None:
        """Add the steps of a sealed program, with no second look at them."""
        self.steps += other.steps
        self.events += other.events
        self._extra_commands += other._extra_commands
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
        for handle, owner in producers:
            self.producers[handle] = owner
        if host_uses:
            self._host_uses += host_uses
            # Writing a view with gaps overwrites none of its range whole, and needs none of it.
            whole = [use for use in host_uses if use.access != WRITE or use.view.contiguous]
            self._on_host.add_step([use.span() for use in whole])

    def seal(self) -> Program:
        self.spans = self._on_device.spans()
        if self._host_uses:
            self.staging = plan_staging(self._host_uses)
            self.needed_inputs = [span for span in self._on_host.spans() if span.access != WRITE]
            self.outputs = list(self.staging.outputs)
        commands = len(self.steps) + self._extra_commands + self.staging.mirror_commands()
        self.weight = max(1, commands)
        if not self._host_uses and not self.events:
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
        twin.steps = steps
        twin.producers = {}
        twin._variant = variant
        twin._estimates = {} if is_resized else self._estimates

        twin.spans, twin.events, twin.weight = self.spans, self.events, self.weight
        twin.is_cooperative, twin.is_dependent = self.is_cooperative, self.is_dependent
        twin.staging, twin.outputs = self.staging, self.outputs
        twin.needed_inputs, twin._extra_commands = self.needed_inputs, self._extra_commands
        twin._on_host, twin._host_uses = self._on_host, self._host_uses
        twin.fixed = None if self.fixed is None else twin.commands(None, ())
        return twin

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        estimates = self._estimates.get(part)
        if estimates is None:
            traffic = [(self.staging.uploaded, self.staging.downloaded, 0)]
            traffic += [step.traffic() for step in self.steps if isinstance(step, CopyStep)]
            uploaded, downloaded, moved = map(sum, zip(*traffic, strict=True))
            estimates = self._estimates[part] = forecasts.of_steps(
                [step.plan for step in self.steps if isinstance(step, LaunchStep)],
                uploaded,
                downloaded,
                moved,
                part,
            )
        return estimates.find(self.variant())

    def variant(self) -> int:
        """A hash of the numbers that its kernels are given."""
        if self._variant is None:
            self._variant = hash_of_numbers(self.steps)
        return self._variant

    def commands(self, staging: HostStaging | None, events: Sequence[int]) -> Commands:
        locate = in_place if staging is None else staging.locate
        usual = commands_of(self.steps, locate, iter(events), False)
        if staging is not None and self.staging.mirrors:
            return staging.around(usual), None
        first = self.steps[0] if self.is_dependent else None
        attrs = first.plan.attrs if isinstance(first, LaunchStep) else None
        if attrs is None or not attrs._dependent:
            return usual, None
        return usual, commands_of(self.steps, locate, iter(events), True)
