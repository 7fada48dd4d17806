"""The limits that the backend presents: a real GPU's, under a name that is plainly not one."""

from __future__ import annotations

import math
from dataclasses import replace

from gpusched import DeviceInfo
from gpusched.backend import Image, ResourceUsage

from ._lower.program import Program
from ._lower.records import SHARED_START
from ._ptx.syntax import align

# As the driver reports them for an H100 80GB HBM3.
H100 = DeviceInfo.from_attributes(
    {
        "COMPUTE_CAPABILITY_MAJOR": 9,
        "COMPUTE_CAPABILITY_MINOR": 0,
        "MULTIPROCESSOR_COUNT": 132,
        "WARP_SIZE": 32,
        "MAX_BLOCK_DIM_X": 1024,
        "MAX_BLOCK_DIM_Y": 1024,
        "MAX_BLOCK_DIM_Z": 64,
        "MAX_GRID_DIM_X": 2147483647,
        "MAX_GRID_DIM_Y": 65535,
        "MAX_GRID_DIM_Z": 65535,
        "MAX_THREADS_PER_BLOCK": 1024,
        "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": 32,
        "MAX_REGISTERS_PER_BLOCK": 65536,
        "MAX_REGISTERS_PER_MULTIPROCESSOR": 65536,
        "MAX_SHARED_MEMORY_PER_BLOCK": 49152,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 232448,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 233472,
        "RESERVED_SHARED_MEMORY_PER_BLOCK": 1024,
        "TOTAL_CONSTANT_MEMORY": 65536,
        "CONCURRENT_KERNELS": 1,
    },
    total_memory=85017493504,
    stream_priority_range=(0, -5),
)

# Words in the names of the attributes that describe a piece of hardware, and not a limit.
_HARDWARE = ("PCI_", "CLOCK_RATE", "BUS_WIDTH", "L2_CACHE_SIZE", "INTEGRATED")


def present(model: DeviceInfo, index: int) -> DeviceInfo:
    """A device with the limits of `model`, and none of its identity."""
    major, minor = model.compute_capability
    return replace(
        model,
        name=f"CPU emulation with sm_{major}{minor} limits",
        index=index,
        driver_version=None,
        clock_khz=None,
        memory_clock_khz=None,
        memory_bus_bits=None,
        l2_bytes=None,
        integrated=None,
        pci_domain=None,
        pci_bus=None,
        pci_device=None,
        attributes={
            name: value
            for name, value in model.attributes.items()
            if not any(word in name for word in _HARDWARE)
        },
    )


def function_attributes(program: Program, image: Image, device: DeviceInfo) -> dict[str, int]:
    """What the driver would report. Where ptxas has not seen the kernel, registers set no limit."""
    usage = image.usage.get(program.kernel.name) or ResourceUsage(
        registers=0,
        shared_bytes=program.shared_end - SHARED_START,
        local_bytes=sum(v.size for v in program.kernel.variables if v.space == "local"),
    )
    threads = device.max_threads_per_block
    if bounds := program.kernel.directives.get(".maxntid"):
        threads = min(threads, math.prod(bounds))
    if usage.registers:
        # A warp's registers come in units of 256, from one of four partitions.
        per_warp = align(usage.registers * device.warp_size, 256)
        warps = device.max_registers_per_block // 4 // per_warp * 4
        threads = min(threads, warps * device.warp_size)
    major, minor = device.compute_capability
    dynamic_bytes = device.max_shared_bytes_per_block_optin - usage.shared_bytes
    return {
        "MAX_THREADS_PER_BLOCK": threads,
        "NUM_REGS": usage.registers,
        "SHARED_SIZE_BYTES": usage.shared_bytes,
        "LOCAL_SIZE_BYTES": usage.local_bytes,
        "CONST_SIZE_BYTES": sum(v.size for v in program.module.variables if v.space == "const"),
        "MAX_DYNAMIC_SHARED_SIZE_BYTES": dynamic_bytes,
        "PTX_VERSION": program.module.target,
        "BINARY_VERSION": 10 * major + minor,
    }
