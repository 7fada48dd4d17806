"""C++ names and types, read back from symbols.

This is the part of the Itanium ABI's grammar that kernels' names and parameters use. A library
would give flat text, where reflection needs the structure.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

_BUILTINS = {
    "v": "void",
    "b": "bool",
    "c": "char",
    "a": "signed char",
    "h": "unsigned char",
    "s": "short",
    "t": "unsigned short",
    "i": "int",
    "j": "unsigned int",
    "l": "long",
    "m": "unsigned long",
    "x": "long long",
    "y": "unsigned long long",
    "n": "__int128",
    "o": "unsigned __int128",
    "f": "float",
    "d": "double",
    "e": "long double",
    "g": "__float128",
    "w": "wchar_t",
    "Du": "char8_t",
    "Ds": "char16_t",
    "Di": "char32_t",
    "Dn": "nullptr_t",
}
_QUALIFIERS = {"K": "const", "V": "volatile"}
_DECLARATORS = {"P": "*", "R": "&", "O": "&&"}

# Namespaces that nobody writes: anonymous ones, and those that carry a library's version.
_UNWRITTEN = re.compile(r"_GLOBAL__N_.*|_INTERNAL_.*|__v?\d+|(?:THRUST|CUB)_\d\w+|_V_\d\w+")

# What differs between compiles: the marks of a file's private symbols, and libraries' versions.
_STATIC_PREFIX = re.compile(r"__nv_static_(\d{1,4})_")
_VARYING_NAMESPACE = re.compile(
    r"(?=[1-9])(\d{1,4})(_GLOBAL__N_|_INTERNAL_|THRUST_\d|CUB_\d|_V_\d)"
)

# Each back-reference can double the length of a name.
_LONGEST_NAME = 1 << 16


@dataclass(frozen=True, slots=True)
class Name:
    """A type or an entity. `bare` is its text less qualifiers, template arguments and extents."""

    text: str
    bare: str = ""
    pointee: Name | None = None
    arguments: tuple[Name, ...] = ()


def demangle(symbol: str) -> Name | None:
    """The entity that a symbol names, less any parameter list. `None` if it cannot be read."""
    if not symbol.startswith("_Z"):
        return None
    try:
        return _Reader(symbol).name()
    except (ValueError, IndexError, RecursionError):
        return None


def source_name(symbol: str) -> str:
    """What the source calls a symbol, such as "ns::scale<float>", or else the symbol itself."""
    symbol = _without_prefix(symbol)
    name = demangle(symbol)
    return name.text if name and name.text else symbol


def portable(symbol: str) -> str:
    """A symbol less the marks of one compile, for comparison with that of another."""
    rest, kept = _without_prefix(symbol), ""
    while found := _VARYING_NAMESPACE.search(rest):
        kept += rest[: found.start()] + ("" if found[2] == "_INTERNAL_" else found[2])
        rest = rest[max(found.end(1) + int(found[1]), found.end()) :]
    return kept + rest


def kernel_expression(symbol: str) -> str | None:
    """C++ for exactly this kernel, even if other functions have its name."""
    symbol = _without_prefix(symbol)
    if not symbol.startswith("_Z"):
        return f"::{symbol}"
    reader = _Reader(symbol, casts=True)
    try:
        name = reader.name()
        if name.text.endswith(">"):  # its parameters are written in terms of its arguments
            return f"::{name.text}"
        parameters = ", ".join(parameter.text for parameter in reader.parameters())
    except (ValueError, IndexError, RecursionError):
        return None
    if "function" in parameters:  # which stands for any function's type
        return f"::{name.text}"
    return f"static_cast<void (*)({parameters})>(::{name.text})"


def _without_prefix(symbol: str) -> str:
    prefix = _STATIC_PREFIX.match(symbol)
    return symbol[prefix.end() + int(prefix[1]) + 1 :] if prefix else symbol


class _Reader:
    def __init__(self, symbol: str, *, casts: bool = False) -> None:
        self._symbol = symbol
        self._casts = casts  # an enumerator is written as C++ needs it, and not as a bare number
        self._at = len("_Z")
        self._seen: list[Name] = []  # what S_, S0_ and so on refer back to

    def _take(self, pattern: str) -> str:
        found = re.compile(pattern).match(self._symbol, self._at)
        if found is None:
            return ""
        self._at = found.end()
        return found[0]

    def _remember(self, name: Name) -> Name:
        self._seen.append(name)
        return name

    def name(self) -> Name:
        nested = self._take("N")
        name, is_new = self._first_component()
        while not (self._take("E") if nested else not self._symbol.startswith("I", self._at)):
            if is_new:
                self._remember(name)
            name = self._instance(name) if self._take("I") else self._member(name)
            is_new = True
        return name

    def parameters(self) -> list[Name]:
        """The types that follow a function's name."""
        found = []
        while self._at < len(self._symbol):
            found.append(self._type())
        return found

    def _first_component(self) -> tuple[Name, bool]:
        if self._take("St"):
            return self._member(Name("std")), True
        if reference := self._take("S[0-9A-Z]{0,4}_"):
            digits = reference[1:-1]
            return self._seen[int(digits, 36) + 1 if digits else 0], False
        return self._member(Name("")), True

    def _member(self, scope: Name) -> Name:
        self._take("L")  # internal linkage
        length = int(self._take("[0-9]{1,5}"))
        identifier = self._symbol[self._at : self._at + length]
        self._at += length
        if len(identifier) < length:
            raise ValueError("the symbol ends early")
        if _UNWRITTEN.fullmatch(identifier):
            return Name(scope.text)
        text = f"{scope.text}::{identifier}" if scope.text else identifier
        return Name(text, text)

    def _instance(self, template: Name) -> Name:
        arguments = self._arguments()
        if sum(len(argument.text) for argument in arguments) > _LONGEST_NAME:
            raise ValueError("the name is too long")
        listed = ", ".join(argument.text for argument in arguments)
        return Name(f"{template.text}<{listed}>", template.bare, arguments=tuple(arguments))

    def _arguments(self) -> list[Name]:
        arguments = []
        while not self._take("E"):
            if self._take("J"):
                arguments += self._arguments()
            else:
                arguments.append(self._literal() if self._take("L") else self._type())
        return arguments

    def _literal(self) -> Name:
        of = self._type()
        value = int(self._take("n?[0-9]{1,40}E").replace("n", "-")[:-1])
        if self._casts and of.text not in _BUILTINS.values():
            return Name(f"({of.text}){value}")
        return Name(str(bool(value)).lower() if of.text == "bool" else str(value))

    def _type(self) -> Name:
        if builtin := self._take("|".join(_BUILTINS)):
            return Name(_BUILTINS[builtin], _BUILTINS[builtin])
        if self._symbol.startswith("S", self._at):
            start = self._at
            name, is_new = self._first_component()
            if not is_new and not self._symbol.startswith("I", self._at):
                return name
            self._at = start
        return self._remember(self._compound_type())

    def _compound_type(self) -> Name:
        if qualifiers := self._take("r?V?K?"):
            inner = self._type()
            words = [word for letter, word in _QUALIFIERS.items() if letter in qualifiers]
            parts = [inner.text, *words] if inner.pointee else [*words, inner.text]
            return Name(" ".join(parts), inner.bare, inner.pointee, inner.arguments)
        if declarator := self._take("[PRO]"):
            inner, mark = self._type(), _DECLARATORS[declarator]
            if inner.text.endswith("]"):
                return Name(inner.text.replace("[", f" ({mark})[", 1), pointee=inner)
            return Name(inner.text + mark, pointee=inner)
        if extent := self._take("A[0-9]*_"):
            inner = self._type()
            element, bracket, rest = inner.text.partition("[")
            text = f"{element}[{extent[1:-1]}]{bracket}{rest}"
            return Name(text, inner.bare, inner.pointee, inner.arguments)
        if self._take("(?:Do)?FY?"):
            self._arguments()
            return Name("function")
        return self.name()
