"""The service: one scheduler for the life of the process, and one batch for each request."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import numpy as np
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.requests import ClientDisconnect

import gpusched
from gpusched.observers import PrometheusMetrics

from .images import Pixels, decode, encode, read_body

STALLED_AFTER = 30.0
CLOSING_GRACE = 5.0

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
            await sched.aclose(grace=CLOSING_GRACE)

    app = FastAPI(title="Edges", lifespan=lifespan)
    app.state.queue_timeout = queue_timeout
    app.include_router(router)
    app.add_exception_handler(gpusched.Overloaded, try_again)
    app.add_exception_handler(gpusched.OutOfMemory, try_again)
    app.add_exception_handler(gpusched.DeviceFault, out_of_service)
    app.add_exception_handler(gpusched.DeviceStalled, out_of_service)
    app.add_exception_handler(gpusched.SchedulerClosed, out_of_service)
    app.add_exception_handler(ClientDisconnect, nobody_listening)
    return app


@router.post("/edges")
async def edges(request: Request) -> Response:
    """Take a PNG, JPEG or WebP file as the body, and return its edges as a PNG."""
    state = request.app.state
    body = await read_body(request)
    async with cancelled_on_disconnect(request):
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


@asynccontextmanager
async def cancelled_on_disconnect(request: Request) -> AsyncIterator[None]:
    """FastAPI lets a handler run on after its client has gone. Use this once the body is read."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect  # which cancels the rest of the task group

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            yield
            group.cancel_scope.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None  # exception handlers do not look inside groups


@router.get("/healthz")
async def health(request: Request) -> dict[str, str]:
    sched: gpusched.Scheduler = request.app.state.sched
    sched.check_health(stalled_after=STALLED_AFTER)
    return {"backend": sched.backend_name, "device": sched.device_info.name}


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)


async def try_again(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 503, headers={"Retry-After": "1"})


async def out_of_service(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 503)


async def nobody_listening(request: Request, error: Exception) -> Response:
    return Response(status_code=499)


app = create_app(max_queued=64)
