"""Which thread a call runs on, and the calls that wait for one."""

from __future__ import annotations

from collections.abc import Sequence

from ..._plan.dispatch.dispatcher import Dispatcher
from ..._plan.dispatch.streams import PRIORITIES, Stream, cuda_priority, waits
from ..._plan.fairness.accounts import Accounts
from ..._plan.fairness.shares import Shares
from ..calls.thread import CallThread
from .op import Op

THREADS = len(PRIORITIES) + 3
"""One for each priority that has streams of its own, and some for those beyond."""
FIRST_STREAM = 1000
"""The index that observers see for the first of their streams, past those of launches."""


class Runner:
    """A call thread, as the engine sees it.

    Its `next` call is already with the thread, so that it need not wait for the loop between two.
    That call is still queued, and can be revoked until the thread reaches it.
    """

    def __init__(self, thread: CallThread, priority: int) -> None:
        self.thread = thread
        self.priority = priority
        self.streams: dict[int, Stream] = {}  # by part of the device
        self.running: Op | None = None
        self.next: Op | None = None
        self.is_signalling = False  # the running call waits for the pump, and not yet the thread

    def has_room_for(self, op: Op) -> bool:
        if self.running is None:
            return True
        # A wait that is put on the stream now would hold up the rest of the running function.
        stream = self.streams.get(op.account.part)
        return self.next is None and not self.is_signalling and not waits(op, stream)

    def is_below(self, op: Op) -> bool:
        return any(ahead and ahead.urgency < op.urgency for ahead in (self.running, self.next))

    def drop_next(self) -> None:
        self.next = None


class Backlog:
    """The calls of one priority and one part of the device that are ready but for a thread."""

    def __init__(self, accounts: Accounts) -> None:
        self.held = Shares(accounts, True)
        self.offered: Op | None = None  # let through, for a thread that has room


class Runners:
    def __init__(
        self, threads: Sequence[CallThread], dispatcher: Dispatcher, accounts: Accounts
    ) -> None:
        self._spare = list(threads)
        self._dispatcher = dispatcher
        self._accounts = accounts
        self._by_priority: dict[int, list[Runner]] = {priority: [] for priority in PRIORITIES}
        self._backlogs: dict[tuple[int, int], Backlog] = {}
        self._stream_count = 0

    def runner_for(self, op: Op) -> Runner:
        """A function may block, so a call goes behind none of lower priority, threads allowing."""
        runners = self._by_priority[_nearest(op.urgency)]
        for runner in runners:
            if not runner.is_below(op):
                return runner
        reserved = sum(not others for others in self._by_priority.values())
        if not runners or len(self._spare) > reserved:
            runners.append(self._new_runner(_nearest(op.urgency)))
        return runners[-1]

    def usual_runner_for(self, op: Op) -> Runner:
        runners = self._by_priority[_nearest(op.priority)]
        if not runners:
            runners.append(self._new_runner(_nearest(op.priority)))
        return runners[0]

    def stream_of(self, runner: Runner, op: Op) -> Stream:
        part = op.account.part
        if part not in runner.streams:
            index = FIRST_STREAM + self._stream_count
            runner.streams[part] = self._dispatcher.own_stream(0, runner.priority, index)
            self._stream_count += 1
        return runner.streams[part]

    def backlog_for(self, op: Op) -> Backlog:
        key = _nearest(op.urgency), op.account.part
        if key not in self._backlogs:
            self._backlogs[key] = Backlog(self._accounts)
        return self._backlogs[key]

    def _new_runner(self, priority: int) -> Runner:
        thread = self._spare.pop()
        thread.priority = cuda_priority(priority)
        return Runner(thread, priority)


def _nearest(priority: int) -> int:
    return min(max(priority, PRIORITIES[0]), PRIORITIES[-1])
