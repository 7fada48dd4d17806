"""A small model behind many concurrent requests, and how a way of serving it is measured.

A way is `async def answer(task_index, x)`, which gives the model's output for `x`.
"""

import asyncio
import statistics
from time import perf_counter

import torch
from workload import percentile, record_medians

TASKS = 64
REQUEST = (1, 32, 256)  # one sequence of 32 tokens
RATE, LONE, LAG = "the model, requests/s", "a lone request, µs", "loop lag: p99, ms"

torch.manual_seed(0)
_layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, batch_first=True)
_model = torch.nn.TransformerEncoder(_layer, 4).to("cuda", torch.half).eval()


@torch.inference_mode()
def forward(x):
    return _model(x)


INPUTS = [torch.randn(REQUEST, device="cuda", dtype=torch.half) for _ in range(TASKS)]
EXPECTED = [forward(x) for x in INPUTS]
torch.cuda.synchronize()


async def polled(stream):
    """Wait for a stream as one would by hand, at the cost of a whole core."""
    event = stream.record_event()
    await asyncio.sleep(0)
    while not event.query():  # noqa: ASYNC110
        await asyncio.sleep(0)


async def _crowd(answer, seconds):
    """Requests a second, and the loop's lags meanwhile. Each task's last answer is checked."""
    lags, start = [], perf_counter()

    async def ask(index):
        y, count = await answer(index, INPUTS[index]), 1
        while perf_counter() < start + seconds:
            y, count = await answer(index, INPUTS[index]), count + 1
        return y, count

    async def watch():
        while (before := perf_counter()) < start + seconds:
            await asyncio.sleep(0.001)
            lags.append(perf_counter() - before - 0.001)

    _, *outcomes = await asyncio.gather(watch(), *map(ask, range(TASKS)))
    elapsed = perf_counter() - start
    answers, counts = zip(*outcomes, strict=True)
    torch.testing.assert_close(list(answers), EXPECTED, atol=0.05, rtol=0)
    return sum(counts) / elapsed, lags


async def figures(name, answer, seconds=0.5):
    """One round for one way, as `record_medians` takes it."""
    await _crowd(answer, seconds / 5)
    rate, lags = await _crowd(answer, seconds)
    waits = []
    for _ in range(50):
        start = perf_counter()
        await answer(0, INPUTS[0])
        waits.append(perf_counter() - start)
    return [
        (RATE, name, rate),
        (LONE, name, statistics.median(waits) * 1e6),
        (LAG, name, percentile(lags, 0.99) * 1e3),
    ]


async def compare(results, ways, rounds=3):
    """Record the medians of several rounds, in which the named ways take turns."""
    measured = []
    for name, answer in [*ways.items()] * rounds:
        measured += await figures(name, answer)
    record_medians(results, measured)
