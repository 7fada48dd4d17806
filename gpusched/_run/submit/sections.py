"""Consecutive steps of a batch that use the same memory on every run.

They are checked once. A later run packs the numbers that changed, and plans the sizes that did.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._describe.access import Marked
from ..._describe.errors import ValidationError
from ..._guard.adapters.registry import is_handle
from ..._guard.arrays import announce_writes
from ..._guard.packing import Packer
from ..._guard.views import Borrowed
from ..work.launch_step import LaunchStep, new_launch_step
from ..work.program import Program
from .checking import Checker
from .placeholders import Placeholder, filled_step, name_parameters, placeholders_in, uses_in
from .request import CopyRequest, LaunchRequest, Step


def has_fixed_memory(step: Step, checker: Checker) -> bool:
    """Whether its parameters, if it has any, are sizes and arguments that are passed by value."""
    if not any(uses_in(step)):
        return True
    if isinstance(step, CopyRequest) or step.kernel._triton is not None:
        return False  # any value may select other code of a Triton kernel's
    pairs = zip(step.args, checker.parameters(step.kernel), strict=False)
    return not placeholders_in(step.touches) and not any(
        placeholders_in(arg) and (type(arg) is Marked or parameter.takes_arrays)
        for arg, parameter in pairs
    )


def add_filled(
    checker: Checker, program: Program, name: str, step: Step, values: tuple[Any, ...]
) -> None:
    """Check a step of the batch called `name`, with these values for its parameters."""
    try:
        checker.add_step(program, filled_step(step, values) if values else step)
    except ValidationError as error:
        name_parameters(error, name, step)
        raise


class Patch:
    """How the parameters of one launch reach its checked step, at `position` in the program."""

    def __init__(self, position: int, request: LaunchRequest, checker: Checker) -> None:
        self.position = position
        self.parameters = [found.index for _, found in uses_in(request)]
        self._request = request
        self._checker = checker
        self._loaded = self._checker.loaded(request.kernel)
        self.has_sizes = any(map(placeholders_in, request.sizes()))

        rules = self._loaded.binder.rules
        open_args = [index for index, arg in enumerate(request.args) if placeholders_in(arg)]
        self._slots: list[Any] = [rules.slots[index] for index in open_args]
        self._packer = Packer(rules.layout.size)
        # An extent ties a number to an array, and a vector's lanes are checked together.
        self._must_bind = any(
            rules.has_extents or type(request.args[index]) is not Placeholder for index in open_args
        )

    def apply(self, step: LaunchStep, values: tuple[Any, ...]) -> LaunchStep | None:
        """None if the launch now has no work."""
        plan, arguments, request = step.plan, step.arguments, self._request
        if self.has_sizes or self._must_bind:
            request = filled_step(request, values)  # type: ignore[assignment]
        if self.has_sizes:
            plan = self._checker.plan(self._loaded, request)
            if plan.config is None:
                return None

        if self._must_bind:
            arguments = self._loaded.binder.bind(request.args, request.touches).arguments
        elif self._slots:
            self._packer.load(arguments)
            for slot in self._slots:
                placeholder = self._request.args[slot.index]
                self._packer.put_value(slot, values[placeholder.index])
            arguments = self._packer.packed()
        return new_launch_step(plan, arguments, step.staged, step.window)


class Section:
    def __init__(self, name: str, steps: Sequence[Step], checker: Checker) -> None:
        self._name = name
        self._steps = steps
        self._checker = checker
        self._parameters = list({found.index for step in steps for _, found in uses_in(step)})
        self._latest: Any = None  # the program of the last run, if later ones can start from it
        self._numbers: list[Any] = []  # that run's values, with None for any that is no number
        self._patches: list[Patch] = []
        self._borrowed: list[Any] = []  # the spans whose frameworks may want to hear of a write
        self._first_variant = 0
        self._is_patching = False

    def program(self, values: tuple[Any, ...]) -> Program:
        """It has `producers` only if its arrays have just been looked at."""
        program = self._latest
        if program is not None and self._patches:
            program = self._try_patching(values)
        if program is None:
            return self._checked(values)
        if self._borrowed:
            announce_writes(self._borrowed)
        return program  # type: ignore[no-any-return]

    def _try_patching(self, values: tuple[Any, ...]) -> Program | None:
        if self._is_patching or self._leads_to_memory(values):
            return None
        self._is_patching = True  # a finalizer may run this same batch meanwhile
        try:
            return self._patched(values)
        except Exception:
            return None  # the full check has words for it, or knows what to wait for
        finally:
            self._is_patching = False

    def _patched(self, values: tuple[Any, ...]) -> Program | None:
        program, numbers, steps, is_resized = self._latest, self._numbers, None, False
        for patch in self._patches:
            if _are_unchanged(patch.parameters, values, numbers):
                continue
            if steps is None:
                steps = list(program.steps)
            step = steps[patch.position] = patch.apply(steps[patch.position], values)
            if step is None:
                return None
            is_resized = is_resized or patch.has_sizes
        if steps is not None:
            self._remember(program, steps, values, is_resized)
        return self._latest  # type: ignore[no-any-return]

    def _checked(self, values: tuple[Any, ...]) -> Program:
        program, patches = self._checker.new_program(), []
        is_typical = not self._leads_to_memory(values)
        for step in self._steps:
            position = len(program.steps)
            add_filled(self._checker, program, self._name, step, values)
            if isinstance(step, LaunchRequest) and values and any(uses_in(step)):
                patches.append(Patch(position, step, self._checker))
                is_typical = is_typical and len(program.steps) > position
        program.seal()

        if is_typical and not self._is_patching:
            self._patches = patches
            spans = program.spans + program.outputs
            self._borrowed = [span for span in spans if type(span.owner) is Borrowed]
            self._first_variant = program.variant()
            self._remember(program, program.steps, values, False)
        return program

    def _remember(
        self, program: Program, steps: list[Any], values: tuple[Any, ...], is_resized: bool
    ) -> None:
        numbers = [v if type(v) is int or type(v) is float else None for v in values]
        variant = None if None in numbers else hash((self._first_variant, tuple(numbers)))
        self._latest = program.with_steps(steps, variant, is_resized)
        self._numbers = numbers

    def _leads_to_memory(self, values: tuple[Any, ...]) -> bool:
        """A texture or a tensor map is passed by value, and yet is ordered like an array."""
        for index in self._parameters:
            value = values[index]
            if type(value) is int or type(value) is float:
                continue
            if type(value) is Marked or is_handle(value):
                return True
        return False


def _are_unchanged(parameters: list[int], values: tuple[Any, ...], numbers: list[Any]) -> bool:
    for index in parameters:
        new, old = values[index], numbers[index]
        # Equal floats are not enough: 0.0 equals -0.0.
        if old is None or not (new is old or (type(new) is type(old) is int and new == old)):
            return False
    return True
