"""From a `Module` to an image: the one compile path, so that all backends run the same bits."""

from .logs import parse_log
from .pipeline import build
from .records import Build, Entry, Target

__all__ = ["Build", "Entry", "Target", "build", "parse_log"]
