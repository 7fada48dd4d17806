"""`CUlaunchAttribute` as bytes, so that no CUDA package is needed to build one."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

MAX_PAYLOAD = 64

_ENTRY = struct.Struct(f"=i4x{MAX_PAYLOAD}s")


class AttributeId(IntEnum):
    """The ids that have a method on `LaunchAttributes`, each named after its method."""

    ACCESS_POLICY_WINDOW = 1
    COOPERATIVE = 2
    SYNCHRONIZATION_POLICY = 3
    CLUSTER = 4
    CLUSTER_SCHEDULING_POLICY = 5
    PROGRAMMATIC_STREAM_SERIALIZATION = 6
    PROGRAMMATIC_EVENT = 7
    CUDA_PRIORITY = 8
    MEMORY_SYNC_DOMAIN_MAP = 9
    MEMORY_SYNC_DOMAIN = 10
    PREFERRED_CLUSTER = 11
    LAUNCH_COMPLETION_EVENT = 12
    SHARED_MEMORY_CARVEOUT = 14


METHODS: dict[int, str] = {member.value: member.name.lower() for member in AttributeId}

EVENT_IDS = (AttributeId.PROGRAMMATIC_EVENT, AttributeId.LAUNCH_COMPLETION_EVENT)

# Each id's member of the `CUlaunchAttributeValue` union.
_FORMATS: dict[int, str] = {
    AttributeId.ACCESS_POLICY_WINDOW: "=QQfii",  # address, bytes, hit ratio, on a hit, on a miss
    AttributeId.COOPERATIVE: "=i",
    AttributeId.CLUSTER: "=III",
    AttributeId.CLUSTER_SCHEDULING_POLICY: "=i",
    AttributeId.PROGRAMMATIC_STREAM_SERIALIZATION: "=i",
    AttributeId.PROGRAMMATIC_EVENT: "=Qii",  # event, flags, trigger at block start
    AttributeId.CUDA_PRIORITY: "=i",
    AttributeId.MEMORY_SYNC_DOMAIN_MAP: "=BB",
    AttributeId.MEMORY_SYNC_DOMAIN: "=i",
    AttributeId.PREFERRED_CLUSTER: "=III",
    AttributeId.LAUNCH_COMPLETION_EVENT: "=Qi",  # event, flags
    AttributeId.SHARED_MEMORY_CARVEOUT: "=I",
}


@dataclass(frozen=True, slots=True, eq=False)
class Setting:
    """One attribute.

    `fields` are those of its union member, or a raw attribute's payload alone. `arguments` is how
    the call that set it is written. `subject` is the array or event that it names: only a scheduler
    knows where that is, so the leading fields are zero until one fills them in.
    """

    id: int
    fields: tuple[Any, ...]
    arguments: str = ""
    subject: object = None

    def __str__(self) -> str:
        return f"{METHODS.get(self.id, 'raw')}({self.arguments})"

    def pack(self, *leading: int) -> bytes:
        """The 72-byte entry, with `leading` in place of the first fields."""
        layout = _FORMATS.get(self.id, f"{MAX_PAYLOAD}s")
        return _ENTRY.pack(self.id, struct.pack(layout, *leading, *self.fields[len(leading) :]))
