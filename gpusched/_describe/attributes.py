"""Launch attributes: an immutable builder, which checks all that it can without a device."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Literal, NoReturn, Self, SupportsIndex

import numpy as np

from .attribute_layout import EVENT_IDS, MAX_PAYLOAD, METHODS, AttributeId, Setting
from .dimensions import as_integer
from .errors import ValidationCode, ValidationError
from .events import LaunchEvent
from .info import Dim3

_INT_MAX = 2**31 - 1
_DEVICE_UPDATABLE_KERNEL_NODE = 13

# A name's position is its value in CUDA's enum.
_ACCESS_PROPERTIES = ("normal", "streaming", "persisting")
_SCHEDULING_POLICIES = ("default", "spread", "load_balancing")
_SYNC_DOMAINS = ("default", "remote")


class LaunchAttributes:
    """How to launch a kernel, beyond its geometry: `LaunchAttributes().cluster(2).cooperative()`.

    Each method returns a new object, in which that attribute replaces any earlier value.
    """

    __slots__ = (
        "_cluster",
        "_cooperative",
        "_dependent",
        "_encoded",
        "_events",
        "_hash",
        "_key",
        "_non_portable",
        "_preferred_cluster",
        "_settings",
        "_window_array",
    )

    def __init__(self) -> None:
        self._fill((), non_portable=False)

    # Clusters

    def cluster(
        self,
        x: SupportsIndex,
        y: SupportsIndex = 1,
        z: SupportsIndex = 1,
        non_portable: bool = False,
    ) -> LaunchAttributes:
        """Group blocks into clusters. More than 8 blocks a cluster needs `non_portable=True`."""
        size = _cluster_size("cluster", x, y, z)
        non_portable = _flag(non_portable, "cluster: non_portable")
        arguments = _listed(size) + (", non_portable=True" if non_portable else "")
        setting = Setting(AttributeId.CLUSTER, size, arguments)
        return _build([*self._settings.values(), setting], non_portable)

    def preferred_cluster(
        self, x: SupportsIndex, y: SupportsIndex = 1, z: SupportsIndex = 1
    ) -> LaunchAttributes:
        """A multiple of the cluster, which the device uses in its place where there is room."""
        size = _cluster_size("preferred_cluster", x, y, z)
        return self._with(AttributeId.PREFERRED_CLUSTER, size, _listed(size))

    def cluster_scheduling_policy(
        self, policy: Literal["default", "spread", "load_balancing"]
    ) -> LaunchAttributes:
        """How a cluster's blocks should be placed on SMs."""
        value = _choice(policy, "cluster_scheduling_policy", _SCHEDULING_POLICIES)
        return self._with(AttributeId.CLUSTER_SCHEDULING_POLICY, (value,), f"'{policy}'")

    # Scheduling

    def cooperative(self, enabled: bool = True) -> LaunchAttributes:
        """Keep every block resident at once, so that the whole grid can synchronise."""
        return self._switch(AttributeId.COOPERATIVE, enabled)

    def cuda_priority(self, priority: SupportsIndex) -> LaunchAttributes:
        """The device's priority for this kernel's blocks. A lower number is more urgent."""
        value = _integer(priority, "cuda_priority", -_INT_MAX - 1, _INT_MAX)
        return self._with(AttributeId.CUDA_PRIORITY, (value,), str(value))

    def programmatic_stream_serialization(self, enabled: bool = True) -> LaunchAttributes:
        """Let the kernel begin before the one that it follows has ended: a dependent launch.

        It must run `griddepcontrol.wait` before it touches anything that the other one uses.
        """
        return self._switch(AttributeId.PROGRAMMATIC_STREAM_SERIALIZATION, enabled)

    def synchronization_policy(self, policy: object = None) -> NoReturn:
        """Always raises, since CUDA allows this attribute only on a stream."""
        raise _refusal(
            "A synchronization policy belongs to a stream, and the driver refuses one on a launch. "
            'Set it for all launches with Scheduler(sync_policy="auto"|"spin"|"yield"|"blocking").',
            policy,
        )

    # Events

    def programmatic_event(
        self, event: LaunchEvent, *, trigger_at_block_start: bool = False
    ) -> LaunchAttributes:
        """Fire `event` once every block has run `griddepcontrol.launch_dependents`, or ended."""
        self._check_event(AttributeId.PROGRAMMATIC_EVENT, event)
        at_start = _flag(trigger_at_block_start, "programmatic_event: trigger_at_block_start")
        arguments = "<LaunchEvent>" + (", trigger_at_block_start=True" if at_start else "")
        return self._with(AttributeId.PROGRAMMATIC_EVENT, (0, 0, at_start), arguments, event)

    def launch_completion_event(self, event: LaunchEvent) -> LaunchAttributes:
        """Fire `event` once every block has *begun*."""
        self._check_event(AttributeId.LAUNCH_COMPLETION_EVENT, event)
        return self._with(AttributeId.LAUNCH_COMPLETION_EVENT, (0, 0), "<LaunchEvent>", event)

    # Memory

    def access_policy_window(
        self,
        array: object,
        *,
        hit_ratio: float = 1.0,
        hit: Literal["normal", "streaming", "persisting"] = "persisting",
        miss: Literal["normal", "streaming"] = "streaming",
    ) -> LaunchAttributes:
        """Tell the L2 cache how to treat a device array, which this object keeps alive.

        The fraction `hit_ratio` of the array is treated as `hit`, and the rest as `miss`.
        """
        kind = type(array).__name__
        if not (hasattr(type(array), "__dlpack__") or "__cuda_array_interface__" in dir(array)):
            raise _refusal(f"access_policy_window takes a device array, not {kind}.")
        ratio = _fraction(hit_ratio, "access_policy_window: hit_ratio")
        on_hit = _choice(hit, "access_policy_window: hit", _ACCESS_PROPERTIES)
        on_miss = _choice(miss, "access_policy_window: miss", _ACCESS_PROPERTIES[:2])

        fields = (0, 0, ratio, on_hit, on_miss)
        arguments = f"<{kind}>, hit_ratio={ratio}, hit='{hit}', miss='{miss}'"
        return self._with(AttributeId.ACCESS_POLICY_WINDOW, fields, arguments, array)

    def memory_sync_domain(self, domain: Literal["default", "remote"]) -> LaunchAttributes:
        """The domain of the kernel's writes. A fence does not wait for other domains' writes."""
        value = _choice(domain, "memory_sync_domain", _SYNC_DOMAINS)
        return self._with(AttributeId.MEMORY_SYNC_DOMAIN, (value,), f"'{domain}'")

    def memory_sync_domain_map(
        self, default: SupportsIndex, remote: SupportsIndex
    ) -> LaunchAttributes:
        """Which of the device's numbered domains "default" and "remote" stand for."""
        domains = (
            _integer(default, "memory_sync_domain_map: default", 0, 255),
            _integer(remote, "memory_sync_domain_map: remote", 0, 255),
        )
        return self._with(AttributeId.MEMORY_SYNC_DOMAIN_MAP, domains, _listed(domains))

    def shared_memory_carveout(self, percent: SupportsIndex) -> LaunchAttributes:
        """The percentage of an SM's shared memory to keep as such, rather than use as L1 cache."""
        value = _integer(percent, "shared_memory_carveout", 0, 100)
        return self._with(AttributeId.SHARED_MEMORY_CARVEOUT, (value,), str(value))

    # Anything newer

    def raw(self, id: SupportsIndex, payload: bytes | bytearray | memoryview) -> LaunchAttributes:
        """An attribute that has no method here. `payload` is padded with zeros to 64 bytes."""
        number = _integer(id, "raw: id", 0, _INT_MAX)
        if number == AttributeId.SYNCHRONIZATION_POLICY:
            self.synchronization_policy()
        if number in METHODS:
            raise _refusal(
                f"raw: id {number} would go unchecked. Use .{METHODS[number]}(...) for it.", number
            )
        if number == _DEVICE_UPDATABLE_KERNEL_NODE:
            raise _refusal(f"raw: id {number} is valid only while a graph is captured.", number)

        data = _payload(payload)
        return self._with(number, (data,), f"{number}, {data!r}")

    # A value

    def __bool__(self) -> bool:
        return bool(self._settings)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LaunchAttributes):
            return NotImplemented
        return self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return ".".join(["LaunchAttributes()", *map(str, self._settings.values())])

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        for setting in self._settings.values():
            if setting.subject is not None:
                raise _refusal(
                    f"{setting} names something that exists only in this process, so it cannot be "
                    "pickled. Add that attribute in the process that launches."
                )
        return _build, (tuple(self._settings.values()), self._non_portable)

    def _fill(self, settings: Iterable[Setting], non_portable: bool) -> None:
        """Work out, once, everything that a launch reads."""
        by_id = dict(sorted({setting.id: setting for setting in settings}.items()))
        fields: dict[int, Any] = {number: setting.fields for number, setting in by_id.items()}
        subjects: dict[int, Any] = {number: setting.subject for number, setting in by_id.items()}

        self._settings: dict[int, Setting] = by_id
        self._encoded: bytes = b"".join(setting.pack() for setting in by_id.values())
        self._cluster: Dim3 | None = fields.get(AttributeId.CLUSTER)
        self._preferred_cluster: Dim3 | None = fields.get(AttributeId.PREFERRED_CLUSTER)
        self._non_portable: bool = non_portable
        self._cooperative: bool = AttributeId.COOPERATIVE in by_id
        self._dependent: bool = AttributeId.PROGRAMMATIC_STREAM_SERIALIZATION in by_id
        self._window_array: object | None = subjects.get(AttributeId.ACCESS_POLICY_WINDOW)
        self._events: tuple[LaunchEvent, ...] = tuple(subjects[n] for n in EVENT_IDS if n in by_id)

        # An id() cannot be reused while this object holds what it stands for.
        self._key: object = (self._encoded, non_portable, *map(id, subjects.values()))
        self._hash: int = hash(self._key)

    def _with(
        self, number: int, fields: tuple[Any, ...], arguments: str = "", subject: object = None
    ) -> LaunchAttributes:
        setting = Setting(number, fields, arguments, subject)
        return _build([*self._settings.values(), setting], self._non_portable)

    def _switch(self, number: AttributeId, enabled: bool) -> LaunchAttributes:
        if _flag(enabled, METHODS[number]):
            return self._with(number, (1,))
        others = [setting for setting in self._settings.values() if setting.id != number]
        return _build(others, self._non_portable)

    def _check_event(self, number: AttributeId, event: object) -> None:
        if not isinstance(event, LaunchEvent):
            raise _refusal(
                f"{METHODS[number]} takes a gpusched.LaunchEvent(), not {type(event).__name__}."
            )
        for other in self._settings.values():
            if other.subject is event and other.id != number:
                raise _refusal(
                    f"{METHODS[number]}: this event is already the {METHODS[other.id]}, and can "
                    "stand for only one moment. Make a second LaunchEvent()."
                )


def encode(
    attrs: LaunchAttributes,
    *,
    window: tuple[int, int] | None = None,
    events: Sequence[int] = (),
    dependent: bool = True,
) -> bytes:
    """The `CUlaunchAttribute` array for one launch.

    `window` is the address and size of `attrs._window_array`, and `events` holds a handle for each
    of `attrs._events`. `dependent=False` leaves out programmatic stream serialization.
    """
    if window is None and not events and (dependent or not attrs._dependent):
        return attrs._encoded

    leading: dict[int, tuple[int, ...]] = {AttributeId.ACCESS_POLICY_WINDOW: window or ()}
    if events:
        named = [number for number in EVENT_IDS if number in attrs._settings]
        leading |= {number: (handle,) for number, handle in zip(named, events, strict=True)}

    return b"".join(
        setting.pack(*leading.get(number, ()))
        for number, setting in attrs._settings.items()
        if dependent or number != AttributeId.PROGRAMMATIC_STREAM_SERIALIZATION
    )


def _build(settings: Iterable[Setting], non_portable: bool) -> LaunchAttributes:
    attrs = LaunchAttributes.__new__(LaunchAttributes)
    attrs._fill(settings, non_portable)
    return attrs


def _listed(values: Iterable[int]) -> str:
    return ", ".join(map(str, values))


def _refusal(message: str, requested: object = None, limit: object = None) -> ValidationError:
    return ValidationError(message, code=ValidationCode.ATTRIBUTE, requested=requested, limit=limit)


def _integer(value: object, what: str, least: int, most: int) -> int:
    number = as_integer(value, what, ValidationCode.ATTRIBUTE)
    if not least <= number <= most:
        limit = least if number < least else most
        raise _refusal(f"{what} is {number}, but must be from {least} to {most}.", number, limit)
    return number


def _cluster_size(method: str, x: object, y: object, z: object) -> Dim3:
    return (
        _integer(x, f"{method} x", 1, _INT_MAX),
        _integer(y, f"{method} y", 1, _INT_MAX),
        _integer(z, f"{method} z", 1, _INT_MAX),
    )


def _flag(value: object, what: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _refusal(f"{what} must be True or False, not {type(value).__name__}.", value)
    return bool(value)


def _fraction(value: Any, what: str) -> float:
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, Real):
        raise _refusal(f"{what} must be a number, not {type(value).__name__}.", value)
    if value < 0 or not value <= 1:  # NaN fails the second
        raise _refusal(f"{what} is a fraction of the array, and must be from 0 to 1.", value, 1)
    return float(value)


def _choice(value: object, what: str, names: tuple[str, ...]) -> int:
    if isinstance(value, str) and value in names:
        return names.index(value)
    given = reprlib.repr(value) if isinstance(value, str) else type(value).__name__
    choices = ", ".join(map(repr, names))
    raise _refusal(f"{what} must be one of {choices}, not {given}.", value, names)


def _payload(value: Any) -> bytes:
    try:
        view = memoryview(value)
    except (TypeError, ValueError) as error:
        raise _refusal(
            f"raw: the payload must be bytes, not {type(value).__name__}. "
            'Pack it first, as in struct.pack("I", 1).'
        ) from error
    if view.nbytes > MAX_PAYLOAD:
        raise _refusal(
            f"raw: a payload of {view.nbytes} bytes exceeds the {MAX_PAYLOAD} of an attribute.",
            view.nbytes,
            MAX_PAYLOAD,
        )
    return view.tobytes()
