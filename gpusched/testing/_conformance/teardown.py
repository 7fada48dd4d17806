"""Stopping and closing: what must end, and what must outlast it."""

from __future__ import annotations

import logging
import threading
import time

import numpy as np
import pytest

from ... import MemoryKind, Scheduler
from . import kernels, scheduled
from .rig import A_WHILE, WORDS, Factory, Gate, Rig, create, eventually, noise, open_rig, view


class TeardownTests:
    def test_memory_outlives_the_backend(self, backend_factory: Factory) -> None:
        with open_rig(backend_factory) as rig:
            backend = rig.backend
            pinned, device = backend.allocate(4 * WORDS, host=True), backend.allocate(4 * WORDS)
            view(pinned, WORDS)[:] = noise(1)

        assert backend.pointer_info(device).kind == MemoryKind.DEVICE
        assert backend.pointer_info(pinned).kind == MemoryKind.HOST
        assert np.array_equal(view(pinned, WORDS), noise(1))
        with backend.attached():
            backend.free(device)
            backend.free(pinned, host=True)

    def test_closing_one_backend_leaves_another_working(
        self, rig: Rig, backend_factory: Factory
    ) -> None:
        target = rig.upload(noise(1))
        with open_rig(backend_factory) as other:
            assert other.backend is not rig.backend, "backend_factory must make a fresh backend."
        rig.mix(rig.first, target, target, 1)
        assert np.array_equal(rig.download(target), kernels.mixed(noise(1), noise(1), 1))

    def test_abort_claims_success_only_if_nothing_runs_afterwards(
        self, backend_factory: Factory
    ) -> None:
        backend = create(backend_factory)
        device = backend.open(0)
        with backend.attached():
            rig = Rig(backend, device)
            target, gate = rig.pinned(noise(1)), Gate(rig.allocate(8, host=True))
            rig.mix(rig.first, rig.upload(noise(2)), target, 0)  # lest loading wait for the gate
            rig.launch(rig.first, "gate", *gate.arguments)
            try:
                rig.mix(rig.first, target, target, 1)
                eventually(lambda: gate.has_started, "a kernel to start")
                has_stopped = backend.abort()
                at_the_abort = view(target, WORDS).copy()
            finally:
                gate.open()

            if has_stopped:
                time.sleep(A_WHILE)
                assert np.array_equal(view(target, WORDS), at_the_abort), "A kernel ran later."
            else:
                rig.finish_all()
            rig.undo.close()
        backend.close()

    def test_a_scheduler_closes_quietly_and_leaves_no_thread(
        self, backend_factory: Factory, caplog: pytest.LogCaptureFixture
    ) -> None:
        async def body(sched: Scheduler) -> None:
            arrays = [await sched.to_device(noise(seed)) for seed in range(4)]
            for array in arrays:
                await scheduled.mix(sched, array, array, 1)  # left for closing to drain

        scheduled.run(create(backend_factory), body)  # the first use may start threads for good
        before = set(threading.enumerate())
        with caplog.at_level(logging.WARNING, "gpusched"):
            scheduled.run(create(backend_factory), body)

        complaints = [r.getMessage() for r in caplog.records if r.name.startswith("gpusched")]
        assert not [text for text in complaints if not text.startswith("The plugin ")]
        eventually(lambda: set(threading.enumerate()) <= before, "the backend's threads to end")
