"""A thread's way to one open scheduler."""

from __future__ import annotations

from typing import Any

from .._guard.caller import Caller
from .._run.aio.affinity import check_outside_calls
from .._run.scheduler import Scheduler
from .bridge import Bridge
from .request import Request, Routine


class Connection:
    def __init__(self, scheduler: Scheduler) -> None:
        session = scheduler._session
        self.scheduler = scheduler
        self.bridge = Bridge(session.loop)
        self._place = session.place
        session.client.run_on_loop = self.run  # so that threads can export its arrays

    def run(self, routine: Routine, *, is_call: bool = False) -> Any:
        """Run it on the loop as this thread would have: with its current streams and modes."""
        request = Request(routine)
        del routine  # or the traceback of an error would keep its arguments
        try:
            self.check_thread()
            place = self._place
            request.caller = Caller(place.device, is_foreign=False, for_call=is_call)
            return self.bridge.run(request)
        finally:
            request.forget()

    def check_thread(self) -> None:
        check_outside_calls(self._place)
        self.bridge.check_thread()
