"""The backend presents a real GPU's limits, and never its identity."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest

import gpusched
from cpu.direct import load, ptx
from gpusched import DeviceInfo, Kernel, ValidationError
from gpusched.backend import Image, ResourceUsage
from gpusched_cpu import CpuBackend

RECORDS = Path(__file__).parents[1] / "data" / "launch-verdicts"
DEVICE = json.loads((RECORDS / "device.json").read_text())
KERNELS = json.loads((RECORDS / "kernels.json").read_text())
H100 = DeviceInfo.from_attributes(DEVICE["attributes"], name=DEVICE["name"], driver_version=13000)
FILL = Kernel("__global__ void fill(int* p) { p[threadIdx.x] = __CUDA_ARCH__; }", "fill")


def test_default_limits_are_the_recorded_h100s():
    (info,) = CpuBackend().devices()
    assert info.attributes.items() <= DEVICE["attributes"].items()
    assert info.total_memory == DEVICE["total_memory"]


@pytest.mark.parametrize("devices", [None, [H100]])
def test_device_does_not_pass_for_a_gpu(devices):
    (info,) = CpuBackend(devices).devices()
    assert info.name == "CPU emulation with sm_90 limits"
    assert (info.pci_bus, info.clock_khz, info.driver_version) == (None, None, None)
    assert not [name for name in info.attributes if "PCI" in name or "CLOCK" in name]


@pytest.mark.parametrize("name", [name for name in KERNELS if "cluster" not in name])
def test_largest_block_is_the_drivers_for_the_same_registers(backend, name):
    recorded, source = KERNELS[name]["attributes"], KERNELS[name]["source"]
    if not source.startswith(".version"):
        bounds = re.search(r"__launch_bounds__\((\d+)", source)
        source = ptx("ret;", directives=f".maxntid {bounds[1]}, 1, 1" if bounds else "")
    usage = ResourceUsage(recorded["NUM_REGS"], recorded["SHARED_SIZE_BYTES"])
    module, _ = backend.load_module(Image("ptx", source.encode(), usage={"k": usage}))
    _, attributes = backend.find_function(module, "k")
    for key in "MAX_THREADS_PER_BLOCK", "NUM_REGS", "SHARED_SIZE_BYTES", "BINARY_VERSION":
        assert attributes[key] == recorded[key]


@pytest.mark.anyio
async def test_launch_that_the_gpu_would_refuse_for_registers_is_refused(sched):
    hungry = Kernel(KERNELS["regs96"]["source"], "k")
    assert (await sched.load(hungry)).registers == 96
    await sched.launch(hungry, None, 0, grid=1, block=640)
    with pytest.raises(ValidationError) as caught:
        await sched.launch(hungry, None, 0, grid=1, block=641)
    assert caught.value.limit == 640


def test_shared_memory_is_counted_when_there_is_no_ptxas(backend):
    text = ptx(".shared .align 8 .b8 tile[4000]; st.shared.u32 [tile+8], 1;")
    _, attributes = load(backend, text)
    assert (attributes["SHARED_SIZE_BYTES"], attributes["NUM_REGS"]) == (4000, 0)


@pytest.mark.anyio
async def test_each_of_several_devices_has_its_own_limits():
    small = dataclasses.replace(
        H100, compute_capability=(8, 0), max_threads_per_block=64, total_memory=1 << 20
    )
    result = np.zeros(65, "int32")
    async with gpusched.Scheduler(CpuBackend(devices=[H100, small]), device=1) as sched:
        assert sched.device_info.index == 1
        await sched.launch(FILL, result, grid=1, block=64)
        with pytest.raises(ValidationError):
            await sched.launch(FILL, result, grid=1, block=65)
        with pytest.raises(gpusched.OutOfMemory):
            await sched.empty(2 << 20, "uint8")
        assert sched.pointer_info(await sched.empty(8, "uint8")).device == 1
    assert result[0] == 800


def test_devices_may_be_a_count():
    assert [info.index for info in CpuBackend(devices=3).devices()] == [0, 1, 2]


@pytest.mark.parametrize("devices", [0, -1, 10**9, [], "two", [1, 2], 1.5, H100])
def test_senseless_devices_are_refused(devices):
    with pytest.raises(ValidationError, match="devices must be a count"):
        CpuBackend(devices)
