"""What a plugin implements. docs/writing-a-backend.md is the tutorial."""

from .._describe.capabilities import Capability
from .._describe.image import Image, JitOptions, ResourceUsage
from ._base import API_VERSION, LEGACY_STREAM, Backend, LaunchSpec
from ._hooks import NoDriver, Offer
from ._markers import hookimpl
from ._observer import LaunchRecord, Observer
from ._pump import Command, Opcode, Pump

__all__ = [
    "API_VERSION",
    "LEGACY_STREAM",
    "Backend",
    "Capability",
    "Command",
    "Image",
    "JitOptions",
    "LaunchRecord",
    "LaunchSpec",
    "NoDriver",
    "Observer",
    "Offer",
    "Opcode",
    "Pump",
    "ResourceUsage",
    "hookimpl",
]
