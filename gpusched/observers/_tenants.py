"""The Prometheus metrics that have a tenant label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING

from .._describe.errors import QueueTimeout
from .._run.scheduler import Scheduler
from ..backend import LaunchRecord
from ._support import OTHER, as_text

if TYPE_CHECKING:
    from prometheus_client import Metric

LABELS = ("backend", "device", "tenant")
REGULAR = 3
"""An unnamed tenant gets its own series at this launch, so that passing ones use up none."""
MOST_REMEMBERED = 1024

Place = tuple[str, str]


class TenantMetrics:
    def __init__(self, most: int) -> None:
        from prometheus_client import Counter as Total

        self._places_left = most
        self._labelled = {""}
        self._sightings: Counter[str] = Counter()
        self._device_time = Total(
            "gpusched_tenant_device_seconds", "Device time charged.", LABELS, registry=None
        )
        self._waits = Total(
            "gpusched_tenant_wait_seconds",
            "Time that launches waited, in the queue or on the device.",
            (*LABELS, "where"),
            registry=None,
        )
        self._launches = Total(
            "gpusched_tenant_launches",
            "Admitted launches by how they ended.",
            (*LABELS, "outcome"),
            registry=None,
        )

    def opened(self, scheduler: Scheduler) -> None:
        self._labelled.update(map(_text_of, scheduler.statistics().tenants))

    def finished(self, place: Place, launch: LaunchRecord) -> None:
        self._note(_text_of(launch.tenant))
        labels = *place, self._label(launch.tenant)
        outcome = "timed_out" if isinstance(launch.error, QueueTimeout) else launch.state
        self._launches.labels(*labels, outcome).inc()
        self._device_time.labels(*labels).inc(launch.charged_time or 0)
        left_queue_at = launch.handed_over_at or launch.finished_at or launch.admitted_at
        self._waits.labels(*labels, "queue").inc(left_queue_at - launch.admitted_at)
        self._waits.labels(*labels, "device").inc(launch.device_wait or 0)

    def collect(self, schedulers: Mapping[Scheduler, Place]) -> Iterator[Metric]:
        from prometheus_client.core import GaugeMetricFamily

        counts: dict[str, Counter[tuple[str, ...]]] = {"queued": Counter(), "in_flight": Counter()}
        for scheduler, place in schedulers.items():
            for tenant, now in scheduler.statistics().tenants.items():
                for name, by_labels in counts.items():
                    by_labels[*place, self._label(tenant)] += getattr(now, name)
        for name, by_labels in counts.items():
            meaning = f"Launches {name.replace('_', ' ')}."
            gauge = GaugeMetricFamily(f"gpusched_tenant_{name}", meaning, labels=LABELS)
            for labels, count in by_labels.items():
                gauge.add_metric(labels, count)
            yield gauge
        for total in self._device_time, self._waits, self._launches:
            yield from total.collect()

    def _label(self, tenant: Hashable) -> str:
        text = _text_of(tenant)
        return text if text in self._labelled else OTHER

    def _note(self, text: str) -> None:
        if text in self._labelled or not self._places_left:
            return
        if len(self._sightings) == MOST_REMEMBERED:
            self._sightings.clear()
        self._sightings[text] += 1
        if self._sightings[text] == REGULAR:
            self._labelled.add(text)
            self._places_left -= 1


def _text_of(tenant: Hashable) -> str:
    try:
        return "" if tenant is None else as_text(tenant)
    except Exception:  # its `__str__` is the user's, and must not cost every other metric
        return OTHER
