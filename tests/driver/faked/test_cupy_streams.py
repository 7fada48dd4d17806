"""CuPy's work in a call stays on the call's stream."""

import numpy as np
import pytest

import gpusched
from driver.faked import small_cupy
from driver.faked.test_graphed import mix, open_scheduler, sched, spin  # noqa: F401
from graphed.support import WARM

pytestmark = pytest.mark.anyio

SLOW = 50_000_000  # nanoseconds: far longer than a capture takes


@pytest.fixture
async def cupy(sched, monkeypatch):  # noqa: F811
    memory = await sched.zeros(1 << 20, "uint8")
    yield small_cupy.install(monkeypatch, memory)


async def test_the_end_of_a_with_block_goes_back_to_our_stream(sched, cupy):  # noqa: F811
    def visit_another():
        with cupy.cuda.Stream(0):
            pass
        return cupy.cuda.get_current_stream().ptr, int(gpusched.current_stream())

    current, ours = await sched.call(visit_another)
    assert current == ours


async def test_a_stream_that_one_call_leaves_current_is_not_the_next_ones(sched, cupy):  # noqa: F811
    await sched.call(cupy.cuda.Stream(0).use)
    assert await sched.call(
        lambda: cupy.cuda.get_current_stream().ptr == int(gpusched.current_stream())
    )


async def test_the_batch_that_is_captured_gets_its_own_rows(sched, fake, cupy):  # noqa: F811
    @gpusched.graphed
    def slow_echo(stack):
        zeros, launch = cupy.ndarray(stack.shape, stack.dtype), gpusched.current_stream().launch
        launch(spin, SLOW, grid=1, block=1)
        launch(mix, zeros, stack, 0, 1, grid=1, block=1)
        return zeros

    infer, values = sched.batched(slow_echo, max_size=1), list(range(1, WARM + 2))
    assert [await sched.to_host(await infer(np.array(n, "uint32"))) for n in values] == values
    assert fake["cuGraphLaunch"] == 1
