"""The part of a Triton launch that runs on the caller's thread, and so never blocks."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from .._describe.access import Marked
from .._describe.dimensions import as_dim3
from .._describe.errors import ArgumentError, ValidationCode, ValidationError
from .._describe.info import Dim3
from .._describe.kernel import Kernel
from .._describe.triton_function import NO_DEFAULT, TritonFunction, identify
from .._guard.views import ArrayView, Place, source_of
from .facts import full_fact, quick_fact
from .specialization import Specialization

MAX_SPECIALIZATIONS = 256
"""So many are remembered for one kernel. The oldest is forgotten, and can then be unloaded."""


class Specializer:
    """Chooses the code for each launch of one function. Several threads may use it at once."""

    __slots__ = ("_function", "_has_heuristics", "_is_constexpr", "_last", "known")

    def __init__(self, function: TritonFunction) -> None:
        self._function = function
        self._is_constexpr = tuple([parameter.is_constexpr for parameter in function.parameters])
        self._has_heuristics = bool(function.heuristics)
        self._last: tuple[Any, Any] = (None, None)  # some facts, and what they chose
        self.known: dict[Hashable, Specialization] = {}

    def completed(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments, with any defaults filled in."""
        return (
            args if len(args) == len(self._is_constexpr) else _with_defaults(self._function, args)
        )

    def choose(self, args: tuple[Any, ...], place: Place) -> Specialization:
        facts: list[Hashable] = []
        for position, argument in enumerate(args):
            is_constexpr = self._is_constexpr[position]
            fact = _constant_fact(argument) if is_constexpr else quick_fact(argument)
            facts.append(self._full_fact(position, argument, place) if fact is None else fact)

        keywords = None
        if self._has_heuristics:
            keywords = _with_heuristics(self._function, args)
            facts += [_constant_fact(keywords[name]) for name in self._function.heuristics]

        last_facts, chosen = self._last
        if facts != last_facts:
            chosen = self.known.get(tuple(facts)) or self._add(args, facts, keywords)
            self._last = facts, chosen
        return chosen  # type: ignore[no-any-return]

    def _full_fact(self, position: int, argument: object, place: Place) -> str:
        parameter = self._function.parameters[position]
        what = f"{self._function.name}: argument {position + 1} ({parameter.name})"
        return full_fact(argument, parameter, place, what)

    def _add(
        self, args: tuple[Any, ...], facts: list[Hashable], keywords: dict[str, Any] | None
    ) -> Specialization:
        function = self._function
        _check_constants(function, args)
        chosen = Specialization(function, args, facts, keywords or function.keywords)
        self.known[tuple(facts)] = chosen
        for oldest in list(self.known)[:-MAX_SPECIALIZATIONS]:
            self.known.pop(oldest, None)
        return chosen


def specializer_of(function: TritonFunction) -> Specializer:
    specializer: Specializer | None = function.specializer
    if specializer is None:
        specializer = function.specializer = Specializer(function)
    return specializer


def check_sizes(kernel: Kernel, grid: object, block: object, total: object, shared: object) -> None:
    """Refuse the sizes that Triton's compiler chooses."""
    if block is not None or kernel._block is not None:
        problem = "has the block that num_warps gives it. Leave out block"
    elif shared is not None or kernel._shared_bytes:
        problem = "has the shared memory that its compiler chose. Leave out shared_bytes"
    elif total is not None or grid is None:
        problem = "is sized in programs. Give grid, and not total_threads"
    else:
        return
    raise ValidationError(
        f"{kernel.name}: a Triton kernel {problem}.", code=ValidationCode.GEOMETRY
    )


def count_programs(chosen: Specialization, args: tuple[Any, ...], grid: Any) -> Dim3:
    """The grid as Triton means it. It may be a function of the arguments and constants."""
    if callable(grid):
        meta = chosen.constants | _by_name(chosen.function, args)
        grid = _ask(grid, meta, chosen.function.name, "grid")
    if type(grid) is tuple and len(grid) == 1:
        (grid,) = grid
    return (grid, 1, 1) if type(grid) is int else as_dim3(grid, f"{chosen.function.name}: grid")


def _constant_fact(value: object) -> Hashable:
    return value if type(value) is int else identify(value)


def _check_constants(function: TritonFunction, args: tuple[Any, ...]) -> None:
    for parameter, argument in zip(function.parameters, args, strict=True):
        if parameter.is_constexpr and (
            isinstance(argument, Marked | ArrayView) or hasattr(argument, "__dlpack__")
        ):
            raise ArgumentError(
                f"{function.name}: {parameter.name} is a tl.constexpr, but was given an array. "
                f"Pass the arguments in this order: {', '.join(function.names)}.",
                code=ValidationCode.ARGUMENT_TYPE,
            )


def _with_defaults(function: TritonFunction, args: tuple[Any, ...]) -> tuple[Any, ...]:
    left_out = function.parameters[len(args) :]
    missing = [parameter for parameter in left_out if parameter.default is NO_DEFAULT]
    if left_out and not missing:
        return (*args, *(parameter.default for parameter in left_out))

    if not missing:
        advice = "Leave out the constants that from_triton was given."
    elif missing[0].is_constexpr:
        advice = f"Add {missing[0].name}, or give it to from_triton as a keyword."
    else:
        advice = f"Add {missing[0].name}, or whichever is missing."
    raise ArgumentError(
        f"{function.name}: the kernel takes the arguments ({', '.join(function.names)}), but was "
        f"given {len(args)}. {advice}",
        code=ValidationCode.ARGUMENT_COUNT,
        requested=len(args),
        limit=len(function.parameters),
    )


def _with_heuristics(function: TritonFunction, args: tuple[Any, ...]) -> dict[str, Any]:
    keywords, arguments = dict(function.keywords), _by_name(function, args)
    for name, heuristic in function.heuristics.items():
        keywords[name] = _ask(heuristic, arguments | keywords, function.name, f"heuristic {name}")
    return keywords


def _by_name(function: TritonFunction, args: tuple[Any, ...]) -> dict[str, Any]:
    """The arguments as the caller knows them, without our wrappers."""
    named, names = {}, function.names
    for position, argument in enumerate(args):
        if type(argument) is Marked:
            argument = argument.target
        named[names[position]] = source_of(argument) if type(argument) is ArrayView else argument
    return named


def _ask(callback: Callable[..., Any], meta: dict[str, Any], kernel: str, what: str) -> Any:
    try:
        return callback(meta)
    except Exception as error:
        raise ValidationError(
            f"{kernel}: the {what} raised {type(error).__name__}: {error}. It is given a dict of: "
            f"{', '.join(meta)}.",
            code=ValidationCode.GEOMETRY if what == "grid" else ValidationCode.OPTION,
        ) from error
