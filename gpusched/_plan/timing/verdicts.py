"""Whether a job may go to the device now."""

from typing import Final

GO: Final = 0
WAIT: Final = 1
"""Nothing behind it could go either."""
YIELD: Final = 2
"""Its tenant must wait, and another may not have to."""
PARK: Final = 3
"""It alone must wait, in `Placement.aside`."""
