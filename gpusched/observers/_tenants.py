"""The Prometheus metrics that have a tenant label."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING

from .._run.scheduler import Scheduler
from ._support import OTHER, as_text
from ._tallies import TENANT_COLUMNS

if TYPE_CHECKING:
    from prometheus_client import Metric

LABELS = ("backend", "device", "tenant")
REGULAR = 3
"""An unnamed tenant gets its own series at this launch, so that passing ones use up none."""
MOST_REMEMBERED = 1024

Place = tuple[str, str]
Series = dict[tuple[str, ...], list[float]]  # a row of figures for each set of labels


class TenantMetrics:
    def __init__(self, most: int) -> None:
        self._places_left = most
        self._labelled = {""}
        self._sightings: Counter[str] = Counter()

    def opened(self, scheduler: Scheduler) -> None:
        self._labelled.update(map(_text_of, scheduler.statistics().tenants))

    def note(self, tenant: Hashable) -> tuple[str, bool]:
        """For one more launch of this tenant's: its label, and whether that is final."""
        text = _text_of(tenant)
        self._note(text)
        return (text, True) if text in self._labelled else (OTHER, not self._places_left)

    def collect(self, schedulers: Mapping[Scheduler, Place], series: Series) -> Iterator[Metric]:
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
        yield from _totals(series)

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


def _totals(series: Series) -> list[Metric]:
    from prometheus_client.core import CounterMetricFamily

    def total(name: str, meaning: str, *more: str) -> CounterMetricFamily:
        return CounterMetricFamily(f"gpusched_tenant_{name}", meaning, labels=(*LABELS, *more))

    device_time = total("device_seconds", "Device time charged.")
    waits = total(
        "wait_seconds", "Time that launches waited, in the queue or on the device.", "where"
    )
    launches = total("launches", "Admitted launches by how they ended.", "outcome")
    for labels, row in series.items():
        figures = dict(zip(TENANT_COLUMNS, row, strict=True))
        device_time.add_metric(labels, figures.pop("charged"))
        for where in "queue", "device":
            waits.add_metric((*labels, where), figures.pop(where))
        for outcome, count in figures.items():
            if count:
                launches.add_metric((*labels, outcome), count)
    return [device_time, waits, launches]


def _text_of(tenant: Hashable) -> str:
    try:
        return "" if tenant is None else as_text(tenant)
    except Exception:  # its `__str__` is the user's, and must not cost every other metric
        return OTHER
