"""Finding plugins, and choosing a backend from what they offer."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any, TypeVar

import pluggy

from .._describe.errors import BackendUnavailable, UnsupportedFeature, ValidationError
from .._describe.info import DeviceInfo
from ..backend import API_VERSION, Backend, Capability, NoDriver, Observer, Offer, _hooks
from .reporting import logger

T = TypeVar("T")

GPU_BACKENDS = ("driver", "cupy")
STAND_IN = "cpu"


class Plugins:
    """Each plugin is called on its own, so that one which fails is named and harms no other."""

    def __init__(self, extra: Sequence[object] = ()) -> None:
        self._manager = pluggy.PluginManager("gpusched")
        self._manager.add_hookspecs(_hooks)
        self.failures: dict[str, str] = {}
        # pluggy's own loader stops at the first broken plugin.
        for point in entry_points(group="gpusched"):
            self._register(point.name, point.load)
        for index, plugin in enumerate(extra, 1):
            name = getattr(plugin, "__name__", type(plugin).__name__)
            taken = self._manager.has_plugin(name)
            self._register(f"{name} #{index}" if taken else name, lambda p=plugin: p)

        self.offers: dict[str, Offer] = {}
        for name, offers in self._call("gpusched_offer_backends", _only(Offer)):
            for offer in offers:
                if offer.api_version == API_VERSION:
                    self.offers.setdefault(offer.name, offer)
                else:
                    self._failed(
                        name,
                        f"its backend {offer.name!r} was written for API version "
                        f"{offer.api_version}, and this gpusched has version {API_VERSION}",
                    )

    def observers(self) -> list[Observer]:
        answers = self._call("gpusched_observers", _only(Observer))
        return [observer for _, observers in answers for observer in observers]

    def _register(self, name: str, load: Callable[..., object]) -> None:
        plugin = None
        try:
            plugin = load()
            if not self._manager.is_registered(plugin):
                self._manager.register(plugin, name)
                self._manager.check_pending()  # a misspelt hook would otherwise do nothing
        except Exception as error:
            if plugin is not None and self._manager.is_registered(plugin):
                self._manager.unregister(plugin)
            self._failed(name, f"{type(error).__name__}: {error}")

    def _call(self, hook: str, check: Callable[[Any], T], **values: Any) -> Iterator[tuple[str, T]]:
        """Each plugin's answer, in pluggy's order: the last registered first."""
        for impl in reversed(getattr(self._manager.hook, hook).get_hookimpls()):
            try:
                answer = impl.function(*(values[name] for name in impl.argnames))
                if answer is None:
                    continue
                checked = check(answer)
            except Exception as error:
                self._failed(impl.plugin_name, f"{hook} raised {type(error).__name__}: {error}")
            else:
                yield impl.plugin_name, checked

    def _failed(self, name: str, reason: str) -> None:
        self.failures[name] = reason
        logger.warning("The plugin %s failed: %s", name, reason)

    def choose(self, request: str | None, requires: frozenset[Capability]) -> Backend:
        """Make the backend that was asked for, and see that it has devices. Blocks."""
        request = request or os.environ.get("GPUSCHED_BACKEND") or "auto"
        if request not in ("auto", "gpu"):
            return self._named(request, requires)

        needs = requires | {Capability.GPU} if request == "gpu" else requires
        offers = [offer for offer in self.offers.values() if needs <= offer.capabilities]
        for _, name in self._call("gpusched_choose_backend", str, requested=request, offers=offers):
            return self._named(name, needs)
        return self._default(request, requires)

    def _named(self, name: str, requires: frozenset[Capability]) -> Backend:
        if name not in self.offers:
            known = ", ".join(sorted(self.offers)) or "none, as gpusched is not installed with pip"
            raise BackendUnavailable(
                f'There is no backend named {name!r}. Besides "auto" and "gpu" there are: {known}.'
                + self._failure_lines()
            )
        for capability in sorted(requires - self.offers[name].capabilities):
            raise self.unsupported(name, capability, f'requires="{capability}"')
        try:
            return self._create(name)
        except BackendUnavailable as error:
            raise BackendUnavailable(f"The {name} backend cannot run: {error}") from error

    def _default(self, request: str, requires: frozenset[Capability]) -> Backend:
        others = sorted(
            n for n, offer in self.offers.items() if Capability.GPU in offer.capabilities
        )
        declined: dict[str, BackendUnavailable] = {}
        for name in dict.fromkeys([*GPU_BACKENDS, *others, STAND_IN]):
            # A broken GPU is an error. Only the lack of any driver lets the CPU stand in.
            no_driver = any(isinstance(error, NoDriver) for error in declined.values())
            if name not in self.offers or (
                name == STAND_IN and (request == "gpu" or not no_driver)
            ):
                continue
            try:
                backend = self._create(name)
                if missing := requires - backend.capabilities:
                    raise BackendUnavailable(f"it lacks {', '.join(sorted(missing))}.")
            except BackendUnavailable as error:
                declined[name] = error
                continue
            if name == STAND_IN:
                warnings.warn(
                    "This machine has no NVIDIA driver, so kernels will run on the CPU, slowly. "
                    'Choose backend="cpu" or set GPUSCHED_BACKEND=cpu to say that you mean it.',
                    RuntimeWarning,
                    stacklevel=1,
                )
            return backend

        reasons = "".join(f"\n  {name}: {error}" for name, error in declined.items())
        raise BackendUnavailable(
            f'No backend can serve "{request}".'
            + (reasons or " None was found: gpusched must be installed with pip.")
            + self._failure_lines()
        ) from next(iter(declined.values()), None)

    def _create(self, name: str) -> Backend:
        try:
            backend = self.offers[name].create()
            backend.devices()
        except BackendUnavailable:
            raise
        except Exception as error:
            raise BackendUnavailable(f"it raised {type(error).__name__}: {error}") from error
        return backend

    def _failure_lines(self) -> str:
        return "".join(
            f"\n  The plugin {name} failed: {why}" for name, why in self.failures.items()
        )

    def unsupported(self, backend: str, capability: Capability, what: str) -> UnsupportedFeature:
        able = sorted(n for n, offer in self.offers.items() if capability in offer.capabilities)
        way_out = f'Use Scheduler(backend="{able[0]}").' if able else "No installed backend has it."
        if "driver" in able:
            way_out = 'Use Scheduler(backend="driver").'
        return UnsupportedFeature(
            f"{what} needs the capability {capability.value!r}, which the {backend} backend "
            f"lacks. {way_out}"
        )


def _only(kind: type[T]) -> Callable[[Iterable[Any]], list[T]]:
    def check(answer: Iterable[Any]) -> list[T]:
        items = list(answer)
        for item in items:
            if not isinstance(item, kind):
                raise TypeError(f"expected {kind.__name__} objects, not {type(item).__name__}")
        return items

    return check


@dataclass(frozen=True, slots=True)
class Chosen:
    """An open backend."""

    backend: Backend
    device: DeviceInfo
    plugins: Plugins

    def require(self, capability: Capability, what: str) -> None:
        if capability not in self.backend.capabilities:
            raise self.plugins.unsupported(self.backend.name, capability, what)


def as_capabilities(requires: Iterable[str]) -> frozenset[Capability]:
    names = [requires] if isinstance(requires, str) else list(requires)
    for name in names:
        if name not in set(Capability):
            known = ", ".join(Capability)
            raise ValidationError(f"requires names {name!r}, which is not one of: {known}.")
    return frozenset(map(Capability, names))


def check_backend(backend: object) -> None:
    if backend is not None and not isinstance(backend, str | Backend):
        raise ValidationError(
            f"backend must be a name or a Backend instance, not {backend!r}. To choose a device, "
            "write Scheduler(device=...)."
        )


def list_devices(backend: str | Backend | None = None) -> list[DeviceInfo]:
    """Describe a backend's devices without opening a scheduler. It may block for a moment."""
    check_backend(backend)
    if not isinstance(backend, Backend):
        backend = Plugins().choose(backend, frozenset())
    return list(backend.devices())
