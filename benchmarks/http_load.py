"""The example model service under HTTP load on loopback, with some clients that disconnect."""

import asyncio
import json
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

EXAMPLES = Path(__file__).parents[1] / "examples"
CLIENTS, LEAVERS, SECONDS, MOST_EACH = 128, 16, 3, 1000
NAME = "the model service"


def request_for(image, customer):
    head = (
        f"POST /classify HTTP/1.1\r\nHost: localhost\r\nX-Customer: {customer}\r\n"
        f"Content-Length: {image.nbytes}\r\n\r\n"
    )
    return head.encode() + image.tobytes()


def expected_scores(images):
    sys.path.insert(0, str(EXAMPLES))
    from model_service.model import build_model

    linear = torch.from_numpy(images.astype(int) ** 2 // 255).permute(0, 3, 1, 2) / 255
    return build_model()(linear).numpy()


async def load(address, images, expected):
    """The time of each answer, which is checked, and how many were refused or abandoned."""
    times, others, end = [], {"refused": 0, "abandoned": 0}, perf_counter() + SECONDS

    async def stay(index):
        reader, writer = await asyncio.open_connection(*address)
        request = request_for(images[index], "bulk" if index % 2 else index)
        for _ in range(MOST_EACH):
            if (start := perf_counter()) > end:
                break
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
            if head.split()[1] == b"503":
                others["refused"] += 1
                continue
            times.append(perf_counter() - start)
            if abs(json.loads(body)["scores"] - expected[index]).max() > 0.001:
                raise AssertionError("wrong output")
        writer.close()

    async def leave(index):
        for count in range(MOST_EACH):
            if perf_counter() > end:
                break
            _, writer = await asyncio.open_connection(*address)
            writer.write(request_for(images[index], "leaver"))
            await asyncio.sleep(0.005 * (count % 8))
            writer.close()
            others["abandoned"] += 1
            await asyncio.sleep(0.1)  # so that they are about a tenth of the requests

    await asyncio.gather(*map(stay, range(CLIENTS)), *map(leave, range(LEAVERS)))
    return sorted(times), others


def total(metrics, name, containing=""):
    lines = [line for line in metrics.splitlines() if line.startswith(name + "{")]
    return sum(float(line.split()[-1]) for line in lines if containing in line)


def measure(results):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        # Uvicorn leaves this unset on a socket that it is given, so a body could wait for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, descriptor = listener.getsockname(), listener.fileno()
        options = ["--app-dir", EXAMPLES, "--fd", str(descriptor), "--log-level", "warning"]
        # uvloop accepts one connection a turn, so those who leave would wait until the load ended.
        options += ["--loop", "asyncio"]
        command = [sys.executable, "-m", "uvicorn", *options, "model_service.app:app"]
        server = subprocess.Popen(command, pass_fds=[descriptor])

    def get(path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open("http://{}:{}".format(*address) + path, timeout=60) as response:
            return response.read().decode()

    try:
        images = np.random.default_rng(0).integers(0, 256, (CLIENTS, 64, 64, 3), np.uint8)
        expected = expected_scores(images)
        print(get("/healthz"), file=sys.stderr)
        before = get("/metrics")
        times, others = asyncio.run(asyncio.wait_for(load(address, images, expected), 5 * SECONDS))
        get("/healthz")
        after = get("/metrics")
    finally:
        server.terminate()
        try:
            server.wait(10)
        finally:
            server.kill()

    def change(*series):
        return total(after, *series) - total(before, *series)

    for measure_name, figure in {
        "answers over HTTP/s": len(times) / SECONDS,
        "answer: median, ms": times[len(times) // 2] * 1e3,
        "answer: p99, ms": times[len(times) * 99 // 100] * 1e3,
        "rows in a batch": change("gpusched_batch_rows_sum") / change("gpusched_batch_rows_count"),
        "refused with 503": others["refused"],
        "clients that disconnected": others["abandoned"],
        "requests cancelled": change("gpusched_launches_total", '"cancelled"'),
    }.items():
        results[measure_name][NAME] = figure
