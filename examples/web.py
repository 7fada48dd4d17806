"""What the FastAPI examples share: errors as responses, disconnects, health and metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

import gpusched

STALLED_AFTER = 30.0
CLOSING_GRACE = 5.0

router = APIRouter()


def equip(app: FastAPI) -> None:
    """The app's lifespan must set `state.sched` and `state.registry`."""
    app.include_router(router)
    app.add_exception_handler(gpusched.Overloaded, try_again)
    app.add_exception_handler(gpusched.OutOfMemory, try_again)
    app.add_exception_handler(gpusched.DeviceFault, out_of_service)
    app.add_exception_handler(gpusched.DeviceStalled, out_of_service)
    app.add_exception_handler(gpusched.SchedulerClosed, out_of_service)
    app.add_exception_handler(ClientDisconnect, nobody_listening)


async def read_body(request: Request, most: int, limit: str) -> bytes:
    """At most `most` bytes, which an error gives as `limit`."""
    too_large = HTTPException(413, f"The upload exceeds the limit of {limit}.")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():  # a chunked upload states no length
        body += chunk
        if len(body) > most:
            raise too_large
    return bytes(body)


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
