"""pytest fixtures. Enable them with `pytest_plugins = ["gpusched.testing.fixtures"]`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from importlib.util import find_spec
from typing import Any

import pytest

from .._run.scheduler import Scheduler
from ._scripted import ScriptedBackend

__all__ = ["scheduler", "scheduler_options", "scripted_backend"]

_HAS_PYTEST_ASYNCIO = find_spec("pytest_asyncio") is not None


@pytest.fixture
def scripted_backend() -> ScriptedBackend:
    """A fresh `ScriptedBackend`: the one behind `scheduler`, unless its options name another."""
    return ScriptedBackend()


@pytest.fixture
def scheduler_options() -> Mapping[str, Any]:
    """Keyword arguments for `scheduler`. Override this to set limits or to name a backend."""
    return {}


@pytest.fixture
def scheduler(
    request: pytest.FixtureRequest,
    scripted_backend: ScriptedBackend,
    scheduler_options: Mapping[str, Any],  # named here so that pytest can parametrize it
) -> Scheduler:
    """An open scheduler on the test's own event loop, under anyio's plugin or pytest-asyncio."""
    marker = request.node.get_closest_marker("asyncio")
    if marker is not None and _HAS_PYTEST_ASYNCIO:
        scope = marker.kwargs.get("loop_scope")
        scope = scope or request.config.getini("asyncio_default_test_loop_scope")
        name = f"_gpusched_on_asyncio_{scope}"
    elif "anyio_backend" in request.fixturenames:
        name = "_gpusched_on_anyio"
    else:
        pytest.fail(
            "The scheduler fixture needs an event loop. Make the test async, and mark it with "
            "pytest.mark.anyio or pytest.mark.asyncio.",
            pytrace=False,
        )
    opened: Scheduler = request.getfixturevalue(name)
    return opened


def _opener() -> Any:
    """A function of its own for each fixture, since pytest-asyncio marks the one it is given."""

    async def open_scheduler(
        scripted_backend: ScriptedBackend, scheduler_options: Mapping[str, Any]
    ) -> AsyncIterator[Scheduler]:
        async with Scheduler(**{"backend": scripted_backend, **scheduler_options}) as opened:
            yield opened
            # A test that failed half way may have left work held, and closing would wait for it.
            scripted_backend.release()
            await opened.aclose(grace=1)

    return open_scheduler


_gpusched_on_anyio = pytest.fixture(_opener())

if _HAS_PYTEST_ASYNCIO:
    import pytest_asyncio

    # A scheduler belongs to one loop, and pytest-asyncio has one for each scope.
    _gpusched_on_asyncio_function = pytest_asyncio.fixture(_opener(), loop_scope="function")
    _gpusched_on_asyncio_class = pytest_asyncio.fixture(_opener(), loop_scope="class")
    _gpusched_on_asyncio_module = pytest_asyncio.fixture(_opener(), loop_scope="module")
    _gpusched_on_asyncio_package = pytest_asyncio.fixture(_opener(), loop_scope="package")
    _gpusched_on_asyncio_session = pytest_asyncio.fixture(_opener(), loop_scope="session")
