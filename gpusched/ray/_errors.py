"""The one error that only a pool raises."""

from .. import GpuSchedError


class WorkerLost(GpuSchedError):
    """A worker died with the call unanswered, or no worker could be started to take it."""
