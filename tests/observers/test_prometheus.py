import anyio
import anyio.to_thread
import pytest
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import gpusched
from gpusched.observers import PrometheusMetrics
from observers.work import AWKWARD_NAME, ONE, idle, named, scripted

pytestmark = pytest.mark.anyio


@pytest.fixture
def registry():
    return CollectorRegistry()


def samples(registry, name):
    """Read through the text that Prometheus would be sent."""
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return [s for family in families for s in family.samples if s.name == f"gpusched_{name}"]


def by(label, registry, name):
    return {sample.labels[label]: sample.value for sample in samples(registry, name)}


def gauge(registry, name):
    (sample,) = samples(registry, name)
    assert sample.labels == {"backend": "scripted", "device": "0"}
    return sample.value


async def test_gauges_and_outcomes_follow_the_scheduler(registry):
    backend, sched = scripted(PrometheusMetrics(registry), max_in_flight=1, max_queued=2)
    async with sched:
        array = await sched.empty(1024, "float32")
        backend.hold()
        launches = [await sched.submit(idle, **ONE) for _ in range(3)]
        with pytest.raises(gpusched.QueueFull):
            sched.submit_nowait(idle, **ONE)
        with pytest.raises(gpusched.QueueTimeout):
            await sched.launch(idle, **ONE, queue_timeout=0)
        assert (gauge(registry, "in_flight"), gauge(registry, "queued")) == (1, 2)
        assert gauge(registry, "device_bytes") == array.nbytes

        launches[2].cancel()
        backend.release()
        await sched.drain()
        assert (gauge(registry, "in_flight"), gauge(registry, "queued")) == (0, 0)

    outcomes = {"done": 2, "failed": 0, "cancelled": 1, "timed_out": 1, "turned_away": 1}
    assert by("outcome", registry, "launches_total") == outcomes
    assert gauge(registry, "device_bytes") == 0


@pytest.mark.parametrize("timing", [False, True])
async def test_histograms_hold_each_launchs_own_times(registry, timing):
    _, sched = scripted(PrometheusMetrics(registry), timing=timing)
    async with sched:
        launch = await sched.launch(idle, **ONE, priority=2)
    assert by("priority", registry, "queue_seconds_sum") == {"2": launch.queue_time}
    assert by("kernel", registry, "launch_seconds_sum") == {"idle": launch.total_time}
    on_device = {"idle": launch.device_time} if timing else {}
    assert by("kernel", registry, "device_seconds_sum") == on_device

    bounds = [float(bound) for bound in by("le", registry, "launch_seconds_bucket")]
    assert bounds[:5] == [5e-6, 10e-6, 25e-6, 50e-6, 100e-6]
    assert bounds[-3:] == [5, 10, float("inf")]


async def test_names_priorities_and_tenants_cannot_multiply_the_series(registry):
    _, sched = scripted(PrometheusMetrics(registry, max_kernels=2))
    async with sched:
        for number in [*range(40), 0]:
            await sched.launch(named(f"job {number}"), priority=number, tenant=f"user {number}")
    assert by("kernel", registry, "launch_seconds_count") == {"job 0": 2, "job 1": 1, "(other)": 38}
    priorities = by("priority", registry, "queue_seconds_count")
    assert (len(priorities), sum(priorities.values())) == (17, 41)
    assert b"user" not in generate_latest(registry)


async def test_a_users_name_stays_one_short_label(registry):
    _, sched = scripted(PrometheusMetrics(registry))
    async with sched:
        await sched.launch(named(AWKWARD_NAME))
        await sched.launch(named("x" * 10_000))
    expected = {AWKWARD_NAME.replace("\udc80", r"\udc80"): 1, "x" * 200: 1}
    assert by("kernel", registry, "launch_seconds_count") == expected


async def test_schedulers_on_one_device_add_up_and_closing_loses_no_count(registry):
    metrics = PrometheusMetrics(registry)
    (_, first), (_, second) = scripted(metrics), scripted(metrics)
    async with first, gpusched.Scheduler("cpu", plugins=[metrics]) as other:
        await other.zeros(1, "float32")
        async with second:
            for sched in (first, second, second):
                await sched.launch(idle, **ONE)
        await first.launch(idle, **ONE)

        counts = await anyio.to_thread.run_sync(samples, registry, "launches_total")
        done = {s.labels["backend"]: s.value for s in counts if s.labels["outcome"] == "done"}
        assert done == {"scripted": 4, "cpu": 1}


async def test_a_fault_shows_as_a_broken_scheduler(registry):
    backend, sched = scripted(PrometheusMetrics(registry))
    async with sched:
        assert by("state", registry, "schedulers") == {"healthy": 1, "closing": 0, "broken": 0}
        backend.fault()
        with pytest.raises(gpusched.DeviceFault):
            await sched.launch(idle, **ONE)
        assert by("state", registry, "schedulers") == {"healthy": 0, "closing": 0, "broken": 1}
        assert by("outcome", registry, "launches_total")["failed"] == 1
        assert not samples(registry, "launch_seconds_count")
    assert not any(by("state", registry, "schedulers").values())


def test_the_global_registry_is_the_default_and_takes_one():
    metrics = PrometheusMetrics()
    try:
        assert b"gpusched_launches_total" in generate_latest()
        with pytest.raises(gpusched.ValidationError, match="Give one PrometheusMetrics to all"):
            PrometheusMetrics()
    finally:
        REGISTRY.unregister(metrics)


@pytest.mark.parametrize("setting", [{"registry": 9090}, {"max_kernels": -1}, {"max_kernels": 1.5}])
def test_a_bad_setting_is_refused_by_name(registry, setting):
    with pytest.raises(gpusched.ValidationError, match=next(iter(setting))):
        PrometheusMetrics(**{"registry": registry, **setting})


async def test_tenants_have_series_of_their_own_up_to_a_limit(registry):
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    metrics = PrometheusMetrics(registry, max_tenants=2)
    backend, sched = scripted(metrics, tenants={"named": gpusched.Share()}, max_in_flight=1)
    backend.runs_in_real_time = True
    async with sched:
        for tenant in *[AWKWARD_NAME, 1, 2] * 3, None, Unprintable(), "named":
            await sched.launch(idle, **ONE, tenant=tenant)
        charged = sched.statistics().tenants["named"].device_time
        backend.hold()
        for tenant in "named", 3, 4:
            await sched.submit(idle, **ONE, tenant=tenant)
        assert by("tenant", registry, "tenant_queued") == {"named": 0, "(other)": 2}
        assert by("tenant", registry, "tenant_in_flight") == {"named": 1, "(other)": 0}
        assert by("tenant", registry, "tenant_device_seconds_total")["named"] == charged > 0
        backend.release()

    launches = by("tenant", registry, "tenant_launches_total")
    assert len(launches) == 5
    assert (launches[""], launches["named"], launches["(other)"]) == (1, 2, 10)
    assert by("priority", registry, "device_wait_seconds_count") == {"0": 15}
    assert set(by("where", registry, "tenant_wait_seconds_total")) == {"queue", "device"}
