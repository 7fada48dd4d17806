"""What `gpusched check` says of one kernel: as a record for JSON, and in words."""

from __future__ import annotations

from math import prod
from typing import TypedDict

from .._describe.dimensions import round_up
from .._describe.errors import ValidationError
from .._describe.info import DeviceInfo, Dim3, KernelInfo
from .._guard.occupancy import blocks_per_sm_by_resource, largest_dynamic_shared
from ..validation import LaunchConfig, occupancy, suggested_block_size, validate_launch
from .outcome import print_rows


class Occupancy(TypedDict):
    block: Dim3
    blocks_per_sm: int
    fraction: float  # of the threads that an SM can hold
    limited_by: list[str]


class Refusal(TypedDict):
    code: str
    message: str
    requested: object
    limit: object


class Verdict(TypedDict):
    grid: Dim3
    block: Dim3
    shared_bytes: int
    refusal: Refusal | None


class KernelReport(TypedDict):
    """What is not known is `None`."""

    name: str
    symbol: str | None
    parameters: list[str]
    registers: int | None
    static_shared_bytes: int | None
    local_bytes: int | None
    spill_store_bytes: int | None
    spill_load_bytes: int | None
    max_threads_per_block: int
    required_block: Dim3 | None
    required_cluster: Dim3 | None
    occupancy: Occupancy | None
    launch: Verdict | None


def judge(
    kernel: KernelInfo,
    device: DeviceInfo,
    grid: Dim3 | None,
    block: Dim3 | None,
    shared_bytes: int | None,
) -> KernelReport:
    """There is a verdict if any part of a launch is given. The rest is chosen to do no harm."""
    config = LaunchConfig(
        grid or kernel.required_cluster or 1,
        block or kernel.required_block or _good_block(kernel, device, shared_bytes or 0),
        shared_bytes or 0,
    )
    is_asked = (grid, block, shared_bytes) != (None, None, None)
    is_assembled = kernel.registers > 0
    return KernelReport(
        name=kernel.name,
        symbol=kernel.symbol,
        parameters=[parameter.type.name for parameter in kernel.parameters],
        registers=kernel.registers if is_assembled else None,
        static_shared_bytes=kernel.static_shared_bytes if is_assembled else None,
        local_bytes=kernel.local_bytes if is_assembled else None,
        spill_store_bytes=kernel.spill_store_bytes,
        spill_load_bytes=kernel.spill_load_bytes,
        max_threads_per_block=kernel.max_threads_per_block,
        required_block=kernel.required_block,
        required_cluster=kernel.required_cluster,
        occupancy=_occupancy(kernel, device, config) if is_assembled else None,
        launch=_verdict(kernel, device, config) if is_asked else None,
    )


def _good_block(kernel: KernelInfo, device: DeviceInfo, shared_bytes: int) -> int:
    # If no block can have this much shared memory, that is for the verdict to say.
    if not 0 <= shared_bytes <= largest_dynamic_shared(kernel, device):
        return min(device.warp_size, kernel.max_threads_per_block)
    return suggested_block_size(kernel, device, shared_bytes)


def _occupancy(kernel: KernelInfo, device: DeviceInfo, config: LaunchConfig) -> Occupancy | None:
    try:
        blocks = occupancy(kernel, device, config.block, config.shared_bytes)
    except ValidationError:
        return None
    if not blocks:
        return None
    threads = prod(config.block)
    room = blocks_per_sm_by_resource(kernel, device, threads, config.shared_bytes)
    return Occupancy(
        block=config.block,
        blocks_per_sm=blocks,
        fraction=blocks * round_up(threads, device.warp_size) / device.max_threads_per_sm,
        limited_by=[resource for resource, most in room.items() if most == blocks],
    )


def _verdict(kernel: KernelInfo, device: DeviceInfo, config: LaunchConfig) -> Verdict:
    refusal = None
    try:
        validate_launch(config, kernel, device)
    except ValidationError as error:
        refusal = Refusal(
            code=error.code, message=str(error), requested=error.requested, limit=error.limit
        )
    return Verdict(
        grid=config.grid, block=config.block, shared_bytes=config.shared_bytes, refusal=refusal
    )


def print_kernel(kernel: KernelReport) -> None:
    print(f"\n{kernel['name']}({', '.join(kernel['parameters'])})")
    rows = _needs_in_words(kernel)
    if block := kernel["required_block"]:
        rows["block"] = f"must be {block}"
    else:
        rows["block"] = f"at most {kernel['max_threads_per_block']} threads"
    if cluster := kernel["required_cluster"]:
        rows["cluster"] = f"must be {cluster}"
    if held := kernel["occupancy"]:
        rows["occupancy"] = (
            f"{held['fraction']:.0%} at block {held['block']}: {held['blocks_per_sm']} on each SM, "
            f"limited by {' and '.join(held['limited_by'])}"
        )
    if launch := kernel["launch"]:
        refusal = launch["refusal"]
        rows["launch"] = (
            f"grid {launch['grid']}, block {launch['block']}, shared_bytes {launch['shared_bytes']}"
        )
        rows["verdict"] = f"REFUSED. {refusal['message']}" if refusal else "accepted"
    print_rows(rows)


def _needs_in_words(kernel: KernelReport) -> dict[str, str]:
    if kernel["registers"] is None:
        return {
            "unchecked": "instructions, registers and static shared memory, for lack of an "
            "nvJitLink as new as this PTX"
        }
    stores, loads = kernel["spill_store_bytes"], kernel["spill_load_bytes"]
    if stores is None:
        spills = "not recorded in a cubin"
    else:
        spills = f"{stores} bytes stored, {loads} loaded" if stores or loads else "none"
    return {
        "registers": f"{kernel['registers']} a thread",
        "shared memory": f"{kernel['static_shared_bytes']} static bytes a block",
        "local memory": f"{kernel['local_bytes']} bytes a thread",
        "spills": spills,
    }
