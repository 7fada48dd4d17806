"""What a node must wait for on the device: one job on each of a few streams."""

from __future__ import annotations

from typing import Any


class Wait:
    """The last job on one stream that must be waited for, linked to that of another stream."""

    __slots__ = ("next", "stream", "ticket")

    stream: Any  # the graph only compares streams, so it need not know what they are
    ticket: int
    next: Wait | None


def with_wait(first: Wait | None, stream: object, ticket: int) -> Wait | None:
    """Add a job to the list that starts at `first`, and return the list's start."""
    wait = first
    while wait is not None:
        if wait.stream is stream:
            wait.ticket = max(wait.ticket, ticket)
            return first
        wait = wait.next
    wait = Wait.__new__(Wait)
    wait.stream = stream
    wait.ticket = ticket
    wait.next = first
    return wait
