"""The block scheduler: native code, compiled once, that runs any kernel's grid.

Blocks run one after another. Within a block the warps take turns, and in a turn each ready lane
runs until it finishes or pauses. Then the lanes that were waiting for each other are released.
"""

from __future__ import annotations

import ctypes
import sys

from .code import Code, Unit
from .program import Program
from .records import BARRIER_COUNT, Barrier, Launch, Record, Status, Thread, Warp, read_barrier_key
from .values import Value

GRID_ENTRY = "run_grid"
KERNEL_ENTRY = "run_kernel"

# The turns for which lanes at `activemask` wait for the rest, which may be spinning on them.
_PATIENCE = 1000


def scheduler_ir() -> str:
    """Define `Status run_grid(Launch*)`."""
    code = Code(Unit(), GRID_ENTRY, ["i64"])
    # A thread inherits its maker's floating-point modes, and some libraries change those.
    # On ARM, LLVM resets them by passing `fesetenv` a constant that only Linux understands.
    if sys.platform == "linux":
        code.call("void", "llvm.reset.fpenv")
    launch = Record(Launch, code.arguments[0])
    threads = launch["ntid", 0] * launch["ntid", 1] * launch["ntid", 2]
    _number_threads(code, launch, threads)
    with (
        code.each_below(launch["nctaid", 2]) as z,
        code.each_below(launch["nctaid", 1]) as y,
        code.each_below(launch["nctaid", 0]) as x,
    ):
        launch["ctaid", 0], launch["ctaid", 1], launch["ctaid", 2] = x, y, z
        with code.when(launch["pauses"].ne(0)):
            _run_block(code, launch, threads)
        with code.when(launch["pauses"].eq(0)):
            _heed_stop(code, launch)
            status = code.call("i32", launch["kernel"], launch.address, threads)
            with code.when(status.eq(Status.FAULTED)):
                code.leave(status)
    code.leave(code.integer(Status.RETURNED))
    code.finish("i32", exported=True)
    return str(code.unit)


def define_entry(program: Program) -> None:
    """Define what `Launch.kernel` points to, with the kernel inlined in it.

    Threads that never pause need no scheduling. A plain loop over them is several times faster.
    """
    kernel = program.symbol(program.kernel)
    code = Code(program.unit, KERNEL_ENTRY, ["i64", "i64" if program.pauses else "i32"])
    launch = Record(Launch, code.arguments[0])

    def resume(thread: Record) -> Value:
        arguments = launch.address, thread.address, thread["saves"], code.integer(0, 64)
        return code.call("i32", kernel, *arguments)

    if program.pauses:
        code.leave(resume(Record(Thread, code.arguments[1])))
    else:
        threads = launch["threads"]
        with code.each_below(code.arguments[1]) as index:
            status = resume(Record(Thread, threads, index))
            with code.when(status.eq(Status.FAULTED)):
                launch["fault_thread"] = index
                code.leave(status)
        code.leave(code.integer(Status.RETURNED))
    code.finish("i32", exported=True)


def _heed_stop(code: Code, launch: Record) -> None:
    with code.when(launch["stop"].load(32, volatile=True).ne(0)):
        code.leave(code.integer(Status.FAULTED))


def _number_threads(code: Code, launch: Record, threads: Value) -> None:
    width, height = launch["ntid", 0], launch["ntid", 1]
    with code.each_below(threads) as index:
        thread = Record(Thread, launch["threads"], index)
        thread["tid", 0] = index % width
        thread["tid", 1] = index / width % height
        thread["tid", 2] = index / width / height
        thread["lane"] = index % 32
        warp = Record(Warp, launch["warps"], index / 32)
        thread["warp"], warp["index"] = warp.address, index / 32
        stride = launch["locals_size"] + launch["saves_size"]
        thread["locals"] = launch["stacks"] + index.resize(64) * stride
        thread["saves"] = thread["locals"] + launch["locals_size"]
        thread["saves"].store(code.integer(0))


def _run_block(code: Code, launch: Record, threads: Value) -> None:
    warps = launch["live_warps"] = (threads + 31) / 32
    launch["barriers"].clear(BARRIER_COUNT * ctypes.sizeof(Barrier))
    with code.each_below(warps) as index:
        warp = Record(Warp, launch["warps"], index)
        warp.address.clear(Warp.keys.offset)
        present = code.integer(-1) >> code.integer(32) - (threads - index * 32).at_most(32)
        warp["index"] = index
        warp["lanes", Status.READY], warp["lanes", Status.EXITED] = present, ~present

    with code.loop(lambda: launch["live_warps"].ne(0)):
        _heed_stop(code, launch)
        stuck = code.variable(code.integer(1, 1))
        with code.each_below(warps) as index:
            warp = Record(Warp, launch["warps"], index)
            with code.when(warp["lanes", Status.READY].ne(0)):
                stuck.set(0)
                _run_lanes(code, launch, warp)
                _settle_exchanges(code, warp)
                _settle_convergence(code, warp)
                _settle_barriers(code, launch, warp)
        with code.when(stuck.get()):
            code.leave(code.integer(Status.DEADLOCKED))


def _run_lanes(code: Code, launch: Record, warp: Record) -> None:
    ready, first = warp["lanes", Status.READY], warp["index"] * 32
    kernel, threads = launch["kernel"], launch["threads"]
    warp["lanes", Status.READY] = 0
    with code.each_bit(ready) as lane:
        thread = Record(Thread, threads, first + lane)
        status = code.call("i32", kernel, launch.address, thread.address)
        with code.when(status.eq(Status.FAULTED)):
            launch["fault_thread"] = first + lane
            code.leave(status)
        warp["lanes", status] |= code.integer(1) << lane
    warp["alive"] = ~(warp["lanes", Status.RETURNED] | warp["lanes", Status.EXITED])


def _release(warp: Record, status: Status, lanes: Value) -> None:
    warp["lanes", status] &= ~lanes
    warp["lanes", Status.READY] |= lanes


def _settle_exchanges(code: Code, warp: Record) -> None:
    """Release each group in which every living lane of the mask has come with that mask."""
    unseen = code.variable(warp["lanes", Status.EXCHANGING])
    with code.loop(lambda: unseen.get().ne(0)):
        mask = warp["keys", unseen.get().count_zeros(leading=False)]
        group = warp.lanes_with("keys", mask) & unseen.get()
        unseen.set(unseen.get() & ~group)
        with code.when((mask & warp["alive"] & ~group).eq(0)):
            warp.locate("values")[0].copy_from(warp.locate("offers")[0], Warp.offers.size)
            _release(warp, Status.EXCHANGING, group)


def _settle_convergence(code: Code, warp: Record) -> None:
    """Release the lanes that are earliest in the code, since they may catch up with the rest."""
    waiting = warp["lanes", Status.CONVERGING]
    with code.when(waiting.ne(0)):
        warp["patience"] += 1
        with code.when(warp["lanes", Status.READY].eq(0) | (warp["patience"] > _PATIENCE)):
            earliest = code.variable(code.integer(-1))
            with code.each_bit(waiting) as lane:
                earliest.set(earliest.get().at_most(warp["keys", lane]))
            warp["converged"] = warp.lanes_with("keys", earliest.get()) & waiting
            warp["patience"] = 0
            _release(warp, Status.CONVERGING, warp["converged"])


def _settle_barriers(code: Code, launch: Record, warp: Record) -> None:
    """As on a GPU, a barrier counts whole warps, and threads that have exited are not missed."""
    alive = warp["alive"]
    with code.when(alive.eq(0)):
        launch["live_warps"] -= 1
        _open_if_full(code, launch, launch["whole_barrier"], launch["live_warps"])
    with code.when(alive.ne(0) & warp["lanes", Status.AT_BARRIER].eq(alive)):
        key = warp["keys", alive.count_zeros(leading=False)]
        with code.when((warp.lanes_with("keys", key) & alive).eq(alive)):
            number, waits, expected = read_barrier_key(key)
            barrier = Record(Barrier, launch["barriers"], number)
            barrier["arrived"] += 1
            barrier["waiting"] |= waits.resize(32) << warp["index"]
            _release(warp, Status.AT_BARRIER, waits.select(0, alive))
            whole = expected.eq(0)
            launch["whole_barrier"] = whole.select(number, launch["whole_barrier"])
            _open_if_full(code, launch, number, whole.select(launch["live_warps"], expected))


def _open_if_full(code: Code, launch: Record, number: Value, expected: Value) -> None:
    barrier = Record(Barrier, launch["barriers"], number)
    with code.when(barrier["arrived"] >= expected):
        with code.each_bit(barrier["waiting"]) as index:
            warp = Record(Warp, launch["warps"], index)
            warp["ayes"], warp["noes"] = barrier["ayes"], barrier["noes"]
            _release(warp, Status.AT_BARRIER, warp["alive"])
        barrier.address.clear(ctypes.sizeof(Barrier))
