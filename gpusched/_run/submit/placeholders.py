"""A batch's parameters: finding them in a step, and putting a run's values in their place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..._describe import access
from ..._describe.access import Marked
from ..._describe.errors import ArgumentError, ValidationCode, ValidationError, shown
from .request import CopyRequest, Step, launch_request

_WITH_ACCESS = {
    access.READ: access.read,
    access.WRITE: access.write,
    access.READWRITE: access.readwrite,
    access.ACCUMULATE: access.accumulate,
}


class Placeholder:
    """What `Batch.parameter` returns. It stands for the value at `index` of each run."""

    __slots__ = ("index", "name")

    def __init__(self, name: str, index: int) -> None:
        self.name = name
        self.index = index

    def __reduce__(self) -> tuple[Any, ...]:
        return Placeholder, (self.name, self.index)

    def __repr__(self) -> str:
        return f"<parameter {shown(self.name)}>"


def placeholders_in(item: object) -> list[Placeholder]:
    """It may be one, have one inside its wrappers, or list some, as a size or `touches` does."""
    parts = item if type(item) is tuple or type(item) is list else (item,)
    bare = (part.target if type(part) is Marked else part for part in parts)
    return [part for part in bare if type(part) is Placeholder]


def uses_in(step: Step) -> Iterator[tuple[str, Placeholder]]:
    """Each parameter in a step, after the name of its place there."""
    places: list[tuple[str, object]]
    if isinstance(step, CopyRequest):
        places = list(zip(("the destination", "the source"), step.ends, strict=False))
    else:
        places = [(f"argument {number}", arg) for number, arg in enumerate(step.args, 1)]
        places += zip(("grid", "block", "total_threads", "shared_bytes"), step.sizes(), strict=True)
        places.append(("touches", step.touches))
    return ((place, found) for place, item in places for found in placeholders_in(item))


def filled(item: Any, values: tuple[Any, ...]) -> Any:
    if type(item) is Placeholder:
        return values[item.index]
    if type(item) is tuple or type(item) is list:
        return type(item)([_filled_part(part, values) for part in item])
    return _filled_part(item, values)


def _filled_part(part: Any, values: tuple[Any, ...]) -> Any:
    if type(part) is Placeholder:
        return values[part.index]
    if type(part) is not Marked or type(part.target) is not Placeholder:
        return part

    value = values[part.target.index]
    if type(value) is not Marked:
        return part.around(value)
    value = _WITH_ACCESS[part.access](value) if part.access else value
    value = access.strided(value) if part.strided else value
    return access.unordered(value) if part.unordered else value


def filled_step(step: Step, values: tuple[Any, ...]) -> Step:
    if isinstance(step, CopyRequest):
        return CopyRequest(step.name, filled(step.ends, values))
    return launch_request(
        step.kernel,
        tuple([filled(arg, values) for arg in step.args]),
        filled(step.grid, values),
        filled(step.block, values),
        filled(step.total, values),
        filled(step.shared, values),
        step.attrs,
        filled(step.touches, values),
    )


def wrong_count(name: str, parameters: Sequence[Placeholder], given: int) -> ArgumentError:
    if not parameters:
        problem = "has no parameters"
        remedy = "Give arguments to batch.launch(), or declare them with batch.parameter(name)"
    else:
        noun = "value" if len(parameters) == 1 else "values"
        names = ", ".join(shown(parameter.name) for parameter in parameters)
        problem = f"takes {len(parameters)} {noun} ({names})"
        remedy = "Remove the rest"
        if given < len(parameters):
            remedy = f"Add {shown(parameters[given].name)}, or whichever is missing"
    return ArgumentError(
        f"The batch {shown(name)} {problem}, but was given {given}. {remedy}.",
        code=ValidationCode.ARGUMENT_COUNT,
        requested=given,
        limit=len(parameters),
    )


def name_parameters(error: ValidationError, name: str, step: Step) -> None:
    """Make the refusal of a step say which of the run's values went where in it."""
    uses = [f"{place} comes from {shown(found.name)}" for place, found in uses_in(step)]
    if uses:
        error.args = (f"{error} In this step of the batch {shown(name)}, {', '.join(uses)}.",)
