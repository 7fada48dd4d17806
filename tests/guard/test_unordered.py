"""`unordered(x)` is checked and held like any array, and orders nothing."""

import weakref

import numpy as np
import pytest

import gpusched
from gpusched import ValidationCode as Code
from gpusched import read, strided, unordered
from gpusched.testing import ScriptedBackend, stub_kernel
from guard.array_fakes import CupyArray, Interface, bind, install_frameworks, refusal

FILL = stub_kernel("fill", "float* pool")


@pytest.mark.anyio
async def test_launches_on_different_pages_overlap_and_those_on_one_page_do_not():
    backend = ScriptedBackend()
    async with gpusched.Scheduler(backend) as sched:
        pool = await sched.zeros((2, 8), "float32")
        await sched.load(FILL)
        backend.hold()
        for page in 0, 1, 0:
            await sched.submit(FILL, unordered(pool), total_threads=1, touches=[pool[page]])
        await backend.until(lambda: len(backend.issued) == 4)  # with the zeroing
        assert len(backend.ready()) == 2
        backend.release()


def test_it_is_held_and_follows_its_producer(monkeypatch):
    install_frameworks(monkeypatch).cupy = 0x50
    pool = CupyArray()
    bound, alive = bind("float*", unordered(pool)), weakref.ref(pool)
    del pool
    assert alive() is not None
    assert [handle for handle, _ in bound.producers] == [0x50]


def test_it_is_still_checked():
    frozen = Interface(read_only=True)
    assert refusal("int*", unordered(Interface())).code is Code.ARRAY_DTYPE
    assert refusal("float x[9]", unordered(Interface())).code is Code.ARRAY_EXTENT
    assert refusal("float*", unordered(frozen)).code is Code.ARRAY_READ_ONLY
    assert refusal("float*", unordered(np.zeros(4, "f4"))).code is Code.ARRAY_MEMORY
    assert bind("float*", read(unordered(frozen))).spans


def test_it_nests_in_any_order():
    for wrapped in unordered(read(strided(1))), read(strided(unordered(1))):
        assert repr(wrapped) == "read(unordered(strided(<int>)))"
