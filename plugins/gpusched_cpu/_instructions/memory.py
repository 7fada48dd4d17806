"""Loads, stores and atomics. Every address is checked before it is used."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from .._lower.frame import Frame
from .._lower.program import Site, Trouble
from .._lower.records import SHARED_START, Launch, Record, Span, Status
from .._lower.values import Value
from .._memory import MEMORY
from .._ptx.syntax import WIDTHS, Declaration, Instruction, Name, Operand
from .formats import pack, unpack
from .integers import PLAIN
from .table import BITS, FLOATS, INTEGERS, handles

_TYPES = f"b8 s8 u8 b128 {BITS} {INTEGERS} {FLOATS}"
_SPACES = "global const local shared shared::cta param param::entry param::func"
_WINDOWS = "shared", "local", "param"
_ORDERS = "relaxed acquire release acq_rel sc"
_SCOPES = "cta gpu sys"
_CACHE_HINTS = (
    "ca cg cs lu cv wb wt nc L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last "
    "L1::no_allocate L2::evict_normal L2::evict_first L2::evict_last L2::64B L2::128B L2::256B"
)
_ACCESS = f"{_SPACES} {_ORDERS} {_SCOPES} {_CACHE_HINTS} weak volatile v2 v4 v8"

# Addresses


def _space(op: Instruction) -> str:
    named = (word.partition("::")[0] for word in op.modifiers if word in _SPACES.split())
    return next(named, "generic")


def _fits(address: Value, size: Value, end: Value) -> Value:
    """Whether an access is aligned and stops short of `end`. Nothing here can overflow."""
    return (address & size - 1).eq(0) & ((address | size - 1) < end)


def _in_window(space: str, offset: Value, size: Value, end: Value) -> Value:
    return (offset >= (SHARED_START if space == "shared" else 0)) & _fits(offset, size, end)


def _in_global(span_address: Value, address: Value, size: Value) -> Value:
    """Look the address up, and remember what is found."""
    start, end = MEMORY.emit_lookup(address)
    span = Record(Span, span_address)
    span["start"], span["count"] = start, (end - start) >> size.count_zeros(leading=False)
    return _fits(address, size, end)


def _in_any(span_address: Value, address: Value, size: Value, *bounds: Value) -> Value:
    found = _in_global(span_address, address, size)
    for space, base, end in zip(_WINDOWS, bounds[::2], bounds[1::2], strict=True):
        found |= _in_window(space, address - base, size, end)
    return found


def locate(f: Frame, operand: Operand, space: str, size: int) -> Value:
    """The host address of an access of `size` bytes, a power of two. A bad one faults."""
    named = f.find(operand)
    if isinstance(named, Declaration) and named.space != "reg":
        space = "local" if named in f.offsets else named.space
    elif space == "param" and not f.function.is_kernel:
        space = "local"
    address = f.read(operand, "u32" if space == "shared" else "u64").resize(64)
    host = f.windows[space][0] + address if space in f.windows else address

    if isinstance(named, Declaration) and isinstance(operand, Name) and named.space == "param":
        if 0 <= operand.offset <= named.size - size:
            return host
        raise ValueError(f"it reaches outside {named.name}")

    site, shift = Site(Trouble.ACCESS, f.op, space, size), size.bit_length() - 1
    if space in f.windows:
        f.require(
            _in_window(space, address, f.integer(size, 64), f.windows[space][1]), site, address
        )
        return host

    span = Record(Span, f.launch.address + ctypes.sizeof(Launch), f.integer(f.program.spans))
    f.program.spans += 1
    # Rotating makes a misaligned offset huge, so that one comparison checks everything.
    offset = address - span["start"]
    with f.when(offset.intrinsic("fshr", offset, shift) >= span["count"], rarely=True):
        arguments = span.address, address, f.integer(size, 64)
        if space == "generic":
            bounds = (bound for name in _WINDOWS for bound in f.windows[name])
            inside = f.outlined("in_any", "i1", _in_any, *arguments, *bounds)
        else:
            inside = f.outlined("in_global", "i1", _in_global, *arguments)
        f.require(inside, site, address)
    return host


@handles("cvta", "u64", f"to {_SPACES}")
def convert_address(f: Frame, op: Instruction) -> Value:
    (address,), space = f.sources(), _space(op)
    if space not in f.windows:
        return address
    base, _ = f.windows[space]
    return address - base if "to" in op else address + base


@handles("isspacep", "", "global local shared shared::cta")
def is_in_space(f: Frame, op: Instruction) -> Value:
    (address,) = f.sources("u64")
    inside = {space: address - base < end for space, (base, end) in f.windows.items()}
    return ~(inside["shared"] | inside["local"]) if "global" in op else inside[_space(op)]


# Loads and stores


def _is_watched(op: Instruction) -> bool:
    """Whether another thread may be on the far side of this access, with no barrier between."""
    return any(word in op for word in ("volatile", "cv", *_ORDERS.split()))


def _fence(f: Frame, op: Instruction) -> None:
    if any(order in op for order in ("acquire", "release", "acq_rel")):
        f.do("fence seq_cst")


@handles("ld ldu", _TYPES, _ACCESS)
def load(f: Frame, op: Instruction) -> None:
    # The pause lets a spinning thread be answered, and keeps `volatile` warp code in step.
    if _is_watched(op):
        f.pause(Status.READY)
    destination, source = op.operands
    registers, width = f.elements(destination), WIDTHS[op.type]
    address = locate(f, source, _space(op), len(registers) * width // 8)
    for index, register in enumerate(registers):
        value = (address + index * width // 8).load(width, volatile=_is_watched(op))
        f.write(register, value.with_sign(op.type.startswith("s")))
    _fence(f, op)


@handles("st", _TYPES, _ACCESS)
def store(f: Frame, op: Instruction) -> None:
    if "volatile" in op:
        f.pause(Status.READY)
    destination, source = op.operands
    parts, size = f.elements(source), WIDTHS[op.type] // 8
    address = locate(f, destination, _space(op), len(parts) * size)
    _fence(f, op)
    for index, part in enumerate(parts):
        if part != Name("_"):
            (address + index * size).store(f.read(part, op.type), volatile=_is_watched(op))


@handles("cp", "", "async ca cg shared shared::cta global L2::64B L2::128B L2::256B")
def copy_asynchronously(f: Frame, op: Instruction) -> None:
    """Done at once, which is one of the timings that a GPU may choose."""
    destination, source, whole, *partial = op.operands
    size = int(f.read(whole, "u32").text)
    wanted = f.integer(size, 64)
    for operand in partial:
        found = f.find(operand)
        if isinstance(found, Declaration) and found.type == "pred":
            wanted = f.read(operand, "pred").select(0, wanted)
        else:
            wanted = f.read(operand, "u32").resize(64).at_most(size)
    target = locate(f, destination, "shared", size)
    target.clear(size)
    with f.when(wanted.ne(0)):
        first = f.read(source, "u64")
        _, end = MEMORY.emit_lookup(first)
        inside = (first & size - 1).eq(0) & ((first | wanted - 1) < end)
        f.require(inside, Site(Trouble.ACCESS, op, "global", size), first)
        target.copy_from(first, wanted)


@handles("cp", "", "async commit_group wait_group wait_all")
@handles("prefetch prefetchu", "", "global local L1 L2 L2::evict_last L2::evict_normal")
@handles("griddepcontrol", "", "launch_dependents wait")
def nothing_to_do(f: Frame, op: Instruction) -> None:
    """Copies have finished, there is no cache to warm, and launches on a stream never overlap."""


@handles("membar fence", "", f"gl {_SCOPES} {_ORDERS}")
def fence(f: Frame, op: Instruction) -> None:
    f.do("fence seq_cst")


# Atomics

_UPDATES: dict[str, Callable[..., Value]] = {
    **{name: PLAIN[name] for name in ("add", "min", "max", "and", "or", "xor")},
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: old.eq(expected).select(new, old),
    "inc": lambda old, limit: (old >= limit).select(0, old + 1),
    "dec": lambda old, limit: (old.eq(0) | (old > limit)).select(limit, old - 1),
}
_ATOMIC = f"global shared shared::cta {_ORDERS} {_SCOPES}"


def _update(op: Instruction, old: Value, operands: list[Value]) -> Value:
    if "f" not in op.type:
        (name,) = _UPDATES.keys() & op.modifiers
        return _UPDATES[name](old.with_sign(operands[0].signed), *operands)
    flags = ["ftz"] if op.type == "f32" and _space(op) != "shared" else []
    lanes = zip(unpack(old, op.type, flags), unpack(operands[0], op.type, flags), strict=True)
    return pack([a + b for a, b in lanes], op.type, flags)


@handles("atom red", f"{BITS} {INTEGERS}", f"{_ATOMIC} {' '.join(_UPDATES)}")
@handles("atom red", FLOATS, f"{_ATOMIC} add noftz v2 v4")
def atomic(f: Frame, op: Instruction) -> None:
    """Truly atomic, since kernels on different streams run at the same time."""
    if op.opcode == "atom":
        f.pause(Status.READY)  # it may be spinning on a lock
    target, *sources = op.operands[1:] if op.opcode == "atom" else op.operands
    columns = list(zip(*map(f.elements, sources), strict=True))
    width, olds = WIDTHS[op.type], []
    first = locate(f, target, _space(op), len(columns) * width // 8)
    for index, column in enumerate(columns):
        address, operands = first + index * width // 8, [f.read(x, op.type) for x in column]
        retry = f.new_block()
        f.jump(retry, then=retry)
        old = address.load(width, volatile=True)
        new = _update(op, old, operands)
        swap = f"cmpxchg {address.pointer()}, {old}, {new} seq_cst seq_cst"
        outcome = f.emit(f"{{{old.type}, i1}}", swap)
        f.jump_if(~f.emit("i1", f"extractvalue {outcome}, 1"), retry)
        olds.append(old)
    if op.opcode == "atom":
        for result, old in zip(f.elements(op.operands[0]), olds, strict=True):
            f.write(result, old)
