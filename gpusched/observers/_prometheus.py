"""Prometheus metrics. Times are taken from each launch, and the rest from `statistics()`."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._describe.errors import DeviceFault, SchedulerClosed, ValidationError
from .._run import options
from .._run.scheduler import Scheduler
from .._run.statistics import Statistics
from ..backend import LaunchRecord, Observer
from ._support import Labels, as_text, importing
from ._tenants import Place, TenantMetrics

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Metric

# From 5 µs to 10 s. The client's own buckets start at 5 ms, which is a long time for a kernel.
BUCKETS = (5e-6, *(float(f"{step}e{power}") for power in range(-5, 1) for step in (1, 2.5, 5)), 10)

MOST_PRIORITIES = 16

PLACE = ("backend", "device")
OUTCOMES = ("done", "failed", "cancelled", "timed_out", "turned_away")
GAUGES = {
    "waiting": "Callers waiting for room in the queue.",
    "queued": "Launches in the queue.",
    "in_flight": "Launches handed to the device and not yet finished.",
    "device_bytes": "Device memory in arrays and staging buffers.",
    "pinned_bytes": "Pinned host memory in staging buffers.",
    "spare_device_bytes": "Device memory pooled for reuse.",
    "spare_pinned_bytes": "Pinned host memory pooled for reuse.",
}


class PrometheusMetrics(Observer):
    """Metrics for every scheduler that it is given to. Make one for each registry.

    `registry` defaults to prometheus-client's global one. The first `max_kernels` names of kernels,
    batches and transfers each get their own series, and any others share one. So it is with
    `max_tenants`, besides those that a scheduler names.
    """

    def __init__(
        self,
        registry: CollectorRegistry | None = None,
        *,
        max_kernels: int = 64,
        max_tenants: int = 64,
    ) -> None:
        with importing("prometheus-client", "prometheus"):
            from prometheus_client import REGISTRY, CollectorRegistry, Histogram

        if registry is None:
            registry = REGISTRY
        if not isinstance(registry, CollectorRegistry):
            raise ValidationError(
                f"registry must be a prometheus_client.CollectorRegistry, not {registry!r}."
            )
        self._kernels = Labels(options.integer(max_kernels, "max_kernels", 0))
        self._priorities = Labels(MOST_PRIORITIES)
        self._tenants = TenantMetrics(options.integer(max_tenants, "max_tenants", 0))

        def histogram(name: str, label: str, meaning: str) -> Histogram:
            labels = (*PLACE, label)
            return Histogram(f"gpusched_{name}", meaning, labels, registry=None, buckets=BUCKETS)

        self._queue_time = histogram(
            "queue_seconds", "priority", "From admission until hand-over to the device."
        )
        self._device_wait = histogram(
            "device_wait_seconds", "priority", "After hand-over: for room, or for another stream."
        )
        self._total_time = histogram(
            "launch_seconds", "kernel", "From admission until a successful end was noticed."
        )
        self._device_time = histogram(
            "device_seconds", "kernel", "Time on the device, where timing is on."
        )

        self._lock = threading.Lock()  # a scrape comes on any thread
        self._open: dict[Scheduler, Place] = {}
        self._closed: dict[Place, Counter[str]] = {}  # so that no counter ever goes down
        try:
            registry.register(self)
        except ValueError as error:
            raise ValidationError(
                "This registry has gpusched's metrics already. Give one PrometheusMetrics to all "
                "your schedulers, or give this one a registry of its own."
            ) from error

    def opened(self, scheduler: Scheduler) -> None:
        place = as_text(scheduler.backend_name), str(scheduler.device_info.index)
        with self._lock:
            self._open[scheduler] = place
            self._closed.setdefault(place, Counter())
        self._tenants.opened(scheduler)

    def finished(self, scheduler: Scheduler, launch: LaunchRecord) -> None:
        place = self._open[scheduler]
        if launch.handed_over_at is not None:
            waits = self._queue_time.labels(*place, self._priorities(launch.priority))
            waits.observe(launch.handed_over_at - launch.admitted_at)
        if launch.device_wait is not None:
            waits = self._device_wait.labels(*place, self._priorities(launch.priority))
            waits.observe(launch.device_wait)
        self._tenants.finished(place, launch)
        if launch.error is None and launch.finished_at is not None:
            kernel = self._kernels(launch.name)
            self._total_time.labels(*place, kernel).observe(launch.finished_at - launch.admitted_at)
            if launch.device_time is not None:
                self._device_time.labels(*place, kernel).observe(launch.device_time)

    def closed(self, scheduler: Scheduler) -> None:
        with self._lock:
            place = self._open.pop(scheduler)
            self._closed[place].update(_figures(scheduler.statistics(), *OUTCOMES))

    def collect(self) -> Iterator[Metric]:
        """For the registry, which calls it on each scrape."""
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        totals = self._totals()
        launches = CounterMetricFamily(
            "gpusched_launches", "Launches by how they ended.", labels=(*PLACE, "outcome")
        )
        schedulers = GaugeMetricFamily(
            "gpusched_schedulers", "Schedulers that are open, by state.", labels=(*PLACE, "state")
        )
        for place, total in totals.items():
            for outcome in OUTCOMES:
                launches.add_metric((*place, outcome), total[outcome])
            for state in ("healthy", "closing", "broken"):
                schedulers.add_metric((*place, state), total[state])
        yield from (launches, schedulers)

        for name, meaning in GAUGES.items():
            gauge = GaugeMetricFamily(f"gpusched_{name}", meaning, labels=PLACE)
            for place, total in totals.items():
                gauge.add_metric(place, total[name])
            yield gauge

        for histogram in self._queue_time, self._device_wait, self._total_time, self._device_time:
            yield from histogram.collect()
        yield from self._tenants.collect(self._open.copy())

    def describe(self) -> Iterator[Metric]:
        """For the registry, which looks for clashes between names."""
        return self.collect()

    def _totals(self) -> dict[Place, Counter[str]]:
        with self._lock:
            totals = {place: outcomes.copy() for place, outcomes in self._closed.items()}
            for scheduler, place in self._open.items():
                totals[place].update(_figures(scheduler.statistics(), *OUTCOMES, *GAUGES))
                totals[place][_state_of(scheduler)] += 1
        return totals


def _figures(statistics: Statistics, *names: str) -> dict[str, int]:
    return {name: getattr(statistics, name) for name in names}


def _state_of(scheduler: Scheduler) -> str:
    try:
        scheduler.check_health()
    except DeviceFault:
        return "broken"
    except SchedulerClosed:
        return "closing"
    return "healthy"
