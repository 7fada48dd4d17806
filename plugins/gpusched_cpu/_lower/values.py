"""A value in generated code. Python's operators on it emit the instructions."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from .code import Code

Like: TypeAlias = "Value | float"
"""A Python number takes the type of the value that it meets."""

FLOATS = {32: "float", 64: "double"}


class Value:
    """An integer or a float. As in C, `signed` decides how an integer widens, shifts and compares.

    Addresses are 64-bit integers.
    """

    __slots__ = ("code", "signed", "text", "type")

    def __init__(self, code: Code, type_: str, text: str, signed: bool = False) -> None:
        self.code, self.type, self.text, self.signed = code, type_, text, signed

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth until the kernel runs")

    @property
    def is_float(self) -> bool:
        return self.type in ("float", "double")

    @property
    def width(self) -> int:
        return {"float": 32, "double": 64}.get(self.type) or int(self.type[1:])

    def like(self, other: Like) -> Value:
        if isinstance(other, Value):
            return other
        if self.is_float:
            return Value(self.code, self.type, "0x" + struct.pack(">d", other).hex())
        return self.code.integer(int(other), self.width).with_sign(self.signed)

    # Conversions

    def with_sign(self, signed: bool) -> Value:
        return Value(self.code, self.type, self.text, signed)

    def cast(self, operation: str, type_: str) -> Value:
        if type_ == self.type:
            return self
        return self.code.emit(type_, f"{operation} {self} to {type_}", self.signed)

    def resize(self, width: int) -> Value:
        if self.is_float:
            return self.cast("fpext" if width > self.width else "fptrunc", FLOATS[width])
        widen = "sext" if self.signed else "zext"
        return self.cast(widen if width > self.width else "trunc", f"i{width}")

    def as_bits(self) -> Value:
        return self.cast("bitcast", f"i{self.width}")

    def as_float(self) -> Value:
        return self.cast("bitcast", FLOATS[self.width])

    def split(self, width: int) -> list[Value]:
        """Cut into pieces of `width` bits, the lowest first."""
        return [(self >> low).resize(width) for low in range(0, self.width, width)]

    # Arithmetic. A shift by the width or more is undefined, so callers clamp the count.

    def binary(self, operation: str, other: Like) -> Value:
        text = f"{operation} {self}, {self.like(other).text}"
        return self.code.emit(self.type, text, self.signed)

    def __add__(self, other: Like) -> Value:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Like) -> Value:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Like) -> Value:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Like) -> Value:
        return self.binary("fdiv" if self.is_float else "sdiv" if self.signed else "udiv", other)

    def __mod__(self, other: Like) -> Value:
        return self.binary("srem" if self.signed else "urem", other)

    def __and__(self, other: Like) -> Value:
        return self.binary("and", other)

    def __or__(self, other: Like) -> Value:
        return self.binary("or", other)

    def __xor__(self, other: Like) -> Value:
        return self.binary("xor", other)

    def __lshift__(self, other: Like) -> Value:
        return self.binary("shl", other)

    def __rshift__(self, other: Like) -> Value:
        return self.binary("ashr" if self.signed else "lshr", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.code.emit(self.type, f"fneg {self}") if self.is_float else self.like(0) - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def intrinsic(self, name: str, *others: Like) -> Value:
        """Call an LLVM intrinsic that returns this value's type."""
        suffix = f"f{self.width}" if self.is_float else self.type
        arguments = map(self.like, (self, *others))
        return self.code.call(self.type, f"llvm.{name}.{suffix}", *arguments).with_sign(self.signed)

    def count_zeros(self, *, leading: bool) -> Value:
        return self.intrinsic("ctlz" if leading else "cttz", self.code.integer(0, 1))

    def at_most(self, other: Like) -> Value:
        return (self > other).select(self.like(other), self)

    def at_least(self, other: Like) -> Value:
        return (self < other).select(self.like(other), self)

    # Comparisons. Those of floats are false if either side is NaN.

    def compare(self, relation: str, other: Like) -> Value:
        if self.is_float:
            test = f"fcmp o{relation}"
        elif relation in ("eq", "ne"):
            test = f"icmp {relation}"
        else:
            test = f"icmp {'s' if self.signed else 'u'}{relation}"
        return self.code.emit("i1", f"{test} {self}, {self.like(other).text}")

    def eq(self, other: Like) -> Value:
        return self.compare("eq", other)

    def ne(self, other: Like) -> Value:
        return self.compare("ne", other)

    def __lt__(self, other: Like) -> Value:
        return self.compare("lt", other)

    def __le__(self, other: Like) -> Value:
        return self.compare("le", other)

    def __gt__(self, other: Like) -> Value:
        return self.compare("gt", other)

    def __ge__(self, other: Like) -> Value:
        return self.compare("ge", other)

    def is_nan(self) -> Value:
        return ~self.eq(self)

    def select(self, yes: Like, no: Like) -> Value:
        """`yes if self else no`. At least one of them is a `Value`, and gives the type."""
        model = yes if isinstance(yes, Value) else no
        assert isinstance(model, Value)
        text = f"select {self}, {model.like(yes)}, {model.like(no)}"
        return self.code.emit(model.type, text, model.signed)

    # Memory, with this value as the address. Nothing here checks it.

    def pointer(self) -> Value:
        return self.cast("inttoptr", "ptr")

    def load(self, width: int, *, volatile: bool = False) -> Value:
        text = f"load {'volatile ' * volatile}i{width}, {self.pointer()}, align 1"
        return self.code.emit(f"i{width}", text)

    def store(self, value: Value, *, volatile: bool = False) -> None:
        self.code.do(f"store {'volatile ' * volatile}{value}, {self.pointer()}, align 1")

    def copy_from(self, source: Value, nbytes: Like) -> None:
        arguments = self.pointer(), source.pointer(), self.like(nbytes), self.code.integer(0, 1)
        self.code.call("void", "llvm.memmove.p0.p0.i64", *arguments)

    def clear(self, nbytes: int) -> None:
        zero, no = self.code.integer(0, 8), self.code.integer(0, 1)
        self.code.call("void", "llvm.memset.p0.i64", self.pointer(), zero, self.like(nbytes), no)


def join(pieces: list[Value]) -> Value:
    """The inverse of `Value.split`."""
    width = pieces[0].width
    whole, *rest = (piece.with_sign(False).resize(width * len(pieces)) for piece in pieces)
    for index, piece in enumerate(rest, 1):
        whole |= piece << index * width
    return whole
