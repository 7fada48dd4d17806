"""Opening a backend's device with its streams and pump, and undoing that. All of it blocks."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from ..._describe.errors import BackendUnavailable, ValidationError, renewed
from ..._plan.dispatch.streams import PRIORITIES, cuda_priority
from ..._plan.timing.parts import Layout
from ...backend import Backend, Capability, Pump
from ...backend._pump import MeasuringPump
from .. import process
from ..plugins.choice import Chosen, Plugins
from ..settings import Settings
from .layout import create_stream, lay_out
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
                own_pump = backend.create_pump(timing=settings.timing)
                self.pump: Pump = own_pump or ThreadedPump(backend, timing=settings.timing)
                undo.callback(self.pump.close)
                self._lay_out(settings)
            if settings.sync_policy == "spin" and isinstance(self.pump, MeasuringPump):
                self.pump.spin()
            self._undo = undo.pop_all()

    def _lay_out(self, settings: Settings) -> None:
        backend, count = self.chosen.backend, settings.streams
        create = partial(self.create_stream, sync_policy=settings.sync_policy)
        own = [
            share.multiprocessors for share in settings.tenants.values() if share.multiprocessors
        ]
        self.is_timed = backend.runs_in_real_time and isinstance(self.pump, MeasuringPump)
        if own and not self.is_timed:  # only the timed dispatcher keeps parts apart
            Backend.partition(backend, own)
        self.sizes = list(backend.partition(own)) if own else [self.chosen.device.sm_count]
        if self.is_timed:
            self.layouts = lay_out(self.sizes, count, create)
        else:
            streams = [[create(None, priority) for _ in range(count)] for priority in PRIORITIES]
            self.layouts = [Layout(1.0, streams, 0)]
        self.import_stream = create(None, 0)  # DLPack exporters wait on it

    def create_stream(self, partition: int | None, priority: int, sync_policy: str | None) -> int:
        stream = create_stream(self.chosen.backend, partition, cuda_priority(priority), sync_policy)
        self._streams.append(stream)
        return stream

    def _destroy_streams(self) -> None:
        backend = self.chosen.backend
        with backend.attached():
            for stream in self._streams:
                backend.destroy_stream(stream)

    def close(self) -> None:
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
