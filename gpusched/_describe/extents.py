"""Array extents such as `m*k`: C integer arithmetic over a kernel's parameters."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .errors import ValidationCode, ValidationError

MAX_LENGTH = 256
MAX_NESTING = 16

Extent = Callable[[Sequence[Any]], int]
"""Gives the extent for a launch's argument values. May raise `ZeroDivisionError`."""

_TOKEN = re.compile(r"\w+|\S")
_NUMBER = re.compile(r"(0[xX][0-9a-fA-F]+|[1-9][0-9]*|0)[uUlL]{0,3}")


def _divide(left: int, right: int) -> int:
    """C rounds a quotient towards zero, where Python rounds it down."""
    quotient = abs(left) // abs(right)
    return quotient if (left < 0) == (right < 0) else -quotient


def _remainder(left: int, right: int) -> int:
    return left - right * _divide(left, right)


_LOOSEST_FIRST: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": _remainder},
)


def parse_extent(text: str, integers: Mapping[str, int]) -> Extent:
    """Parse `text`, whose names must be among `integers`: each one's place in the arguments."""
    if len(text) > MAX_LENGTH:
        raise ValidationError(
            f"An extent of {len(text)} characters exceeds the limit of {MAX_LENGTH}. Shorten it.",
            code=ValidationCode.SIGNATURE,
            requested=len(text),
            limit=MAX_LENGTH,
        )
    return _Parser(text, integers).whole()


def names_in(text: str) -> list[str]:
    """The parameters that an extent uses, in order and once each."""
    return list(dict.fromkeys(token for token in _TOKEN.findall(text) if token.isidentifier()))


class _Parser:
    def __init__(self, text: str, integers: Mapping[str, int]) -> None:
        self._text = text
        self._integers = integers
        self._unread: list[str] = _TOKEN.findall(text)[::-1]

    def whole(self) -> Extent:
        extent = self._operations(level=0, depth=0)
        if self._unread:
            raise self._unexpected(self._unread[-1])
        return extent

    def _operations(self, level: int, depth: int) -> Extent:
        if level == len(_LOOSEST_FIRST):
            return self._operand(depth)
        operators = _LOOSEST_FIRST[level]
        extent = self._operations(level + 1, depth)
        while self._unread and self._unread[-1] in operators:
            apply = operators[self._unread.pop()]
            extent = _combined(apply, extent, self._operations(level + 1, depth))
        return extent

    def _operand(self, depth: int) -> Extent:
        if not self._unread:
            raise self._error("ends too soon. Finish the expression.")
        token = self._unread.pop()
        if token == "(":
            return self._parenthesised(depth + 1)
        if number := _NUMBER.fullmatch(token):
            constant = int(number[1], 0)
            return lambda values: constant
        if token in self._integers:
            return operator.itemgetter(self._integers[token])
        if token.isidentifier():
            choices = ", ".join(self._integers) or "there are none"
            raise self._error(
                f"names `{token}`, which is not an integer parameter. "
                f"Use numbers and the named integer parameters ({choices})."
            )
        raise self._unexpected(token)

    def _parenthesised(self, depth: int) -> Extent:
        if depth > MAX_NESTING:
            raise self._error(f"nests parentheses more than {MAX_NESTING} deep. Simplify it.")
        extent = self._operations(0, depth)
        if not self._unread:
            raise self._error("leaves a parenthesis open. Close it.")
        if (token := self._unread.pop()) != ")":
            raise self._unexpected(token)
        return extent

    def _unexpected(self, token: str) -> ValidationError:
        return self._error(
            f"has an unexpected {token!r}. Use integer parameters, decimal or hexadecimal "
            "numbers, + - * / % and parentheses."
        )

    def _error(self, problem: str) -> ValidationError:
        return ValidationError(
            f"The extent [{self._text}] {problem}",
            code=ValidationCode.SIGNATURE,
            requested=self._text,
        )


def _combined(apply: Callable[[int, int], int], left: Extent, right: Extent) -> Extent:
    return lambda values: apply(left(values), right(values))
