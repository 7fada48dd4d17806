"""`OutOfMemory` means that the memory is in use, and not merely on its way back."""

import gc

import anyio
import numpy as np
import pytest

from gpusched import Batch, OutOfMemory
from run.support import Device, add, error_of, look

pytestmark = pytest.mark.anyio

MIB = 1 << 20


class Small(Device):
    """A device of 10 MiB."""

    def __init__(self, *, is_pooled):
        super().__init__()
        self.exact_allocations = not is_pooled
        self.sizes, self.refusals = {}, 0

    def allocate(self, nbytes, *, host=False):
        if not host and sum(self.sizes.copy().values()) + nbytes > 10 * MIB:
            self.refusals += 1
            raise OutOfMemory("the device is full")
        address = super().allocate(nbytes, host=host)
        self.sizes[address] = 0 if host else nbytes
        return address

    def free(self, address, *, host=False):
        super().free(address, host=host)
        self.sizes.pop(address)


NEEDS = {
    "empty": lambda sched: sched.empty(3 * MIB, "uint8"),
    "to_device": lambda sched: sched.to_device(np.zeros(3 * MIB, "uint8")),
    "staging": lambda sched: sched.launch(look, np.zeros(3 * MIB // 4, "uint32"), grid=1),
}


@pytest.mark.parametrize("is_pooled", [False, True], ids=["unpooled", "pooled"])
@pytest.mark.parametrize("need", NEEDS)
async def test_a_retry_waits_for_frees_under_way(open_scheduler, start, need, is_pooled):
    sched = await open_scheduler(device := Small(is_pooled=is_pooled))
    large = await sched.empty(8 * MIB, "uint8")
    with device.stall("free"):
        large.release()
        first = await start(NEEDS[need](sched))  # with a pool, it is this one that frees
        await device.until(lambda: device.calls["free"])
        refusals = device.refusals
        second = await start(NEEDS[need](sched))
        # It passes however long this takes. The time only gives a wrong answer its chance.
        with anyio.move_on_after(0.05):
            await device.until(lambda: second.has_ended and device.refusals > refusals)
    assert [(await call.ended()).error for call in (first, second)] == [None, None]


async def test_memory_that_is_really_in_use_is_still_refused(open_scheduler):
    sched = await open_scheduler(Small(is_pooled=True))
    large = await sched.empty(8 * MIB, "uint8")
    assert isinstance(await error_of(sched.empty(3 * MIB, "uint8")), OutOfMemory), large


async def a_view(sched, x):
    return x[1:]


async def a_batch_that_has_run(sched, x):
    await sched.launch(batch := Batch().launch(add, x, 1, grid=1))
    return batch


async def a_finished_launch(sched, x):
    return await sched.launch(add, x, 1, grid=1)


async def an_error(sched, x):
    return await error_of(sched.launch(add, x, 1.5, grid=1))


@pytest.mark.parametrize("keep", [a_view, a_batch_that_has_run, a_finished_launch, an_error])
async def test_release_frees_at_once_whatever_still_refers_to_the_array(open_scheduler, keep):
    sched = await open_scheduler(memory_limit=4096)
    x = await sched.zeros(1024, "uint32")
    kept = await keep(sched, x)
    gc.disable()
    try:
        x.release()
        assert sched.statistics().device_bytes == 0, kept
        await sched.empty(1024, "uint32")
    finally:
        gc.enable()
