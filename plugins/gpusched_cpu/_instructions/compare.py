"""Comparisons and selections."""

from __future__ import annotations

from .._lower.frame import Frame
from .._lower.values import Value, join
from .._ptx.syntax import WIDTHS, Instruction
from .formats import pack, unpack
from .integers import PLAIN
from .table import BITS, FLOATS, INTEGERS, handles

_TYPES = f"{BITS} {INTEGERS} {FLOATS}"
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_RELATIONS = "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan"
_COMBINERS = ("and", "or", "xor")
_MODIFIERS = f"{_RELATIONS} {' '.join(_COMBINERS)} ftz"


def _holds(relation: str, a: Value, b: Value) -> Value:
    if relation in _UNSIGNED:
        return a.with_sign(False).compare(_UNSIGNED[relation], b)
    if len(relation) == 2:
        return a.compare(relation, b)
    unordered = a.is_nan() | b.is_nan()
    if relation in ("nan", "num"):
        return unordered if relation == "nan" else ~unordered
    return unordered | a.compare(relation[:2], b)


def _compare(f: Frame, op: Instruction) -> list[Value]:
    """The outcome for each lane of the operands."""
    type_ = op.types[-1]
    (relation,) = set(op.modifiers) & set(_RELATIONS.split())
    a, b = (f.read(operand, type_) for operand in op.operands[1:3])
    if "f" not in type_:
        return [_holds(relation, a, b)]
    lanes = zip(unpack(a, type_, op), unpack(b, type_, op), strict=True)
    return [_holds(relation, *lane) for lane in lanes]


def _combine(f: Frame, op: Instruction, outcomes: list[Value]) -> list[Value]:
    for combiner in _COMBINERS:
        if combiner in op:
            other = f.read(op.operands[3], "pred")
            return [PLAIN[combiner](outcome, other) for outcome in outcomes]
    return outcomes


@handles("setp", _TYPES, _MODIFIERS)
def set_predicates(f: Frame, op: Instruction) -> None:
    outcomes = _compare(f, op)
    if len(outcomes) == 1:
        outcomes.append(~outcomes[0])
    for predicate, outcome in zip(
        f.elements(op.operands[0]), _combine(f, op, outcomes), strict=False
    ):
        f.write(predicate, outcome)


@handles("set", _TYPES, _MODIFIERS)
def set_value(f: Frame, op: Instruction) -> Value:
    outcomes = _combine(f, op, _compare(f, op))
    if "f" in op.type:
        return pack([outcome.cast("uitofp", "float") for outcome in outcomes], op.type)
    width = WIDTHS[op.type] // len(outcomes)
    return join([outcome.with_sign(True).resize(width) for outcome in outcomes])


@handles("selp", _TYPES)
def select_by_predicate(f: Frame, op: Instruction) -> Value:
    yes, no, condition = f.sources(op.type, op.type, "pred")
    return condition.select(yes, no)


@handles("slct", _TYPES, "ftz")
def select_by_sign(f: Frame, op: Instruction) -> Value:
    yes, no, sign = f.sources(op.type, *op.types)
    if op.types[1] == "f32":
        (sign,) = unpack(sign, "f32", op)
    return (sign >= 0).select(yes, no)
