"""Moved to `aio.loops`."""

from .aio.loops import current_loop

__all__ = ["current_loop"]
