"""What each PTX instruction means. Importing a module here adds its rows to the table."""

from . import compare, control, convert, floats, integers, memory, warps
from .table import translate

__all__ = ["compare", "control", "convert", "floats", "integers", "memory", "translate", "warps"]
