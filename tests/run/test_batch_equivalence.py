"""A batch gives the results and the errors of its steps made one by one."""

import ctypes
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest

import gpusched
from gpusched import Batch, DependencyFailed, read, write
from gpusched.backend import Capability
from run.support import Device, add, error_of, fill, host, kernel, look, mix, plug, values

pytestmark = pytest.mark.anyio


class Foreign:
    """Another library's device array, any part of whose description may change."""

    def __init__(self, device):
        self._device = device
        self.__cuda_array_interface__ = {"version": 3, "shape": (4,), "typestr": "<u4"}
        self.move()

    def move(self):
        address = self._device.allocate(16)
        self.contents = (ctypes.c_uint32 * 4).from_address(address)
        self.contents[:] = [0] * 4
        self.change(data=(address, False))

    def change(self, **description):
        self.__cuda_array_interface__ = self.__cuda_array_interface__ | description


@pytest.fixture
def device():
    return Device(capabilities=[Capability.GPU])


@pytest.mark.parametrize("use", ["argument", "wrapped", "copy"])
async def test_it_follows_an_array_that_has_moved(sched, device, use):
    x, batch = Foreign(device), Batch()
    if use == "copy":
        batch.copy(x, host(5, 5, 5, 5))
    else:
        batch.launch(fill, write(x) if use == "wrapped" else x, 5, grid=4)
    await sched.launch(batch)
    old = x.contents
    old[:] = [0] * 4
    x.move()
    await sched.launch(batch)
    assert (old[:], x.contents[:]) == ([0] * 4, [5] * 4)


async def test_it_is_ordered_on_the_new_place_of_what_it_touches(narrow, device):
    x = Foreign(device)
    batch = Batch().launch(kernel("indirect"), grid=1, touches=[read(x)])
    await narrow.launch(batch)
    x.move()
    await plug(narrow, device)
    assert (await narrow.submit(fill, x, 1, grid=4)).cancel()
    device.release()
    assert isinstance(await error_of(narrow.launch(batch)), DependencyFailed)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.change(typestr="<f4"),
        lambda x: x.change(shape=(2,), strides=(8,)),
        lambda x: x.change(data=(ctypes.addressof(x.contents), True)),
        lambda x: x.change(data=(ctypes.addressof(x.contents) + 1, False), shape=(3,)),
    ],
    ids=["dtype", "strides", "read-only", "alignment"],
)
async def test_it_refuses_an_array_that_has_changed_as_a_launch_does(sched, device, change):
    x = Foreign(device)
    batch = Batch().launch(fill, x, 5, grid=2)
    await sched.launch(batch)
    change(x)
    alone = await error_of(sched.launch(fill, x, 5, grid=2))
    assert (await error_of(sched.launch(batch))).code == alone.code


async def test_it_refuses_a_host_array_that_has_become_read_only(sched):
    x = host(1)
    batch = Batch().launch(add, x, 1, grid=1)
    await sched.launch(batch)
    x.flags.writeable = False
    assert (await error_of(sched.launch(batch))).code == "array_read_only"
    assert x[0] == 2


async def test_it_refuses_a_device_array_that_has_been_released(sched):
    x = await sched.zeros(2, "uint32")
    batch = Batch().launch(add, x[1:], 1, grid=1)
    await sched.launch(batch)
    x.release()
    assert (await error_of(sched.launch(batch))).code == "array_memory"


@pytest.mark.parametrize(
    "number", [np.zeros((), "uint32"), ctypes.c_uint32()], ids=["0-D array", "ctypes"]
)
async def test_a_number_has_the_value_that_it_had_when_its_step_was_added(sched, number):
    x, batch = await sched.zeros(3, "uint32"), Batch()
    for index in range(3):
        np.frombuffer(number, "uint32")[:] = index + 1
        batch.launch(fill, x[index : index + 1], number, grid=1)
    await sched.launch(batch)
    assert await values(sched, x) == [1, 2, 3]


async def test_so_has_a_size(sched):
    x, batch, size = await sched.zeros(3, "uint32"), Batch(), np.zeros((), "int64")
    for size[...] in 1, 2, 3:
        batch.launch(add, x, 1, grid=size)
    await sched.launch(batch)
    assert await values(sched, x) == [3, 2, 1]


async def test_a_zero_dimensional_array_for_a_pointer_is_still_an_array(sched):
    total = np.zeros((), "uint32")
    batch = Batch().launch(add, total, 1, grid=1)
    total[...] = 10
    await sched.launch(batch)
    assert total == 11


def random_steps(chance, arrays):
    """Each is the name of a method, its arguments and its keywords."""
    for _ in range(chance.randint(2, 4)):
        length = chance.choice([1, 2, 4])
        kind = chance.choice(["fill", "fill", "copy", "mix", "look"])
        names = chance.sample(list(arrays), 2) if kind == "copy" else chance.choices([*arrays], k=2)
        a, b = (arrays[name][chance.randint(0, 4 - length) :][:length] for name in names)
        arguments = {
            "fill": (fill, write(a), chance.randint(1, 9)),
            "mix": (mix, a, b),
            "look": (look, a),
        }
        yield (
            ("copy", (a, b), {})
            if kind == "copy"
            else ("launch", arguments[kind], {"grid": length})
        )


async def outcome(sched, device, seed, *, as_batch):
    """What comes of random steps on arrays of which a part is spoiled."""
    chance = random.Random(seed)
    arrays = {"device": await sched.to_device(host(1, 2, 3, 4)), "host": host(5, 6, 7, 8)}
    part = arrays[chance.choice(list(arrays))][chance.randint(0, 3) :][: chance.randint(1, 2)]
    await plug(sched, device)
    spoiler = await sched.submit(add, part, 1, grid=1)
    assert spoiler.cancel()
    device.release()
    device.seen.clear()

    batch = Batch()
    try:
        for method, arguments, keywords in random_steps(chance, arrays):
            made = getattr(batch if as_batch else sched, method)(*arguments, **keywords)
            if not as_batch:
                await made
        if as_batch:
            await sched.launch(batch)
    except DependencyFailed:
        return "failed"
    await error_of(spoiler)
    return await values(sched, arrays["device"]), arrays["host"].tolist(), device.seen.copy()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_random_steps_on_partly_spoiled_arrays_end_alike(narrow, device):
    failures = 0
    for seed in range(100):
        expected = await outcome(narrow, device, seed, as_batch=False)
        assert await outcome(narrow, device, seed, as_batch=True) == expected, seed
        failures += expected == "failed"
    assert 10 < failures < 90


class Jealous(Device):
    """It refuses a launch that another backend prepared."""

    def prepare(self, function, spec):
        return *super().prepare(function, spec), self

    def launch(self, stream, plan, arguments):
        assert plan[2] is self, "another backend's plan"
        super().launch(stream, plan, arguments)


async def test_two_schedulers_each_prepare_a_shared_batch_once(open_scheduler):
    batch, devices = Batch().launch(look, host(1), grid=1), [Jealous(), Jealous()]
    schedulers = [await open_scheduler(device) for device in devices]
    for _ in range(3):
        for sched in schedulers:
            await sched.launch(batch)
    assert [(each.seen, each.calls["prepare"]) for each in devices] == [([[1]] * 3, 1)] * 2


def test_schedulers_on_two_threads_share_a_batch():
    batch = Batch().launch(look, host(1), grid=1)

    async def serve():
        async with gpusched.Scheduler(device := Jealous()) as sched:
            for launch in [await sched.submit(batch) for _ in range(1000)]:
                await launch
        return len(device.seen)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor() as threads:
            assert list(threads.map(anyio.run, [serve, serve])) == [1000, 1000]
    finally:
        sys.setswitchinterval(interval)
