"""The model as a graphed function, with no batching, beside CUDA graphs made by hand."""

import asyncio
from functools import partial

import torch
import transformer
from cuda.bindings import driver

import gpusched


class ByHand:
    """A graph with a stream and buffers of its own, replayed from the event loop."""

    def __init__(self):
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.x = transformer.INPUTS[0].clone()
        with torch.cuda.graph(self.graph, stream=self.stream):
            self.y = transformer.forward(self.x)
        self.handles = (
            driver.CUgraphExec(self.graph.raw_cuda_graph_exec()),
            driver.CUstream(self.stream.cuda_stream),
        )

    async def answer(self, x):
        with self.stream:
            self.x.copy_(x)
            driver.cuGraphLaunch(*self.handles)  # `replay` costs more
            y = self.y.clone()
        await transformer.polled(self.stream)
        return y


async def serve(results):
    eight, graphed = [ByHand() for _ in range(8)], gpusched.graphed(transformer.forward)
    async with gpusched.Scheduler("driver") as sched:
        call = partial(sched.call, graphed)
        ways = {
            "eight graphs by hand": lambda index, x: eight[index % 8].answer(x),
            "gpusched, graphed": lambda _, x: call(x),
            "gpusched, graphed, read(x)": lambda _, x: call(gpusched.read(x)),
        }
        await transformer.compare(results, ways)


def measure(results):
    asyncio.run(serve(results))
