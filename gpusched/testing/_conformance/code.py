"""Devices, modules, and what a launch delivers to its kernel."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ... import CompileError, GpuSchedError, KernelInfo
from ...backend import Image
from . import kernels
from .rig import WORDS, Factory, Rig, create, noise


class CodeTests:
    def test_devices_are_listed_before_one_is_opened(self, backend_factory: Factory) -> None:
        backend = create(backend_factory)
        devices = backend.devices()
        assert backend.name
        assert devices
        assert [device.index for device in devices] == list(range(len(devices)))

    def test_the_opened_device_is_the_listed_one(self, rig: Rig) -> None:
        listed = rig.backend.devices()[0]
        assert (rig.device.index, rig.device.name) == (0, listed.name)
        assert rig.device.compute_capability == listed.compute_capability

    def test_a_function_comes_with_what_the_validator_needs(self, rig: Rig) -> None:
        _, attributes = rig.backend.find_function(rig.module, "conformance_mix")
        info = KernelInfo.from_attributes(attributes)
        assert 0 < info.max_threads_per_block <= rig.device.max_threads_per_block
        assert info.static_shared_bytes == 0

    def test_broken_code_is_a_compile_error(self, rig: Rig) -> None:
        with pytest.raises(CompileError):
            module, _ = rig.backend.load_module(Image("ptx", kernels.BROKEN_PTX.encode()))
            rig.undo.callback(rig.backend.unload_module, module)
            rig.backend.find_function(module, "conformance_trap")  # it may compile only now
        _check_still_works(rig)

    @pytest.mark.parametrize("method", ["find_function", "find_variable"])
    def test_a_missing_symbol_is_refused(self, rig: Rig, method: str) -> None:
        with pytest.raises(GpuSchedError):
            getattr(rig.backend, method)(rig.module, "conformance_missing")
        _check_still_works(rig)

    def test_arguments_arrive_bit_for_bit(self, rig: Rig) -> None:
        out = rig.upload(np.zeros(14, np.uint32))
        denormal, pi = 0x8000_0001, 0x4009_21FB_5444_2D18
        low, high = 0x0123_4567_89AB_CDEF, 0xFEDC_BA98_7654_3210
        rig.launch(rig.first, "echo", 0xA1, out, 0xB2C3, denormal, 0xD4, pi, high << 64 | low)
        seen = rig.download(out, 14).view(np.uint64).tolist()
        assert seen == [0xA1, 0xB2C3, denormal, 0xD4, pi, low, high]

    def test_every_thread_of_a_three_dimensional_launch_runs(self, rig: Rig) -> None:
        out = rig.upload(np.zeros(8, np.uint32))
        rig.launch(rig.first, "geometry", out, plan=rig.plan("geometry", (2, 3, 4), (7, 6, 5), 256))
        assert rig.download(out, 8).tolist() == [2, 3, 4, 7, 6, 5, 256, 24 * 210]

    def test_a_function_is_opted_in_to_all_the_shared_memory(self, rig: Rig) -> None:
        most = rig.device.max_shared_bytes_per_block_optin
        out = rig.upload(np.zeros(8, np.uint32))
        rig.launch(rig.first, "geometry", out, plan=rig.plan("geometry", shared_bytes=most))
        assert rig.download(out, 8)[6] == most

    def test_a_variable_is_shared_with_the_kernels_of_its_module_alone(self, rig: Rig) -> None:
        twin, _ = rig.backend.load_module(Image("ptx", kernels.PTX.encode()))
        rig.undo.callback(rig.backend.unload_module, twin)
        ours, nbytes = rig.backend.find_variable(rig.module, "conformance_total")
        theirs, _ = rig.backend.find_variable(twin, "conformance_total")
        rig.launch(rig.first, "count")
        rig.launch(rig.first, "count")
        assert nbytes == 8
        assert rig.download(ours, 2).tolist() == [42, 0]
        assert rig.download(theirs, 2).tolist() == [40, 0]

    def test_a_plan_can_be_prepared_on_a_thread_that_is_not_attached(self, rig: Rig) -> None:
        with ThreadPoolExecutor(1) as pool:
            plan = pool.submit(rig.mix_plan).result()
        target = rig.upload(noise(1))
        rig.launch(rig.first, "mix", target, target, 5, WORDS, plan=plan)
        assert np.array_equal(rig.download(target), kernels.mixed(noise(1), noise(1), 5))


def _check_still_works(rig: Rig) -> None:
    target = rig.upload(noise(1))
    rig.mix(rig.first, target, target, 3)
    assert np.array_equal(rig.download(target), kernels.mixed(noise(1), noise(1), 3))
