"""Why a node did not run, and whether anybody knows."""

from __future__ import annotations

import sys

from ..._describe.errors import GpuSchedError


class Failure:
    __slots__ = ("cause", "error", "name", "told_at")

    def __init__(self, name: str, error: GpuSchedError, cause: Failure | None = None) -> None:
        self.name = name
        self.error = error
        # Always the first failure, so that a long chain of dependents is not a long chain here.
        self.cause: Failure | None = cause and cause.first
        self.told_at = sys.maxsize

    @property
    def first(self) -> Failure:
        return self.cause or self

    @property
    def is_told(self) -> bool:
        return self.told_at != sys.maxsize

    def tell(self, serial: int) -> None:
        """Someone has been given the error, so work admitted after `serial` may go ahead."""
        self.told_at = min(self.told_at, serial)
        if self.cause is not None:
            self.cause.tell(serial)

    def stops(self, serial: int) -> bool:
        return serial <= self.told_at
