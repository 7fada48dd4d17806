"""A request's way in and out, as its caller's task sees them. None of these steps waits."""

from __future__ import annotations

from collections.abc import Hashable
from time import perf_counter
from typing import Any

from ..aio.loops import Loop
from ..submit.admission import Admission
from ..work.base import Work
from .items import ItemReader
from .merger import Merger
from .request import Request, new_request


class Intake:
    """After `begin`, a request must end in `row` or in `abandon`."""

    def __init__(
        self, name: str, admission: Admission, reader: ItemReader, merger: Merger, loop: Loop
    ) -> None:
        self._admission = admission
        self._reader = reader
        self._merger = merger
        self._new_waiter = loop.new_waiter
        self._no_work = Work()  # a submission that has this has nothing left to compose
        self._no_work.init_work(name, (), ())

    def begin(
        self,
        items: tuple[Any, ...],
        priority: Any,
        tenant: Hashable,
        queue_timeout: Any,
        finish_within: Any,
        after: Any,
        stream: object,
    ) -> Request:
        request = None
        try:
            submission = self._admission.begin_empty(
                priority, tenant, queue_timeout, finish_within, after, stream
            )
            submission.work = self._no_work
            request = new_request(submission, self._new_waiter(), perf_counter())
            self._reader.read(request, items)
        except BaseException as error:
            items = ()  # or the traceback would keep them
            if request is not None:
                self.abandon(request, error)
            raise
        return request

    def admit(self, request: Request) -> bool:
        """False if an item must be copied first, or the queue is full."""
        if request.uncopied or not self._admission.take_place(request.submission):
            return False
        self._merger.admit(request)
        return True

    def row(self, request: Request) -> object:
        row, error = request.row, request.error
        request.row = request.error = None
        if error is None:
            return row
        try:
            raise error
        finally:
            error = None  # the traceback has this frame

    def abandon(self, request: Request, error: BaseException) -> None:
        """Its caller is leaving with `error`."""
        if request.is_admitted:
            self._merger.drop(request, None, "cancelled")
        else:
            request.end(None, None)
            self._admission.abandon(request.submission, error)
        request.row = request.error = None
