"""Reading `signature=`: a C parameter list that may state extents."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from .errors import ValidationCode, ValidationError
from .extents import parse_extent
from .parameters import CType, Kind, Parameter, lay_out
from .reconcile import integer_positions, reconcile
from .type_names import find_type

__all__ = ["parse_signature", "reconcile"]

MAX_LENGTH = 65_536
MAX_NESTING = 32  # of brackets, and of pointers to pointers

_COMMENT = re.compile(r"//[^\r\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
_TOKEN = re.compile(r"\[[^\[\]]*\]|\w+|::|\S")
_FUNCTION_POINTER = re.compile(r"[^()]+\( ?\* ?(?:const\b ?)?([^\W\d]\w*)? ?\) ?\(.*\)")
_CLOSERS = {"<": ">", "(": ")", "[": "]"}
_INTEGER_WORDS = {"signed", "unsigned", "char", "short", "int", "long", "__int128"}
_BUILT_IN_WORDS = _INTEGER_WORDS | {"float", "double", "bool", "void"}
_IGNORED_WORDS = {
    *("volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__"),
    *("struct", "class", "union", "enum", "typename"),
}


def parse_signature(text: str) -> tuple[Parameter, ...]:
    """Parse a parameter list. An unknown type has size 0 until `reconcile` looks at the kernel."""
    if not isinstance(text, str):
        raise _error(
            'A signature is a string such as "const float x[n], int n", '
            f"not a {type(text).__name__}."
        )
    if len(text) > MAX_LENGTH:
        raise ValidationError(
            f"A signature of {len(text)} characters exceeds the limit of {MAX_LENGTH}. "
            "Give only the parameter list.",
            code=ValidationCode.SIGNATURE,
            requested=len(text),
            limit=MAX_LENGTH,
        )

    text = _COMMENT.sub(_blank, text.removeprefix("\ufeff")).strip()
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1].strip()
    if text in ("", "void"):
        return ()

    declared = [_Declaration(part, number).parse() for number, part in enumerate(_split(text), 1)]
    for name, count in Counter(parameter.name for parameter in declared).items():
        if name and count > 1:
            raise _error(f"The signature names `{name}` {count} times. Give each its own name.")

    integers = integer_positions(declared)
    for parameter in declared:
        if parameter.extent is not None:
            parse_extent(parameter.extent, integers)

    offsets = lay_out(parameter.type for parameter in declared)
    return tuple(replace(p, offset=offset) for p, offset in zip(declared, offsets, strict=True))


def _blank(comment: re.Match[str]) -> str:
    if comment[1] == "":
        raise _error("The signature leaves a /* comment open. Close it.")
    return " "


def _split(text: str) -> Iterator[str]:
    """Cut at each comma that is outside all brackets."""
    awaited: list[str] = []
    start = 0
    for index, character in enumerate(text):
        if awaited[-1:] == ["]"] and character != "]":
            continue  # an extent has its own parser, with better words for a mistake
        if character in _CLOSERS:
            awaited.append(_CLOSERS[character])
            if len(awaited) > MAX_NESTING:
                raise _error(f"The signature nests more than {MAX_NESTING} deep. Simplify it.")
        elif character in _CLOSERS.values():
            if not awaited or awaited.pop() != character:
                raise _error(f"The signature has an unmatched `{character}`. Check its brackets.")
        elif character == "," and not awaited:
            yield text[start:index]
            start = index + 1
    if awaited:
        raise _error(f"The signature lacks a closing `{awaited[-1]}`. Check its brackets.")
    yield text[start:]


class _Declaration:
    """One parameter: a type, then any stars, then a name and extents if it has them."""

    def __init__(self, text: str, number: int) -> None:
        self._text = " ".join(text.split())
        self._number = number
        tokens = _TOKEN.findall(self._text)
        self._unread: list[str] = [word for word in reversed(tokens) if word not in _IGNORED_WORDS]

    def parse(self) -> Parameter:
        if function := _FUNCTION_POINTER.fullmatch(self._text):
            return Parameter(_pointer_to(CType("function", Kind.FUNCTION, 0, 1)), 0, function[1])
        ctype = self._base_type()
        stars = 0
        while self._take("*"):
            stars += 1
            if stars > MAX_NESTING:
                raise self._error(f"has more than {MAX_NESTING} stars. Write it as `void*`.")
            ctype = _pointer_to(ctype)
            if self._take("const"):
                ctype = replace(ctype, const=True)

        name = self._unread.pop() if self._at_name() else None
        bounds = []
        while self._next.startswith("[") and self._next.endswith("]"):
            bounds.append(self._unread.pop()[1:-1].strip())
        if self._unread:
            raise self._unexpected()

        if bounds:
            ctype = _pointer_to(ctype)
        if ctype.kind is Kind.VOID:
            raise self._error("is `void`, which no value is. Did you mean `void*`?")
        return Parameter(replace(ctype, const=False), 0, name, _product(bounds))

    def _base_type(self) -> CType:
        const = self._take("const")
        words = []
        while self._next in _BUILT_IN_WORDS:
            words.append(self._unread.pop())
            const |= self._take("const")
        name = _usual_spelling(words) if words else self._qualified_name()
        const |= self._take("const")

        ctype = find_type(name)
        if ctype is None and words:
            raise self._error(f"has the type `{' '.join(words)}`, which CUDA lacks. Correct it.")
        return replace(ctype or CType(name, Kind.BITS, 0, 1), name=name, const=const)

    def _qualified_name(self) -> str:
        name = "::" if self._take("::") else ""
        while True:
            if not self._at_name():
                raise self._unexpected()
            name += self._unread.pop() + self._template_arguments()
            if not self._take("::"):
                return name
            name += "::"

    def _template_arguments(self) -> str:
        tokens, depth = [], 0
        while self._unread and (depth or self._next == "<"):
            tokens.append(self._unread.pop())
            depth += {"<": 1, ">": -1}.get(tokens[-1], 0)
        return re.sub(r" ?(<|>|::) ?| (?=[,*])", r"\1", " ".join(tokens))

    @property
    def _next(self) -> str:
        return self._unread[-1] if self._unread else ""

    def _at_name(self) -> bool:
        return self._next.isidentifier() and self._next not in _BUILT_IN_WORDS

    def _take(self, token: str) -> bool:
        found = self._next == token
        if found:
            self._unread.pop()
        return found

    def _unexpected(self) -> ValidationError:
        if not self._unread:
            return self._error("has no type. Give it one, or remove the extra comma.")
        advice = {
            "&": "A kernel takes no references: write a pointer.",
            "=": "Leave default values out, and pass every argument.",
            "(": "Give only the parameter list, and write a function pointer as `int (*f)(int)`.",
        }.get(self._next, "Write it like `int n`, `const float* x` or `float y[m*n]`.")
        return self._error(f"has an unexpected {self._next[:40]!r}. {advice}")

    def _error(self, problem: str) -> ValidationError:
        return _error(f"Parameter {self._number} of the signature, {self._text[:80]!r}, {problem}")


def _usual_spelling(words: list[str]) -> str:
    """C takes an integer's words in any order, and lets some be left out."""
    if not _INTEGER_WORDS.issuperset(words):
        return " ".join(words)
    signs = [word for word in words if word in ("signed", "unsigned")]
    rest = [word for word in words if word not in signs] or ["int"]
    if "int" in rest and ("short" in rest or "long" in rest):
        rest.remove("int")
    if signs == ["signed"] and rest != ["char"]:
        signs = []
    return " ".join(signs + rest)


def _pointer_to(pointee: CType) -> CType:
    if pointee.kind is Kind.BITS:
        pointee = replace(pointee, kind=Kind.VOID)
    name = pointee.name
    if pointee.const:
        name = f"{name} const" if pointee.kind is Kind.POINTER else f"const {name}"
    return CType(f"{name}*", Kind.POINTER, 8, 8, pointee=pointee)


def _product(bounds: list[str]) -> str | None:
    """`a[m][k]` holds `m*k` elements. With a bound left empty, the total is not stated."""
    if not bounds or not all(bounds):
        return None
    if len(bounds) == 1:
        return bounds[0]
    return "*".join(bound if re.fullmatch(r"\w+", bound) else f"({bound})" for bound in bounds)


def _error(message: str) -> ValidationError:
    return ValidationError(message, code=ValidationCode.SIGNATURE)
