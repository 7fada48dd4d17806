"""For testing a service without a GPU, and for testing a backend."""

from ._scripted import ScriptedBackend, Work, stub_kernel

__all__ = ["ScriptedBackend", "Work", "stub_kernel"]
