"""A gpusched backend that reports writes just outside an array."""

import gpusched_driver
from gpusched.backend import Capability, NoDriver, Offer, hookimpl

from .backend import CanaryBackend

__all__ = ["CanaryBackend"]


def create() -> CanaryBackend:
    try:
        return CanaryBackend(gpusched_driver.create_backend())
    except NoDriver:
        return CanaryBackend()


@hookimpl
def gpusched_offer_backends() -> list[Offer]:
    on_any_machine = frozenset({Capability.TIMING})
    return [Offer(name="canary", create=create, api_version=1, capabilities=on_any_machine)]
