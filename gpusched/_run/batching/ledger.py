"""The requests that a batcher has admitted, and what each has taken of its scheduler."""

from __future__ import annotations

from ..._plan.dispatch.dispatcher import Dispatcher
from ..._plan.fairness.accounts import Account
from ..aio.future import Future
from ..aio.loops import Loop
from ..engine.engine import Engine
from .batch import MergedBatch
from .request import Request


class RequestLedger:
    """A request has its place in the queue until it is in a batch, and its account until `close`.

    Nothing here enters the engine, so it can all be done inside one of the engine's steps.
    """

    def __init__(self, engine: Engine, dispatcher: Dispatcher, loop: Loop) -> None:
        self._engine = engine
        self._dispatcher = dispatcher
        self._capacity = engine.capacity
        self._accounts = engine.accounts
        self._loop = loop
        self._serial = 0
        self.drains: list[tuple[int, Future[None]]] = []
        self.live: dict[Request, int] = {}  # in the order of admission

    def open(self, request: Request) -> None:
        self._serial += 1
        self.live[request] = self._serial

    def leave_queue(self, request: Request) -> None:
        submission = request.submission
        if submission.has_place:
            submission.has_place = False
            self._capacity.leave(submission.account)

    def close(self, request: Request) -> None:
        self.leave_queue(request)
        submission = request.submission
        self._capacity.free_staging(submission.staged_bytes)
        self._accounts.close(submission.account)
        submission.empty()
        request.group = request.batch = request.gate = None
        del self.live[request]
        while self.drains and self._has_passed(self.drains[0][0]):
            self.drains.pop(0)[1].finish()

    def drained(self) -> Future[None]:
        """Done when every request that has been admitted so far is closed."""
        future: Future[None] = Future(self._loop)
        if self.live and not self._engine.is_halted:
            self.drains.append((self._serial, future))
        else:
            future.finish()
        return future

    def _has_passed(self, serial: int) -> bool:
        return not self.live or next(iter(self.live.values())) > serial

    # Tenants. The engine counts a batch's op for its leader's tenant, and this does the other rows.

    def take_off(self, batch: MergedBatch, now: float) -> None:
        accounts: dict[Account, Request] = {}
        for request in batch.requests:
            accounts.setdefault(request.submission.account, request)
        if len(accounts) > 1:
            first = self._dispatcher.first_in_turn(list(accounts), batch.leader.submission.priority)
            batch.leader = accounts[first]

        for request in batch.requests:
            account = request.submission.account
            if request.submission.has_place:
                account.queue_time += now - request.arrived_at
            self.leave_queue(request)
            if request is not batch.leader:
                account.in_flight += 1
        account = batch.leader.submission.account
        account.users += 1
        self._capacity.readmit(account)

    def turn_back(self, batch: MergedBatch) -> None:
        """It will have no op after all."""
        account = batch.leader.submission.account
        self._capacity.leave(account)
        self._accounts.close(account)

    def land(self, batch: MergedBatch, is_done: bool) -> None:
        payer = batch.leader.submission.account
        for request in batch.requests:
            if request is not batch.leader:
                request.submission.account.in_flight -= 1

        rows: dict[Account, int] = {}
        for request in batch.ran:
            account = request.submission.account
            if is_done and request is not batch.leader:
                account.done += 1
            if account is not payer:
                rows[account] = rows.get(account, 0) + 1
        if rows and batch.op is not None and batch.op.charged > 0:
            price = batch.op.charged / len(batch.ran)  # so padding is paid for by all alike
            for account, count in rows.items():
                self._dispatcher.move_charge(payer, account, batch.op.priority, price * count)
