"""The validator: whether the driver would take a launch, and what to change if it would not."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import SupportsIndex

from .._describe.attributes import LaunchAttributes
from .._describe.dimensions import AXES, Dimensions, as_dim3, as_integer, require_positive
from .._describe.errors import ValidationCode, ValidationError, require_instance
from .._describe.info import DeviceInfo, Dim3, KernelInfo
from .attribute_support import check_support
from .clusters import check_clusters, cluster_of
from .occupancy import (
    blocks_per_sm_by_resource,
    check_shared_memory,
    largest_block,
    max_cooperative_grid,
    registers_affordable,
    registers_granted,
    threads_within_registers,
)


@dataclass(frozen=True, slots=True, init=False)
class LaunchConfig:
    """A launch less its kernel and arguments. `grid` counts blocks, and `block` threads.

    Only the types are checked here. The values are for `validate_launch` to judge.
    """

    grid: Dim3
    block: Dim3
    shared_bytes: int
    attrs: LaunchAttributes | None

    def __init__(
        self,
        grid: Dimensions,
        block: Dimensions,
        shared_bytes: SupportsIndex = 0,
        attrs: LaunchAttributes | None = None,
    ) -> None:
        object.__setattr__(self, "grid", as_dim3(grid, "grid"))
        object.__setattr__(self, "block", as_dim3(block, "block"))
        object.__setattr__(self, "shared_bytes", as_integer(shared_bytes, "shared_bytes"))
        object.__setattr__(self, "attrs", as_attributes(attrs))


def as_attributes(attrs: object) -> LaunchAttributes | None:
    if attrs is None or isinstance(attrs, LaunchAttributes):
        return attrs
    raise ValidationError(
        f"attrs must be a LaunchAttributes, not {type(attrs).__name__}. "
        "Build one, as in LaunchAttributes().cluster(2).cooperative().",
        code=ValidationCode.ATTRIBUTE,
    )


def with_needed_attributes(
    attrs: LaunchAttributes | None, kernel: KernelInfo
) -> LaunchAttributes | None:
    """Outside a cooperative launch, a grid barrier traps, and that ends CUDA for the process."""
    if kernel.needs.grid_barrier:
        return (attrs or LaunchAttributes()).cooperative()
    return attrs


def validate_launch(
    config: LaunchConfig,
    kernel_info: KernelInfo,
    device_info: DeviceInfo,
    *,
    active_clusters: int | None = None,
) -> None:
    """Raise `ValidationError` if the launch would fail. It needs no GPU.

    An attribute that the driver or the device lacks raises `UnsupportedFeature`.
    `active_clusters` is the answer of `cuOccupancyMaxActiveClusters`, which makes the limit on a
    cooperative launch in clusters exact.
    """
    require_instance(config, LaunchConfig, "config", "Write LaunchConfig(grid, block).")
    require_instance(kernel_info, KernelInfo, "kernel_info", "`await sched.load(kernel)` gives it.")
    require_instance(device_info, DeviceInfo, "device_info", "Pass sched.device_info.")
    attrs = with_needed_attributes(config.attrs, kernel_info)
    if attrs:
        check_support(attrs, device_info, kernel_info.name)
    _check_grid(config.grid, kernel_info, device_info)
    _check_block(config.block, kernel_info, device_info)
    check_shared_memory(config.shared_bytes, kernel_info, device_info)
    _check_has_dynamic_shared(config.shared_bytes, kernel_info)
    _check_occupancy(config, kernel_info, device_info)
    check_clusters(config.grid, attrs, kernel_info, active_clusters)
    if attrs and attrs._cooperative:
        _check_residency(config, kernel_info, device_info, active_clusters)


def validate_other_grid(config: LaunchConfig, kernel: KernelInfo, device: DeviceInfo) -> None:
    """`validate_launch`, for one with no clusters that differs from a valid one in its grid."""
    _check_grid(config.grid, kernel, device)
    if config.attrs and config.attrs._cooperative:
        _check_residency(config, kernel, device, None)


def _check_grid(grid: Dim3, kernel: KernelInfo, device: DeviceInfo) -> None:
    require_positive(
        grid,
        f"{kernel.name}: grid",
        ValidationCode.GRID_DIMENSION,
        "For work that may be empty, give total_threads, where 0 does nothing.",
    )
    for axis, size, limit in zip(AXES, grid, device.max_grid, strict=True):
        if size > limit:
            way_out = (
                f"Put the long dimension on x, which allows {device.max_grid[0]}."
                if size <= device.max_grid[0]
                else "Have each thread loop over several items, or split the launch."
            )
            raise ValidationError(
                f"{kernel.name}: grid {axis} is {size} blocks, which exceeds the device's limit "
                f"of {limit}. {way_out}",
                code=ValidationCode.GRID_DIMENSION,
                requested=size,
                limit=limit,
            )


def _check_block(block: Dim3, kernel: KernelInfo, device: DeviceInfo) -> None:
    require_positive(block, f"{kernel.name}: block", ValidationCode.BLOCK_DIMENSION)
    if kernel.required_block and block != kernel.required_block:
        raise ValidationError(
            f"{kernel.name}: a block of {block} is not the {kernel.required_block} that this "
            f"kernel requires (.reqntid). Use block={kernel.required_block}, or leave block out.",
            code=ValidationCode.REQUIRED_BLOCK,
            requested=block,
            limit=kernel.required_block,
        )

    # The count comes before the axes: told only that x stops at 1024, a user whose kernel stops
    # at 640 would be refused twice.
    if prod(block) > largest_block(kernel, device):
        raise _too_many_threads(prod(block), kernel, device)

    for axis, size, limit in zip(AXES, block, device.max_block, strict=True):
        if size > limit:
            raise ValidationError(
                f"{kernel.name}: block {axis} is {size} threads, which exceeds the device's limit "
                f"of {limit}. Keep each axis within {device.max_block}.",
                code=ValidationCode.BLOCK_DIMENSION,
                requested=size,
                limit=limit,
            )


def _too_many_threads(threads: int, kernel: KernelInfo, device: DeviceInfo) -> ValidationError:
    """Name the limit that the block broke, the kernel's own first, and what lies behind it."""
    largest = largest_block(kernel, device)
    bound_by_registers = threads_within_registers(kernel, device) == largest
    way_out = f"Use block={largest} or less"
    if bound_by_registers and threads <= device.max_threads_per_block:
        way_out += f", or compile with --maxrregcount={registers_affordable(device, threads)}"

    requested = threads
    if threads > kernel.max_threads_per_block:
        code, limit = ValidationCode.KERNEL_THREADS, kernel.max_threads_per_block
        if limit >= device.max_threads_per_block:
            cause = f"the device allows no kernel more than {device.max_threads_per_block}"
        elif bound_by_registers:
            cause = (
                f"{kernel.registers} registers a thread, {device.max_registers_per_block} a block"
            )
        else:
            cause = "set by its __launch_bounds__ or .maxntid"
        problem = f"exceeds this kernel's limit of {limit} ({cause})"
    elif threads > device.max_threads_per_block:
        code, limit = ValidationCode.DEVICE_THREADS, device.max_threads_per_block
        problem = f"exceeds the device's limit of {limit}"
    else:
        code, limit = ValidationCode.REGISTERS, device.max_registers_per_block
        requested = registers_granted(kernel, device, threads)
        problem = (
            f"takes {requested} registers ({kernel.registers} a thread, rounded up as the device "
            f"grants them), which exceeds the limit of {limit}"
        )

    return ValidationError(
        f"{kernel.name}: a block of {threads} threads {problem}. {way_out}.",
        code=code,
        requested=requested,
        limit=limit,
    )


def _check_has_dynamic_shared(shared_bytes: int, kernel: KernelInfo) -> None:
    if kernel.needs.dynamic_shared and not shared_bytes:
        raise ValidationError(
            f"{kernel.name}: this kernel uses an `extern __shared__` array, and the launch gives "
            "it no memory. Give the array's size as shared_bytes.",
            code=ValidationCode.SHARED_MEMORY,
            requested=0,
            limit=1,
        )


def _check_occupancy(config: LaunchConfig, kernel: KernelInfo, device: DeviceInfo) -> None:
    threads = prod(config.block)
    room = blocks_per_sm_by_resource(kernel, device, threads, config.shared_bytes)
    for resource, blocks in room.items():
        if blocks == 0:
            raise ValidationError(
                f"{kernel.name}: an SM has room for no block of {threads} threads with "
                f"shared_bytes={config.shared_bytes}, for lack of {resource}. "
                f"Use {'less shared memory' if resource == 'shared memory' else 'fewer threads'}.",
                code=ValidationCode.OCCUPANCY,
                requested=1,
                limit=0,
            )


def _check_residency(
    config: LaunchConfig, kernel: KernelInfo, device: DeviceInfo, active_clusters: int | None
) -> None:
    cluster = cluster_of(config.attrs, kernel)
    blocks = prod(config.grid)
    limit = max_cooperative_grid(
        kernel,
        device,
        config.block,
        config.shared_bytes,
        cluster=cluster,
        active_clusters=active_clusters,
    )
    if blocks <= limit:
        return

    if cluster:
        cause = f"{limit // prod(cluster)} clusters of {prod(cluster)}"
    else:
        room = blocks_per_sm_by_resource(kernel, device, prod(config.block), config.shared_bytes)
        scarcest = min(room, key=room.__getitem__)
        cause = f"{room[scarcest]} on each of {device.sm_count} SMs, limited by {scarcest}"
    barrier = (
        " The kernel has a grid barrier, so its launches are cooperative. If this one never "
        "reaches the barrier, put that under `if (grid.is_valid())`."
    )
    raise ValidationError(
        f"{kernel.name}: a cooperative grid of {blocks} blocks exceeds the {limit} that the device "
        f"can hold at once ({cause}). Use grid={limit} or less, and have each block loop over "
        f"its share of the work.{barrier if kernel.needs.grid_barrier else ''}",
        code=ValidationCode.COOPERATIVE_GRID,
        requested=blocks,
        limit=limit,
    )
