"""Allocating, classifying, copying and zeroing."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest

from ... import MemoryKind, OutOfMemory, Scheduler
from . import kernels, scheduled
from .rig import WORDS, Factory, Rig, create, noise, view

EITHER_SIDE = pytest.mark.parametrize("host", [False, True], ids=["device", "pinned"])


class MemoryTests:
    @EITHER_SIDE
    def test_allocations_are_aligned_and_apart(self, rig: Rig, host: bool) -> None:
        spans = sorted((rig.allocate(size, host=host), size) for size in (1, 3, 256, 257, 70_000))
        assert [address % 256 for address, _ in spans] == [0] * len(spans)
        for (address, size), (following, _) in pairwise(spans):
            assert address + size <= following

    @EITHER_SIDE
    def test_any_address_inside_an_allocation_is_classified(self, rig: Rig, host: bool) -> None:
        start = rig.allocate(1000, host=host)
        addresses = [start, start + 999]
        with ThreadPoolExecutor(1) as pool:  # like the event loop's thread, it is not attached
            answers = list(pool.map(rig.backend.pointer_info, addresses))
        for address, info in zip(addresses, answers, strict=True):
            assert info.kind == (MemoryKind.HOST if host else MemoryKind.DEVICE)
            assert info.host_address == (address if host else None)
            assert host or info.device == 0

    def test_ordinary_memory_is_unregistered(self, rig: Rig) -> None:
        ordinary = noise(1)
        assert rig.backend.pointer_info(ordinary.ctypes.data).kind == MemoryKind.UNREGISTERED
        assert rig.backend.pointer_info(8).kind == MemoryKind.UNREGISTERED

    def test_a_copy_moves_exactly_its_bytes(self, rig: Rig) -> None:
        source, target = rig.upload(noise(1)), rig.upload(noise(2))
        rig.backend.copy(rig.first, target + 5, source + 18, 1001)
        expected = noise(2)
        expected.view(np.uint8)[5:1006] = noise(1).view(np.uint8)[18:1019]
        assert np.array_equal(rig.download(target), expected)

    def test_a_copy_of_rows_moves_exactly_its_bytes(self, rig: Rig) -> None:
        source, target = rig.upload(noise(1)), rig.upload(noise(2))
        rig.backend.copy_rows(rig.first, target + 5, source + 18, 7, 20, 9, 31)
        expected, original = noise(2), noise(1).view(np.uint8)
        for row in range(20):
            expected.view(np.uint8)[5 + 9 * row :][:7] = original[18 + 31 * row :][:7]
        assert np.array_equal(rig.download(target), expected)

    def test_no_ordinary_or_device_memory_is_called_pinned(self, rig: Rig) -> None:
        ordinary = noise(1)
        assert not rig.backend.is_pinned(ordinary.ctypes.data, 4)
        assert not rig.backend.is_pinned(rig.upload(ordinary), 4)
        assert not rig.backend.is_pinned(rig.pinned(ordinary), 1 << 40)

    def test_zeroing_clears_exactly_its_bytes(self, rig: Rig) -> None:
        target = rig.upload(noise(1))
        rig.backend.zero(rig.first, target + 3, 1002)
        expected = noise(1)
        expected.view(np.uint8)[3:1005] = 0
        assert np.array_equal(rig.download(target), expected)

    def test_a_kernel_reaches_pinned_memory(self, rig: Rig) -> None:
        target = rig.pinned(noise(1))
        rig.mix(rig.first, target, rig.upload(noise(2)), 7)
        rig.finish(rig.first)
        assert np.array_equal(view(target, WORDS), kernels.mixed(noise(1), noise(2), 7))

    def test_running_out_of_memory_harms_nothing_else(self, rig: Rig) -> None:
        kept = rig.upload(noise(1))
        with pytest.raises(OutOfMemory):
            rig.allocate(4 * (rig.device.total_memory or 1 << 48))
        assert np.array_equal(rig.download(kept), noise(1))
        assert np.array_equal(rig.download(rig.upload(noise(2))), noise(2))

    def test_threads_allocate_and_copy_at_once(self, rig: Rig) -> None:
        backend = rig.backend
        lanes = [(rig.stream(), rig.event(), rig.pinned(noise(seed))) for seed in range(4)]

        def round_trips(stream: int, event: int, pinned: int) -> None:
            for _ in range(10):
                with backend.attached():
                    address = backend.allocate(4 * WORDS)
                    backend.copy(stream, address, pinned, 4 * WORDS)
                    rig.mix(stream, address, address, 1)
                    backend.copy(stream, pinned, address, 4 * WORDS)
                    backend.record(stream, event)
                    rig.complete(event)
                    backend.free(address)

        with ThreadPoolExecutor(len(lanes)) as pool:
            list(pool.map(round_trips, *zip(*lanes, strict=True)))
        for seed, (_, _, pinned) in enumerate(lanes):
            expected = noise(seed)
            for _ in range(10):
                expected = kernels.mixed(expected, expected, 1)
            assert np.array_equal(view(pinned, WORDS), expected)

    def test_a_scheduler_stages_host_arrays(self, backend_factory: Factory) -> None:
        async def body(sched: Scheduler) -> None:
            target = noise(1)
            await (await scheduled.mix(sched, target, noise(2), 9))
            assert np.array_equal(target, kernels.mixed(noise(1), noise(2), 9))
            assert not (await sched.to_host(await sched.zeros(WORDS, np.uint32))).any()

        scheduled.run(create(backend_factory), body)
