"""Barriers, and the instructions by which the lanes of a warp exchange values."""

from __future__ import annotations

from .._lower.frame import Frame, Refusal
from .._lower.records import BARRIER_COUNT, Barrier, Record, Status, barrier_key
from .._lower.values import Value
from .._ptx.syntax import Instruction, Operand
from .integers import PLAIN
from .table import handles


def _exchange(f: Frame, mask: Operand, offer: Value) -> Value:
    """Wait until the lanes of `mask` have all made an offer. Return those that are alive."""
    f.warp["keys", f.lane] = f.read(mask, "b32")
    f.warp["offers", f.lane] = offer.with_sign(False)
    f.pause(Status.EXCHANGING)
    return f.warp["keys", f.lane] & f.warp["alive"]


def _write_pair(f: Frame, destination: Operand, value: Value, flag: Value) -> None:
    """Write to `d`, or to `d|p`."""
    for operand, result in zip(f.elements(destination), (value, flag), strict=False):
        f.write(operand, result)


@handles("shfl vote", "pred b32", "up down bfly idx all any uni ballot")
def without_sync(f: Frame, op: Instruction) -> None:
    raise Refusal(f"the instruction `{op.name}`, which has needed `.sync` since sm_70")


@handles("shfl", "b32", "sync up down bfly idx")
def shuffle(f: Frame, op: Instruction) -> None:
    destination, offer, selector, shape, mask = op.operands
    _exchange(f, mask, f.read(offer, "b32"))
    lane, step, bounds = f.lane.with_sign(True), f.read(selector, "s32") & 31, f.read(shape, "s32")
    segment = bounds >> 8 & 31
    first = lane & segment
    limit = first | bounds & 31 & ~segment
    if "up" in op:
        source = lane - step
    elif "down" in op:
        source = lane + step
    else:
        source = lane ^ step if "bfly" in op else first | step & ~segment
    valid = source >= limit if "up" in op else source <= limit
    _write_pair(f, destination, f.warp["values", valid.select(source, lane)].resize(32), valid)


@handles("vote", "pred b32", "sync all any uni ballot")
def vote(f: Frame, op: Instruction) -> Value:
    _, predicate, mask = op.operands
    members = _exchange(f, mask, f.read(predicate, "pred"))
    ayes = f.warp.lanes_with("values", 1) & members
    if "ballot" in op:
        return ayes
    if "any" in op:
        return ayes.ne(0)
    return ayes.eq(members) if "all" in op else ayes.eq(members) | ayes.eq(0)


@handles("match", "b32 b64", "sync any all")
def match(f: Frame, op: Instruction) -> None:
    destination, offer, mask = op.operands
    members = _exchange(f, mask, f.read(offer, op.type))
    same = f.warp.lanes_with("values", f.warp["values", f.lane]) & members
    unanimous = same.eq(members)
    _write_pair(f, destination, same if "any" in op else unanimous.select(same, 0), unanimous)


@handles("redux", "s32 u32 b32", "sync add min max and or xor")
def reduce_lanes(f: Frame, op: Instruction) -> Value:
    _, offer, mask = op.operands
    (name,) = PLAIN.keys() & op.modifiers
    members = _exchange(f, mask, f.read(offer, op.type))
    total = f.variable(f.warp["values", f.lane].resize(32))
    with f.each_bit(members & ~(f.integer(1) << f.lane)) as lane:
        value = f.warp["values", lane].resize(32).with_sign(op.type == "s32")
        total.set(PLAIN[name](value, total.get()))
    return total.get()


@handles("elect", "", "sync")
def elect(f: Frame, op: Instruction) -> None:
    destination, mask = op.operands
    leader = _exchange(f, mask, f.lane).count_zeros(leading=False)
    _write_pair(f, destination, leader, leader.eq(f.lane))


@handles("activemask", "b32")
def active_lanes(f: Frame, op: Instruction) -> Value:
    f.warp["keys", f.lane] = op.line
    f.pause(Status.CONVERGING)
    return f.warp["converged"]


def _arrive(f: Frame, operands: tuple[Operand, ...], *, waits: bool) -> None:
    number, *threads = (f.read(operand, "u32") for operand in operands)
    f.warp["keys", f.lane] = barrier_key(number, sum(threads, f.integer(0)), waits=waits)
    f.pause(Status.AT_BARRIER)


@handles("bar barrier", "", "cta sync arrive aligned")
def barrier(f: Frame, op: Instruction) -> None:
    _arrive(f, op.operands, waits="arrive" not in op)


@handles("bar", "", "warp sync")
def warp_barrier(f: Frame, op: Instruction) -> None:
    _exchange(f, op.operands[0], f.lane)


@handles("bar barrier", "u32 pred", "cta red popc and or aligned")
def barrier_with_vote(f: Frame, op: Instruction) -> Value:
    number, aye = f.read(op.operands[1], "u32"), f.read(op.operands[-1], "pred")
    tally = Record(Barrier, f.launch["barriers"], number % BARRIER_COUNT)
    tally["ayes"] += aye.resize(32)
    tally["noes"] += (~aye).resize(32)
    _arrive(f, op.operands[1:-1], waits=True)
    if "popc" in op:
        return f.warp["ayes"]
    return f.warp["noes"].eq(0) if "and" in op else f.warp["ayes"].ne(0)
