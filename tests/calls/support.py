import threading

import anyio
import pytest

import gpusched
from gpusched.backend import Capability
from run.support import Device, add


class StreamedDevice(Device):
    """Like a GPU's backend: a call's work is left on its stream, and waited for there."""

    runs_calls = True

    def __init__(self):
        super().__init__(capabilities=[Capability.GPU])


streamed = pytest.mark.parametrize("device", [StreamedDevice], indirect=True, ids=["on a stream"])
on_the_host = pytest.mark.parametrize("device", [Device], indirect=True, ids=["on the host"])


class Gate:
    def __init__(self):
        self._entered, self._opened = threading.Event(), threading.Event()

    def __call__(self, *args):
        self._entered.set()
        assert self._opened.wait(30)

    async def entered(self):
        assert await anyio.to_thread.run_sync(self._entered.wait, 10)

    def open(self):
        self._opened.set()


def adding(amount):
    def add_in_call(x):
        gpusched.current_stream().launch(add, x, amount, grid=len(x))

    return add_in_call
