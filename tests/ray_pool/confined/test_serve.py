"""The recipe in examples/ray_serve, over HTTP."""

import json
import os
import time
from http.client import HTTPConnection

import pytest

from ray_pool import jobs

pytestmark = [pytest.mark.timeout(300), pytest.mark.filterwarnings("ignore:Using extra keyword")]

PORT = 8000  # the namespace has every port to itself
REQUEST = {"a": 2, "x": [1, 2, 3], "y": [10, 10, 10]}


def post(body):
    connection = HTTPConnection("127.0.0.1", PORT, timeout=jobs.PATIENCE)
    try:
        connection.request("POST", "/", body if isinstance(body, str) else json.dumps(body))
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


@pytest.fixture(scope="module")
def replica():
    pytest.importorskip("starlette", reason='needs `pip install "ray[serve]"`')
    import service
    from ray import serve

    class Breakable(service.Saxpy.func_or_class):
        async def crash(self):
            await self.sched.launch(jobs.crash, None, None, total_threads=1)

        async def pid(self):
            return os.getpid()

    serve.start(http_options={"host": "127.0.0.1", "port": PORT})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(service, "Saxpy", service.Saxpy.options(func_or_class=Breakable))
        yield serve.run(service.build({"backend": "cpu"}))
    serve.shutdown()


def test_a_request_is_answered(replica):
    assert post(REQUEST) == (200, '{"y":[12.0,14.0,16.0]}')


@pytest.mark.parametrize(
    "body",
    ["{", [], REQUEST | {"x": [1]}, REQUEST | {"a": "two"}, REQUEST | {"a": 3e38}, {"a": 1}],
    ids=["not JSON", "not an object", "too short", "not a number", "overflow", "incomplete"],
)
def test_a_bad_request_gets_a_400(replica, body):
    status, answer = post(body)
    assert status == 400
    assert json.loads(answer)["error"]


def test_the_health_check_has_a_poisoned_replica_replaced(replica):
    poisoned = replica.pid.remote().result()
    with pytest.raises(Exception, match="The device faulted"):
        replica.crash.remote().result()

    deadline = time.monotonic() + 2 * jobs.PATIENCE
    while (status := post(REQUEST)[0]) != 200:
        assert status == 503
        assert time.monotonic() < deadline
        time.sleep(0.2)
    assert replica.pid.remote().result() != poisoned
