"""One scheduler's figures for Prometheus, in plain numbers.

The client's own metrics take a lock for each figure, and would cost several times a launch. Here
only the scheduler's thread writes, and a scrape adds up all the schedulers' rows.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Final

from .._describe.errors import QueueTimeout
from .._describe.states import LaunchState
from ..backend import LaunchRecord

# From 5 µs to 10 s. The client's own buckets start at 5 ms, which is a long time for a kernel.
BUCKETS = (5e-6, *(float(f"{step}e{power}") for power in range(-5, 1) for step in (1, 2.5, 5)), 10)
ROW_BUCKETS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024, 2048)
MOST_REMEMBERED: Final = 1024

TENANT_COLUMNS = ("charged", "queue", "device", "done", "failed", "cancelled", "timed_out")
_DONE = LaunchState.DONE


class Histogram:
    """Its row has a count for each bucket, one for what is beyond them all, and the sum."""

    def __init__(self, bounds: Sequence[float] = BUCKETS) -> None:
        """There must be as many `bounds` as `BUCKETS`."""
        self.row = _zeros(len(bounds) + 2)
        self._bounds = bounds

    def observe(self, seconds: float) -> None:
        index, beyond = 0, len(BUCKETS)
        while index < beyond and seconds > self._bounds[index]:
            index += 1
        self.row[index] += 1
        self.row[beyond + 1] += seconds


class TenantTally:
    """Its row has the `TENANT_COLUMNS`."""

    def __init__(self) -> None:
        self.row = _zeros(len(TENANT_COLUMNS))

    def add(self, outcome: str, charged: float, in_queue: float, on_device: float) -> None:
        self.row[0] += charged
        self.row[1] += in_queue
        self.row[2] += on_device
        column = 3 if outcome is _DONE else TENANT_COLUMNS.index(outcome)
        self.row[column] += 1


class Tallies:
    """Each function gives a value's label. That of a tenant also says whether it is final."""

    def __init__(
        self,
        priority_label: Callable[[int], str],
        kernel_label: Callable[[str], str],
        tenant_label: Callable[[Hashable], tuple[str, bool]],
    ) -> None:
        self._priority_label = priority_label
        self._kernel_label = kernel_label
        self._tenant_label = tenant_label
        self._series: dict[tuple[str, str], Any] = {}  # by a metric's name and its label
        self._by_priority: dict[int, tuple[Histogram, Histogram]] = {}
        self._by_name: dict[str, tuple[Histogram, Histogram]] = {}
        self._by_tenant: dict[Hashable, TenantTally] = {}

    def rows(self) -> dict[tuple[str, str], list[float]]:
        """Safe on any thread."""
        return {key: list(series.row) for key, series in self._series.copy().items()}

    def add(self, launch: LaunchRecord) -> None:
        admitted_at, handed_over_at = launch.admitted_at, launch.handed_over_at
        finished_at, device_wait, error = launch.finished_at, launch.device_wait, launch.error
        left_queue_at = handed_over_at or finished_at or admitted_at
        if handed_over_at is not None or device_wait is not None:
            first, second = self._by_priority.get(launch.priority) or self._waits(launch.priority)
            if handed_over_at is not None:
                first.observe(left_queue_at - admitted_at)
            if device_wait is not None:
                second.observe(device_wait)

        if error is None and finished_at is not None:
            first, second = self._by_name.get(launch.name) or self._times(launch.name)
            first.observe(finished_at - admitted_at)
            if launch.device_time is not None:
                second.observe(launch.device_time)

        if launch.row_waits:
            self._add_batch(launch)
            return
        is_timeout = error is not None and isinstance(error, QueueTimeout)
        self._tenant(launch.tenant).add(
            "timed_out" if is_timeout else launch.state,
            launch.charged_time or 0.0,
            left_queue_at - admitted_at,
            device_wait or 0.0,
        )

    def _add_batch(self, launch: LaunchRecord) -> None:
        """Each row counts as one launch of its tenant's."""
        label, count = self._kernel_label(launch.name), len(launch.row_waits)
        histogram: Histogram = self._find("batch_rows", label, Histogram, ROW_BUCKETS)
        histogram.observe(count)
        histogram = self._find("batch_padding_rows", label, Histogram, ROW_BUCKETS)
        histogram.observe(launch.padding)

        histogram = self._find("batch_wait", label, Histogram)
        outcome, charged = launch.state, (launch.charged_time or 0.0) / count
        on_device = launch.device_wait or 0.0
        for tenant, waited in zip(launch.row_tenants, launch.row_waits, strict=True):
            histogram.observe(waited)
            self._tenant(tenant).add(outcome, charged, waited, on_device)

    def _waits(self, priority: int) -> tuple[Histogram, Histogram]:
        pair = self._histograms(self._priority_label(priority), "queue", "device_wait")
        _remember(self._by_priority, priority, pair)
        return pair

    def _times(self, name: str) -> tuple[Histogram, Histogram]:
        pair = self._histograms(self._kernel_label(name), "launch", "device")
        if type(name) is str:
            _remember(self._by_name, name, pair)
        return pair

    def _histograms(self, label: str, first: str, second: str) -> tuple[Histogram, Histogram]:
        return self._find(first, label, Histogram), self._find(second, label, Histogram)

    def _tenant(self, tenant: Hashable) -> TenantTally:
        # Tenants of other types may be equal and yet differ in their text, as 1 and True do.
        is_plain = tenant is None or type(tenant) is str or type(tenant) is int
        tally = self._by_tenant.get(tenant) if is_plain else None
        if tally is None:
            label, is_final = self._tenant_label(tenant)
            tally = self._find("tenant", label, TenantTally)
            if is_plain and is_final:
                _remember(self._by_tenant, tenant, tally)
        return tally

    def _find(self, metric: str, label: str, kind: type, *settings: object) -> Any:
        if (metric, label) not in self._series:
            self._series[metric, label] = kind(*settings)
        return self._series[metric, label]


def _zeros(count: int) -> list[float]:
    return [0.0] * count


def _remember(cache: dict[Any, Any], key: Hashable, value: object) -> None:
    if len(cache) == MOST_REMEMBERED:
        cache.clear()
    cache[key] = value
