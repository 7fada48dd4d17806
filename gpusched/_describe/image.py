"""Compiled code, as a backend receives it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True)
class JitOptions:
    """How to turn PTX into machine code. `None` leaves the choice to the driver."""

    optimization_level: int | None = None
    max_registers: int | None = None
    target: int | None = None  # 90 for sm_90


@dataclass(frozen=True, slots=True)
class ResourceUsage:
    """What ptxas says that one kernel needs. Registers and local memory are per thread."""

    registers: int
    shared_bytes: int = 0
    local_bytes: int = 0
    const_bytes: int = 0
    spill_store_bytes: int = 0
    spill_load_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Image:
    """A cubin, or ASCII PTX with no final NUL.

    `usage` is keyed by kernel symbol. It is empty when ptxas has not seen the code. `names`
    has what the source calls each symbol that C++ has mangled, for messages.
    """

    format: Literal["cubin", "ptx"]
    code: bytes = field(repr=False)
    jit: JitOptions = field(default_factory=JitOptions)
    usage: Mapping[str, ResourceUsage] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict, repr=False)
