"""The list of what runs. An opcode, type or modifier that no row names is refused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

from gpusched import UnsupportedFeature

from .._gil import politely
from .._lower.frame import Frame, Refusal
from .._lower.program import Program
from .._lower.values import Value
from .._ptx.syntax import Function, Instruction, Label, Scope
from .._ptx.tokens import malformed

Handler = Callable[[Frame, Instruction], Value | None]
"""Emits one instruction. A value that it returns is written to the first operand."""

H = TypeVar("H", bound=Handler)

BITS = "b16 b32 b64"
INTEGERS = "s16 s32 s64 u16 u32 u64"
HALVES = "f16 bf16 f16x2 bf16x2"
FLOATS = f"f32 f64 {HALVES}"

_CLUSTER_DIRECTIVES = (".explicitcluster", ".reqnctapercluster", ".blocksareclusters")


class _Row(NamedTuple):
    types: frozenset[str]
    modifiers: frozenset[str]
    handler: Handler


_TABLE: defaultdict[str, list[_Row]] = defaultdict(list)


def handles(opcodes: str, types: str = "", modifiers: str = "") -> Callable[[H], H]:
    """Add a row for each opcode. Each argument is a list of words. The first row to fit wins."""

    def add(handler: H) -> H:
        row = _Row(frozenset(types.split()), frozenset(modifiers.split()), handler)
        for opcode in opcodes.split():
            _TABLE[opcode].append(row)
        return handler

    return add


def translate(program: Program) -> None:
    """Fill the program's unit with its kernel and every function that this may call."""
    for directive in _CLUSTER_DIRECTIVES:
        if directive in program.kernel.directives:
            raise _unsupported(program, f"clusters (`{directive}`)")
    for function in program.functions:  # which grows, as calls are met
        _translate_function(program, function)


def _translate_function(program: Program, function: Function) -> None:
    f = Frame(program, function)
    for parameter in function.parameters:
        if parameter.space == "reg":
            register = f.register(parameter)
            slot = f.thread["locals"] + f.locals + f.offsets[parameter]
            register.set(slot.load(8 * parameter.size))
    last = Instruction("ret", (), None, Scope(), 0)
    for statement in politely([*(function.body or ()), last], every=15):
        if isinstance(statement, Label):
            f.jump(f.labels[statement], then=f.labels[statement])
            f.passed_labels.add(statement)
            continue
        try:
            _translate_instruction(f, statement)
        except Refusal as refusal:
            raise _unsupported(program, f"{refusal} (PTX line {statement.line})") from None
        except (ValueError, LookupError, TypeError, ArithmeticError) as error:
            problem = f"`{statement.name}` is malformed: {error}"
            raise malformed(statement.line, problem) from error
    f.complete()


def _translate_instruction(f: Frame, op: Instruction) -> None:
    for row in _TABLE.get(op.opcode, ()):
        if row.types.issuperset(op.types) and row.modifiers.issuperset(op.modifiers):
            break
    else:
        raise Refusal(f"the instruction `{op.name}`")
    f.op = op
    with f.when(f.read(op.guard, "pred")) if op.guard else nullcontext():
        result = row.handler(f, op)
        if result is not None:
            f.write(op.operands[0], result)


def _unsupported(program: Program, what: str) -> UnsupportedFeature:
    return UnsupportedFeature(
        f"{program.name}: the cpu backend cannot run {what}. Run this kernel on a GPU; "
        f"docs/cpu-backend.md lists what runs without one."
    )
