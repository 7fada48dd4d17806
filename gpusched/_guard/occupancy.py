"""How many blocks fit on a device at once, by the arithmetic that the driver uses."""

from __future__ import annotations

from math import prod
from typing import SupportsIndex

from .._describe.dimensions import (
    Dimensions,
    as_dim3,
    as_integer,
    divide_up,
    require_positive,
    round_up,
)
from .._describe.errors import ValidationCode, ValidationError
from .._describe.info import DeviceInfo, KernelInfo

# No device attribute reports these. They hold for every GPU from compute capability 6.1 on.
_REGISTER_UNIT = 256  # a warp is granted registers in multiples of this
_PARTITIONS = 4  # an SM's registers are split evenly, and a warp's all come from one part

# Nor this: on compute capability 9.0, an SM holds at most 8 blocks of a launch in clusters. Other
# GPUs have not been measured, and a guess could refuse a legal launch, so they get no such bound.
_CLUSTERED_BLOCKS_PER_SM = {(9, 0): 8}

# Large enough to fill an SM within its limit on blocks; small enough to spread modest work widely.
_USUAL_BLOCK = 256


def occupancy(
    kernel_info: KernelInfo,
    device_info: DeviceInfo,
    block: Dimensions,
    shared_bytes: SupportsIndex = 0,
) -> int:
    """How many blocks of this size an SM holds at once: 0 if even one is too much."""
    sizes = as_dim3(block, "block")
    require_positive(sizes, "block", ValidationCode.BLOCK_DIMENSION)
    dynamic = _dynamic_bytes(shared_bytes)

    threads = prod(sizes)
    if (
        threads > largest_block(kernel_info, device_info)
        or dynamic > largest_dynamic_shared(kernel_info, device_info)
        or any(size > most for size, most in zip(sizes, device_info.max_block, strict=True))
    ):
        return 0
    return min(blocks_per_sm_by_resource(kernel_info, device_info, threads, dynamic).values())


def suggested_block_size(
    kernel_info: KernelInfo, device_info: DeviceInfo, shared_bytes: SupportsIndex = 0
) -> int:
    """The threads a block that keep the most threads resident, or that the kernel requires.

    Among equals it takes a power of two, which reductions tend to assume, and one near 256.
    """
    dynamic = _dynamic_bytes(shared_bytes)
    check_shared_memory(dynamic, kernel_info, device_info)
    if kernel_info.required_block:
        return prod(kernel_info.required_block)

    def merit(threads: int) -> tuple[int, bool, int]:
        resident = threads * occupancy(kernel_info, device_info, threads, dynamic)
        return resident, threads.bit_count() == 1, -abs(threads - _USUAL_BLOCK)

    largest, warp = largest_block(kernel_info, device_info), device_info.warp_size
    return max(range(warp, largest + 1, warp), key=merit, default=max(largest, 1))


def max_cooperative_grid(
    kernel_info: KernelInfo,
    device_info: DeviceInfo,
    block: Dimensions,
    shared_bytes: SupportsIndex = 0,
    *,
    cluster: Dimensions | None = None,
    active_clusters: int | None = None,
) -> int:
    """The most blocks that a cooperative launch can have.

    In clusters, given here or compiled into the kernel, that depends on how the chip's SMs are
    grouped. The answer is then exact with the driver's `active_clusters`, and otherwise a bound
    that no legal launch exceeds.
    """
    per_sm = occupancy(kernel_info, device_info, block, shared_bytes)
    shape = kernel_info.required_cluster if cluster is None else as_dim3(cluster, "cluster")
    if shape is None or per_sm == 0:
        return per_sm * device_info.sm_count

    require_positive(shape, "cluster", ValidationCode.CLUSTER_DIMENSIONS)
    if active_clusters is None:
        per_sm = min(per_sm, _CLUSTERED_BLOCKS_PER_SM.get(device_info.compute_capability, per_sm))
        active_clusters = per_sm * device_info.sm_count // prod(shape)
    return as_integer(active_clusters, "active_clusters") * prod(shape)


def blocks_per_sm_by_resource(
    kernel: KernelInfo, device: DeviceInfo, threads: int, dynamic_shared_bytes: int
) -> dict[str, int]:
    """How many blocks each of an SM's resources has room for. The least is the occupancy."""
    warps = divide_up(threads, device.warp_size)
    room = {
        "block slots": device.max_blocks_per_sm,
        "threads": device.max_threads_per_sm // device.warp_size // warps,
    }
    if kernel.registers:
        room["registers"] = (
            _warps_in(device.max_registers_per_sm, kernel.registers, device) // warps
        )

    shared = kernel.static_shared_bytes + dynamic_shared_bytes
    if granted := shared + device.reserved_shared_bytes_per_block:
        unit = 128 if device.compute_capability >= (8, 0) else 256
        room["shared memory"] = device.max_shared_bytes_per_sm // round_up(granted, unit)
    return room


def largest_block(kernel: KernelInfo, device: DeviceInfo) -> int:
    """The most threads that a block of this kernel can have."""
    limit = min(kernel.max_threads_per_block, device.max_threads_per_block)
    return min(limit, threads_within_registers(kernel, device))


def threads_within_registers(kernel: KernelInfo, device: DeviceInfo) -> int:
    """The largest block that there are registers for, whatever else may limit it."""
    if not kernel.registers:
        return device.max_threads_per_sm
    return _warps_in(device.max_registers_per_block, kernel.registers, device) * device.warp_size


def registers_granted(kernel: KernelInfo, device: DeviceInfo, threads: int) -> int:
    """The registers that a block is charged for, which is more than its threads use."""
    return _warps_charged(threads, device) * _per_warp(kernel.registers, device)


def registers_affordable(device: DeviceInfo, threads: int) -> int:
    """The most registers a thread that leave room for a block of `threads`."""
    per_warp = device.max_registers_per_block // _warps_charged(threads, device)
    return per_warp // _REGISTER_UNIT * _REGISTER_UNIT // device.warp_size


def largest_dynamic_shared(kernel: KernelInfo, device: DeviceInfo) -> int:
    """The most `shared_bytes` for this kernel, which a backend opts in to all there is."""
    return _shared_per_block(device) - kernel.static_shared_bytes


def check_shared_memory(dynamic: int, kernel: KernelInfo, device: DeviceInfo) -> None:
    """Refuse an amount of dynamic shared memory that no block of this kernel could have."""
    _dynamic_bytes(dynamic, f"{kernel.name}: shared_bytes")
    available = largest_dynamic_shared(kernel, device)
    if dynamic <= available:
        return

    static, limit = kernel.static_shared_bytes, _shared_per_block(device)
    parts = f" ({static} static, {dynamic} dynamic)" if static else ""
    way_out = (
        f"Use shared_bytes={available} or less."
        if available >= 0
        else "Make the kernel's __shared__ variables smaller."
    )
    raise ValidationError(
        f"{kernel.name}: {static + dynamic} bytes of shared memory{parts} exceed the device's "
        f"limit of {limit} a block. {way_out}",
        code=ValidationCode.SHARED_MEMORY,
        requested=static + dynamic,
        limit=limit,
    )


def _dynamic_bytes(value: SupportsIndex, what: str = "shared_bytes") -> int:
    nbytes = as_integer(value, what)
    if nbytes < 0:
        raise ValidationError(
            f"{what} is {nbytes}, but cannot be negative. Use 0 for no dynamic shared memory.",
            code=ValidationCode.SHARED_MEMORY,
            requested=nbytes,
            limit=0,
        )
    return nbytes


def _shared_per_block(device: DeviceInfo) -> int:
    return max(device.max_shared_bytes_per_block, device.max_shared_bytes_per_block_optin)


def _per_warp(registers: int, device: DeviceInfo) -> int:
    return round_up(registers * device.warp_size, _REGISTER_UNIT)


def _warps_in(budget: int, registers: int, device: DeviceInfo) -> int:
    return budget // _PARTITIONS // _per_warp(registers, device) * _PARTITIONS


def _warps_charged(threads: int, device: DeviceInfo) -> int:
    return round_up(divide_up(threads, device.warp_size), _PARTITIONS)
