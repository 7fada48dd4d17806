"""What the guard knows of the memory behind a `DeviceArray`."""

from __future__ import annotations

from typing import Any


class OwnedMemory:
    __slots__ = ("producer", "released")

    released: bool
    producer: Any  # a `Producer`, where a framework may be writing it
