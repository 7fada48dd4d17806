import importlib
import sys
import textwrap

import pytest

PRELUDE = """
import gpusched
from gpusched.backend import NoDriver, Observer, Offer, hookimpl
from gpusched.testing import ScriptedBackend
from plugins.fakes import offer
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"  # plugins are found and chosen on a worker thread, whatever the loop


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install a module as pip would, as a distribution of its own with one entry point."""
    modules = []
    monkeypatch.syspath_prepend(tmp_path)

    def install(name, source):
        modules.append(module := f"third_party_{len(modules)}")
        (tmp_path / f"{module}.py").write_text(PRELUDE + textwrap.dedent(source))
        info = tmp_path / f"{module}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[gpusched]\n{name} = {module}\n")
        importlib.invalidate_caches()
        return module

    yield install
    for module in modules:
        sys.modules.pop(module, None)
