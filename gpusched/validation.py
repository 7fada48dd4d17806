"""The validator and the occupancy arithmetic. They are pure, and need no GPU."""

from ._guard.occupancy import max_cooperative_grid, occupancy, suggested_block_size
from ._guard.validation import LaunchConfig, validate_launch

__all__ = [
    "LaunchConfig",
    "max_cooperative_grid",
    "occupancy",
    "suggested_block_size",
    "validate_launch",
]
