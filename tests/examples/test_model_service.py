"""The model service, under uvicorn on loopback, driven by a real HTTP client."""

from importlib import import_module
from pathlib import Path

import anyio
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from batching.support import together
from calls.support import Gate
from examples.serving import served

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return import_module("model_service.app"), import_module("model_service.model")


@pytest.fixture
def serve(example):
    def serve(**settings):
        settings = {"backend": "cpu", "max_size": 4, "finish_within": 60, **settings}
        return served(example[0].create_app(**settings))

    return serve


@pytest.fixture
def runs(example, monkeypatch):
    """The size of each batch that the model gets. One that begins with white waits at `gate`."""

    class Runs(list):
        gate = Gate()

    def note(_, inputs):
        runs.append(len(inputs[0]))
        if inputs[0][0].min() == 1:
            runs.gate()

    runs, model = Runs(), example[1].build_model()
    model.register_forward_pre_hook(note)
    monkeypatch.setattr(example[1], "build_model", lambda: model)
    yield runs
    runs.gate.open()


WHITE = b"\xff" * 12288


def image(seed):
    return np.random.default_rng(seed).integers(0, 256, (64, 64, 3), dtype=np.uint8)


def post(client, body, **headers):
    return client.post("/classify", content=bytes(body), headers=headers)


async def until(condition):
    with anyio.fail_after(20):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.002)


async def test_each_client_gets_the_scores_of_its_own_image(serve, example):
    images = np.stack([image(seed) for seed in range(10)])
    linear = torch.from_numpy(images.astype(int) ** 2 // 255).permute(0, 3, 1, 2) / 255
    expected = example[1].build_model()(linear)
    async with serve() as (client, _):
        responses = await together(*[post(client, x, **{"X-Customer": "bulk"}) for x in images])
        metrics = (await client.get("/metrics")).text

    scores = torch.tensor([response.json()["scores"] for response in responses])
    torch.testing.assert_close(scores, expected)
    assert [response.json()["label"] for response in responses] == expected.argmax(1).tolist()
    samples = [s for family in text_string_to_metric_families(metrics) for s in family.samples]
    totals = {(s.name, s.labels.get("tenant"), s.labels.get("outcome")): s.value for s in samples}
    assert totals["gpusched_tenant_launches_total", "bulk", "done"] == 10
    assert totals["gpusched_batch_rows_sum", None, None] == 3 * (4 + 2 + 1) + 10


async def test_a_body_of_the_wrong_size_is_refused(serve):
    async with serve() as (client, _):
        short, long = await post(client, WHITE[1:]), await post(client, WHITE + b"!")
        assert (await post(client, WHITE)).status_code == 200
    assert (short.status_code, long.status_code) == (400, 413)
    assert "12,288 bytes" in short.json()["detail"]


async def test_a_client_that_disconnects_is_left_out_of_the_batch(serve, runs):
    async with serve() as (client, sched), anyio.create_task_group() as staying:
        runs.clear()
        staying.start_soon(post, client, WHITE)
        await runs.gate.entered()
        staying.start_soon(post, client, image(1))
        async with anyio.create_task_group() as leaving:
            leaving.start_soon(post, client, image(2))
            await until(lambda: sched.statistics().queued == 2)
            leaving.cancel_scope.cancel()
        await until(lambda: sched.statistics().cancelled == 1)
        runs.gate.open()
    assert runs == [1, 1]


async def test_a_request_that_would_be_late_is_told_to_try_again(serve, runs):
    async with serve(finish_within=0.3) as (client, _), anyio.create_task_group() as group:
        group.start_soon(post, client, WHITE)
        await runs.gate.entered()
        late = await post(client, image(1))
        runs.gate.open()
    assert (late.status_code, late.headers["retry-after"]) == (503, "1")
