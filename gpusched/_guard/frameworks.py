"""Telling a framework's objects without importing it."""

from .adapters.base import is_a, loaded

__all__ = ["is_a", "loaded"]
