"""The waits of a submission: to be admitted, and for what comes of it.

These frames hold only the op, so that a traceback that is kept holds no array. The module is left
uncompiled, since the interpreter runs its own coroutines faster than Cython's.
"""

from __future__ import annotations

from time import perf_counter
from typing import TYPE_CHECKING

import anyio.lowlevel

from .op import Op
from .workers import wait_among

if TYPE_CHECKING:
    from .intake import Intake
    from .launch import Launch

LONGEST_TURN = 0.001
"""A task that submits without ever having to wait yields to the others this often, in seconds."""


async def launch(intake: Intake, op: Op) -> Launch:
    """For transfers. `Scheduler.launch` takes the same steps in its own frame."""
    try:
        await intake.raise_if_cancelled()
        if not intake.enter(op):
            await intake.lobby.enter(op)
        await intake.admit_with_caller(op)
    except BaseException as error:
        intake.walk_away(op, error)
        raise
    return intake.result(op)


async def submit(intake: Intake, op: Op) -> Launch:
    try:
        await intake.raise_if_cancelled()
        if not intake.enter(op):
            await intake.lobby.enter(op)
        handle = intake.admit_with_handle(op)

        if op.escort is not None and not op.escort.before.released and not op.settled:
            op.caller = intake.engine.loop.new_waiter()
            await op.caller
            op.caller = None
        elif op.queued_at - intake.last_yield > LONGEST_TURN:
            await anyio.lowlevel.cancel_shielded_checkpoint()
            intake.last_yield = perf_counter()
    except BaseException as error:
        intake.walk_away(op, error)
        raise
    return handle


async def outcome(intake: Intake, op: Op) -> None:
    if op.settled:
        await anyio.lowlevel.checkpoint()
    else:
        intake.check_thread()
        if op.waiters is None:
            op.waiters = set()
        await wait_among(op.waiters, intake.engine.loop)
    if op.failure is not None:
        raise intake.error_of(op)
