"""The model run eagerly through sched.call, beside the ways of doing that by hand."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import torch
import transformer

import gpusched


async def serve(results):
    stream, loop = torch.cuda.Stream(), asyncio.get_running_loop()

    def issue(x):
        with stream:
            return transformer.forward(x)

    def issue_and_wait(x):
        y = issue(x)
        stream.synchronize()
        return y

    async def on_the_loop(_, x):
        y = issue(x)
        await transformer.polled(stream)
        return y

    async def on_one_thread(_, x):
        y, event = await loop.run_in_executor(issuer, lambda: (issue(x), stream.record_event()))
        while not event.query():  # noqa: ASYNC110
            await asyncio.sleep(0)
        return y

    with ThreadPoolExecutor(1) as issuer:
        async with gpusched.Scheduler("driver") as sched:
            ways = {
                "eager on the loop": on_the_loop,
                "eager in to_thread": lambda _, x: asyncio.to_thread(issue_and_wait, x),
                "eager on one issuing thread": on_one_thread,
                "gpusched, eager call": lambda _, x: sched.call(transformer.forward, x),
            }
            await transformer.compare(results, ways)


def measure(results):
    asyncio.run(serve(results))
