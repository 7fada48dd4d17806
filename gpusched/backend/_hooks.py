"""The pluggy hooks. They find and choose objects; none of them runs per launch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from .._describe.capabilities import Capability
from .._describe.errors import BackendUnavailable
from ._base import Backend
from ._markers import hookspec
from ._observer import Observer


class NoDriver(BackendUnavailable):
    """The machine has no NVIDIA driver: the one case in which "auto" may fall back to the CPU."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Offer:
    """A backend that a plugin can make.

    `create` runs on a worker thread, and is the place for heavy imports. It raises
    `BackendUnavailable` to say what is missing and how to get it. Write `api_version` as a literal:
    it is the version that the plugin was written against.
    """

    name: str
    create: Callable[[], Backend]
    api_version: int
    capabilities: frozenset[Capability] = frozenset()

    def __post_init__(self) -> None:
        # A list here would otherwise fail later, outside the plugin, and take the others with it.
        object.__setattr__(self, "capabilities", frozenset(self.capabilities))


@hookspec
def gpusched_offer_backends() -> Iterable[Offer]:
    """Return the backends that this plugin provides."""
    raise NotImplementedError


@hookspec(firstresult=True)
def gpusched_choose_backend(requested: str, offers: Sequence[Offer]) -> str | None:
    """Name the backend to use for "auto" or "gpu", or return `None` to keep the default.

    The name must be one of `offers`, which are those that have the capabilities that the user
    requires. The first plugin to name one decides.
    """
    raise NotImplementedError


@hookspec
def gpusched_observers() -> Iterable[Observer]:
    """Return observers for a scheduler that is opening."""
    raise NotImplementedError
