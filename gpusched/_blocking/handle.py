"""The handle that a blocking scheduler gives for a launch."""

from __future__ import annotations

from functools import partial
from typing import Self

import anyio

from .._run import options
from .._run.handle import Launch
from .bridge import LoopEnded
from .connection import Connection


class BlockingLaunch(Launch):
    """A `Launch` that any thread may wait for. A task on its scheduler's loop may await it too."""

    __slots__ = ("_connection", "_launch")

    def __init__(self, launch: Launch, connection: Connection) -> None:
        super().__init__(launch._op, launch._client)
        self._launch = launch
        self._connection = connection

    def __del__(self) -> None:
        """The handle that this one holds logs a failure of which nobody has heard."""

    def wait(self, timeout: float | None = None) -> Self:
        """Return once its results can be read, or raise its error.

        After `timeout` seconds, raise `TimeoutError`. That cancels nothing, and nor does Ctrl-C.
        """
        limit = None if timeout is None else options.seconds(timeout, "timeout")
        try:
            self._connection.check_thread()
            if self.state != "done":
                self._connection.run(partial(self._wait_on_the_loop, limit))
        except LoopEnded:
            if self._is_unfinished():
                raise
        self.result  # noqa: B018  (it raises the error that the loop is no longer there to give)
        return self

    async def _wait_on_the_loop(self, limit: float | None) -> None:
        # Timed here, so that an error never counts as heard by a thread that has stopped waiting.
        with anyio.move_on_after(limit):
            await self._launch
        if self._is_unfinished():
            raise TimeoutError(f"{self.name} is still {self.state} after {limit:g} s.")
        if self.state != "done":
            await self._launch

    def _is_unfinished(self) -> bool:
        return self.state in ("queued", "running")

    def cancel(self) -> bool:
        """Stop it if it is still queued, and return whether this call did."""
        try:
            return bool(self._connection.run(self._launch.cancel))
        except LoopEnded:
            return False

    def hand_off(self, stream: object) -> None:  # type: ignore[override]
        """Make a framework's stream wait for this launch, with no wait for it on the host."""
        self._connection.run(partial(self._launch.hand_off, stream))
