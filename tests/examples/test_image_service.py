"""The example service, under uvicorn on loopback, driven by a real HTTP client."""

import io
import os
import signal
import struct
import subprocess
import sys
import zlib
from importlib import import_module
from pathlib import Path

import anyio
import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from examples.serving import client_of, listening, served
from gpusched.testing import FaultyBackend

pytestmark = pytest.mark.anyio

EXAMPLES = Path(__file__).parents[2] / "examples"

# While one request is stalled on the device, the next stays in the queue.
ONE_AT_A_TIME = {"max_in_flight": 1, "streams": 1}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def serve(monkeypatch, caplog):
    monkeypatch.syspath_prepend(EXAMPLES)
    create_app = import_module("image_service.app").create_app

    def serve(backend="cpu", **settings):
        return served(create_app(backend=backend, **{"queue_timeout": 60, **settings}))

    yield serve
    assert not [r for r in caplog.get_records("call") if r.name == "uvicorn.error" and r.exc_info]


def noise(height, width, seed=0):
    """Gentle enough that most edges stay below 255, where errors would be clipped away."""
    return np.random.default_rng(seed).integers(60, 200, (height, width, 3), dtype=np.uint8)


def saved(pixels, format="PNG", **options):
    file = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file, format, **options)
    return file.getvalue()


def pixels_of(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "image/png"
    return np.asarray(Image.open(io.BytesIO(response.content)))


def reference(rgb):
    def correlate(image, weights):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
        return (windows * weights).sum(axis=(2, 3))

    gray = (rgb.astype(int) @ [77, 150, 29] + 128) // 256
    smooth = (correlate(gray, np.outer([1, 2, 1], [1, 2, 1])) + 8) // 16
    across = np.outer([1, 2, 1], [-1, 0, 1])
    return np.minimum(abs(correlate(smooth, across)) + abs(correlate(smooth, across.T)), 255)


async def launches(client, outcome):
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    (family,) = (family for family in families if family.name == "gpusched_launches")
    return sum(sample.value for sample in family.samples if sample.labels["outcome"] == outcome)


async def expect_edges(client, rgb):
    response = await client.post("/edges", content=saved(rgb))
    np.testing.assert_array_equal(pixels_of(response), reference(rgb))


async def test_concurrent_requests_each_get_the_reference_pixels(serve):
    shapes = [(1, 1), (1, 70), (70, 1), (33, 65), (64, 64), (101, 37)]
    async with serve() as (client, _):
        async with anyio.create_task_group() as group:
            for seed, shape in enumerate(shapes):
                group.start_soon(expect_edges, client, noise(*shape, seed))
        assert await launches(client, "done") == len(shapes)


async def test_images_as_cameras_and_editors_save_them_are_understood(serve):
    rgb = noise(20, 30)
    image = Image.fromarray(rgb)
    on_its_side = Image.Exif()
    on_its_side[0x0112] = 6
    jpeg, palette = saved(rgb, "JPEG", progressive=True), image.quantize(16)
    cases = [
        (saved(image.convert("RGBA")), rgb),
        (saved(rgb, "WEBP", lossless=True), rgb),
        (saved(rgb[..., 0]), rgb[..., [0, 0, 0]]),
        (saved(palette), np.asarray(palette.convert("RGB"))),
        (jpeg, np.asarray(Image.open(io.BytesIO(jpeg)))),
        (saved(rgb, exif=on_its_side), np.rot90(rgb, -1)),
    ]
    async with serve() as (client, _):
        for body, seen in cases:
            response = await client.post("/edges", content=body)
            np.testing.assert_array_equal(pixels_of(response), reference(seen))


def png_claiming(width, height):
    small = saved(noise(1, 1))
    header = b"IHDR" + struct.pack(">II", width, height) + small[24:29]
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


async def test_bad_and_oversized_images_get_a_4xx_that_says_why(serve):
    async def unannounced():
        for _ in range(17):
            yield bytes(1 << 20)

    cases = [
        (b"", 415, "PNG, JPEG or WebP"),
        (b"not an image", 415, "PNG, JPEG or WebP"),
        (saved(noise(4, 4), "BMP"), 415, "PNG, JPEG or WebP"),
        (saved(np.zeros((4, 4), np.uint16)), 415, "16-bit"),
        (saved(noise(40, 40))[:500], 400, "damaged"),
        (saved(noise(40, 40), "JPEG")[:800], 400, "damaged"),
        (png_claiming(4097, 4096), 413, "16,777,216 pixels"),
        (png_claiming(100_000, 100_000), 413, "16,777,216 pixels"),
        (png_claiming(1, 1_000_000), 413, "16,384 on a side"),
        (bytes((16 << 20) + 1), 413, "16 MiB"),
        (unannounced(), 413, "16 MiB"),
    ]
    async with serve() as (client, sched):
        for body, status, reason in cases:
            response = await client.post("/edges", content=body)
            assert (response.status_code, reason in response.json()["detail"]) == (status, True)
        assert sched.statistics().done == 0
        await expect_edges(client, noise(5, 5))


async def test_overload_is_a_503_and_passes(serve):
    backend = FaultyBackend("cpu")
    async with serve(backend, queue_timeout=0.5, **ONE_AT_A_TIME) as (client, sched):
        async with anyio.create_task_group() as group:
            with backend.stall("launch"):
                group.start_soon(expect_edges, client, noise(8, 8))
                await backend.until(lambda: sched.statistics().in_flight)

                response = await client.post("/edges", content=saved(noise(8, 8)))
                assert (response.status_code, response.headers["retry-after"]) == (503, "1")
                assert "queue_timeout" in response.json()["detail"]
                assert (await client.get("/healthz")).status_code == 200

        assert backend.calls["launch"] == 3
        assert await launches(client, "timed_out") == 1
        await expect_edges(client, noise(8, 8))


async def test_running_out_of_memory_fails_only_the_large_request(serve):
    async with serve(memory_limit=100_000) as (client, _):
        response = await client.post("/edges", content=saved(noise(300, 300)))
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        await expect_edges(client, noise(8, 8))


async def test_the_queued_work_of_a_client_that_left_never_runs(serve):
    backend = FaultyBackend("cpu")
    async with serve(backend, **ONE_AT_A_TIME) as (client, sched):
        async with anyio.create_task_group() as group:
            with backend.stall("launch"):
                group.start_soon(expect_edges, client, noise(8, 8))
                await backend.until(lambda: sched.statistics().in_flight)

                async with anyio.create_task_group() as impatient:
                    impatient.start_soon(expect_edges, client, noise(9, 9))
                    await backend.until(lambda: sched.statistics().queued)
                    impatient.cancel_scope.cancel()  # httpx closes the connection
                await backend.until(lambda: sched.statistics().cancelled)
                assert sched.statistics().queued == 0

        await sched.drain()
        assert backend.calls["launch"] == 3
        assert (await launches(client, "done"), await launches(client, "cancelled")) == (1, 1)
        await expect_edges(client, noise(8, 8))


async def test_a_fault_fails_the_request_and_the_health_check(serve):
    backend = FaultyBackend("cpu")
    async with serve(backend) as (client, _):
        backend.fault("an illegal memory access")
        assert (await client.post("/edges", content=saved(noise(8, 8)))).status_code == 503
        health = await client.get("/healthz")
        assert health.status_code == 503
        assert "an illegal memory access" in health.json()["detail"]


async def test_the_readmes_command_serves_and_shuts_down_cleanly():
    with listening() as listener:
        arguments = ["--app-dir", EXAMPLES, "image_service.app:app", "--fd", str(listener.fileno())]
        server = await anyio.open_process(
            [sys.executable, "-m", "uvicorn", *arguments],
            env={**os.environ, "GPUSCHED_BACKEND": "cpu"},
            pass_fds=[listener.fileno()],
            stdout=subprocess.DEVNULL,
        )
        async with server, client_of(listener) as client:
            try:
                assert (await client.get("/healthz")).json()["backend"] == "cpu"
                await expect_edges(client, noise(30, 40))
            finally:
                server.send_signal(signal.SIGTERM)
            log = b"".join([chunk async for chunk in server.stderr]).decode()
    assert "Application shutdown complete" in log
    assert "Traceback" not in log
