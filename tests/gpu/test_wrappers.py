"""A wrapper's memory is followed to its owner, whichever libraries the two come from."""

import gc
import weakref

import pytest

from gpu.support import MS, make_backend, mix, spin
from gpusched import DependencyFailed, Scheduler
from gpusched._guard.arrays import inspect
from gpusched._guard.views import anywhere
from gpusched._run.memory.allocation import memory_of

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")

WRAPPERS = {
    "asarray": lambda x: cupy.asarray(x)[1:],
    "as_tensor": lambda x: torch.as_tensor(x, device="cuda")[1:],
    "cupy dlpack": lambda x: cupy.from_dlpack(x)[1:],
    "torch dlpack": lambda x: torch.from_dlpack(x)[1:],
    "memory pointer": lambda x: cupy.asarray(x).data,
    "rebuilt": lambda x: cupy.ndarray(4, "u4", cupy.asarray(x).data),
}
HIDING = {
    "cupy": ("as_tensor", "cupy dlpack", "torch dlpack"),
    "torch": ("cupy dlpack", "torch dlpack"),
    "own": (),
}


async def zeros(sched, library):
    if library == "own":
        return await sched.zeros(8, "uint32")
    if library == "cupy":
        return cupy.zeros(8, "uint32")
    return torch.zeros(8, dtype=torch.int32, device="cuda").view(torch.uint32)


@pytest.mark.parametrize("library", HIDING)
async def test_a_cancelled_write_spoils_the_memory_whatever_wrapper_it_was_given(library):
    async with Scheduler(make_backend(), max_in_flight=1) as sched:
        memory, out = await zeros(sched, library), await sched.zeros(1, "uint32")
        await sched.load(mix), await sched.load(spin)
        for wrap in WRAPPERS.values():
            await sched.submit(spin, 200 * MS, grid=1)
            assert sched.submit_nowait(mix, None, wrap(memory), 0, 0, 0, grid=1, block=1).cancel()
            with pytest.raises(DependencyFailed):
                await sched.launch(mix, memory, out, 0, 1, 0, grid=1, block=1)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("library", HIDING)
async def test_a_lifetime_outlasts_the_wrapper_and_ends_with_the_memory(sched, library, wrapper):
    memory = await zeros(sched, library)
    watch = memory_of(inspect(WRAPPERS[wrapper](memory), anywhere(0), "x").owner)
    assert watch() is not None
    source = weakref.ref(memory)
    del memory
    assert (watch() is not None) == (wrapper in HIDING[library])
    del watch
    assert source() is None


def test_numbas_arrays_share_the_lifetime_of_their_allocation():
    cuda = pytest.importorskip("numba.cuda")
    own, tensor = cuda.device_array(8, "f4"), torch.zeros(8, device="cuda")
    watches = [
        memory_of(inspect(wrapper, anywhere(0), "x").owner)
        for wrapper in (own[2:], cuda.as_cuda_array(tensor)[2:])
    ]
    assert all(watch() is not None for watch in watches)
    del own, tensor
    gc.collect()
    assert [watch() for watch in watches] == [None, None]
