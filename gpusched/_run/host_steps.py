"""Running the host's share of an op: at once if it is small, and otherwise on a worker."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

from .._describe.errors import GpuSchedError, translated
from .._plan.node import HOST, Node
from .op import HostStep, Op
from .workers import Workers

if TYPE_CHECKING:
    from .engine import Engine


class HostSteps:
    def __init__(self, engine: Engine, workers: Workers) -> None:
        self._engine = engine
        self._planner = engine.planner
        self._workers = workers

    def admit(self, op: Op, after: Sequence[Node]) -> None:
        escort = op.escort
        assert escort is not None
        self._planner.admit(escort.before, escort.reads, ())
        self._planner.admit(op, op.spans, (*after, escort.before))
        if escort.after is not None:
            self._planner.admit(escort.after, escort.after.spans, (op,))

    def start(self, step: Node) -> None:
        assert isinstance(step, HostStep)
        op, escort, failures = step.op, step.op.escort, self._engine.failures
        if step.kind != HOST or escort is None:  # it was killed while it waited in the list
            return
        if op.is_abandoned():
            failures.give_up(op)
            return
        if step is escort.before and (cause := self._planner.blame(step)) is not None:
            failures.fail_dependent(op, cause)
            return

        step.has_started = True
        try:
            was_quick = escort.run(step, may_wait=False)
        except Exception as error:
            self._end(step, translated(error))
            return
        if was_quick:
            self._end(step, None)
        else:
            work = partial(escort.run, step, may_wait=True)
            self._workers.start(work, partial(self._returned, step))

    def _returned(self, step: HostStep, _: object, error: GpuSchedError | None) -> None:
        self._end(step, error)
        self._engine.advance(perf_counter())

    def _end(self, step: HostStep, error: GpuSchedError | None) -> None:
        op, escort = step.op, step.op.escort
        if self._engine.is_halted or escort is None:
            return
        if error is not None:
            self._engine.failures.fail(op, error)
        if op.settled and not op.ticket:
            escort.let_go()
        elif step is escort.before:
            op.commands, op.eager_commands = escort.commands
            if op.was_submitted and op.caller is not None:
                op.caller.wake()  # `submit` returns once the snapshot is taken
        self._planner.complete(step, perf_counter())
