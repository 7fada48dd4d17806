"""The model behind a batcher, beside one written by hand and the `batched` package."""

import asyncio

import batched
import torch
import transformer
from cuda.bindings import driver
from workload import record_medians

import gpusched

ROUNDS = 3
MAX_SIZE = 64
SIZES = [1 << power for power in range(MAX_SIZE.bit_length())]
MEASURES = {
    transformer.RATE: "the model in batches, requests/s",
    transformer.LONE: "a lone request to a batcher, µs",
    transformer.LAG: "loop lag with batches: p99, ms",
}


class ByHand:
    """Greedy batches, a graph for each power of two, and a loop that polls for the end."""

    def __init__(self):
        self.stream, self.waiting, self.worker = torch.cuda.Stream(), [], None
        self.graphs = {size: self.capture(size) for size in SIZES}

    def capture(self, size):
        graph, x = torch.cuda.CUDAGraph(), torch.cat(transformer.INPUTS[:size])
        transformer.forward(x)
        with torch.cuda.graph(graph, stream=self.stream):
            y = transformer.forward(x)
        handles = (
            driver.CUgraphExec(graph.raw_cuda_graph_exec()),
            driver.CUstream(self.stream.cuda_stream),
        )
        return graph, handles, x, y

    def answer(self, _, x):
        future = asyncio.get_running_loop().create_future()
        self.waiting.append((x, future))
        self.worker = self.worker or asyncio.create_task(self.work())
        return future

    async def work(self):
        while self.waiting:
            items, futures = zip(*self.waiting[:MAX_SIZE], strict=True)
            del self.waiting[:MAX_SIZE]
            _, handles, x, y = self.graphs[1 << (len(items) - 1).bit_length()]
            with self.stream:
                torch.cat(items, out=x[: len(items)])
                driver.cuGraphLaunch(*handles)
                rows = y[: len(items)].clone().split(1)
            await transformer.polled(self.stream)
            for future, row in zip(futures, rows, strict=True):
                future.set_result(row)
            await asyncio.sleep(0)  # for those tasks to ask again
        self.worker = None


def eager(items):
    rows = transformer.forward(torch.cat(items)).split(1)
    torch.cuda.current_stream().synchronize()
    return list(rows)


async def eager_on_the_loop(items):
    rows = transformer.forward(torch.cat(items)).split(1)
    await transformer.polled(torch.cuda.current_stream())
    return list(rows)


def as_way(function):
    return lambda _, x: function(x)


async def best_of_the_package():
    """It runs a plain function on a thread, and an async one on the loop."""
    rates = {}
    for function in eager, eager_on_the_loop:
        for timeout_ms in 0.01, 0.2, 2:
            batch = batched.aio.dynamically(function, batch_size=MAX_SIZE, timeout_ms=timeout_ms)
            figures = await transformer.figures("", as_way(batch), seconds=0.1)
            rates[function, timeout_ms] = figures[0][2]
            await stop_the_package()
    return max(rates, key=rates.get)


async def stop_the_package():
    """Its task wakes on a timer for ever, which would slow the other contestants."""
    for task in asyncio.all_tasks():
        if "_process_batches" in repr(task.get_coro()):
            task.cancel()
    await asyncio.sleep(0)


def on_rows(x):
    """Each request is a batch of one, so the stack has an axis more than the model takes."""
    return transformer.forward(x.squeeze(1)).unsqueeze(1)


async def warm_up(batcher):
    for size in SIZES[::-1]:
        for _ in range(4):
            await asyncio.gather(*map(batcher, transformer.INPUTS[:size]))


async def serve(results):
    by_hand = ByHand()
    function, timeout_ms = await best_of_the_package()
    async with gpusched.Scheduler("driver") as sched:
        plain = sched.batched(on_rows, max_size=MAX_SIZE)
        graphed = sched.batched(gpusched.graphed(on_rows), max_size=MAX_SIZE)
        await warm_up(graphed)
        figures = []
        for _ in range(ROUNDS):
            package = batched.aio.dynamically(function, batch_size=MAX_SIZE, timeout_ms=timeout_ms)
            figures += await transformer.figures("the batched package", as_way(package), 0.25)
            await stop_the_package()
            figures += await transformer.figures("gpusched, batched", as_way(plain), 0.25)
            figures += await transformer.figures("batched graphs by hand", by_hand.answer)
            figures += await transformer.figures("gpusched, batched and graphed", as_way(graphed))
    record_medians(results, [(MEASURES[measure], *rest) for measure, *rest in figures])


def measure(results):
    asyncio.run(serve(results))
