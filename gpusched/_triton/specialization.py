"""One way to compile a Triton function: its arguments' types, and what is known of their values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._describe import triton_types
from .._describe.kernel import TritonModule
from .._describe.triton_function import LaunchParameter, TritonFunction, identify_all
from .facts import DIVISIBLE, NONE, ONE


class Specialization(TritonModule):
    """A module with one kernel, which takes the launch's arguments at `positions`.

    The other arguments have become `constants`. `keywords` are the function's own and those that
    its heuristics gave.
    """

    def __init__(
        self,
        function: TritonFunction,
        args: Sequence[Any],
        facts: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> None:
        self.function = function
        names = function.jit.arg_names
        self.constants = {name: value for name, value in keywords.items() if name in names}
        self.options = {name: value for name, value in keywords.items() if name not in names}
        self.types: dict[str, str] = {}
        self.divisible: list[str] = []
        self.positions: list[int] = []

        for position, parameter in enumerate(function.parameters):
            fact = facts[position]
            if parameter.is_constexpr:
                self.constants[parameter.name] = args[position]
            elif fact == NONE and parameter.folds_none:
                self.constants[parameter.name] = None
            elif fact == ONE and parameter.folds_one:
                self.constants[parameter.name] = 1
            else:
                self.positions.append(position)
                self._add_argument(parameter, "i32" if fact == ONE else fact)

        choices = self.types, self.divisible, identify_all({**self.constants, **self.options})
        super().__init__(function.name, f"{function.identity} {choices}")
        self.entry = self.kernel(function.name)

    def _add_argument(self, parameter: LaunchParameter, fact: str) -> None:
        # Where a fixed type and the argument disagree, the guard will refuse the argument.
        found = fact.removesuffix(DIVISIBLE)
        chosen = parameter.type or found
        if triton_types.is_pointer(chosen):
            agrees = triton_types.is_pointer(found)
            chosen = triton_types.as_const(chosen) if parameter.is_const else chosen
        else:
            agrees = triton_types.is_integer(chosen) and triton_types.is_integer(found)

        self.types[parameter.name] = chosen
        if fact != found and agrees and parameter.uses_divisibility:
            self.divisible.append(parameter.name)
