"""Giving a batch to the engine, and its rows or its error to its requests."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from ..._describe.errors import (
    DependencyFailed,
    DeviceFault,
    GpuSchedError,
    LaunchCancelled,
    QueueTimeout,
    SchedulerClosed,
    renewed,
)
from ..aio.workers import Workers
from ..engine.engine import Engine
from ..engine.op import AWAITED, Merged
from ..work.base import Work
from .batch import MergedBatch
from .groups import Group
from .ledger import RequestLedger
from .replaying import BatchReplay
from .request import Request
from .runner import Runner

_NEVER_RAN = DependencyFailed, LaunchCancelled, QueueTimeout, SchedulerClosed


class Flights:
    def __init__(
        self,
        runner: Runner,
        ledger: RequestLedger,
        engine: Engine,
        workers: Workers,
        on_landed: Callable[[MergedBatch], object],
        timeout_of: Callable[[Request], QueueTimeout],
    ) -> None:
        """`on_landed` is called inside the engine's steps. It must see to `failed` outside them."""
        self._runner = runner
        self._ledger = ledger
        self._engine = engine
        self._workers = workers
        self._on_landed = on_landed
        self._timeout_of = timeout_of
        self._is_observed = engine.reporter.is_observed
        self.failed: list[MergedBatch] = []
        self.refusal: GpuSchedError | None = None

    def send(self, group: Group, requests: list[Request], now: float) -> None:
        batch = MergedBatch(group, requests, self._settled)
        try:
            work = self._runner.work_for(batch)
        except GpuSchedError as error:  # such as for an array of `touches` that has been released
            batch.let_go()
            self._fail_all(batch, error)
            return

        group.flights += 1
        group.lane.flights += 1
        group.lane.free_at = max(group.lane.free_at, now) + group.seconds
        self._ledger.take_off(batch, now)
        if isinstance(work, BatchReplay) and not work.prepare(False):
            self._workers.start(partial(work.prepare, True), partial(self._prepared, batch, work))
        else:
            self._admit(batch, work)

    def _prepared(
        self, batch: MergedBatch, work: Work, _: object, error: GpuSchedError | None
    ) -> None:
        error = error or self.refusal
        if error is None and batch.wanted:
            self._admit(batch, work)
            return
        work.let_go()
        self._ledger.turn_back(batch)
        batch.error = error or LaunchCancelled("Every request has left.")
        batch.wake()

    def _admit(self, batch: MergedBatch, work: Work) -> None:
        leader, finish_by = batch.leader.submission, self._finish_by(batch.requests)
        batch.op = self._engine.admit(
            work,
            leader.priority,
            leader.tenant,
            leader.account,
            (),
            finish_by or None,
            AWAITED,
            batch,
            finish_by,
        )
        if batch.is_replay:
            batch.results.cut_early()  # while the device works

    def _finish_by(self, requests: list[Request]) -> float:
        """When no row would be of any use, or 0 for never."""
        latest = 0.0
        for request in requests:
            if not request.submission.finish_by:
                return 0.0
            latest = max(latest, request.submission.finish_by)
        return latest

    def note_dropped(self, batch: MergedBatch, outcome: str) -> None:
        """One of its requests has ended early."""
        batch.wanted -= 1
        if batch.started_at or batch.is_done:
            return
        if batch.wanted or outcome != "cancelled":  # the op is counted as cancelled itself
            self._engine.reporter.count(outcome)
        if not batch.wanted and batch.op is not None:
            self._engine.cancel(batch.op)

    def _settled(self, batch: MergedBatch) -> None:
        group, lane, op, now = batch.group, batch.group.lane, batch.op, perf_counter()
        group.flights -= 1
        lane.flights -= 1
        lane.free_at = min(lane.free_at, now + lane.flights * group.seconds)
        if self._is_observed and op is not None and batch.started_at:
            op.merged = _record(batch)
        for request in batch.overdue:
            if not request.is_over:
                self._engine.reporter.count("timed_out")
                request.end(None, self._timeout_of(request))

        if op is None or op.failure is not None:
            self.failed.append(batch)
        else:
            if batch.is_typical:
                began = max(batch.started_at, lane.ended_at)
                group.learn(batch.size, now - batch.started_at, now - began)
            group.is_replayed = batch.is_replay
            self._ledger.land(batch, True)
            self._deliver(batch)
        lane.ended_at = now
        self._on_landed(batch)

    def _deliver(self, batch: MergedBatch) -> None:
        try:
            rows = batch.results.cut() if batch.ran else []
        except Exception as error:
            self._fail_all(batch, error)
            return
        for index, request in enumerate(batch.ran):
            request.end(rows[index], None)
        for request in batch.requests:
            request.end(None, None)  # any that is left was cancelled before it could run
            self._ledger.close(request)
        self._forget(batch)

    def recover(self, batch: MergedBatch) -> None:
        """Run a failed batch again in halves, until each error is down to one request."""
        error: Any = batch.error if batch.op is None else self._engine.error_of(batch.op)
        self._ledger.land(batch, False)
        if len(batch.ran) == 1 or self._engine.is_halted or _is_everyones(batch, error):
            self._fail_all(batch, error)
        elif self.refusal is not None:
            self._fail_all(batch, self.refusal)
        else:
            self._run_in_halves(batch)

    def _run_in_halves(self, batch: MergedBatch) -> None:
        wanted = []
        for request in batch.requests:
            if request.is_wanted():
                if batch.started_at:  # in time, so a neighbour's failure must not make it late
                    request.expires_at = 0.0
                wanted.append(request)
            else:
                request.end(None, None)
                self._ledger.close(request)
        self._forget(batch)
        middle = len(wanted) // 2
        for half in wanted[:middle], wanted[middle:]:
            if half:
                self.send(batch.group, half, perf_counter())

    def _fail_all(self, batch: MergedBatch, error: BaseException) -> None:
        is_shared = len(batch.ran) > 1 and isinstance(error, GpuSchedError)
        for request in batch.requests:
            request.end(None, renewed(error) if is_shared else error)  # type: ignore[arg-type]
            self._ledger.close(request)
        self._forget(batch)

    def _forget(self, batch: MergedBatch) -> None:
        """The hazards may hold its op for a long time, and so may a call's thread."""
        if batch.op is not None:
            batch.op.set_caller(None)
            batch.op.drop_result()
        batch.op = batch.results = batch.error = None


def _is_everyones(batch: MergedBatch, error: BaseException) -> bool:
    """Whether no request can be to blame, so that running any of them again would be wrong."""
    if isinstance(error, DeviceFault) or not isinstance(error, Exception):
        return True
    return not batch.started_at and isinstance(error, _NEVER_RAN)


def _record(batch: MergedBatch) -> Merged:
    tenants = [request.submission.tenant for request in batch.ran]
    waits = [batch.started_at - request.arrived_at for request in batch.ran]
    return tuple(tenants), tuple(waits), batch.size - len(batch.ran)
