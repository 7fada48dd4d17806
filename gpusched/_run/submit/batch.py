"""A reusable sequence of launches and copies."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._describe.attributes import LaunchAttributes
from ..._describe.dimensions import Dimensions
from ..._describe.errors import (
    ArgumentError,
    ValidationCode,
    ValidationError,
    require_instance,
    shown,
)
from ..._describe.kernel import Kernel
from ..._describe.parameters import Parameter
from ..._guard.deferred import copy_value
from ..._guard.scalars import could_be_a_value
from .placeholders import Placeholder, filled_step, uses_in
from .request import Convert, CopyRequest, Step, StepsRequest, launch_request

MAX_STEPS = 4096
MAX_PARAMETERS = 4096


class Batch:
    """Launches and copies that run in order, as one submission with one handle.

    Pass it to `launch` or `submit` in place of a kernel, as often as you like. It holds its
    arrays, and reads their contents anew on each run. What changes between runs is a `parameter`.
    """

    __slots__ = ("__weakref__", "_name", "_parameters", "_steps")

    def __init__(self, name: str = "batch") -> None:
        self._name = name
        self._parameters: list[Placeholder] = []
        self._steps: list[Step] = []

    def parameter(self, name: str) -> Any:
        """A placeholder for a number, an array or a launch size, to use in this batch's steps.

        Each run gives the values, in the order of declaration: `sched.launch(batch, *values)`.
        """
        require_instance(name, str, "A parameter's name", 'Write batch.parameter("n").')
        if any(known.name == name for known in self._parameters):
            raise ValidationError(
                f"The batch {shown(self._name)} already has a parameter {shown(name)}. Use that "
                "placeholder again, or choose another name."
            )
        _check_room(len(self._parameters), MAX_PARAMETERS, "parameters")
        self._parameters.append(placeholder := Placeholder(name, len(self._parameters)))
        return placeholder

    def launch(
        self,
        kernel: Kernel,
        /,
        *args: object,
        grid: Dimensions | None = None,
        block: Dimensions | None = None,
        total_threads: Dimensions | None = None,
        shared_bytes: int | None = None,
        attrs: LaunchAttributes | None = None,
        touches: Sequence[object] = (),
    ) -> Self:
        """Add a launch, and return the batch."""
        require_kernel(kernel)
        step = launch_request(
            kernel, args, grid, block, total_threads, shared_bytes, attrs, touches
        )
        step = step.converted(tuple)
        step.args = tuple(map(_as_added, args))
        return self._add(step)

    def copy(self, destination: object, source: object) -> Self:
        """Add a copy, and return the batch."""
        return self._add(CopyRequest("copy", (destination, source)))

    def _add(self, step: Step) -> Self:
        _check_room(len(self._steps), MAX_STEPS, "steps")
        for place, found in uses_in(step):
            if self._parameters[found.index : found.index + 1] != [found]:
                raise ArgumentError(
                    f"In this step, {place} has {shown(found.name)}, which is a parameter of "
                    f"another batch. Declare it in {shown(self._name)}, with batch.parameter().",
                    code=ValidationCode.ARGUMENT_TYPE,
                )
        self._steps.append(step)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the same parameters and steps, and does not share their lists."""
        lists = {"_parameters": list(self._parameters), "_steps": list(self._steps)}
        return Batch, (self._name,), (None, lists)

    def __len__(self) -> int:
        return len(self._steps)

    def __repr__(self) -> str:
        return f"<Batch {self._name!r} of {len(self)} steps>"


def _check_room(count: int, limit: int, what: str) -> None:
    if count == limit:
        raise ValidationError(
            f"A batch holds at most {limit} {what}. Split it in two.",
            requested=limit + 1,
            limit=limit,
        )


def require_kernel(kernel: object) -> None:
    if not isinstance(kernel, Kernel):
        raise ValidationError(
            f"Expected a Kernel, not {type(kernel).__name__}. Make one with Kernel(source, name), "
            "module.kernel(name) or Kernel.from_cupy(raw_kernel).",
            code=ValidationCode.ARGUMENT_TYPE,
        )


class ArrayOrValue(NamedTuple):
    """A small NumPy array. Only the loaded kernel can tell whether it is passed by value."""

    array: NDArray[Any]
    value: NDArray[Any]  # a copy, from when its step was added


def _as_added(argument: object) -> object:
    if type(argument) is np.ndarray and could_be_a_value(argument):
        return ArrayOrValue(argument, argument.copy())
    return copy_value(argument)


def resolved(step: Step, parameters_of: Callable[[Kernel], Sequence[Parameter]]) -> Step:
    """The step with no `ArrayOrValue`. Where no parameter is known, it is taken for an array."""
    if isinstance(step, CopyRequest) or ArrayOrValue not in map(type, step.args):
        return step
    by_value = [not parameter.takes_arrays for parameter in parameters_of(step.kernel)]
    step = copy.copy(step)
    step.args = tuple(
        (argument.value if is_value else argument.array)
        if type(argument) is ArrayOrValue
        else argument
        for argument, is_value in zip(step.args, chain(by_value, repeat(False)), strict=False)
    )
    return step


def captured_steps(batch: Batch, values: tuple[Any, ...], capture: Convert) -> StepsRequest:
    """For a run that must wait: the steps that it has now, on the streams that are current now."""
    as_added = list(batch._steps)
    steps = [filled_step(step, values).converted(capture) for step in as_added]
    return StepsRequest(batch._name, steps, as_added)
