"""Finding plugins and calling their hooks, so that one which fails is named and harms no other."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

import pluggy

from ...backend import _hooks

T = TypeVar("T")

logger = logging.getLogger("gpusched")

DISTRIBUTION = "gpusched-cuda"

PLUGIN_ERRORS = (Exception, SystemExit)
"""A module that finds something missing may well call `sys.exit`."""


class Hooks:
    """The plugins that were passed, in order, then our own, then the rest by name.

    pluggy's own loader and hook calls would stop at the first plugin that raised.
    """

    def __init__(self, passed: Sequence[object]) -> None:
        self.failures: list[str] = []
        self._plugins: dict[str, object] = {}
        self._managers: list[pluggy.PluginManager] = []
        for plugin in passed:
            self._add(getattr(plugin, "__name__", type(plugin).__name__), plugin)
        for point in sorted(entry_points(group="gpusched"), key=_precedence):
            try:
                self._add(point.name, point.load())
            except PLUGIN_ERRORS as error:
                self.report(point.name, f"importing {point.value} raised {described(error)}")

    def _add(self, name: str, plugin: object) -> None:
        if any(plugin is known for known in self._plugins.values()):
            return
        if name in self._plugins:
            name = f"{name} #{len(self._plugins) + 1}"
        self._plugins[name] = plugin

        manager = pluggy.PluginManager("gpusched")
        manager.add_hookspecs(_hooks)
        try:
            manager.register(plugin, name)
            manager.check_pending()  # a misspelt hook would otherwise do nothing
        except PLUGIN_ERRORS as error:
            self.report(name, described(error))
            return
        if manager.get_hookcallers(plugin):
            self._managers.append(manager)
        else:
            self.report(name, "it has no hook. Mark each with @gpusched.backend.hookimpl")

    def call(self, hook: str, check: Callable[[Any], T], **values: Any) -> Iterator[tuple[str, T]]:
        """Each plugin's name and its answer, once `check` has passed it."""
        impls = [
            impl
            for manager in self._managers
            for impl in getattr(manager.hook, hook).get_hookimpls()
        ]
        for impl in sorted(impls, key=lambda impl: impl.trylast - impl.tryfirst):
            try:
                if impl.wrapper or impl.hookwrapper:
                    raise TypeError("gpusched's hooks cannot be wrapped")
                answer = impl.function(*(values[name] for name in impl.argnames))
                if answer is None:
                    continue
                checked = check(answer)
            except PLUGIN_ERRORS as error:
                self.report(impl.plugin_name, f"in {hook}, {described(error)}")
            else:
                yield impl.plugin_name, checked

    def report(self, plugin: str, reason: str) -> None:
        self.failures.append(f"The plugin {plugin} failed: {reason}")
        logger.warning("%s", self.failures[-1])


def _precedence(point: EntryPoint) -> tuple[bool, str, str]:
    """The order of installed packages is the file system's, which must not decide anything."""
    is_ours = point.dist is not None and point.dist.name == DISTRIBUTION
    return not is_ours, point.name, point.value


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def list_of(kind: type[T]) -> Callable[[Iterable[Any]], list[T]]:
    """A check for `Hooks.call`."""

    def check(answer: Iterable[Any]) -> list[T]:
        items = list(answer)
        for item in items:
            if not isinstance(item, kind):
                raise TypeError(f"expected {kind.__name__} objects, not {type(item).__name__}")
        return items

    return check
