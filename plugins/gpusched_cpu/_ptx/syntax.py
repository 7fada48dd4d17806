"""What a PTX module is made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

WIDTHS = {
    "pred": 1,
    **{f"{kind}{bits}": bits for kind in "bsu" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": bits for bits in (16, 32, 64)},
    "bf16": 16,
    **dict.fromkeys(("f16x2", "bf16x2", "s16x2", "u16x2"), 32),
    "b128": 128,
}
"""The bits in each type."""


@dataclass(frozen=True, slots=True)
class Name:
    """A mention of a symbol: `%r1`, `!%p1`, or `[table+4]`, whose brackets add nothing."""

    text: str
    offset: int = 0
    negated: bool = False
    byte: int | None = None  # an initializer may take one byte of an address


@dataclass(frozen=True, slots=True)
class Number:
    """A literal. One written as `0f3F800000` keeps its `bits`, which a NaN would lose."""

    value: int | float
    bits: int | None = None
    width: int = 64


Operand: TypeAlias = "Name | Number | tuple[Operand, ...]"
"""A tuple stands for `{a, b}`, `(a, b)` or `a|b`."""


@dataclass(eq=False, slots=True)
class Declaration:
    """A register, a parameter or a variable. `space` is "reg", "param", "shared" and so on."""

    name: str
    space: str
    type: str
    size: int
    alignment: int
    lanes: int = 1
    external: bool = False
    initial: list[Name | Number] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Label:
    """A place in a function or, with `targets`, the table of an indexed branch."""

    targets: tuple[Operand, ...] = ()


@dataclass(eq=False, slots=True)
class Scope:
    """The names declared between one pair of braces."""

    parent: Scope | None = None
    names: dict[str, Declaration | Label | Function] = field(default_factory=dict)
    families: dict[str, tuple[str, int]] = field(default_factory=dict)  # `.b32 %r<9>`

    def find(self, name: str) -> Declaration | Label | Function | None:
        if name in self.names:
            return self.names[name]
        stem = name.rstrip("0123456789")
        if stem != name and stem in self.families:
            type_, count = self.families[stem]
            if int(name[len(stem) :]) < count:
                size = max(WIDTHS[type_] // 8, 1)
                self.names[name] = Declaration(name, "reg", type_, size, size)
                return self.names[name]
        return self.parent.find(name) if self.parent else None


class Instruction:
    """`@p cvt.rn.f32.s32 a, b` has a guard, an opcode, one modifier, two types and two operands."""

    def __init__(
        self, name: str, operands: tuple[Operand, ...], guard: Name | None, scope: Scope, line: int
    ) -> None:
        self.name, self.operands, self.guard = name, operands, guard
        self.scope, self.line = scope, line
        self.opcode, *suffixes = name.split(".")
        self.types = [suffix for suffix in suffixes if suffix in WIDTHS]
        self.modifiers = [suffix for suffix in suffixes if suffix not in WIDTHS]

    def __contains__(self, modifier: object) -> bool:
        return modifier in self.modifiers

    @property
    def type(self) -> str:
        return self.types[0]


@dataclass(eq=False, slots=True)
class Function:
    """A kernel or a device function. One that is only declared has no `body`."""

    name: str
    is_kernel: bool
    results: list[Declaration] = field(default_factory=list)
    parameters: list[Declaration] = field(default_factory=list)
    directives: dict[str, list[int]] = field(default_factory=dict)
    variables: list[Declaration] = field(default_factory=list)
    body: list[Instruction | Label] | None = None


@dataclass(slots=True)
class Module:
    """A whole PTX file. `variables` are those in global and constant memory."""

    scope: Scope = field(default_factory=Scope)
    target: int = 0
    functions: dict[str, Function] = field(default_factory=dict)
    variables: list[Declaration] = field(default_factory=list)


def align(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def lay_out(declarations: list[Declaration]) -> tuple[dict[Declaration, int], int]:
    """The offset of each when they lie one after another, and where the last ends."""
    offsets, end = {}, 0
    for declaration in declarations:
        offsets[declaration] = align(end, declaration.alignment)
        end = offsets[declaration] + declaration.size
    return offsets, end
