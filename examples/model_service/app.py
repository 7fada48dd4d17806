"""The service: one batcher for the life of the process, which every request awaits."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import prod
from typing import Any

import anyio
import numpy as np
import torch
import web
from fastapi import APIRouter, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry

import gpusched
from gpusched.observers import PrometheusMetrics

from .model import SHAPE, classifier

IMAGE_BYTES = prod(SHAPE)
TENANTS = {"bulk": gpusched.Share(weight=0.25)}
RUNS_UNTIL_WARM = 3

router = APIRouter()


def create_app(*, max_size: int = 64, finish_within: float = 0.25, **settings: Any) -> FastAPI:
    """`settings` are the scheduler's."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.registry = CollectorRegistry()
        metrics = PrometheusMetrics(app.state.registry)
        async with gpusched.Scheduler(tenants=TENANTS, plugins=[metrics], **settings) as sched:
            device = torch.device("cpu" if sched.backend_name == "cpu" else "cuda")
            infer = sched.batched(classifier(device), max_size=max_size, to_host=True)
            await warm_up(infer, max_size)
            app.state.sched, app.state.infer = sched, infer
            yield
            await sched.aclose(grace=web.CLOSING_GRACE)

    app = FastAPI(title="Classifier", lifespan=lifespan)
    app.state.finish_within = finish_within
    app.include_router(router)
    web.equip(app)
    return app


async def warm_up(infer: gpusched.Batcher, max_size: int) -> None:
    """Have the graph of each size captured, or some requests would wait for that."""
    blank = np.zeros(SHAPE, np.uint8)
    for power in reversed(range((max_size - 1).bit_length() + 1)):
        for _ in range(RUNS_UNTIL_WARM):
            async with anyio.create_task_group() as requests:
                for _ in range(min(1 << power, max_size)):
                    requests.start_soon(infer, blank)


@router.post("/classify")
async def classify(request: Request) -> JSONResponse:
    """Take 64 rows of 64 RGB pixels as the body, and return the model's scores."""
    state = request.app.state
    body = await web.read_body(request, IMAGE_BYTES, f"{IMAGE_BYTES:,} bytes")
    if len(body) != IMAGE_BYTES:
        raise HTTPException(
            400, f"An image is {IMAGE_BYTES:,} bytes of RGB, 64 by 64, and this has {len(body):,}."
        )
    image = np.frombuffer(body, np.uint8).reshape(SHAPE)
    customer = request.headers.get("x-customer")  # a real service would authenticate this
    async with web.cancelled_on_disconnect(request):
        row = await state.infer(image, tenant=customer, finish_within=state.finish_within)
    return JSONResponse({"label": int(row["label"]), "scores": row["scores"].tolist()})


app = create_app()
