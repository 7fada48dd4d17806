"""What a tenant is given of the device."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real

from .._describe.errors import ValidationError, shown
from . import options


@dataclass(frozen=True, slots=True)
class Share:
    """A tenant's entry in `Scheduler(tenants=...)`.

    Within a priority, busy tenants get device time in proportion to their `weight`. With
    `multiprocessors`, the tenant's kernels run on that many of their own, and on no others.
    """

    weight: float = 1
    multiprocessors: int | None = None

    def __post_init__(self) -> None:
        weight = self.weight
        is_number = issubclass(type(weight), Real) and not isinstance(weight, bool)
        if not (is_number and 0 < weight < math.inf):
            raise ValidationError(
                f"weight is {shown(weight)}, but must be a finite number above 0.",
                requested=weight,
                limit=0,
            )
        if self.multiprocessors is not None:
            count = options.integer(self.multiprocessors, "multiprocessors", 1)
            object.__setattr__(self, "multiprocessors", count)


def as_shares(tenants: object) -> dict[Hashable, Share]:
    if tenants is None:
        return {}
    if not isinstance(tenants, Mapping):
        raise ValidationError(
            f"tenants must map each tenant to a Share, and a {type(tenants).__name__} does not. "
            'Write tenants={"name": Share(weight=2)}.'
        )
    for tenant, share in tenants.items():
        if not isinstance(share, Share):
            raise ValidationError(
                f"tenants gives {shown(share)} to {shown(tenant)}, but takes only a Share. Write "
                "Share(weight=...)."
            )
    return dict(tenants)
