"""Many GPUs and machines: a Ray actor, with a `Scheduler` in it, for each GPU. See docs/ray.md."""

from ._errors import WorkerLost
from ._pool import Pool

__all__ = ["Pool", "WorkerLost"]
