"""A loaded kernel, and the geometries that it has been validated for."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, Final

from ..._describe.attributes import LaunchAttributes, encode
from ..._describe.dimensions import as_dim3, as_integer
from ..._describe.info import DeviceInfo, KernelInfo
from ..._describe.parameters import CType, Kind
from ..._guard.attribute_support import required_capabilities
from ..._guard.binding import Binder
from ..._guard.clusters import cluster_of
from ..._guard.geometry import resolve_geometry, threads_a_step
from ..._guard.occupancy import occupancy
from ..._guard.validation import LaunchConfig, as_attributes, validate_launch, validate_other_grid
from ..._guard.views import Place
from ...backend import LaunchSpec
from ..plugins.choice import Chosen

MAX_PLANS: Final = 1800  # two entries each
FNV_PRIME: Final = 0x100000001B3
HASH_MASK: Final = (1 << 60) - 1

_serials = itertools.count()


class NeedsClusterCount(Exception):
    """Only the driver knows how many clusters fit at once, and asking it can block."""

    def __init__(self, kernel: LoadedKernel, config: LaunchConfig) -> None:
        self.kernel = kernel
        self.config = config


class LaunchPlan:
    """A validated launch, less its arguments. It keeps its kernel's module loaded.

    With no `config` there is no work. With nothing `prepared`, the attributes name memory or
    events, and each launch prepares its own.
    """

    __slots__ = (
        "attrs",
        "config",
        "estimates",
        "is_cooperative",
        "is_simple",
        "kernel",
        "prepared",
        "serial",
    )

    def __init__(self, kernel: LoadedKernel, config: LaunchConfig | None) -> None:
        self.kernel = kernel
        self.config = config
        self.attrs = (config.attrs or None) if config else None
        self.prepared: Any = None
        self.estimates: dict[int, Any] = {}  # of its time, for each part of the device
        # Equal for launches of one kernel at one size, and keeps no module loaded.
        self.serial = hash(
            (kernel.serial, config and (config.grid, config.block, config.shared_bytes))
        )
        if config is not None and not _names_objects(self.attrs):
            self.prepared = self.prepare()
        self.is_cooperative = self.attrs is not None and self.attrs._cooperative
        # Whether its command is the same on every launch, but for the arguments.
        self.is_simple = self.prepared is not None and not (self.attrs and self.attrs._dependent)

    def prepare(
        self,
        window: tuple[int, int] | None = None,
        events: Sequence[int] = (),
        *,
        eager: bool = False,
    ) -> Any:
        assert self.config is not None
        attrs = self.attrs
        # Starting early is only a permission, and a kernel that never waits would race.
        eager = eager and not self.kernel.info.needs.must_not_start_early
        encoded = encode(attrs, window=window, events=events, dependent=eager) if attrs else b""
        return self.kernel.prepare(self.config, encoded)

    def multiprocessors_filled(self) -> float:
        """How many it would take to hold all its blocks at once."""
        assert self.config is not None
        return prod(self.config.grid) / max(self.kernel.occupancy(self.config), 1)


def _names_objects(attrs: LaunchAttributes | None) -> bool:
    return attrs is not None and (attrs._window_array is not None or bool(attrs._events))


def _is_number(ctype: CType) -> bool:
    """Where only a size is known, eight bytes count too: at worst each array gets an estimate."""
    return ctype.kind is not Kind.POINTER and ctype.size <= 64


class LoadedKernel:
    def __init__(
        self, module: object, function: Any, info: KernelInfo, chosen: Chosen, place: Place
    ) -> None:
        self.module = module
        self.info = info
        self.name = info.name
        self.serial = next(_serials)
        # The arguments that its time may depend on. Addresses are not among them.
        numbers = [p for p in info.parameters if _is_number(p.type)]
        self._number_bytes = array("I", [p.offset + i for p in numbers for i in range(p.type.size)])
        self.binder = Binder(info.name, info.parameters, place)
        self._function = function
        self._chosen = chosen
        self._place = place
        self._device: DeviceInfo = chosen.device
        self._layout = tuple((p.offset, p.type.size) for p in info.parameters)
        self._plans: dict[Hashable, LaunchPlan] = {}
        self._steps: dict[Hashable, int] = {}  # of total_threads, by block and shared bytes
        self._longest_grid = self._device.max_grid[0]
        self._valid: dict[Hashable, bool] = {}  # launches less their grids
        self._occupancies: dict[Hashable, int] = {}
        self._last_key: tuple[Any, ...] = ()
        self._last_plan: LaunchPlan | None = None
        self._cluster_counts: dict[Hashable, int | None] = {}

    def variant(self, arguments: bytes) -> int:
        """A hash of the numbers among these arguments."""
        data, digest = arguments, 0
        for index in range(len(self._number_bytes)):
            digest = ((digest ^ data[self._number_bytes[index]]) * FNV_PRIME) & HASH_MASK
        return digest

    def twin(self) -> LoadedKernel:
        """The same kernel, with caches of its own, for another thread."""
        return LoadedKernel(self.module, self._function, self.info, self._chosen, self._place)

    def plan(self, grid: Any, block: Any, total: Any, shared: Any, attrs: Any) -> LaunchPlan:
        """Validate a launch's geometry, or find that it has been."""
        last = self._last_key  # whose items are immutable
        if (
            self._last_plan is not None
            and grid is last[0]
            and block is last[1]
            and total is last[2]
            and shared is last[3]
            and attrs is last[4]
        ):
            return self._last_plan

        if type(shared) is not int:
            shared = as_integer(shared, f"{self.name}: shared_bytes")
        if attrs is not None:
            attrs = as_attributes(attrs)

        key = (
            grid if grid is None or type(grid) is int else self._exact(grid, "grid"),
            block if block is None or type(block) is int else self._exact(block, "block"),
            total if total is None or type(total) is int else self._exact(total, "total_threads"),
            shared,
            attrs,
        )
        rounded = self._rounded(key) if type(total) is int else key
        plan = self._plans.get(rounded)
        if plan is None:
            return self._new_plan(key)
        self._last_key = key
        self._last_plan = plan
        return plan

    def _rounded(self, key: tuple[Any, ...]) -> tuple[Any, ...]:
        """The key shared by all totals with the same launch, so that a new one finds its plan."""
        grid, block, total, shared, attrs = key
        step = self._steps.get((block, shared))
        if step is None or not step <= total <= self._longest_grid:
            return key
        return grid, block, total + -total % step, shared, attrs

    def _new_plan(self, key: tuple[Any, ...]) -> LaunchPlan:
        grid, block, total, shared, attrs = key
        config = resolve_geometry(
            self.info,
            self._device,
            grid=grid,
            block=block,
            total_threads=total,
            shared_bytes=shared,
            attrs=attrs,
            step=self._steps.get((block, shared)),
        )
        plan = self._plans.get(config) or self._validated(config)
        if total is not None and config is not None and (block, shared) not in self._steps:
            step = threads_a_step(self.info, self._device, block, shared)
            _remember(self._steps, (block, shared), step)
        if not _names_objects(attrs):  # the cache would keep those alive
            _remember(self._plans, self._rounded(key) if type(total) is int else key, plan)
            _remember(self._plans, config, plan)
        return plan

    def occupancy(self, config: LaunchConfig) -> int:
        key = config.block, config.shared_bytes
        if key not in self._occupancies:
            _remember(self._occupancies, key, occupancy(self.info, self._device, *key))
        return self._occupancies[key]

    def forget_plans(self) -> None:
        self._plans.clear()  # they refer back to this, and would delay its module's unloading
        self._last_plan = None

    def _exact(self, sizes: Any, what: str) -> Any:
        """As a cache key. 1.0 and True equal 1, and must not pass for it."""
        if type(sizes) is tuple:
            for size in sizes:
                if type(size) is not int:
                    break
            else:
                return sizes
        return as_dim3(sizes, f"{self.name}: {what}")

    def _validated(self, config: LaunchConfig | None) -> LaunchPlan:
        if config is None:
            return LaunchPlan(self, None)
        all_but_the_grid = config.block, config.shared_bytes, config.attrs
        if all_but_the_grid in self._valid:
            validate_other_grid(config, self.info, self._device)
            return LaunchPlan(self, config)

        for capability, feature in required_capabilities(config.attrs, self.info).items():
            self._chosen.require(capability, f"{self.name}: {feature}")
        count = self._cluster_count(config)
        validate_launch(config, self.info, self._device, active_clusters=count)
        if not (_names_objects(config.attrs) or cluster_of(config.attrs, self.info)):
            _remember(self._valid, all_but_the_grid, True)
        return LaunchPlan(self, config)

    def _cluster_count(self, config: LaunchConfig) -> int | None:
        if not cluster_of(config.attrs, self.info):
            return None
        if (key := self._cluster_key(config)) in self._cluster_counts:
            return self._cluster_counts[key]
        # The driver may be asked only about a launch that is otherwise legal.
        attrs = config.attrs and config.attrs.cooperative(False)
        plain = LaunchConfig(config.grid, config.block, config.shared_bytes, attrs)
        validate_launch(plain, self.info, self._device)
        raise NeedsClusterCount(self, config)

    def _cluster_key(self, config: LaunchConfig) -> Hashable:
        return config.block, config.shared_bytes, cluster_of(config.attrs, self.info)

    def count_clusters(self, config: LaunchConfig) -> int | None:
        """Ask the driver. Blocks."""
        cluster = cluster_of(config.attrs, self.info)
        assert cluster is not None
        encoded = encode(LaunchAttributes().cluster(*cluster, non_portable=True))
        spec = replace(self._spec(config, encoded), grid=cluster)
        return self._chosen.backend.active_clusters(self._function, spec)

    def remember_cluster_count(self, config: LaunchConfig, count: int | None) -> None:
        _remember(self._cluster_counts, self._cluster_key(config), count)

    def prepare(self, config: LaunchConfig, attributes: bytes) -> Any:
        return self._chosen.backend.prepare(self._function, self._spec(config, attributes))

    def _spec(self, config: LaunchConfig, attributes: bytes) -> LaunchSpec:
        geometry = config.grid, config.block, config.shared_bytes
        needs = self.info.needs
        return LaunchSpec(*geometry, self._layout, attributes, needs.prints, needs.launches_kernels)


def _remember(cache: dict[Hashable, Any], key: Hashable, value: object) -> None:
    cache[key] = value
    if len(cache) > MAX_PLANS:
        del cache[next(iter(cache))]
