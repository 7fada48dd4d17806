"""The one error that only a pool raises, and giving one error to many callers."""

import copy

from .. import GpuSchedError


class WorkerLost(GpuSchedError):
    """A worker died with the call unanswered, or no worker could be started to take it."""


def renewed(error: GpuSchedError) -> GpuSchedError:
    """A copy to raise, so that no caller's frames gather in another's traceback."""
    twin = copy.copy(error)
    twin.__cause__ = error.__cause__
    return twin
