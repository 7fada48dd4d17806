"""The driver writes out what kernels have printed only when it is asked to wait for something."""

import pytest

from driver.faked.controls import PTX
from gpusched import Module, Scheduler
from gpusched_driver import create_backend

pytestmark = pytest.mark.anyio

PRINTS = PTX.replace("ret;", "call vprintf, (0, 0); ret;")


@pytest.mark.parametrize(("ptx", "waits"), [(PTX, False), (PRINTS, True)], ids=["quiet", "prints"])
async def test_only_a_kernel_that_prints_has_the_driver_wait(fake, pump_name, ptx, waits):
    before = fake["cuEventSynchronize"]
    async with Scheduler(create_backend(pump=pump_name)) as sched:
        await sched.launch(Module.from_ptx(ptx).kernel("spin"), 0, grid=1, block=1)
        assert (fake["cuEventSynchronize"] > before) == waits
