"""An example's app under uvicorn on loopback, with a real HTTP client."""

import socket
from contextlib import asynccontextmanager

import anyio
import httpx
import uvicorn


@asynccontextmanager
async def served(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with listening() as listener:
        async with anyio.create_task_group() as group, client_of(listener) as client:
            group.start_soon(server.serve, [listener])
            assert (await client.get("/healthz")).status_code == 200
            yield client, app.state.sched
            server.should_exit = True


def listening():
    """It listens already, so a client need not poll until the server has started."""
    return socket.create_server(("127.0.0.1", 0))


def client_of(listener):
    url = "http://{}:{}".format(*listener.getsockname())
    return httpx.AsyncClient(base_url=url, timeout=60, trust_env=False)
