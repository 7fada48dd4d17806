"""Copies to and from device views that are not contiguous."""

import random

import numpy as np
import pytest

import gpusched
from gpusched import ArgumentError, DependencyFailed
from gpusched._run.device.threaded_pump import ThreadedPump
from run.strides import check_random_copies
from run.support import LARGE, Device, error_of, fill, host, look, plug, values

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class ReleasedPump(ThreadedPump):
    """A plugin's pump, from before there was a command for rows."""

    copies_rows = False

    def submit(self, stream, commands, waits, producers):
        assert {command[0] for command in commands} <= {0, 1, 2}
        return super().submit(stream, commands, waits, producers)


class WithReleasedPump(Device):
    def create_pump(self, *, timing):
        return ReleasedPump(self, timing=timing)


class Foreign:
    """Another library's array, whose layout may be anything."""

    def __init__(self, array):
        self.__cuda_array_interface__ = array.__array_interface__


def on_device(device, contents):
    """The scripted device's memory is the host's."""
    address = device.allocate(contents.nbytes)
    layout = {**contents.__array_interface__, "data": (address, False)}
    array = np.asarray(type("Memory", (), {"__array_interface__": layout}))
    array[...] = contents
    return array


@pytest.mark.parametrize("backend", [Device, WithReleasedPump, lambda: "cpu"])
async def test_random_views_are_copied_as_numpy_would(backend):
    async with gpusched.Scheduler(backend()) as sched:
        await check_random_copies(sched, random.Random(1), 60)


async def test_a_column_is_one_command_between_devices_and_two_from_the_host(open_scheduler):
    class CountingRows(Device):
        def copy_rows(self, stream, *rows):
            heights.append(rows[3])
            super().copy_rows(stream, *rows)

    heights, expected = [], np.arange(3000, dtype="uint32").reshape(1000, 3)
    sched = await open_scheduler(CountingRows())
    x = await sched.to_device(expected)
    await sched.copy(x[:, 0], x[:, 2])  # their ranges overlap, and their bytes do not
    await sched.copy(x[:, 1], expected[:, 0])
    assert heights == [1000, 1000]
    assert await values(sched, x) == expected[:, [2, 0, 2]].tolist()


async def test_the_host_does_any_reversing_and_transposing_that_it_can(open_scheduler):
    device = Device(capabilities=[gpusched.backend.Capability.GPU])
    sched = await open_scheduler(device)
    expected = np.arange(LARGE, dtype="uint32").reshape(1024, -1)
    x = on_device(device, expected)
    np.testing.assert_array_equal(await sched.to_host(Foreign(x.T[::-1])), expected.T[::-1])
    await sched.copy(Foreign(x.T), expected)
    np.testing.assert_array_equal(x.T, expected)
    assert device.launched("copy") == 4  # the pieces of pinned memory


async def test_a_broadcast_view_may_be_read_and_not_written(open_scheduler):
    device = Device(capabilities=[gpusched.backend.Capability.GPU])
    sched = await open_scheduler(device)
    repeated = Foreign(
        np.lib.stride_tricks.as_strided(on_device(device, host(1, 2)), (3, 2), (0, 4))
    )
    assert await values(sched, await sched.to_device(repeated)) == [[1, 2]] * 3
    with pytest.raises(ArgumentError, match="broadcast"):
        await sched.copy(repeated, np.zeros((3, 2), "uint32"))


async def test_a_copy_that_would_take_too_many_commands_is_refused(sched, device):
    x = await sched.empty(1 << 20, "uint8")
    with pytest.raises(ArgumentError, match="1048576 separate copies"):
        await sched.to_device(x[::-1])
    assert not device.issued


async def test_a_strided_copy_does_not_mend_the_spoiled_bytes_in_its_gaps(narrow, device):
    x = await narrow.zeros(3, "uint32")
    await plug(narrow, device)
    (await narrow.submit(fill, x, 1, grid=3)).cancel()
    narrow.submit_nowait(gpusched.Batch().copy(x[::2], host(1, 2)))
    reader = narrow.submit_nowait(look, x[1:2], grid=1)
    device.release()
    assert isinstance(await error_of(reader), DependencyFailed)
