"""Choosing a backend from what the plugins offer."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..._describe.errors import BackendUnavailable, UnsupportedFeature, ValidationError, shown
from ..._describe.info import DeviceInfo
from ...backend import API_VERSION, Backend, Capability, NoDriver, Observer, Offer
from .discovery import PLUGIN_ERRORS, Hooks, described, list_of

GPU_BACKENDS = ("driver", "cupy")
STAND_IN = "cpu"
DEFAULTS = ("auto", "gpu")
EXTRAS = {"driver": "cu13", "cupy": "cupy-cu13", "cpu": "cpu"}


class Plugins:
    def __init__(self, passed: Sequence[object] = ()) -> None:
        self._hooks = Hooks(passed)
        self._offers: dict[str, Offer] = {}
        self._owners: dict[str, str] = {}
        for plugin, offers in self._hooks.call("gpusched_offer_backends", list_of(Offer)):
            for offer in offers:
                if objection := self._objection_to(offer):
                    self._hooks.report(plugin, f"its backend {offer.name!r} {objection}")
                else:
                    self._offers[offer.name], self._owners[offer.name] = offer, plugin

    def _objection_to(self, offer: Offer) -> str | None:
        if offer.api_version != API_VERSION:
            return (
                f"was written for API version {offer.api_version!r}, and this gpusched has "
                f"version {API_VERSION}"
            )
        if not isinstance(offer.name, str) or offer.name in ("", *DEFAULTS):
            return 'needs a name other than "auto" and "gpu"'
        if offer.name in self._offers:
            return f"is hidden by one of that name from the plugin {self._owners[offer.name]}"
        return None

    def observers(self) -> list[Observer]:
        answers = self._hooks.call("gpusched_observers", list_of(Observer))
        return [observer for _, observers in answers for observer in observers]

    def choose(self, request: str | None, requires: frozenset[Capability]) -> Backend:
        """Make the backend that was asked for, and see that it has devices. Blocks."""
        origin = ""
        if request is None:
            request = os.environ.get("GPUSCHED_BACKEND") or "auto"
            origin = " (from GPUSCHED_BACKEND)"
        if request not in DEFAULTS:
            return self._named(request, requires, origin)

        if request == "gpu":
            requires |= {Capability.GPU}
        able = {n: offer for n, offer in self._offers.items() if requires <= offer.capabilities}

        def check(name: object) -> str:
            if not isinstance(name, str) or name not in able:
                raise ValueError(f"it chose {name!r}, which is not one of {sorted(able)}")
            return name

        offers = tuple(able.values())
        choices = self._hooks.call(
            "gpusched_choose_backend", check, requested=request, offers=offers
        )
        for plugin, name in choices:
            return self._named(name, requires, f" (chosen by the plugin {plugin})")
        return self._default(request, requires)

    def _named(self, name: str, requires: frozenset[Capability], origin: str) -> Backend:
        if name not in self._offers:
            if name in EXTRAS:
                problem = f"The {name} backend{origin} is not installed. {_install(EXTRAS[name])}"
            else:
                known = ", ".join([*DEFAULTS, *sorted(self._offers)])
                problem = f"There is no backend named {name!r}{origin}. Use one of: {known}."
            raise self._unavailable(problem)
        if missing := requires - self._offers[name].capabilities:
            raise self.unsupported(name, min(missing), f'requires="{min(missing)}"')
        try:
            return self._create(name)
        except BackendUnavailable as error:
            raise BackendUnavailable(f"The {name} backend{origin} cannot run: {error}") from error

    def _default(self, request: str, requires: frozenset[Capability]) -> Backend:
        reasons: list[str] = []
        errors: list[BackendUnavailable] = []

        def attempt(name: str) -> Backend | None:
            if missing := requires - self._offers[name].capabilities:
                reasons.append(f"{name}: it lacks {', '.join(sorted(missing))}.")
                return None
            try:
                return self._create(name)
            except BackendUnavailable as error:
                reasons.append(f"{name}: {error}")
                errors.append(error)
                return None

        for name in self._with(Capability.GPU):
            if (backend := attempt(name)) is not None:
                return backend

        # A broken GPU is an error, so the CPU stands in only where there is no driver at all. The
        # first backend that was tried is the judge of that: no later one can excuse its failure.
        no_driver = bool(errors) and isinstance(errors[0], NoDriver)
        may_stand_in = request == "auto" and no_driver and STAND_IN in self._offers
        if may_stand_in and (backend := attempt(STAND_IN)) is not None:
            warnings.warn(
                "This machine has no NVIDIA driver, so kernels will run on the CPU, slowly. "
                'Choose backend="cpu" or set GPUSCHED_BACKEND=cpu to say that you mean it.',
                RuntimeWarning,
                stacklevel=1,
            )
            return backend

        details = reasons or [f"No GPU backend is installed. {_install(EXTRAS['driver'])}"]
        problem = "\n  ".join([f'No backend can serve "{request}".', *details])
        raise self._unavailable(problem) from next(iter(errors), None)

    def _create(self, name: str) -> Backend:
        try:
            backend = self._offers[name].create()
            if not isinstance(backend, Backend):
                raise TypeError(f"expected a Backend, not {type(backend).__name__}")
            if not backend.devices():
                raise BackendUnavailable("it has no devices.")
        except BackendUnavailable:
            raise
        except PLUGIN_ERRORS as error:
            raise BackendUnavailable(
                f"the plugin {self._owners[name]} raised {described(error)}"
            ) from error
        return backend

    def _with(self, capability: Capability) -> list[str]:
        """The backends that have it, best first."""
        able = [name for name, offer in self._offers.items() if capability in offer.capabilities]
        return list(dict.fromkeys([*(name for name in GPU_BACKENDS if name in able), *able]))

    def _unavailable(self, problem: str) -> BackendUnavailable:
        """What was wanted may be in a plugin that failed, so the error lists those."""
        return BackendUnavailable("\n  ".join([problem, *self._hooks.failures]))

    def unsupported(self, backend: str, capability: Capability, what: str) -> UnsupportedFeature:
        able = [name for name in self._with(capability) if name != backend]
        way_out = f'Use Scheduler(backend="{able[0]}").' if able else "No installed backend has it."
        return UnsupportedFeature(
            f"{what} needs the capability {capability.value!r}, which the {backend} backend "
            f"lacks. {way_out}"
        )


def _install(extra: str) -> str:
    return f'In a gpusched checkout, run `pip install ".[{extra}]"`.'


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
    is_many = isinstance(requires, Iterable) and not isinstance(requires, str)
    names = list(requires) if is_many else [requires]
    for name in names:
        if not isinstance(name, str) or name not in list(Capability):
            known = ", ".join(Capability)
            raise ValidationError(f"requires names {shown(name)}, which is not one of: {known}.")
    return frozenset(capability for capability in Capability if capability in names)


def check_backend(backend: object) -> None:
    if isinstance(backend, type) and issubclass(backend, Backend):
        raise ValidationError(f"backend is a class. Pass an instance: {backend.__name__}().")
    if backend is not None and not isinstance(backend, str | Backend):
        raise ValidationError(
            f"backend must be a name or a Backend instance, not {shown(backend)}. To choose a "
            "device, write Scheduler(device=...)."
        )


def list_devices(backend: str | Backend | None = None) -> list[DeviceInfo]:
    """Describe a backend's devices without opening a scheduler. It may block for a moment."""
    check_backend(backend)
    if not isinstance(backend, Backend):
        backend = Plugins().choose(backend, frozenset())
    return list(backend.devices())
