"""From a `Module` to an image: the one compile path, so that all backends run the same bits."""

from .logs import parse_log
from .pipeline import build
from .records import Build, Entry, Target
from .variables import element_type

__all__ = ["Build", "Entry", "Target", "build", "element_type", "parse_log"]
