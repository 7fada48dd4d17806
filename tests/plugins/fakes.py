"""Offers and plugins whose backends are scripted, so that no test depends on this machine."""

import gpusched
from gpusched.backend import Capability, NoDriver, Offer, hookimpl
from gpusched.testing import ScriptedBackend

NO_DRIVER = NoDriver("there is no NVIDIA driver.")


def offer(name, *capabilities, declines=None, api_version=1):
    capabilities = frozenset(map(Capability, capabilities))

    def create():
        if declines is not None:
            raise declines
        backend = ScriptedBackend(capabilities=capabilities)
        backend.name = name
        return backend

    return Offer(name=name, create=create, api_version=api_version, capabilities=capabilities)


class Offering:
    def __init__(self, *offers):
        self.offers = offers

    @hookimpl
    def gpusched_offer_backends(self):
        return self.offers


class Choosing:
    def __init__(self, answer):
        self.answer = answer
        self.asked = []

    @hookimpl
    def gpusched_choose_backend(self, requested, offers):
        self.asked.append((requested, sorted(offer.name for offer in offers)))
        return self.answer


def machine(*, driver=None, cupy=None, cpu=None):
    """Takes the place of the first-party backends. Each argument is why that one declines."""
    return Offering(
        offer("cpu", "timing", declines=cpu),
        offer("cupy", "gpu", "timing", declines=cupy),
        offer("driver", "gpu", "timing", "clusters", declines=driver),
    )


async def chosen(backend=None, *plugins, **options):
    async with gpusched.Scheduler(backend, plugins=plugins, **options) as sched:
        return sched.backend_name
