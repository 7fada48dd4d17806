"""Running the host's steps of an op: at once if they are small, and otherwise on a worker."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ..._describe.errors import GpuSchedError, translated
from ..._describe.spans import Span
from ..._plan.graph.graph import Graph
from ..._plan.graph.node import HOST, Node
from ..aio.workers import Workers
from ..work.base import StagedWork
from .failure import Failures
from .ledger import Ledger
from .op import SUBMITTED, HostStep, Op, new_host_step


class HostSteps:
    def __init__(
        self,
        graph: Graph,
        ledger: Ledger,
        failures: Failures,
        workers: Workers,
        enter: Callable[..., None],
    ) -> None:
        """`enter` calls a function with its arguments, as a step of the engine."""
        self._graph = graph
        self._ledger = ledger
        self._failures = failures
        self._workers = workers
        self._enter = enter

    def add_before(self, op: Op, work: StagedWork) -> None:
        """It follows earlier copies back to what it reads, and `op` is about to follow it."""
        if self._has_run_at_once(work):
            return
        step = op.step_before = new_host_step(op, work.inputs)
        step.needs = work.needed_inputs
        self._graph.add(step)
        op.after = (*op.after, step)

    def _has_run_at_once(self, work: StagedWork) -> bool:
        """Most steps have nothing to wait for, and are over too soon to need a node."""
        graph = self._graph
        for span in work.inputs:
            if graph.hazards.has_writer(span.start, span.end):
                return False
        if graph.spoils.count and graph.spoils.find(work.needed_inputs, graph.serial + 1):
            return False
        try:
            if not work.before(False):
                return False
        except Exception:  # it will raise again as a step, which fails its op
            return False
        work.drop_snapshots()
        return True

    def add_gate(self, op: Op, spans: Sequence[Span], follows_after: bool) -> None:
        """A step that does nothing, so that `op` waits for earlier work to finish."""
        step = op.step_before = new_host_step(op, spans)
        step.needs, step.after = (), op.after if follows_after else ()
        self._graph.add(step)
        op.after = (*op.after, step)

    def add_after(self, op: Op, work: StagedWork) -> None:
        if work.outputs:
            step = op.step_after = new_host_step(op, work.outputs)
            step.after = (op,)
            self._graph.add(step)

    def start(self, step: Node) -> None:
        assert isinstance(step, HostStep)
        op, work = step.op, step.op.work
        if step.kind != HOST:  # it was killed while it waited in the list
            return
        if op.is_abandoned():
            self._failures.abandon(op)
            return
        if step is op.step_before and (cause := self._graph.blame(step)) is not None:
            self._failures.fail_dependent(op, cause)
            return

        if not isinstance(work, StagedWork):  # a gate
            self._graph.complete(step)
            return
        run = work.before if step is op.step_before else work.after
        self._graph.start(step)
        error = None
        try:
            if not run(False):
                self._workers.start(partial(run, True), partial(self._returned, step))
                return
        except Exception as raised:
            error = translated(raised)
        self._end(step, error)

    def _returned(self, step: HostStep, _: object, error: GpuSchedError | None) -> None:
        self._enter(self._end, step, error)

    def _end(self, step: HostStep, error: GpuSchedError | None) -> None:
        op, work = step.op, step.op.work
        if error is not None:
            self._failures.fail(op, error)
        self._graph.complete(step)
        if step is not op.step_before:
            return

        assert isinstance(work, StagedWork)
        work.drop_snapshots()
        if op.is_settled():  # it died while this step ran
            self._ledger.let_go(op)
        elif op.audience == SUBMITTED and op.caller is not None:
            op.caller.wake()  # `submit` returns once the inputs have been read
