"""Metrics and traces, to pass as `Scheduler(plugins=[...])`. See docs/observability.md."""

from ._chrome import ChromeTrace
from ._nvtx import NvtxRanges
from ._prometheus import PrometheusMetrics

__all__ = ["ChromeTrace", "NvtxRanges", "PrometheusMetrics"]
