"""Whatever a scheduler's methods are given, it is either taken or refused with an error of ours."""

import pytest

import gpusched
from describe.test_bad_values import VALUES
from run.support import Device, host, look, mark

pytestmark = pytest.mark.anyio

SETTINGS = [
    *("backend", "device", "max_queued", "max_queued_per_tenant", "max_in_flight", "streams"),
    *("memory_limit", "max_staged_bytes", "timing", "sync_policy", "requires"),
]
KEYWORDS = [
    *("grid", "block", "total_threads", "shared_bytes", "attrs", "priority", "queue_timeout"),
    *("after", "touches", "stream"),
]


def launch_with(keyword):
    size = {} if keyword == "total_threads" else {"grid": 1}
    return lambda sched, v: sched.launch(mark, 1, **size | {keyword: v})


async def setting(name, value):
    gpusched.Scheduler(**{name: value})


async def plainly(method, value):
    method(value)


USES = {
    **{name: lambda sched, v, name=name: setting(name, v) for name in SETTINGS},
    **{keyword: launch_with(keyword) for keyword in KEYWORDS},
    "kernel": lambda sched, v: sched.launch(v, grid=1),
    "number": lambda sched, v: sched.launch(mark, v, grid=1),
    "array": lambda sched, v: sched.launch(look, v, grid=1),
    "shape": lambda sched, v: sched.empty(v, "uint8"),
    "dtype": lambda sched, v: sched.empty(1, v),
    "to_device": lambda sched, v: sched.to_device(v),
    "to_host": lambda sched, v: sched.to_host(v),
    "copy": lambda sched, v: sched.copy(v, host(1)),
    "load": lambda sched, v: sched.load(v),
    "symbol": lambda sched, v: sched.symbol(v, "x", "int32"),
    "pointer_info": lambda sched, v: plainly(sched.pointer_info, v),
    "stalled_after": lambda sched, v: plainly(sched.check_health, v),
}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("use", USES)
async def test_a_bad_value_never_escapes_as_a_raw_error(sched, use):
    raw = {}
    for name, value in VALUES.items():
        if name == "range" and use in ("after", "requires", "touches"):
            continue  # these take any iterable, and this one has no end in sight
        try:
            await USES[use](sched, value)
        except gpusched.GpuSchedError as error:
            assert len(f"{error}") < 1000, name
        except Exception as error:
            raw[name] = type(error).__name__
    assert not raw
    sched.check_health()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("name", ["hugely negative", "nested tuple", "nan", "huge in a list"])
async def test_a_bad_grace_is_refused_and_closes_nothing(sched, name):
    with pytest.raises(gpusched.ValidationError):
        await sched.aclose(grace=VALUES[name])
    sched.check_health()


async def test_a_tenant_whose_hash_raises_is_refused():
    class Unhashable:
        def __hash__(self):
            raise RuntimeError("not now")

    async with gpusched.Scheduler(Device()) as sched:
        with pytest.raises(gpusched.ValidationError, match="hashable"):
            await sched.launch(mark, 1, grid=1, tenant=Unhashable())
