"""Which thread a call runs on, and the calls that wait for one."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

from ..._plan.dispatch.dispatcher import Dispatcher
from ..._plan.dispatch.estimates import Estimate
from ..._plan.dispatch.streams import PRIORITIES, Stream, cuda_priority, waits
from ..._plan.fairness.accounts import Accounts
from ..._plan.fairness.shares import Shares
from ..calls.thread import CallThread, Outcome
from .op import QUEUED, Op

THREADS = len(PRIORITIES) + 3
"""One for each priority that has streams of its own, and some for those beyond."""
FIRST_STREAM = 1000
"""The index that observers see for the first of their streams, past those of launches."""
MOST_AHEAD = 8
RUN_SECONDS = 0.006
"""The calls that are with a thread, and have not begun, should take no longer than this."""

_LOWEST, _HIGHEST = PRIORITIES[0], PRIORITIES[-1]


class Runner:
    """A call thread, as the engine sees it.

    The calls `ahead` are already with the thread, so that it need not wait for the loop between
    two. They are still queued, and each can be revoked until the thread reaches it.

    Each time that the loop wakes, it takes the GIL from the function that is running. So in a run
    of short, like calls several go ahead, and the loop takes their `outcomes` together.
    """

    def __init__(self, thread: CallThread, priority: int) -> None:
        self.thread = thread
        self.priority = priority
        self.streams: dict[int, Stream] = {}  # by part of the device
        self.running: Op | None = None
        self.ahead: list[Op] = []
        self.outcomes: deque[Outcome] = deque()  # of `running` and those after it, from the thread
        self.is_signalling = False  # the running call waits for the pump, and not yet the thread
        self.cancel_timer: Callable[[], object] | None = None
        self._estimate: Estimate | None = None  # of the last call to return
        self._seconds = 0.0  # that its function took

    def has_room_for(self, op: Op) -> bool:
        if self.running is None:
            return True
        # A wait that is put on the stream now would hold up the rest of the running function.
        if self.is_signalling or waits(op, self.streams.get(op.account.part)):
            return False
        return not self.ahead or self._continues_the_run(op)

    def _continues_the_run(self, op: Op) -> bool:
        estimate, previous = self._estimate, self.ahead[-1]
        if estimate is None or not estimate.is_known or op.account is not previous.account:
            return False
        count = len(self.ahead) + 1
        is_short = count * (self._seconds + estimate.high) <= RUN_SECONDS
        return op.estimate is estimate is previous.estimate and count <= MOST_AHEAD and is_short

    def note_returned(self, op: Op, seconds: float) -> None:
        self._estimate, self._seconds = op.estimate, seconds

    def is_below(self, op: Op) -> bool:
        if self.running is not None and self.running.urgency < op.urgency:
            return True
        for other in self.ahead:  # noqa: SIM110  (it must stay in C)
            if other.urgency < op.urgency:
                return True
        return False

    def has_more_to_do(self) -> bool:
        """On the thread, between two calls: whether another is left after the next."""
        return len(self.ahead) > len(self.outcomes)


class Backlog:
    """The calls of one priority and one part of the device that are ready but for a thread."""

    def __init__(self, accounts: Accounts, priority: int) -> None:
        self.priority = priority
        self.held = Shares(accounts, True)
        self.offered: Op | None = None  # let through, for a thread that has room

    def has_offered_a_peer_of(self, op: Op) -> bool:
        """Whether its tenant has a call that has left this line, and yet to reach a thread."""
        other = self.offered
        return other is not None and other.state is QUEUED and other.account is op.account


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

    def all(self) -> list[Runner]:
        return [runner for runners in self._by_priority.values() for runner in runners]

    def runner_for(self, op: Op) -> Runner:
        """A function may block, so a call goes behind none of lower priority, threads allowing."""
        runners = self._by_priority[_nearest(op.urgency)]
        for runner in runners:
            if not runner.is_below(op):
                return runner
        reserved = len([others for others in self._by_priority.values() if not others])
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
        backlog = self._backlogs.get(key)
        if backlog is None:
            backlog = self._backlogs[key] = Backlog(self._accounts, key[0])
        return backlog

    def _new_runner(self, priority: int) -> Runner:
        thread = self._spare.pop()
        thread.priority = cuda_priority(priority)
        return Runner(thread, priority)


def _nearest(priority: int) -> int:
    return min(max(priority, _LOWEST), _HIGHEST)
