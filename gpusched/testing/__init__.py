"""For testing a service without a GPU, and for testing a backend. See docs/testing.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._faulty import FaultyBackend
from ._scripted import ScriptedBackend, Work, stub_kernel

if TYPE_CHECKING:
    from ._conformance import BackendConformance

__all__ = ["BackendConformance", "FaultyBackend", "ScriptedBackend", "Work", "stub_kernel"]


def __getattr__(name: str) -> type[BackendConformance]:
    """Import the conformance suite on demand, since nothing else here needs pytest."""
    if name != "BackendConformance":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        import pytest
    except ImportError as error:
        raise ImportError("BackendConformance needs pytest. Run `pip install pytest`.") from error

    pytest.register_assert_rewrite(f"{__name__}._conformance")
    from ._conformance import BackendConformance

    globals()[name] = BackendConformance
    return BackendConformance
