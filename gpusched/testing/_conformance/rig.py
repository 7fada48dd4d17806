"""Driving a backend by hand, with no scheduler in between."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

from ..._describe.info import DeviceInfo, Dim3
from ..._run.plugins.choice import Plugins
from ...backend import Backend, Image, LaunchSpec
from . import kernels

Factory = Callable[[], Backend] | str

PATIENCE = 20.0
"""Seconds after which something that should have happened is taken never to."""
A_WHILE = 0.05
"""Seconds in which something that must not happen yet gets its chance."""
WORDS = 300
BLOCK = 128
ONE = (1, 1, 1)


def create(factory: Factory) -> Backend:
    if isinstance(factory, str):
        return Plugins().choose(factory, frozenset())
    backend = factory() if callable(factory) else None
    if not isinstance(backend, Backend):
        pytest.fail(
            f"backend_factory gave {factory!r}. It must give a callable that makes a fresh "
            "Backend, such as its class, or the name of an installed backend.",
            pytrace=False,
        )
    return backend


def eventually(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"Waited {PATIENCE:g} s in vain for {what}."
        time.sleep(0.0005)


def view(address: int, words: int) -> NDArray[np.uint32]:
    """Pinned memory, as an array."""
    return np.ctypeslib.as_array((ctypes.c_uint32 * words).from_address(address))


class Gate:
    """A kernel that runs until it is opened, so that no test depends on how fast a device is.

    While it is shut, load, allocate and free nothing: on a GPU those wait for running kernels.
    """

    def __init__(self, address: int) -> None:
        self.arguments = address, int(2 * PATIENCE * 1e9)
        self._flags = view(address, 2)
        self._flags[:] = 0

    def open(self) -> None:
        self._flags[0] = 1

    @property
    def has_started(self) -> bool:
        return bool(self._flags[1])

    @property
    def has_ended(self) -> bool:
        return bool(self._flags[1] == 2)


class Rig:
    """An open, attached backend with the suite's kernels, two streams and a gate."""

    def __init__(self, backend: Backend, device: DeviceInfo) -> None:
        self.backend = backend
        self.device = device
        self.undo = ExitStack()
        self._streams: list[int] = []
        self.module, _ = backend.load_module(Image("ptx", kernels.PTX.encode()))
        self.undo.callback(backend.unload_module, self.module)
        self.functions = {
            name: backend.find_function(self.module, f"conformance_{name}")[0]
            for name in kernels.LAYOUTS
        }
        self.first, self.second = self.stream(), self.stream()
        self._progress = self.event()
        self._gate = Gate(self.allocate(8, host=True))

    # Things that last until the end of the test

    def stream(self, priority: int = 0, sync_policy: str | None = None) -> int:
        self._streams.append(stream := self.backend.create_stream(priority, sync_policy))
        self.undo.callback(self.backend.destroy_stream, stream)
        return stream

    def event(self, *, timing: bool = False) -> int:
        event = self.backend.create_event(timing=timing)
        self.undo.callback(self.backend.destroy_event, event)
        return event

    def allocate(self, nbytes: int, *, host: bool = False) -> int:
        address = self.backend.allocate(nbytes, host=host)
        self.undo.callback(self.backend.free, address, host=host)
        return address

    def pinned(self, values: NDArray[np.uint32]) -> int:
        address = self.allocate(values.nbytes, host=True)
        view(address, values.size)[:] = values
        return address

    def upload(self, values: NDArray[np.uint32]) -> int:
        address = self.allocate(values.nbytes)
        self.backend.copy(self.first, address, self.pinned(values), values.nbytes)
        self.finish(self.first)
        return address

    def download(self, address: int, words: int = WORDS) -> NDArray[np.uint32]:
        """Read device memory, after whatever is queued on the first stream."""
        landing = self.allocate(4 * words, host=True)
        self.backend.copy(self.first, landing, address, 4 * words)
        self.finish(self.first)
        return view(landing, words).copy()

    # Work

    def plan(self, name: str, grid: Dim3 = ONE, block: Dim3 = ONE, shared_bytes: int = 0) -> Any:
        spec = LaunchSpec(grid, block, shared_bytes, kernels.LAYOUTS[name])
        return self.backend.prepare(self.functions[name], spec)

    def launch(self, stream: int, name: str, *values: int, plan: Any = None) -> None:
        self.backend.launch(stream, plan or self.plan(name), packed(name, *values))

    def mix_plan(self) -> Any:
        return self.plan("mix", (-(-WORDS // BLOCK), 1, 1), (BLOCK, 1, 1))

    def mix(self, stream: int, target: int, source: int, salt: int) -> None:
        self.launch(stream, "mix", target, source, salt, WORDS, plan=self.mix_plan())

    def finish(self, stream: int) -> None:
        self.backend.record(stream, self._progress)
        self.complete(self._progress)

    def complete(self, event: int) -> None:
        eventually(lambda: self.backend.query(event), "an event to complete")

    def finish_all(self) -> None:
        for stream in self._streams:
            self.finish(stream)

    @contextmanager
    def blocked(self, stream: int) -> Iterator[Gate]:
        """Keep `stream` busy with one kernel until the end of the block."""
        self._warm_up()
        gate = self._gate = Gate(self._gate.arguments[0])
        try:
            self.launch(stream, "gate", *gate.arguments)
            eventually(lambda: gate.has_started, "a kernel to start")
            assert not gate.has_ended, "`launch` must return without waiting for its kernel."
            yield gate
            assert not gate.has_ended, "A call waited for a running kernel instead of queueing."
        finally:
            gate.open()
            if gate.has_started:
                eventually(lambda: gate.has_ended, "a kernel to end")

    def _warm_up(self) -> None:
        """A backend may load code on first use, and that could wait for the gate."""
        scratch = self.allocate(4 * WORDS + 4)
        self.backend.zero(self.first, scratch, 4 * WORDS)
        self.backend.copy(self.first, scratch + 4 * WORDS, scratch, 4)
        self.mix(self.first, scratch, scratch, 0)
        self.finish_all()


@contextmanager
def open_rig(factory: Factory) -> Iterator[Rig]:
    backend = create(factory)
    device = backend.open(0)
    try:
        with backend.attached():
            rig = Rig(backend, device)
            yield rig
            rig.finish_all()
            # Not after an error: leaking is better than freeing under a kernel.
            rig.undo.close()
    finally:
        backend.close()


def packed(name: str, *values: int) -> bytes:
    """A kernel's arguments, each given as its bits."""
    arguments = b""
    for (offset, size), value in zip(kernels.LAYOUTS[name], values, strict=True):
        arguments = arguments.ljust(offset, b"\0") + value.to_bytes(size, "little")
    return arguments


def noise(seed: int, words: int = WORDS) -> NDArray[np.uint32]:
    return np.random.default_rng(seed).integers(0, 2**32, words, np.uint32)
