"""The tests that every backend must pass. They are all synchronous, so they need no plugin."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from .capabilities import CapabilityTests
from .code import CodeTests
from .faults import FaultTests
from .memory import MemoryTests
from .ordering import EventTests, OrderingTests
from .rig import Factory, Rig, open_rig
from .teardown import TeardownTests


class BackendConformance(
    CodeTests, MemoryTests, OrderingTests, EventTests, CapabilityTests, FaultTests, TeardownTests
):
    """Subclass this under a name that starts with `Test`, and override `backend_factory`."""

    @pytest.fixture
    def backend_factory(self) -> Factory:
        """A picklable callable that returns a fresh backend, or the name of an offered one."""
        pytest.fail(
            f"{type(self).__name__} must define the fixture backend_factory. It returns a "
            "picklable callable that makes a fresh Backend, or the name of an installed backend.",
            pytrace=False,
        )

    @pytest.fixture
    def rig(self, backend_factory: Factory) -> Iterator[Rig]:
        with open_rig(backend_factory) as opened:
            yield opened
