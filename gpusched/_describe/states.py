"""How far a launch has come."""

from enum import StrEnum, auto


class LaunchState(StrEnum):
    QUEUED = auto()
    RUNNING = auto()  # handed over, and so past cancelling
    DONE = auto()
    FAILED = auto()
    CANCELLED = auto()
