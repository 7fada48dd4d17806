"""Strided copies, and uploads from pinned memory, as the driver is asked for them."""

import ctypes
import random

import numpy as np
import pytest

from gpusched import Scheduler
from gpusched_driver import create_backend
from run.strides import check_random_copies

pytestmark = pytest.mark.anyio


async def test_strided_views_are_copied_as_numpy_would(pump_name):
    async with Scheduler(create_backend(pump=pump_name)) as sched:
        await check_random_copies(sched, random.Random(2), 40)


async def test_only_memory_within_one_pinned_range_counts_as_pinned(pump_name):
    backend, nbytes = create_backend(pump=pump_name), 1 << 20
    async with Scheduler(backend) as sched:
        with backend.attached():
            address = backend.allocate(nbytes, host=True)
        assert backend.is_pinned(address + 1, nbytes - 1)
        assert not backend.is_pinned(address + 1, nbytes)

        source = np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address))
        source[:] = 7
        x = await sched.to_device(source)
        assert sched.statistics().spare_pinned_bytes == 0
        assert (await sched.to_host(x) == 7).all()
        with backend.attached():
            backend.free(address, host=True)
