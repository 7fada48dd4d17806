"""Floating-point arithmetic. An instruction marked approximate gets the host's accurate result."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from .._lower.frame import Frame
from .._lower.values import Value
from .._ptx.syntax import Instruction
from .formats import pack, rounded, rounding, sticky_sum, unpack
from .table import FLOATS, HALVES, handles

_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "fma": lambda a, b, c: a.intrinsic("fma", b, c),
    "mad": lambda a, b, c: a.intrinsic("fma", b, c),
    "abs": abs,
    "neg": operator.neg,
    "copysign": lambda sign, magnitude: magnitude.intrinsic("copysign", sign),
    "rcp": lambda a: a.like(1) / a,
    "sqrt": lambda a: a.intrinsic("sqrt"),
    "rsqrt": lambda a: (a.resize(64).like(1) / a.resize(64).intrinsic("sqrt")).resize(a.width),
    "sin": lambda a: a.intrinsic("sin"),
    "cos": lambda a: a.intrinsic("cos"),
    "lg2": lambda a: a.intrinsic("log2"),
    "ex2": lambda a: a.intrinsic("exp2"),
    "tanh": lambda a: a.code.call("double", "tanh", a.resize(64)).resize(a.width),
}


def _lanewise(f: Frame, op: Instruction, operation: Callable[..., Value]) -> Value:
    operands = [unpack(bits, op.type, op) for bits in f.sources()]
    return pack([operation(*lane) for lane in zip(*operands, strict=True)], op.type, op)


@handles("add sub mul fma mad", "f32 f64", "rn rz rm rp ftz sat")
@handles("add sub mul", HALVES, "rn ftz sat")
@handles("div rcp sqrt", "f32 f64", "rn rz rm rp ftz approx full")
@handles("rsqrt sin cos lg2 ex2 tanh", FLOATS, "approx ftz")
@handles("abs neg copysign", FLOATS, "ftz")
def arithmetic(f: Frame, op: Instruction) -> Value:
    return _lanewise(f, op, lambda *lane: rounded(rounding(op), _OPERATIONS[op.opcode], *lane))


@handles("fma", HALVES, "rn ftz sat relu")
def half_fma(f: Frame, op: Instruction) -> Value:
    return _lanewise(f, op, lambda a, b, c: sticky_sum(a * b, c))


@handles("min max", FLOATS, "ftz NaN")
def extremum(f: Frame, op: Instruction) -> Value:
    def choose(a: Value, b: Value, *more: Value) -> Value:
        a_is_less = (a < b) | a.eq(b) & (a.as_bits().with_sign(True) < 0)  # -0 is less than +0
        best = a_is_less.select(a, b) if op.opcode == "min" else a_is_less.select(b, a)
        if "NaN" in op:
            best = (a.is_nan() | b.is_nan()).select(math.nan, best)
        else:
            best = a.is_nan().select(b, b.is_nan().select(a, best))
        return choose(best, *more) if more else best

    return _lanewise(f, op, choose)


@handles("testp", "f32 f64", "finite infinite number notanumber normal subnormal")
def classify(f: Frame, op: Instruction) -> Value:
    size = abs(f.sources()[0].as_float())
    subnormal = size.ne(0) & (size < (2.0**-126 if op.type == "f32" else 2.0**-1022))
    return {
        "finite": size < math.inf,
        "infinite": size.eq(math.inf),
        "number": ~size.is_nan(),
        "notanumber": size.is_nan(),
        "normal": (size < math.inf) & ~subnormal,  # PTX counts zero as normal
        "subnormal": subnormal,
    }[op.modifiers[0]]
