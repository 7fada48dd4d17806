"""Long stretches of Python that do not keep the event loop waiting."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def politely(items: Iterable[T], *, every: int) -> Iterator[T]:
    """Iterate, and offer the GIL after `every` items: choose about half a millisecond's worth.

    A busy thread otherwise keeps it for 5 ms each time that the loop returns from a system call.
    """
    for count, item in enumerate(items, 1):
        if count % every == 0:
            time.sleep(1e-6)
        yield item
