"""Bytes that a submitted launch should have written, and did not, are never read in silence."""

import gc

import numpy as np
import pytest

from gpusched import DependencyFailed, GpuSchedError, LaunchCancelled, QueueTimeout, write
from run.support import add, error_of, fill, host, look, mark, mix, plug, values

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["numpy", "device"])
async def x(request, narrow):
    return host(1, 1) if request.param == "numpy" else await narrow.to_device(host(1, 1))


async def spoil(sched, device, array):
    """Return a cancelled writer of `array`, whose error nobody has been given."""
    await plug(sched, device)
    writer = await sched.submit(add, array, 1, grid=len(array))
    assert writer.cancel()
    device.release()
    await sched.drain()
    return writer


async def is_spoiled(sched, array):
    """Tells nobody, since it does not await the reader."""
    reader = await sched.submit(look, array, grid=len(array))
    await sched.drain()
    return reader.state == "failed"


async def test_a_reader_already_admitted_fails_even_if_the_error_is_given_first(narrow, device, x):
    await plug(narrow, device)
    earlier = await narrow.submit(add, x, 1, grid=2)
    writer = narrow.submit_nowait(add, x, 1, grid=2)
    reader = narrow.submit_nowait(look, x, grid=2)
    writer.cancel()
    await error_of(writer)
    device.release()
    error = await error_of(reader)
    assert isinstance(error, DependencyFailed)
    assert isinstance(error.__cause__, LaunchCancelled)
    assert "add" in str(error)
    await narrow.drain()
    assert (earlier.state, device.seen) == ("done", [])


async def test_later_readers_fail_until_someone_is_given_the_error(narrow, device, x):
    writer = await spoil(narrow, device, x)
    assert await is_spoiled(narrow, x)
    assert await is_spoiled(narrow, x)
    await error_of(writer)
    assert not await is_spoiled(narrow, x)


async def test_being_given_a_dependents_error_counts_as_being_given_its_cause(narrow, device, x):
    await spoil(narrow, device, x)
    assert isinstance(await error_of(narrow.launch(look, x, grid=2)), DependencyFailed)
    assert not await is_spoiled(narrow, x)


async def test_being_given_an_unrelated_error_does_not_count(narrow, device, x):
    await plug(narrow, device)
    await narrow.submit(add, x, 1, grid=2)
    unheard, heard = (narrow.submit_nowait(add, x, 1, grid=2) for _ in range(2))
    heard.cancel()
    unheard.cancel()
    assert isinstance(await error_of(heard), LaunchCancelled)
    device.release()
    assert await is_spoiled(narrow, x)


async def test_only_the_written_bytes_are_spoiled(narrow, device, x):
    await spoil(narrow, device, x[:1])
    assert not await is_spoiled(narrow, x[1:])
    assert await is_spoiled(narrow, x)


async def test_what_a_dead_launch_only_reads_is_not_spoiled(narrow, device, x):
    await plug(narrow, device)
    (await narrow.submit(look, x, grid=2)).cancel()
    device.release()
    assert not await is_spoiled(narrow, x)


async def test_a_write_heals_the_bytes_that_it_covers(narrow, device, x):
    await spoil(narrow, device, x)
    await narrow.launch(fill, write(x[:1]), 5, grid=1)
    assert not await is_spoiled(narrow, x[:1])
    assert await is_spoiled(narrow, x[1:])
    assert device.seen == [[5]]


async def test_a_write_that_the_driver_refuses_heals_nothing(narrow, device, x):
    await spoil(narrow, device, x)
    device.fail_next("launch", GpuSchedError("no"))
    await error_of(narrow.launch(fill, write(x), 5, grid=2))
    assert await is_spoiled(narrow, x)


async def test_a_write_that_is_cancelled_heals_nothing(narrow, device, x, start):
    await spoil(narrow, device, x)
    await plug(narrow, device)
    call = await start(narrow.launch(fill, write(x), 5, grid=2))
    call.cancel()
    await call.ended()
    device.release()
    assert await is_spoiled(narrow, x)


async def test_the_failure_spreads_through_what_dependents_would_have_written(narrow, device, x):
    y, z = await narrow.zeros(2, "uint32"), host(0, 0)
    await spoil(narrow, device, x)
    await narrow.submit(mix, x, y, grid=2)
    last = await narrow.submit(mix, y, z, grid=2)
    await narrow.drain()
    assert await is_spoiled(narrow, z)
    assert isinstance((await error_of(last)).__cause__, LaunchCancelled)
    assert device.launched("mix") == 0


async def test_a_reader_admitted_before_the_dead_writer_runs(narrow, device, x):
    await plug(narrow, device)
    reader = await narrow.submit(look, x, grid=2)
    (await narrow.submit(add, x, 1, grid=2)).cancel()
    device.release()
    await reader
    assert device.seen == [[1, 1]]


async def test_a_timed_out_submit_spoils(narrow, device, x):
    await plug(narrow, device)
    writer = await narrow.submit(add, x, 1, grid=2, queue_timeout=0.001)
    await device.until(lambda: writer.state == "failed")
    device.release()
    error = await error_of(narrow.launch(look, x, grid=2))
    assert isinstance(error.__cause__, QueueTimeout)


async def test_a_launch_call_that_does_not_run_counts_as_never_made(narrow, device, x, start):
    await plug(narrow, device)
    cancelled = await start(narrow.launch(add, x, 1, grid=2))
    late = await start(narrow.launch(add, x, 1, grid=2, queue_timeout=0.001))
    reader = narrow.submit_nowait(look, x, grid=2)
    cancelled.cancel()
    assert isinstance((await late.ended()).error, QueueTimeout)
    device.release()
    await reader
    assert device.seen == [[1, 1]]


async def test_transfers_refuse_spoiled_bytes(narrow, device):
    x, y = await narrow.zeros(2, "uint32"), await narrow.zeros(2, "uint32")
    source = host(1, 2)
    for array, transfer in [
        (x, narrow.to_host),
        (x, lambda x: narrow.copy(y, x)),
        (source, narrow.to_device),
    ]:
        await spoil(narrow, device, array)
        assert isinstance(await error_of(transfer(array)), DependencyFailed)


async def test_a_copy_heals_its_destination(narrow, device):
    x = await narrow.zeros(2, "uint32")
    await spoil(narrow, device, x)
    await narrow.copy(x, host(3, 4))
    assert await values(narrow, x) == [3, 4]


async def test_a_new_array_at_a_spoiled_address_is_clean(narrow, device):
    x = await narrow.zeros(2, "uint32")
    address = narrow.pointer_info(x).device_address
    writer = await spoil(narrow, device, x)
    del x
    y = await narrow.empty(2, "uint32")
    assert narrow.pointer_info(y).device_address == address
    assert not await is_spoiled(narrow, y), writer


async def test_spoiled_bytes_are_not_exported(narrow, device):
    x = await narrow.zeros(2, "uint32")
    await spoil(narrow, device, x)
    with pytest.raises(BufferError, match="cancelled"):
        np.from_dlpack(x)


async def test_after_a_failure_fails_until_someone_is_given_it(narrow, device):
    await plug(narrow, device)
    first = await narrow.submit(mark, 1, grid=1)
    admitted = await narrow.submit(mark, 2, grid=1, after=first)
    first.cancel()
    later = await narrow.submit(mark, 3, grid=1, after=admitted)
    device.release()
    assert isinstance(await error_of(later), DependencyFailed)
    await narrow.launch(mark, 4, grid=1, after=first)
    assert (admitted.state, device.marks) == ("failed", [4])


async def test_many_spoiled_arrays_are_all_remembered(narrow, device):
    x = await narrow.zeros(300, "uint32")
    await plug(narrow, device)
    writers = [await narrow.submit(add, x[index:][:1], 1, grid=1) for index in range(300)]
    for index, writer in enumerate(writers):
        writer.cancel()
        if index % 3:
            await error_of(writer)
    readers = [await narrow.submit(look, x[index:][:1], grid=1) for index in range(300)]
    device.release()
    await narrow.drain()
    assert [reader.state for reader in readers] == ["failed", "done", "done"] * 100


async def test_a_failure_is_logged_only_if_nobody_awaits_it(sched, device, caplog):
    for name in "awaited", "dropped early", "dropped late":
        device.fail_next("launch", GpuSchedError(f"<{name}>"))
        launch = sched.submit_nowait(mark, 1, grid=1)
        if name == "dropped early":
            launch = None
        await sched.drain()
        if name == "awaited":
            await error_of(launch)
    del launch
    gc.collect()
    assert "<awaited>" not in caplog.text
    assert caplog.text.count("<dropped early>") == caplog.text.count("<dropped late>") == 1
