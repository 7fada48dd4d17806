"""What a backend can do beyond plain launches, copies and events."""

from enum import StrEnum, auto


class Capability(StrEnum):
    """Declared by a backend. Whatever needs a missing one raises `UnsupportedFeature`."""

    GPU = auto()
    """A real CUDA device: it shares memory and streams with CuPy, PyTorch and JAX."""
    CUBIN = auto()
    """Loads cubins. Without it, a backend is given PTX."""
    TIMING = auto()
    SYNC_POLICY = auto()

    # Launch attributes
    COOPERATIVE = auto()
    CLUSTERS = auto()
    LAUNCH_PRIORITY = auto()
    DEPENDENT_LAUNCH = auto()
    LAUNCH_EVENTS = auto()
    ACCESS_POLICY = auto()
    MEMORY_SYNC_DOMAINS = auto()
    CARVEOUT = auto()
    RAW_ATTRIBUTES = auto()
