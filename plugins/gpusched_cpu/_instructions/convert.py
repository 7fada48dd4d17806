"""Moves and conversions."""

from __future__ import annotations

from .._lower.frame import Frame
from .._lower.records import Status
from .._lower.special import CLOCKS
from .._lower.values import FLOATS as LLVM_FLOATS
from .._lower.values import Value
from .._ptx.syntax import WIDTHS, Instruction, Name
from .formats import ROUNDINGS, pack, rounded, rounding, sticky_sum, unpack
from .table import BITS, FLOATS, INTEGERS, handles

_WHOLE = f"s8 u8 {INTEGERS}"


@handles("mov", f"pred b128 {BITS} {INTEGERS} {FLOATS}")
def move(f: Frame, op: Instruction) -> Value:
    source = op.operands[1]
    if isinstance(source, Name) and source.text in CLOCKS:
        f.pause(Status.READY)  # so that threads which watch the clock do so side by side
    return f.read(source, op.type)


@handles("mov", f"{BITS} {INTEGERS} {FLOATS}", "v2 v4")
def move_vector(f: Frame, op: Instruction) -> None:
    values = [f.read(source, op.type) for source in f.elements(op.operands[1])]
    for destination, value in zip(f.elements(op.operands[0]), values, strict=True):
        f.write(destination, value)


@handles("cvt", _WHOLE, "sat")
def integer_to_integer(f: Frame, op: Instruction) -> Value:
    (value,), width, signed = f.sources(op.types[1]), WIDTHS[op.type], op.type.startswith("s")
    if "sat" in op:
        lowest = -(1 << width - 1) if signed else 0
        value = value.resize(128).with_sign(True)
        value = value.at_least(lowest).at_most(lowest + (1 << width) - 1)
    return value.resize(width).with_sign(signed)


@handles("cvt", f"{_WHOLE} {FLOATS}", "rn rz rm rp rni rzi rmi rpi ftz sat relu satfinite")
def with_floats(f: Frame, op: Instruction) -> Value:
    target, source = op.types
    if "f" not in source:
        return _from_integer(op, f.sources(source)[0])

    # Here `.ftz` is about singles alone, on whichever side they are.
    keeps_subnormals = [modifier for modifier in op.modifiers if modifier != "ftz"]
    reading, writing = (op if side == "f32" else keeps_subnormals for side in (source, target))
    values = [unpack(bits, source, reading)[0] for bits in reversed(f.sources(source))]
    for mode, intrinsic in ROUNDINGS.items():
        if f"{mode}i" in op:
            values = [value.intrinsic(intrinsic) for value in values]
    return pack(values, target, writing) if "f" in target else _to_integer(op, values[0])


def _from_integer(op: Instruction, value: Value) -> Value:
    width = WIDTHS[op.type]

    def convert(whole: Value) -> Value:
        return whole.cast("sitofp" if whole.signed else "uitofp", LLVM_FLOATS.get(width, "double"))

    if width == 16:
        wide = value.resize(64)
        result = sticky_sum(convert(wide & -(1 << 32)), convert(wide & (1 << 32) - 1))
    else:
        result = rounded(rounding(op), convert, value)
    # When rounding down, x86's way to convert an unsigned zero gives -0.
    return pack([result if value.signed else abs(result)], op.type, op)


def _to_integer(op: Instruction, value: Value) -> Value:
    width, signed = WIDTHS[op.type], op.type.startswith("s")
    name = f"llvm.fpto{'s' if signed else 'u'}i.sat.i{width}.f{value.width}"
    result = value.code.call(f"i{width}", name, value).with_sign(signed)
    if width == 64 or op.types[1] == "f64":
        return value.is_nan().select(1 << width - 1, result)  # other NaNs become zero
    return result
