"""NumPy arguments on their way through pinned memory."""

import threading

import numpy as np
import pytest

from gpusched import ArgumentError, OutOfMemory, accumulate, read, strided, write
from run.support import LARGE, add, error_of, fill, host, kernel, look, mix, plug, values

pytestmark = pytest.mark.anyio

sizes = pytest.mark.parametrize("size", [4, LARGE], ids=["small", "large"])


@sizes
async def test_a_written_argument_comes_back(sched, size):
    x = np.arange(size, dtype="uint32")
    await sched.launch(add, x, 1, grid=size)
    assert np.array_equal(x, np.arange(1, size + 1))


@sizes
@pytest.mark.parametrize("waits", [True, False], ids=["submit", "nowait"])
async def test_an_array_may_be_changed_once_submit_has_returned(narrow, device, size, waits):
    x = np.ones(size, "uint32")
    await plug(narrow, device)
    if waits:
        await narrow.submit(look, x, grid=2)
    else:
        narrow.submit_nowait(look, x, grid=2)
    x[:] = 9
    device.release()
    await narrow.drain()
    assert device.seen == [[1, 1]]


async def test_only_written_arguments_are_copied_back(sched, device):
    source, target, marked = host(1), host(2), host(3)
    device.hold()
    await sched.submit(mix, source, target, grid=1)
    await sched.submit(add, read(marked), 1, grid=1)
    source[0] = 7
    device.release()
    await sched.drain()
    assert (source[0], target[0], marked[0]) == (7, 21, 3)
    assert [work.name for work in device.issued] == ["copy", "mix", "copy", "copy", "add"]


async def test_a_snapshot_follows_earlier_copy_backs(sched, device, start):
    x = host(1, 1, 1)
    device.hold()
    await sched.submit(add, x[:2], 1, grid=2)
    second = await start(sched.submit(add, x[1:], 10, grid=2))
    third = sched.submit_nowait(look, x, grid=3)
    await sched.submit(look, host(0), grid=1)
    assert not second.has_ended
    await device.run_newest_first(sched)
    await third
    assert device.seen[-1] == x.tolist() == [2, 12, 11]


async def test_a_copy_back_follows_earlier_snapshots(sched, device):
    x, y = host(1), host(0)
    source = await sched.to_device(host(5))
    device.hold()
    await sched.submit(add, y, 1, grid=1)
    sched.submit_nowait(mix, x, y, grid=1)
    sched.submit_nowait(mix, source, x, grid=1)
    await device.run_newest_first(sched)
    assert (x.tolist(), y.tolist()) == ([15], [11])


async def test_accumulators_of_a_numpy_array_lose_no_update(sched):
    x = host(0)
    for _ in range(5):
        sched.submit_nowait(add, accumulate(x), 1, grid=1)
    await sched.drain()
    assert x.tolist() == [5]


async def test_overlapping_arguments_alias_on_the_device(sched, device):
    x = host(1, 2, 3, 4)
    await sched.launch(mix, x[:3], x[1:], grid=3)
    work = next(work for work in device.issued if work.name == "mix")
    assert work.scalar(1, "uint64") - work.scalar(0, "uint64") == 4
    assert x.tolist() == [1, 21, 32, 43]


async def test_a_broken_promise_to_write_shows_nobody_elses_data(sched):
    await sched.launch(look, host(7, 7), grid=2)
    x = host(1, 2)
    await sched.launch(fill, write(x), 9, grid=1)
    assert x.tolist() == [9, 2]


async def test_a_strided_view_keeps_its_layout_and_its_gaps(sched, device):
    x = host(1, 2, 3, 4, 5)
    device.hold()
    launch = await sched.submit(add, strided(x[::2]), 10, grid=5)
    x[1] = 0
    device.release()
    await launch
    assert x.tolist() == [11, 0, 13, 4, 15]


async def test_a_reversed_view_is_passed_by_its_first_element(sched):
    x = host(1, 2, 3)
    await sched.launch(add, strided(x[::-1]), 10, grid=1)
    assert x.tolist() == [1, 2, 13]


async def test_any_host_layout_goes_up_and_comes_down(sched):
    whole = np.arange(2 * LARGE, dtype="uint32").reshape(512, -1)
    record = np.array([(1, 2.5)], np.dtype([("a", "u1"), ("b", "f8")], align=True))
    for array in whole, whole.T, whole[::-3, 1::2], whole[:0], np.broadcast_to(whole[0], (3, 4096)):
        assert np.array_equal(await sched.to_host(await sched.to_device(array)), array)
    for array in np.array(1.5), record, np.array([True]), np.array([1j]):
        back = await sched.to_host(await sched.to_device(array))
        assert (back.dtype, back.tolist()) == (array.dtype, array.tolist())


@pytest.mark.parametrize("waits", [True, False], ids=["launch", "nowait"])
async def test_a_broadcast_view_is_copied_once_however_long_it_seems(sched, device, waits):
    endless = strided(np.broadcast_to(host(1, 2, 3), (2**40, 3)))
    await (sched.launch if waits else sched.submit_nowait)(look, endless, grid=3)
    assert device.seen == [[1, 2, 3]]


async def test_a_small_array_seen_through_many_windows_is_copied_off_the_loop(
    sched, device, monkeypatch
):
    x = np.arange(2000, dtype="u4")
    windows = strided(np.lib.stride_tricks.sliding_window_view(x, 1000, writeable=True))
    await sched.launch(add, windows, 1, grid=2)  # so that the pools need no worker
    copy, threads = np.copyto, []
    monkeypatch.setattr(np, "copyto", lambda *a: threads.append(threading.get_ident()) or copy(*a))
    await sched.launch(add, windows, 1, grid=2)
    assert x[:3].tolist() == [2, 3, 2]
    assert threads and threading.get_ident() not in threads


async def test_a_download_into_a_strided_view_leaves_the_gaps(sched):
    x = host(0, 0, 0, 0)
    await sched.copy(x[::-2], await sched.to_device(host(1, 2)))
    assert x.tolist() == [0, 2, 0, 1]


async def test_an_empty_array_may_be_an_argument(sched):
    assert (await sched.launch(kernel("idle", "unsigned* x"), host(), grid=1)).state == "done"


async def test_staging_buffers_are_reused(sched, device):
    for _ in range(10):
        await sched.launch(add, host(1), 1, grid=1)
    assert device.calls["allocate"] == 2
    assert sched.statistics().pinned_bytes == sched.statistics().device_bytes == 0


async def test_staging_that_runs_out_of_memory_fails_one_launch(open_scheduler):
    sched = await open_scheduler(memory_limit=1000, max_staged_bytes=1000)
    error = await error_of(sched.launch(add, np.zeros(1000, "uint32"), 1, grid=1))
    assert isinstance(error, OutOfMemory)
    x = host(1)
    await sched.launch(add, x, 1, grid=1)
    assert x.tolist() == [2]


async def test_a_copy_that_would_convert_overlap_or_overrun_is_refused(sched):
    x, frozen = await sched.to_device(host(1, 2, 3)), host(1, 2, 3)
    frozen.flags.writeable = False
    for destination, source in [
        (x, np.ones(3, "int32")),
        (x, host(1, 2)),
        (x[1:], x[:2]),
        (x[::2], x[1:]),
        (frozen, x),
        (host(1), host(1)),
        (x, [1, 2, 3]),
        (x, None),
    ]:
        assert isinstance(await error_of(sched.copy(destination, source)), ArgumentError)
    assert isinstance(await error_of(sched.to_host(frozen)), ArgumentError)
    assert isinstance(await error_of(sched.to_device(None)), ArgumentError)
    assert await values(sched, x) == [1, 2, 3]
