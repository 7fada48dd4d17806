"""Facts about a device, a loaded kernel and an address."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from numbers import Integral
from typing import Any, Self

from .errors import Diagnostic, ValidationError, require_instance
from .needs import CodeNeeds
from .parameters import Parameter

Dim3 = tuple[int, int, int]


class _Attributes(dict[str, int]):
    """CUDA attributes by name, where a missing one is an error rather than a zero."""

    def __init__(self, attributes: Mapping[str, int]) -> None:
        require_instance(attributes, Mapping, "attributes", "Map CUDA's names to their values.")
        for name, value in attributes.items():
            require_instance(name, str, "An attribute's name", "Give CUDA's, less its prefix.")
            require_instance(value, Integral, f"The attribute {name}", "Give it as an int.")
            self[name] = int(value)

    def __missing__(self, name: str) -> int:
        raise ValidationError(f"The attribute {name} is missing, and has no safe default.")

    def xyz(self, prefix: str) -> Dim3:
        return self[f"{prefix}_X"], self[f"{prefix}_Y"], self[f"{prefix}_Z"]

    def flag(self, name: str) -> bool | None:
        return bool(self[name]) if name in self else None


@dataclass(frozen=True, kw_only=True, slots=True)
class DeviceInfo:
    """A device's identity and limits. What could not be queried is `None`, never zero."""

    name: str = "unnamed device"
    index: int = 0
    compute_capability: tuple[int, int]
    driver_version: int | None = None  # 13000 for CUDA 13.0
    total_memory: int | None = None
    stream_priority_range: tuple[int, int] = (0, 0)  # least, greatest; CUDA counts downwards
    sm_count: int
    clock_khz: int | None
    memory_clock_khz: int | None
    memory_bus_bits: int | None
    l2_bytes: int | None
    integrated: bool | None
    concurrent_kernels: bool | None
    pci_domain: int | None
    pci_bus: int | None
    pci_device: int | None
    warp_size: int
    max_block: Dim3
    max_grid: Dim3
    max_threads_per_block: int
    max_threads_per_sm: int
    max_blocks_per_sm: int
    max_registers_per_block: int
    max_registers_per_sm: int
    max_shared_bytes_per_block: int
    max_shared_bytes_per_block_optin: int
    max_shared_bytes_per_sm: int
    reserved_shared_bytes_per_block: int
    attributes: Mapping[str, int] = field(repr=False, hash=False)

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, int], **fields: Any) -> Self:
        """Build from `CU_DEVICE_ATTRIBUTE_` names less that prefix. `fields` gives the rest."""
        found = _Attributes(attributes)
        return cls(
            compute_capability=(
                found["COMPUTE_CAPABILITY_MAJOR"],
                found["COMPUTE_CAPABILITY_MINOR"],
            ),
            sm_count=found["MULTIPROCESSOR_COUNT"],
            clock_khz=found.get("CLOCK_RATE"),
            memory_clock_khz=found.get("MEMORY_CLOCK_RATE"),
            memory_bus_bits=found.get("GLOBAL_MEMORY_BUS_WIDTH"),
            l2_bytes=found.get("L2_CACHE_SIZE"),
            integrated=found.flag("INTEGRATED"),
            concurrent_kernels=found.flag("CONCURRENT_KERNELS"),
            pci_domain=found.get("PCI_DOMAIN_ID"),
            pci_bus=found.get("PCI_BUS_ID"),
            pci_device=found.get("PCI_DEVICE_ID"),
            warp_size=found["WARP_SIZE"],
            max_block=found.xyz("MAX_BLOCK_DIM"),
            max_grid=found.xyz("MAX_GRID_DIM"),
            max_threads_per_block=found["MAX_THREADS_PER_BLOCK"],
            max_threads_per_sm=found["MAX_THREADS_PER_MULTIPROCESSOR"],
            max_blocks_per_sm=found["MAX_BLOCKS_PER_MULTIPROCESSOR"],
            max_registers_per_block=found["MAX_REGISTERS_PER_BLOCK"],
            max_registers_per_sm=found["MAX_REGISTERS_PER_MULTIPROCESSOR"],
            max_shared_bytes_per_block=found["MAX_SHARED_MEMORY_PER_BLOCK"],
            max_shared_bytes_per_block_optin=found["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"],
            max_shared_bytes_per_sm=found["MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"],
            reserved_shared_bytes_per_block=found["RESERVED_SHARED_MEMORY_PER_BLOCK"],
            attributes=dict(attributes),
            **fields,
        )


@dataclass(frozen=True, kw_only=True, slots=True)
class KernelInfo:
    """A loaded kernel's parameters and needs. Registers and local memory are per thread."""

    name: str = "kernel"
    symbol: str | None = None
    parameters: tuple[Parameter, ...] = ()
    unchecked: tuple[str, ...] = ()  # in words, what the guard cannot know about the arguments
    max_threads_per_block: int
    registers: int
    static_shared_bytes: int
    local_bytes: int | None
    const_bytes: int | None
    spill_store_bytes: int | None = None
    spill_load_bytes: int | None = None
    required_block: Dim3 | None = None  # `.reqntid`
    required_cluster: Dim3 | None
    cluster_required: bool
    max_cluster_rank: int | None = None  # `.maxclusterrank`
    needs: CodeNeeds = field(default_factory=CodeNeeds, repr=False)  # as its instructions tell
    log: str = field(default="", repr=False)
    diagnostics: tuple[Diagnostic, ...] = field(default=(), repr=False)
    attributes: Mapping[str, int] = field(repr=False, hash=False)

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, int], **fields: Any) -> Self:
        """Build from `CU_FUNC_ATTRIBUTE_` names less that prefix. `fields` gives the rest."""
        found = _Attributes(attributes)
        x, y, z = (found.get(f"REQUIRED_CLUSTER_{axis}") for axis in ("WIDTH", "HEIGHT", "DEPTH"))
        return cls(
            max_threads_per_block=found["MAX_THREADS_PER_BLOCK"],
            registers=found["NUM_REGS"],
            static_shared_bytes=found["SHARED_SIZE_BYTES"],
            local_bytes=found.get("LOCAL_SIZE_BYTES"),
            const_bytes=found.get("CONST_SIZE_BYTES"),
            required_cluster=(x, y or 1, z or 1) if x else None,
            cluster_required=bool(found.get("CLUSTER_SIZE_MUST_BE_SET")),
            attributes=dict(attributes),
            **fields,
        )


class MemoryKind(StrEnum):
    """Who owns an address."""

    UNREGISTERED = auto()  # ordinary host memory, or no memory at all
    HOST = auto()  # pinned
    DEVICE = auto()
    MANAGED = auto()


@dataclass(frozen=True, slots=True)
class PointerInfo:
    """What kind of memory an address is in, and how each side reaches it, if it can."""

    kind: MemoryKind
    device: int | None = None
    device_address: int | None = None
    host_address: int | None = None
