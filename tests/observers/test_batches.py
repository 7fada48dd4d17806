"""A batcher's batches, as the observers show them."""

import time

import pytest
from prometheus_client import CollectorRegistry

import gpusched
from batching.support import item, together
from gpusched.observers import ChromeTrace, PrometheusMetrics
from observers.test_prometheus import by

pytestmark = pytest.mark.anyio


@gpusched.graphed
def model(stack):
    time.sleep(0.002)
    return stack


async def observed(observer):
    """One batch of three rows and one of padding, which waits 20 ms for a fourth request."""
    pytest.importorskip("llvmlite")
    tenants = dict.fromkeys("ab", gpusched.Share())
    async with gpusched.Scheduler("cpu", tenants=tenants, plugins=[observer]) as sched:
        infer = sched.batched(model, max_size=4, max_wait=0.02)
        await together(*[infer(item(1), tenant=tenant) for tenant in "abb"])
        return sched.statistics().tenants


async def test_the_metrics_have_sizes_padding_waits_and_each_tenants_rows():
    registry = CollectorRegistry()
    tenants = await observed(PrometheusMetrics(registry))
    assert by("kernel", registry, "batch_rows_sum") == {"model": 3}
    assert [by("le", registry, "batch_rows_bucket")[bound] for bound in ("2.0", "3.0")] == [0, 1]
    assert by("kernel", registry, "batch_padding_rows_sum") == {"model": 1}
    assert by("kernel", registry, "batch_wait_seconds_count") == {"model": 3}
    assert by("kernel", registry, "batch_wait_seconds_sum")["model"] > 0.015
    charged = {tenant: pytest.approx(tenants[tenant].device_time) for tenant in "ab"}
    assert by("tenant", registry, "tenant_device_seconds_total") == charged
    assert tenants["a"].device_time > 0


async def test_the_trace_has_them_too():
    await observed(trace := ChromeTrace())
    (facts,) = [event["args"] for event in trace.events() if event["name"] == "model"]
    assert (facts["rows"], facts["padding"]) == (3, 1)
    assert facts["longest_wait_us"] >= max(facts["mean_wait_us"], 15_000)
