"""What a backend declares must work, and what it does not declare must be refused."""

from __future__ import annotations

import time
from collections.abc import Callable

import anyio
import numpy as np
import pytest

from ... import DeviceInfo, LaunchAttributes, LaunchEvent, Scheduler, UnsupportedFeature
from ..._guard.attribute_support import check_support
from ..._run.settings import SYNC_POLICIES
from ...backend import Backend, Capability
from . import kernels, scheduled
from .rig import A_WHILE, Factory, Rig, create, noise

NONE = LaunchAttributes()
IGNORED_ATTRIBUTE = 0

# Each takes the array that the launch reads.
ATTRIBUTES: dict[Capability, Callable[[object], LaunchAttributes]] = {
    Capability.COOPERATIVE: lambda _: NONE.cooperative(),
    Capability.CLUSTERS: lambda _: NONE.cluster(1),
    Capability.LAUNCH_PRIORITY: lambda _: NONE.cuda_priority(0),
    Capability.DEPENDENT_LAUNCH: lambda _: NONE.programmatic_stream_serialization(),
    Capability.LAUNCH_EVENTS: lambda _: NONE.launch_completion_event(LaunchEvent()),
    Capability.ACCESS_POLICY: lambda array: NONE.access_policy_window(array, hit="normal"),
    Capability.MEMORY_SYNC_DOMAINS: lambda _: NONE.memory_sync_domain("default"),
    Capability.CARVEOUT: lambda _: NONE.shared_memory_carveout(50),
    Capability.RAW_ATTRIBUTES: lambda _: NONE.raw(IGNORED_ATTRIBUTE, b"\0"),
}


class CapabilityTests:
    def test_capabilities_are_a_frozen_set_of_known_ones(self, backend_factory: Factory) -> None:
        capabilities = create(backend_factory).capabilities
        assert isinstance(capabilities, frozenset)
        assert capabilities <= set(Capability)

    @pytest.mark.parametrize("capability", ATTRIBUTES)
    def test_an_attribute_runs_if_declared_and_is_refused_if_not(
        self, backend_factory: Factory, capability: Capability
    ) -> None:
        backend = create(backend_factory)

        async def body(sched: Scheduler) -> None:
            target, source = await sched.to_device(noise(1)), await sched.to_device(noise(2))
            attrs = ATTRIBUTES[capability](source)
            if capability in backend.capabilities and _device_has(attrs, sched.device_info):
                await (await scheduled.mix(sched, target, source, 1, attrs=attrs))
                expected = kernels.mixed(noise(1), noise(2), 1)
            else:
                with pytest.raises(UnsupportedFeature):
                    await scheduled.mix(sched, target, source, 1, attrs=attrs)
                expected = noise(1)
            assert np.array_equal(await sched.to_host(target), expected)

        scheduled.run(backend, body)

    def test_a_cluster_size_reaches_the_kernel(self, backend_factory: Factory) -> None:
        attrs = NONE.cluster(2)

        async def body(sched: Scheduler) -> None:
            out = np.zeros(1, np.uint32)
            await sched.launch(kernels.CLUSTER, out, grid=4, block=1, attrs=attrs)
            assert out[0] == 2

        scheduled.run(_able(backend_factory, Capability.CLUSTERS, attrs), body)

    def test_a_launch_event_fires_only_once_its_kernel_starts(
        self, backend_factory: Factory
    ) -> None:
        event = LaunchEvent()
        attrs = NONE.launch_completion_event(event)
        backend = _able(backend_factory, Capability.LAUNCH_EVENTS, attrs)

        async def body(sched: Scheduler) -> None:
            array = await sched.to_device(noise(1))
            await (await scheduled.mix(sched, array, array, 0, attrs=attrs))
            async with scheduled.blocked(sched, backend) as gate:
                await scheduled.mix(sched, array, array, 1, attrs=attrs, after=gate)
                with anyio.move_on_after(A_WHILE) as waiting:
                    await event
                assert waiting.cancelled_caught, "It fired before the kernel could have started."
            await event

        scheduled.run_counted(backend, body)

    def test_timing_is_in_seconds_if_declared_and_refused_if_not(self, rig: Rig) -> None:
        backend = rig.backend
        if Capability.TIMING not in backend.capabilities:
            with pytest.raises(UnsupportedFeature):
                backend.elapsed(rig.event(), rig.event())
            return

        start, end = rig.event(timing=True), rig.event(timing=True)
        began = time.perf_counter()
        backend.record(rig.first, start)
        with rig.blocked(rig.first):
            backend.record(rig.first, end)
            time.sleep(A_WHILE)
        rig.complete(end)
        # The device has a clock of its own, hence the margins.
        assert 0.9 * A_WHILE < backend.elapsed(start, end) < 1.1 * (time.perf_counter() - began)

    def test_a_scheduler_times_launches(self, backend_factory: Factory) -> None:
        backend = _able(backend_factory, Capability.TIMING)

        async def body(sched: Scheduler) -> None:
            began = time.perf_counter()
            async with scheduled.blocked(sched, backend) as gate:
                await anyio.sleep(A_WHILE)
            assert gate.device_time is not None
            assert 0.9 * A_WHILE < gate.device_time < 1.1 * (time.perf_counter() - began)

        scheduled.run(backend, body, timing=True)

    def test_streams_of_any_priority_and_declared_policy_run_work(self, rig: Rig) -> None:
        streams = [rig.stream(priority) for priority in (0, -1, -1000)]
        if Capability.SYNC_POLICY in rig.backend.capabilities:
            streams += [rig.stream(0, policy) for policy in SYNC_POLICIES]
        target, expected = rig.upload(noise(1)), noise(1)
        for salt, stream in enumerate(streams):
            rig.mix(stream, target, target, salt)
            rig.finish(stream)
            expected = kernels.mixed(expected, expected, salt)
        assert np.array_equal(rig.download(target), expected)


def _device_has(attrs: LaunchAttributes, device: DeviceInfo) -> bool:
    try:
        check_support(attrs, device, "")
    except UnsupportedFeature:
        return False
    return True


def _able(factory: Factory, capability: Capability, attrs: LaunchAttributes = NONE) -> Backend:
    backend = create(factory)
    if capability not in backend.capabilities:
        pytest.skip(f"the {backend.name} backend does not declare {capability.value!r}")
    if not _device_has(attrs, backend.devices()[0]):
        pytest.skip(f"the device or its driver lacks {capability.value!r}")
    return backend
