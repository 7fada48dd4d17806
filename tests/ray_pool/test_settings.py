"""What a pool does before there is any Ray."""

import subprocess
import sys
import types

import numpy as np
import pytest

import gpusched
import gpusched.ray
from gpusched.ray import Pool, _options
from ray_pool import jobs

pytestmark = pytest.mark.anyio


def test_the_public_names_are_few():
    assert gpusched.ray.__all__ == ["Pool", "WorkerLost"]
    assert issubclass(gpusched.ray.WorkerLost, gpusched.GpuSchedError)


def test_describing_a_pool_does_not_import_ray():
    script = "import sys, gpusched.ray; gpusched.ray.Pool(); print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "False\n"


async def test_a_missing_ray_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(gpusched.BackendUnavailable, match=r'pip install "\.\[ray\]"'):
        await Pool().__aenter__()


async def test_a_pool_never_starts_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", types.SimpleNamespace(is_initialized=lambda: False))
    with pytest.raises(gpusched.BackendUnavailable, match=r"ray\.init\(\)"):
        await Pool().__aenter__()


async def test_a_pool_that_is_not_open_refuses_calls():
    pool = Pool()
    with pytest.raises(gpusched.SchedulerClosed, match="async with"):
        await pool.run(jobs.pid)
    with pytest.raises(gpusched.SchedulerClosed, match="async with"):
        await pool.launch(jobs.spin, None, total_threads=1)
    assert repr(pool) == "<Pool not open>"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backend": 2}, r"Pool\(workers="),
        ({"workers": 0}, "workers is 0"),
        ({"workers": 10**6}, "at most 4096"),
        ({"max_calls_per_worker": 1.5}, "max_calls_per_worker"),
        ({"start_timeout": -1}, "start_timeout"),
        ({"stalled_after": float("nan")}, "stalled_after"),
        ({"scheduler_options": {"streams": 0}}, "streams is 0"),
        ({"scheduler_options": {"stremas": 1}}, "stremas"),
        ({"scheduler_options": {"backend": "cpu"}}, "backend"),
        ({"actor_options": ["num_gpus"]}, "dict"),
        ({"actor_options": {"max_task_retries": 3}}, "max_task_retries"),
    ],
)
def test_a_bad_setting_is_refused_at_once(settings, message):
    with pytest.raises(gpusched.ValidationError, match=message):
        Pool(**settings)


def test_an_integer_is_anything_that_indexes_but_a_bool():
    assert [_options.integer(n, "retries", 0) for n in (np.array(2), 10**20)] == [2, 10**20]
    for wrong, reported in (True, True), (np.True_, "bool"), (1.0, 1.0), ("1", "1"):
        with pytest.raises(gpusched.ValidationError, match="must be an integer") as caught:
            Pool(workers=wrong)
        assert caught.value.requested == reported
    with pytest.raises(gpusched.ValidationError, match="out of range"):
        Pool(workers=10**5000)
