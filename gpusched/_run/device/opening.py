"""Opening a backend's device with its streams and pump, and undoing that. All of it blocks."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import ExitStack

from ..._describe.errors import BackendUnavailable, ValidationError, renewed
from ..._plan.dispatch.streams import PRIORITIES, cuda_priority
from ...backend import Backend, Capability, Pump
from .. import process
from ..options import Settings
from ..plugins.choice import Chosen, Plugins
from .threaded_pump import ThreadedPump

_used_backends: weakref.WeakSet[Backend] = weakref.WeakSet()


class OpenDevice:
    def __init__(
        self,
        request: str | Backend | None,
        extra_plugins: Sequence[object],
        requires: frozenset[Capability],
        settings: Settings,
    ) -> None:
        plugins = Plugins(extra_plugins)
        needs = {capability: f'requires="{capability}"' for capability in requires}
        if settings.timing:
            needs[Capability.TIMING] = "timing=True"
        if settings.sync_policy is not None:
            needs[Capability.SYNC_POLICY] = "sync_policy"

        backend = request if isinstance(request, Backend) else plugins.choose(request, requires)
        for capability, what in needs.items():
            if capability not in backend.capabilities:
                raise plugins.unsupported(backend.name, capability, what)
        _check_usable(backend, settings.device)

        with ExitStack() as undo:
            try:
                self.chosen = Chosen(backend, backend.open(settings.device), plugins)
                undo.callback(backend.close)
            finally:  # after a fault, opening fails too, and the fault explains that better
                if (fault := process.fault_in(backend.fault_domain)) is not None:
                    raise renewed(fault)
            self._streams: list[int] = []
            undo.callback(self._destroy_streams)
            with backend.attached():
                self.streams = [
                    [self._stream(priority, settings) for _ in range(settings.streams)]
                    for priority in PRIORITIES
                ]
                self.import_stream = self._stream(0, settings)  # DLPack exporters wait on it
                own_pump = backend.create_pump(timing=settings.timing)
            self.pump: Pump = own_pump or ThreadedPump(backend, timing=settings.timing)
            self._undo = undo.pop_all()

    def _stream(self, priority: int, settings: Settings) -> int:
        stream = self.chosen.backend.create_stream(cuda_priority(priority), settings.sync_policy)
        self._streams.append(stream)
        return stream

    def _destroy_streams(self) -> None:
        backend = self.chosen.backend
        with backend.attached():
            for stream in self._streams:
                backend.destroy_stream(stream)

    def close(self) -> None:
        self.pump.close()
        self._undo.close()


def _check_usable(backend: Backend, index: int) -> None:
    if backend in _used_backends:
        raise ValidationError("A backend instance serves one scheduler. Make a new one.")
    devices = backend.devices()
    if index >= len(devices):
        listed = ", ".join(f"{n} ({device.name})" for n, device in enumerate(devices)) or "none"
        raise BackendUnavailable(
            f"There is no device {index}. The {backend.name} backend has: {listed}."
        )
    _used_backends.add(backend)
