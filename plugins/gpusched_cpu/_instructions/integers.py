"""Integer arithmetic and bit manipulation."""

from __future__ import annotations

import operator
from collections.abc import Callable

from .._lower.frame import Frame
from .._lower.values import Value, join
from .._ptx.syntax import WIDTHS, Instruction, Number
from .table import BITS, INTEGERS, handles


def _divide(a: Value, b: Value) -> Value:
    # The two divisions that trap on a CPU do not on a GPU. By zero, the result is unspecified.
    negates = b.eq(-1) & int(a.signed)
    quotient = a / (b.eq(0) | negates).select(1, b)
    return b.eq(0).select(-1, negates.select(-a, quotient))


PLAIN: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "div": _divide,
    "rem": lambda a, b: a - _divide(a, b) * b,
    "abs": abs,
    "neg": operator.neg,
    "min": Value.at_most,
    "max": Value.at_least,
    "sad": lambda a, b, c: a.at_least(b) - a.at_most(b) + c,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "cnot": lambda a: a.eq(0),
    "popc": lambda a: a.intrinsic("ctpop"),
    "clz": lambda a: a.count_zeros(leading=True),
    "brev": lambda a: a.intrinsic("bitreverse"),
}


@handles("add sub div rem abs neg min max sad", INTEGERS)
@handles("and or xor not", f"pred {BITS}")
@handles("cnot popc clz brev", BITS)
def plain(f: Frame, op: Instruction) -> Value:
    return PLAIN[op.opcode](*f.sources())


@handles("add min max", "s16x2 u16x2")
@handles("min max", "s16x2 s32", "relu")
def lanewise(f: Frame, op: Instruction) -> Value:
    a, b = (value.split(16 if op.type.endswith("x2") else 32) for value in f.sources())
    lanes = list(map(PLAIN[op.opcode], a, b))
    return join([lane.at_least(0) for lane in lanes] if "relu" in op else lanes)


@handles("add sub", "s32", "sat")
def saturating(f: Frame, op: Instruction) -> Value:
    a, b = f.sources()
    return a.intrinsic(f"s{op.opcode}.sat", b)


def _product(op: Instruction, a: Value, b: Value) -> Value:
    if "lo" in op:
        return a * b
    wide = a.resize(2 * a.width) * b.resize(2 * a.width)
    return wide if "wide" in op else (wide >> a.width).resize(a.width)


@handles("mul mad", INTEGERS, "lo hi wide")
def multiply(f: Frame, op: Instruction) -> Value:
    product = _product(op, *f.sources()[:2])
    if op.opcode == "mul":
        return product
    return product + f.read(op.operands[3], f"b{product.width}")


@handles("mul24 mad24", "s32 u32", "lo hi")
def multiply_24_bits(f: Frame, op: Instruction) -> Value:
    a, b, *addend = f.sources()
    product = a.resize(24).resize(64) * b.resize(24).resize(64)
    return sum(addend, (product >> (16 if "hi" in op else 0)).resize(32))


@handles("add sub addc subc", "s32 u32 s64 u64", "cc")
@handles("mad madc", "s32 u32 s64 u64", "cc lo hi")
def with_carry(f: Frame, op: Instruction) -> Value:
    terms, width = f.sources(), WIDTHS[op.type]
    if op.opcode.startswith("mad"):
        terms = [_product(op, terms[0], terms[1]), terms[2]]
    # The hardware subtracts by adding the complement, so its flag then means "no borrow". NVRTC's
    # 128-bit division counts on that, by following `subc` with `addc`.
    subtracts = op.opcode.startswith("sub")
    if subtracts:
        terms[1] = ~terms[1]
    terms.append(f.carry.get() if op.opcode.endswith("c") else f.integer(subtracts))
    a, b, carry = (term.with_sign(False).resize(2 * width) for term in terms)
    total = a + b + carry
    if "cc" in op:
        f.carry.set(total >> width)
    return total.resize(width)


@handles("dp4a", "s32 u32")
@handles("dp2a", "s32 u32", "lo hi")
def dot_product(f: Frame, op: Instruction) -> Value:
    a, b, total = f.sources(*op.types)
    left, right = a.split(8 if op.opcode == "dp4a" else 16), b.split(8)
    for x, y in zip(left, right[2:] if "hi" in op else right, strict=False):
        total += x.resize(32) * y.resize(32)
    return total


def _shift(value: Value, count: Value, *, left: bool) -> Value:
    """A shift by any count: in PTX, one that is too large moves every bit out."""
    clamped = count.at_most(value.width - 1).resize(value.width)
    shifted = value << clamped if left else value >> clamped
    return shifted if value.signed and not left else (count < value.width).select(shifted, 0)


def _low_bits(model: Value, count: Value) -> Value:
    return ~_shift(model.like(-1), count, left=True)


@handles("shl shr", f"{BITS} {INTEGERS}")
def shift(f: Frame, op: Instruction) -> Value:
    value, count = f.sources(op.type, "u32")
    return _shift(value, count, left=op.opcode == "shl")


def _bit_count(op: Instruction, count: Value) -> Value:
    return count.at_most(32) if "clamp" in op else count & 31


@handles("shf", "b32", "l r clamp wrap")
def funnel_shift(f: Frame, op: Instruction) -> Value:
    low, high, count = f.sources()
    both, count = join([low, high]), _bit_count(op, count).resize(64)
    return (both << count >> 32 if "l" in op else both >> count).resize(32)


@handles("bfe", "s32 u32 s64 u64")
def extract_field(f: Frame, op: Instruction) -> Value:
    value, start, length = f.sources(op.type, "u32")
    return _extend(_shift(value, start & 255, left=False), length & 255)


@handles("szext", "s32 u32", "clamp wrap")
def extend_field(f: Frame, op: Instruction) -> Value:
    value, length = f.sources(op.type, "u32")
    return _extend(value, _bit_count(op, length))


def _extend(value: Value, length: Value) -> Value:
    """Keep the low `length` bits, and extend them by the value's sign."""
    spare = length.like(value.width) - length.at_most(value.width)
    return _shift(_shift(value, spare, left=True), spare, left=False)


@handles("bfi", "b32 b64")
def insert_field(f: Frame, op: Instruction) -> Value:
    field, base, start, length = f.sources(op.type, op.type, "u32")
    mask = _shift(_low_bits(base, length & 255), start & 255, left=True)
    return base & ~mask | _shift(field, start & 255, left=True) & mask


@handles("bmsk", "b32", "clamp wrap")
def bit_mask(f: Frame, op: Instruction) -> Value:
    start, length = (_bit_count(op, count) for count in f.sources())
    return _shift(_low_bits(start, length), start, left=True)


@handles("bfind", "s32 u32 s64 u64", "shiftamt")
def find_top_bit(f: Frame, op: Instruction) -> Value:
    (value,) = f.sources()
    value = (value < 0).select(~value, value)
    zeros = value.count_zeros(leading=True).resize(32)
    return value.eq(0).select(-1, zeros if "shiftamt" in op else -zeros + (value.width - 1))


@handles("fns", "b32")
def find_nth_bit(f: Frame, op: Instruction) -> Value:
    mask, base, offset = f.sources("b32", "u32", "s32")
    down = offset < 0
    mask, base = down.select(mask.intrinsic("bitreverse"), mask), down.select(base ^ 31, base)
    span = offset.eq(0).select(1, f.integer(-1))
    rest = f.variable(mask & _shift(span, base, left=True))
    with f.each_below((abs(offset).with_sign(False).at_least(1) - 1).at_most(32)):
        rest.set(rest.get() & (rest.get() - 1))
    position = rest.get().count_zeros(leading=False)
    return position.eq(32).select(-1, down.select(position ^ 31, position))


@handles("lop3", "b32")
def truth_table(f: Frame, op: Instruction) -> Value:
    table, result = op.operands[4], f.integer(0)
    if not isinstance(table, Number):
        raise ValueError("its table is not a constant")
    a, b, c, _ = f.sources()
    for row in range(8):
        if int(table.value) >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


@handles("prmt", "b32")
def permute_bytes(f: Frame, op: Instruction) -> Value:
    low, high, selectors = f.sources()
    both, picked = join([low, high]), []
    for selector in selectors.resize(16).split(4):
        byte = (both >> (selector & 7).resize(64) * 8).resize(8)
        picked.append((selector > 7).select(byte.with_sign(True) >> 7, byte))
    return join(picked)
