"""The batcher that a blocking scheduler gives."""

from __future__ import annotations

import functools
from typing import Any

from .._run.batching.batcher import Batcher
from .connection import Connection


class BlockingBatcher:
    """Any number of threads may call it, each with its own items, and are merged as tasks are."""

    def __init__(self, batcher: Batcher, connection: Connection) -> None:
        self._batcher = batcher
        self._connection = connection

    def __call__(self, *items: object, **options: Any) -> Any:
        """Return this request's row of the function's results. It takes a `Batcher`'s keywords."""
        try:
            return self._connection.run(
                functools.partial(self._batcher, *items, **options), is_call=True
            )
        finally:
            del items  # or the traceback of an error would keep them

    def __repr__(self) -> str:
        return repr(self._batcher)
