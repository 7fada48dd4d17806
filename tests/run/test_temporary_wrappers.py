"""A spoil lasts as long as the memory, whatever object the failed launch was given for it."""

import array
import ctypes
import gc
import mmap
import weakref

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from gpusched import DependencyFailed, write
from run.support import error_of, is_gone, kernel, plug

pytestmark = pytest.mark.anyio

produce, consume = kernel("produce", "void* x"), kernel("consume", "const void* x")

MEMORY = {
    "bytearray": lambda: bytearray(16),
    "array": lambda: array.array("B", bytes(16)),
    "mmap": lambda: mmap.mmap(-1, 16),
    "ndarray": lambda: np.zeros(16, "uint8"),
}
WRAPPERS = {
    "itself": lambda memory: memory,
    "memoryview": lambda memory: memoryview(memory)[4:12],
    "frombuffer": lambda memory: np.frombuffer(memory, "uint32"),
    "view of a view": lambda memory: np.asarray(memoryview(np.frombuffer(memory, "uint8")))[2:],
    "as_strided": lambda memory: as_strided(np.frombuffer(memory, "uint8"), (8,), (1,)),
    "ctypes": lambda memory: np.ctypeslib.as_array((ctypes.c_uint8 * 16).from_buffer(memory)),
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def spoil(sched, device, box):
    await plug(sched, device)
    assert (await sched.submit(produce, box.pop(), grid=1)).cancel()
    device.release()
    await sched.drain()


@pytest.mark.parametrize("kind", MEMORY)
@pytest.mark.parametrize("wrapper", WRAPPERS)
async def test_a_later_reader_fails_although_the_wrapper_has_gone(narrow, device, kind, wrapper):
    memory = MEMORY[kind]()
    await spoil(narrow, device, [WRAPPERS[wrapper](memory)])
    gc.collect(0)
    assert isinstance(await error_of(narrow.launch(consume, memory, grid=1)), DependencyFailed)


@pytest.mark.parametrize("wrapper", WRAPPERS)
async def test_so_does_a_reader_that_was_queued_behind_it(narrow, device, wrapper):
    memory, wrap = bytearray(16), WRAPPERS[wrapper]
    await plug(narrow, device)
    writer = await narrow.submit(produce, wrap(memory), grid=1)
    await narrow.load(consume)
    reader = narrow.submit_nowait(consume, wrap(memory), grid=1)
    assert writer.cancel()
    device.release()
    assert isinstance(await error_of(reader), DependencyFailed)


async def test_overwriting_through_another_wrapper_mends_it(narrow, device):
    memory = bytearray(16)
    await spoil(narrow, device, [memoryview(memory)])
    await narrow.launch(produce, write(np.frombuffer(memory, "uint8")), grid=1)
    assert (await narrow.launch(consume, memory, grid=1)).state == "done"


@pytest.mark.parametrize("kind", ["array", "mmap", "ndarray"])
async def test_a_spoil_does_not_keep_the_memory(narrow, device, kind):
    memory = MEMORY[kind]()
    reference = weakref.ref(memory)
    await spoil(narrow, device, [np.frombuffer(memory, "uint8")])
    del memory
    assert is_gone(reference)


@pytest.mark.parametrize("kind", MEMORY)
async def test_new_memory_at_a_spoiled_address_is_good(narrow, device, kind):
    await spoil(narrow, device, [np.frombuffer(MEMORY[kind](), "uint8")])
    for memory in [MEMORY[kind]() for _ in range(20)]:  # one of them is likely to be there
        assert (await narrow.launch(consume, memory, grid=1)).state == "done"


async def test_a_spoiled_bytearray_can_still_be_resized(narrow, device):
    memory = bytearray(16)
    await spoil(narrow, device, [memory])
    memory += bytes(1 << 20)
    assert len(memory) == 16 + (1 << 20)
