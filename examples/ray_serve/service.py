"""A Ray Serve deployment with one scheduler in each replica, which Serve replaces after a fault.

From this folder:

    serve run service:build                 # or, with no GPU: serve run service:build backend=cpu
    curl localhost:8000 -d '{"a": 2, "x": [1, 2, 3], "y": [10, 10, 10]}'
"""

import numpy as np
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import gpusched

saxpy = gpusched.Kernel(
    r"""
    __global__ void saxpy(float a, const float* x, float* y, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] += a * x[i];
    }""",
    "saxpy",
    signature="float a, const float x[n], float y[n], int n",
)


@serve.deployment(max_ongoing_requests=64, health_check_period_s=1)
class Saxpy:
    async def __init__(self, backend: str) -> None:
        # Serve awaits this on the loop that handles the requests. Ray shows a replica only the
        # GPU that it was given, so that is device 0.
        self.sched = await gpusched.Scheduler(backend).__aenter__()
        await self.sched.load(saxpy)

    async def __del__(self) -> None:
        await self.sched.aclose(grace=5)

    async def check_health(self) -> None:
        """A fault ends CUDA for the whole process. When this raises, Serve starts a new one."""
        self.sched.check_health(stalled_after=30)

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            body = await request.json()
            a, x, y = body["a"], np.array(body["x"], "float32"), np.array(body["y"], "float32")
        except (KeyError, OverflowError, TypeError, ValueError):
            return refusal(400, 'Send JSON such as {"a": 2, "x": [1, 2], "y": [3, 4]}.')

        try:
            await self.sched.launch(saxpy, a, x, y, y.size, total_threads=y.size, queue_timeout=5)
        except gpusched.ValidationError as error:
            return refusal(400, str(error))
        except (gpusched.Overloaded, gpusched.DeviceFault) as error:
            return refusal(503, str(error))

        if not np.isfinite(y).all():
            return refusal(400, "The result is not finite, so JSON cannot hold it.")
        return JSONResponse({"y": y.tolist()})


def refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status)


def build(args: dict[str, str]) -> serve.Application:
    backend = args.get("backend", "gpu")
    return Saxpy.options(
        num_replicas=int(args.get("replicas", 1)),
        ray_actor_options={"num_gpus": 0 if backend == "cpu" else 1},
    ).bind(backend)
