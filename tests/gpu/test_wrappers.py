"""A wrapper's memory is followed to its owner, whichever libraries the two come from."""

import gc
import weakref

import pytest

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
    "rebuilt": lambda x: cupy.ndarray(4, "f4", cupy.asarray(x).data),
}
HIDING = {
    "cupy": ("as_tensor", "cupy dlpack", "torch dlpack"),
    "torch": ("cupy dlpack", "torch dlpack"),
    "own": (),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("library", HIDING)
async def test_a_lifetime_outlasts_the_wrapper_and_ends_with_the_memory(sched, library, wrapper):
    if library == "own":
        memory = await sched.zeros(8, "float32")
    else:
        memory = cupy.zeros(8, "f4") if library == "cupy" else torch.zeros(8, device="cuda")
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
