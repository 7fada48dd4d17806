"""Prometheus metrics. Times are taken from each launch, and the rest from `statistics()`."""

from __future__ import annotations

import math
import threading
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, repeat
from operator import add
from typing import TYPE_CHECKING

from .._describe.errors import DeviceFault, SchedulerClosed, ValidationError
from .._run import options
from .._run.scheduler import Scheduler
from .._run.statistics import Statistics
from ..backend import LaunchRecord, Observer
from ._support import Labels, as_text, importing
from ._tallies import BUCKETS, ROW_BUCKETS, Tallies
from ._tenants import Place, Series, TenantMetrics

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Metric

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
HISTOGRAMS = {
    "queue": ("priority", "From admission until hand-over to the device."),
    "device_wait": ("priority", "After hand-over: for room, or for another stream."),
    "launch": ("kernel", "From admission until a successful end was noticed."),
    "device": ("kernel", "Time on the device, where timing is on."),
    "batch_wait": ("kernel", "From a request to a batcher until its batch began."),
    "batch_rows": ("kernel", "Requests in a batcher's batch."),
    "batch_padding_rows": ("kernel", "Rows added to a batcher's batch to make up a graph's size."),
}

Rows = dict[str, Series]  # by metric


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
            from prometheus_client import REGISTRY, CollectorRegistry

        if registry is None:
            registry = REGISTRY
        if not isinstance(registry, CollectorRegistry):
            raise ValidationError(
                f"registry must be a prometheus_client.CollectorRegistry, not {registry!r}."
            )
        self._kernels = Labels(options.integer(max_kernels, "max_kernels", 0))
        self._priorities = Labels(MOST_PRIORITIES)
        self._tenants = TenantMetrics(options.integer(max_tenants, "max_tenants", 0))

        self._lock = threading.Lock()  # a scrape comes on any thread
        self._open: dict[Scheduler, Place] = {}
        self._tallies: dict[Scheduler, Tallies] = {}
        # Closed schedulers' figures are kept, so that no counter ever goes down.
        self._closed: dict[Place, Counter[str]] = {}
        self._closed_rows: Rows = {}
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
            self._tallies[scheduler] = Tallies(self._priorities, self._kernels, self._tenants.note)
            self._closed.setdefault(place, Counter())
        self._tenants.opened(scheduler)

    def finished(self, scheduler: Scheduler, launch: LaunchRecord) -> None:
        self._tallies[scheduler].add(launch)

    def closed(self, scheduler: Scheduler) -> None:
        with self._lock:
            place = self._open.pop(scheduler)
            self._closed[place].update(_figures(scheduler.statistics(), *OUTCOMES))
            _add_rows(self._closed_rows, place, self._tallies.pop(scheduler))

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

        rows = self._rows()
        for name in HISTOGRAMS:
            yield _histogram(name, rows.get(name, {}))
        yield from self._tenants.collect(self._open.copy(), rows.get("tenant", {}))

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

    def _rows(self) -> Rows:
        with self._lock:
            rows = {metric: series.copy() for metric, series in self._closed_rows.items()}
            for scheduler, place in self._open.items():
                _add_rows(rows, place, self._tallies[scheduler])
        return rows


def _add_rows(totals: Rows, place: Place, tallies: Tallies) -> None:
    for (metric, label), row in tallies.rows().items():
        series, labels = totals.setdefault(metric, {}), (*place, label)
        series[labels] = list(map(add, row, series.get(labels, repeat(0))))


def _histogram(name: str, series: Series) -> Metric:
    from prometheus_client.core import HistogramMetricFamily
    from prometheus_client.utils import floatToGoString

    label, meaning = HISTOGRAMS[name]
    unit, buckets = ("", ROW_BUCKETS) if name.endswith("_rows") else ("_seconds", BUCKETS)
    family = HistogramMetricFamily(f"gpusched_{name}{unit}", meaning, labels=(*PLACE, label))
    bounds = list(map(floatToGoString, (*buckets, math.inf)))
    for labels, (*counts, total) in series.items():
        if any(counts):
            family.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), total)
    return family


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
