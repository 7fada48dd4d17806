"""From the sizes that a caller gave to a grid and a block."""

from __future__ import annotations

from math import lcm, prod
from typing import SupportsIndex

from .._describe.attributes import LaunchAttributes
from .._describe.dimensions import (
    AXES,
    Dimensions,
    as_dim3,
    as_integer,
    divide_up,
    require_positive,
    round_up,
)
from .._describe.errors import ValidationCode, ValidationError
from .._describe.info import DeviceInfo, Dim3, KernelInfo
from .clusters import cluster_of
from .occupancy import largest_block, suggested_block_size
from .validation import LaunchConfig, as_attributes, with_needed_attributes


def resolve_geometry(
    kernel_info: KernelInfo,
    device_info: DeviceInfo,
    *,
    grid: Dimensions | None = None,
    block: Dimensions | None = None,
    total_threads: Dimensions | None = None,
    shared_bytes: SupportsIndex = 0,
    attrs: LaunchAttributes | None = None,
    step: int | None = None,
) -> LaunchConfig | None:
    """The launch that these sizes describe, yet to be validated, or `None` if it has no work.

    `step` is the answer of `threads_a_step`, if that is known. Choosing a block is slow without it.
    """
    name = kernel_info.name
    if (grid is None) == (total_threads is None):
        raise ValidationError(
            f"{name}: give either grid (in blocks) or total_threads (in threads). "
            f"{'Neither was' if grid is None else 'Both were'} given.",
            code=ValidationCode.GEOMETRY,
        )

    shape = kernel_info.required_block if block is None else as_dim3(block, f"{name}: block")
    shared_bytes = as_integer(shared_bytes, f"{name}: shared_bytes")
    attrs = with_needed_attributes(as_attributes(attrs), kernel_info)

    if grid is not None:
        if shape is None:
            raise ValidationError(
                f"{name}: grid counts blocks, so it needs a block size too. Give block, or give "
                "total_threads in place of grid and one will be chosen.",
                code=ValidationCode.GEOMETRY,
            )
        return LaunchConfig(as_dim3(grid, f"{name}: grid"), shape, shared_bytes, attrs)

    work = _as_work(total_threads, f"{name}: total_threads")
    if 0 in work:
        return None

    if shape is None:
        budget = step or suggested_block_size(kernel_info, device_info, shared_bytes)
        shape = _choose_block(work, kernel_info, device_info, budget)
    require_positive(shape, f"{name}: block", ValidationCode.BLOCK_DIMENSION)
    blocks = map(divide_up, work, shape)
    whole_clusters = tuple(map(round_up, blocks, _grid_unit(attrs, kernel_info)))
    return LaunchConfig(whole_clusters, shape, shared_bytes, attrs)


def threads_a_step(
    kernel: KernelInfo, device: DeviceInfo, block: Dimensions | None, shared_bytes: int
) -> int:
    """The step of one-dimensional `total_threads`, for sizes that `resolve_geometry` has taken.

    From one step up to `max_grid[0]`, totals that fill as many steps resolve to the same launch.
    """
    shape = kernel.required_block if block is None else as_dim3(block, "block")
    return shape[0] if shape else suggested_block_size(kernel, device, shared_bytes)


def _as_work(total_threads: object, what: str) -> Dim3:
    work = as_dim3(total_threads, what)
    for axis, size in zip(AXES, work, strict=True):
        if size < 0:
            raise ValidationError(
                f"{what} {axis} is {size}, but cannot be negative. Use 0 for no work.",
                code=ValidationCode.GEOMETRY,
                requested=size,
                limit=0,
            )
    return work


def _grid_unit(attrs: LaunchAttributes | None, kernel: KernelInfo) -> tuple[int, ...]:
    """What each axis of the grid must be a multiple of."""
    cluster = cluster_of(attrs, kernel) or (1, 1, 1)
    preferred = (attrs._preferred_cluster if attrs else None) or cluster
    return tuple(map(lcm, cluster, preferred))


def _choose_block(work: Dim3, kernel: KernelInfo, device: DeviceInfo, budget: int) -> Dim3:
    """Shape about the suggested number of threads to the work, by doubling one axis at a time."""
    block = _least_block(work, kernel, device)
    if work[1:] == (1, 1) and block[0] <= budget <= work[0]:
        return budget, 1, 1

    while 2 * prod(block) <= budget:
        short = [i for i in range(3) if block[i] < work[i] and 2 * block[i] <= device.max_block[i]]
        if 0 in short and block[0] < device.warp_size:
            axis = 0  # a warp that lies along x reads consecutive addresses
        elif short:
            axis = min(short, key=block.__getitem__)
        elif prod(block) < device.warp_size:
            axis = 0  # the work is covered, but shuffles and votes expect a whole warp
        else:
            break
        block[axis] *= 2

    x, y, z = block
    return x, y, z


def _least_block(work: Dim3, kernel: KernelInfo, device: DeviceInfo) -> list[int]:
    """The smallest block that keeps the grid within its limits, which are low for y and z."""
    needed = list(map(divide_up, work, device.max_grid))
    powers_of_two = [1 << (size - 1).bit_length() for size in needed]
    for block in powers_of_two, needed:
        axes_fit = all(size <= most for size, most in zip(block, device.max_block, strict=True))
        if axes_fit and prod(block) <= largest_block(kernel, device):
            return block
    return [1, 1, 1]  # no block would do, and the validator will name the axis
