import threading
from importlib.util import find_spec

import pytest

from cpu_and_gpu import *  # noqa: F403

collect_ignore_glob = [] if find_spec("triton") else ["*.py"]


@pytest.fixture
def compiles(monkeypatch):
    """Triton's own record of each compile, whether or not its disk cache had the answer."""
    import triton

    seen = []

    def listen(*, src, **_):
        seen.append((src, threading.current_thread()))

    monkeypatch.setattr(triton.knobs.compilation, "listener", listen)
    return seen
