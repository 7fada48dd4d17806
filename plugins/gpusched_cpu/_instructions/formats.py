"""Floating-point formats and rounding modes.

Half and bfloat16 values are worked on as doubles and rounded once, in software, so that they need
nothing of the host's processor.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from functools import partial
from typing import NamedTuple

from .._lower.values import Value, join
from .._ptx.syntax import WIDTHS

ROUNDINGS = {"rn": "rint", "rz": "trunc", "rm": "floor", "rp": "ceil"}
"""For each of PTX's modes, the intrinsic that rounds that way to a whole number."""

_LLVM_MODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}


class _Format(NamedTuple):
    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def largest(self) -> float:
        return (2 - 2.0**-self.fraction_bits) * 2.0**self.bias


_FORMATS = {
    "f16": _Format(10, 15),
    "bf16": _Format(7, 127),
    "f32": _Format(23, 127),
    "f64": _Format(52, 1023),
}


def rounding(modifiers: Container[str]) -> str:
    return next((mode for mode in ROUNDINGS if mode in modifiers), "rn")


def rounded(mode: str, operation: Callable[..., Value], *operands: Value) -> Value:
    """Do one hardware operation in this rounding mode."""
    if mode == "rn":
        return operation(*operands)
    code = operands[0].code
    code.call("void", "llvm.set.rounding", code.integer(_LLVM_MODES[mode]))
    result = _pinned(operation(*map(_pinned, operands)))
    code.call("void", "llvm.set.rounding", code.integer(_LLVM_MODES["rn"]))
    return result


def _pinned(value: Value) -> Value:
    """Pass through volatile memory, so that LLVM neither folds the operation nor moves it."""
    code = value.code
    with code.inside(code.entry):
        slot = code.emit("ptr", f"alloca {value.type}")
    code.do(f"store volatile {value}, {slot}")
    return code.emit(value.type, f"load volatile {value.type}, {slot}", value.signed)


def sticky_sum(a: Value, b: Value) -> Value:
    """`a + b` in doubles, made odd if inexact, so that a second rounding goes the right way."""
    total = a + b
    b_part = total - a
    error = (a - (total - b_part)) + (b - b_part)
    bits = total.as_bits()
    nudged = ((error < 0) ^ (total < 0)).select(bits - 1, bits + 1)
    return (error.ne(0) & (bits & 1).eq(0)).select(nudged, bits).as_float()


def unpack(bits: Value, type_: str, modifiers: Container[str] = ()) -> list[Value]:
    """The one or two floats in an operand."""
    scalar = type_.removesuffix("x2")
    lanes = bits.split(WIDTHS[scalar]) if scalar != type_ else [bits]
    if "ftz" in modifiers:
        lanes = [_flush(lane, scalar) for lane in lanes]
    if scalar == "f16":
        return [bits.code.outlined("from_f16", "double", _widen_f16, lane) for lane in lanes]
    if scalar == "bf16":
        return [(lane.resize(32) << 16).as_float().resize(64) for lane in lanes]
    return [lane.as_float() for lane in lanes]


def pack(values: list[Value], type_: str, modifiers: Container[str] = ()) -> Value:
    """Round floats to a type, clamp them as the modifiers say, and return the bits."""
    scalar, mode, lanes = type_.removesuffix("x2"), rounding(modifiers), []
    width, largest = WIDTHS[scalar], _FORMATS[scalar].largest
    for value in values:
        if "sat" in modifiers:
            value = (value > 0).select(value.at_most(1), 0)
        if "relu" in modifiers:
            value = (value <= 0).select(0, value)
        if "satfinite" in modifiers:
            value = value.at_most(largest).at_least(-largest)
        if width == 16:
            narrow = partial(_narrow, scalar, mode)
            bits = value.code.outlined(f"to_{scalar}_{mode}", "i16", narrow, value.resize(64))
        elif width < value.width:
            bits = rounded(mode, lambda wide: wide.resize(32), value).as_bits()
        else:
            bits = value.resize(width).as_bits()
        lanes.append(_flush(bits, scalar) if "ftz" in modifiers else bits)
    return join(lanes)


def _flush(bits: Value, type_: str) -> Value:
    sign = 1 << bits.width - 1
    subnormal = (bits & sign - 1) < 1 << _FORMATS[type_].fraction_bits
    return subnormal.select(bits & sign, bits)


def _widen_f16(bits: Value) -> Value:
    magnitude = (bits & 0x7FFF).resize(64) << 42
    finite = magnitude.as_float() * 2.0 ** (1023 - 15)
    value = ((bits & 0x7C00).eq(0x7C00)).select(magnitude | 0x7FF << 52, finite.as_bits())
    return (value | (bits & 0x8000).resize(64) << 48).as_float()


def _narrow(type_: str, mode: str, value: Value) -> Value:
    """The bits of the 16-bit float that a double rounds to."""
    form = _FORMATS[type_]
    power = (value.as_bits() & 0x7FF << 52).as_float()
    spacing = power.at_least(form.smallest_normal).at_most(2.0**200) * 2.0**-form.fraction_bits
    magnitude = abs((value / spacing).intrinsic(ROUNDINGS[mode]) * spacing)

    # With its exponent rebased, the double holds the result's bits, even for a subnormal.
    rebased = (magnitude.at_most(form.largest) * 2.0 ** (form.bias - 1023)).as_bits()
    bits = (rebased >> 52 - form.fraction_bits).resize(16)
    outwards = {"rn": value.ne(0), "rz": value.eq(0), "rm": value < 0, "rp": value > 0}[mode]
    infinite = (magnitude > form.largest) & outwards | magnitude.eq(math.inf)
    sign = (value.as_bits() >> 48).resize(16) & 0x8000
    return value.is_nan().select(0x7FFF, bits + infinite.resize(16) | sign)
