"""These tests start Ray, so they run only as test_on_ray.py starts them."""

import os

import pytest

from gpusched.ray import Pool
from ray_pool.confinement import MARK, interfaces

collect_ignore_glob = [] if MARK in os.environ else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def local_ray(_private_environment, request):
    if MARK not in os.environ:
        pytest.skip("Ray runs only in a network namespace. Run tests/ray_pool/test_on_ray.py.")
    assert interfaces() == ["lo"]

    import ray

    context = ray.init(
        address="local",
        _node_ip_address="127.0.0.1",
        include_dashboard=False,
        num_cpus=2,
        # Workers on the cpu backend need no real ones, which are only for Ray to hand out.
        num_gpus=1 if request.config.getoption("--require-gpu") else 2,
        resources={"TPU": 0},  # on a machine that has one, Ray would ask a metadata server about it
        object_store_memory=200 << 20,
    )
    try:
        assert context.address_info["node_ip_address"] == "127.0.0.1"
        yield context
    finally:
        ray.shutdown()


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def pool(local_ray):
    async with Pool("cpu", max_calls_per_worker=2, actor_options={"num_gpus": 1}) as opened:
        yield opened
        await opened.aclose(grace=0)  # a test that failed may have left a job that never ends
