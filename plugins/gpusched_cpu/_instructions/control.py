"""Branches, calls, and the services that CUDA provides: `printf`, `assert` and sleep."""

from __future__ import annotations

from .._lower.code import Block
from .._lower.frame import Frame, Refusal
from .._lower.program import Trouble
from .._lower.records import Status
from .._lower.special import now
from .._lower.values import Value
from .._ptx.syntax import Declaration, Function, Instruction, Label, Operand, lay_out
from .table import handles

_LONGEST_SLEEP_NS = 1_000_000  # PTX's own limit
_DEVICE_RUNTIME = ("cuda", "__cuda")


def _label(f: Frame, operand: Operand) -> Label:
    label = f.find(operand)
    if not isinstance(label, Label):
        raise ValueError("its target is not a label")
    return label


@handles("bra", "", "uni")
def branch(f: Frame, op: Instruction) -> None:
    label = _label(f, op.operands[0])
    if label in f.passed_labels:
        f.heed_stop()
    f.jump(f.labels[label])


@handles("brx", "", "idx uni")
def branch_by_index(f: Frame, op: Instruction) -> None:
    index, table = op.operands
    targets = [f.labels[_label(f, target)] for target in _label(f, table).targets]
    f.heed_stop()
    f.switch(f.read(index, "u32"), dict(enumerate(targets)))
    f.fail(Trouble.TARGET)


@handles("ret", "", "uni")
def return_(f: Frame, op: Instruction) -> None:
    for result in f.function.results:
        if result.space == "reg":
            slot = f.thread["locals"] + f.locals + f.offsets[result]
            slot.store(f.register(result).get().resize(8 * result.size))
    f.end(f.integer(Status.RETURNED))


@handles("exit")
def exit_(f: Frame, op: Instruction) -> None:
    f.end(f.integer(Status.EXITED))


@handles("trap brkpt")
def trap(f: Frame, op: Instruction) -> None:
    f.fail(Trouble.TRAP)


@handles("nanosleep", "u32")
def sleep(f: Frame, op: Instruction) -> None:
    # Every thread sets its alarm before any sleeps, so that a block's sleeps overlap.
    duration = f.read(op.operands[0], "u32").at_most(_LONGEST_SLEEP_NS)
    alarm = f.variable(now(f) + duration.resize(64))
    f.pause(Status.READY)
    remaining = (alarm.get() - now(f)).with_sign(True)
    with f.when(remaining > 0):
        f.call("i32", "usleep", ((remaining + 999) / 1000).resize(32))


# Calls


@handles("call", "", "uni")
def call(f: Frame, op: Instruction) -> None:
    operands = list(op.operands)
    results = f.elements(operands.pop(0)) if isinstance(operands[0], tuple) else ()
    target = operands.pop(0)
    arguments = operands[0] if operands and isinstance(operands[0], tuple) else ()
    callee = f.find(target)
    if not isinstance(callee, Function):
        _call_indirectly(f, target, results, arguments)
    elif callee.body is not None and not callee.is_kernel:
        _call_function(f, callee, results, arguments)
    elif callee.name == "vprintf":
        _printf(f, results, arguments)
    elif callee.name == "__assertfail":
        f.fail(Trouble.ASSERTION, _pass(f, callee.parameters, arguments)[0])
    elif callee.name.startswith(_DEVICE_RUNTIME):
        raise Refusal(
            f"child launches or other calls to the device runtime, such as `{callee.name}`"
        )
    else:
        raise Refusal(f"a call to `{callee.name}`")


def _slot(f: Frame, operand: Operand) -> tuple[Value, int] | None:
    """The address and size of an operand that is a `.param` variable of this function."""
    found = f.find(operand)
    if isinstance(found, Declaration) and found.space == "param":
        return f.thread["locals"] + f.locals + f.offsets[found], found.size
    return None


def _value(f: Frame, operand: Operand) -> Value:
    slot = _slot(f, operand)
    return slot[0].load(64) if slot and slot[1] == 8 else f.read(operand, "u64")


def _pass(
    f: Frame, declared: list[Declaration], arguments: tuple[Operand, ...]
) -> tuple[Value, dict[Declaration, int]]:
    """Copy arguments to the last of `declared`, in a new frame. Return it, and its layout."""
    offsets, size = lay_out(declared)
    f.require(f.callee_locals + size <= f.launch["locals_size"], Trouble.STACK)
    frame = f.thread["locals"] + f.callee_locals
    for parameter, argument in zip(declared[::-1], arguments[::-1], strict=False):
        if slot := _slot(f, argument):
            (frame + offsets[parameter]).copy_from(slot[0], min(slot[1], parameter.size))
        else:
            value = f.read(argument, parameter.type)
            (frame + offsets[parameter]).store(value.resize(8 * parameter.size))
    return frame, offsets


def _call_function(
    f: Frame, callee: Function, results: tuple[Operand, ...], arguments: tuple[Operand, ...]
) -> None:
    if len(arguments) != len(callee.parameters):
        raise ValueError(f"{callee.name} takes {len(callee.parameters)} arguments")
    f.program.may_recurse |= not f.function.is_kernel
    f.heed_stop()
    _, offsets = _pass(f, callee.results + callee.parameters, arguments)
    f.callee_saves.store(f.integer(0))

    # If the callee pauses then so does this function, and it resumes by calling again.
    again = f.new_block()
    f.jump(again, then=again)
    context = f.launch.address, f.thread.address, f.callee_saves, f.callee_locals
    status = f.call("i32", f.program.symbol(callee), *context)
    with f.when(status.eq(Status.EXITED)):
        f.end(status)
    with f.when(status.ne(Status.RETURNED)):
        f.pause_until(again, status)

    for declared, result in zip(callee.results, results, strict=False):
        returned = f.thread["locals"] + f.callee_locals + offsets[declared]
        if slot := _slot(f, result):
            slot[0].copy_from(returned, min(slot[1], declared.size))
        else:
            f.write(result, returned.load(8 * declared.size))


def _call_indirectly(
    f: Frame, pointer: Operand, results: tuple[Operand, ...], arguments: tuple[Operand, ...]
) -> None:
    """A function's address is only a number, so a wild pointer is a fault and not a jump."""
    cases: dict[int, Block] = {}
    after = f.new_block()
    for callee in f.program.module.functions.values():
        shape = len(callee.results), len(callee.parameters)
        if callee.body is None or callee.is_kernel or shape != (len(results), len(arguments)):
            continue
        case = cases[f.program.addresses[callee]] = f.new_block()
        with f.inside(case):
            _call_function(f, callee, results, arguments)
            f.jump(after)
    f.switch(f.read(pointer, "u64"), cases)
    f.fail(Trouble.TARGET)
    f.block = after


def _printf(f: Frame, results: tuple[Operand, ...], arguments: tuple[Operand, ...]) -> None:
    f.program.prints = True
    template, values = (_value(f, argument) for argument in arguments)
    count = f.call("i32", f.launch["printf"], template, values)
    f.require(count.with_sign(True) >= 0, Trouble.PRINTF)
    for result in results:
        if slot := _slot(f, result):
            slot[0].store(count.resize(8 * min(slot[1], 4)))
        else:
            f.write(result, count)
