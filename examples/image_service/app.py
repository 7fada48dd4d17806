"""The service: one scheduler for the life of the process, and one batch for each request."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio.to_thread
import numpy as np
import web
from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CollectorRegistry

import gpusched
from gpusched.observers import PrometheusMetrics

from .images import Pixels, decode, encode

MAX_BYTES = 16 << 20

# Describing kernels makes no CUDA call, so it is safe here, before the server starts its workers.
MODULE = gpusched.Module.from_file(Path(__file__).with_name("edges.cu"))
KERNELS = to_gray, blur, sobel = [MODULE.kernel(name) for name in ("to_gray", "blur", "sobel")]

router = APIRouter()


def create_app(*, queue_timeout: float = 1.0, **settings: Any) -> FastAPI:
    """`settings` are the scheduler's."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.registry = CollectorRegistry()
        metrics = PrometheusMetrics(app.state.registry)
        async with gpusched.Scheduler(plugins=[metrics], **settings) as sched:
            for kernel in KERNELS:
                await sched.load(kernel)  # or the first request would wait for the compiler
            app.state.sched = sched
            yield
            await sched.aclose(grace=web.CLOSING_GRACE)

    app = FastAPI(title="Edges", lifespan=lifespan)
    app.state.queue_timeout = queue_timeout
    app.include_router(router)
    web.equip(app)
    return app


@router.post("/edges")
async def edges(request: Request) -> Response:
    """Take a PNG, JPEG or WebP file as the body, and return its edges as a PNG."""
    state = request.app.state
    body = await web.read_body(request, MAX_BYTES, f"{MAX_BYTES >> 20} MiB")
    async with web.cancelled_on_disconnect(request):
        rgb = await anyio.to_thread.run_sync(decode, body)
        result = await find_edges(state.sched, rgb, state.queue_timeout)
        return Response(await anyio.to_thread.run_sync(encode, result), media_type="image/png")


async def find_edges(sched: gpusched.Scheduler, rgb: Pixels, queue_timeout: float) -> Pixels:
    height, width, _ = rgb.shape
    gray = await sched.empty((height, width), "uint8")
    smooth = await sched.empty((height, width), "uint8")
    result = np.empty((height, width), "uint8")

    # A batch is admitted whole or not at all, so no request is turned away half done. The NumPy
    # arrays at its ends are uploaded and downloaded as part of it.
    size = width, height
    batch = gpusched.Batch("edges")
    batch.launch(to_gray, rgb, gray, *size, total_threads=size)
    batch.launch(blur, gray, smooth, *size, total_threads=size)
    batch.launch(sobel, smooth, gpusched.write(result), *size, total_threads=size)
    await sched.launch(batch, queue_timeout=queue_timeout)
    return result


app = create_app(max_queued=64)
