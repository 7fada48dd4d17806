"""`DeviceArray.reshape` and `.view`, with NumPy as the judge."""

import math
import random

import numpy as np
import pytest

from gpusched import ArgumentError, ValidationError
from run.support import fill, values

pytestmark = pytest.mark.anyio


def random_key(rng, shape):
    def part(length):
        start = rng.choice([None, None, rng.randrange(length)])
        return slice(start, None, rng.choice([1, 1, 1, 2, -1, -3]))

    return tuple(map(part, shape))


def random_shape(rng, size):
    shape = []
    while size > 1 or rng.random() < 0.3:
        shape.append(rng.choice([n for n in range(1, size + 1) if not size % n]))
        size //= shape[-1]
    return tuple(shape)


def elements_of(array, whole, expected):
    """What a view of `whole` holds. The scripted device's memory is the host's."""
    view = array._view
    offset = view.address - whole._view.address
    return np.ndarray(array.shape, array.dtype, expected, offset, view.strides)


async def test_a_reshape_is_numpys_and_is_refused_where_numpy_would_copy(sched):
    rng, expected = random.Random(0), np.arange(144, dtype="uint32").reshape(4, 6, 6)
    whole, refused = await sched.to_device(expected), 0
    for _ in range(400):
        key = random_key(rng, expected.shape)
        shape = random_shape(rng, expected[key].size)
        wanted = expected[key].reshape(shape)
        if np.shares_memory(wanted, expected):
            found = elements_of(whole[key].reshape(shape), whole, expected)
            np.testing.assert_array_equal(found, wanted, strict=True)
        else:
            refused += 1
            with pytest.raises(ArgumentError, match="without a copy"):
                whole[key].reshape(shape)
    assert 50 < refused < 350


@pytest.mark.parametrize("sizes", [(12,), (-1,), (3, 4), (2, -1, 3), ((4, 3),), ([1, -1],)])
async def test_a_shape_is_given_as_to_numpy(sched, sizes):
    array = await sched.empty((2, 6), "int8")
    assert array.reshape(*sizes).shape == np.empty((2, 6)).reshape(*sizes).shape


async def test_empty_and_single_arrays_are_reshaped(sched):
    empty, single = await sched.empty((0, 3), "int8"), await sched.empty((), "int8")
    assert (empty.reshape(-1, 5).shape, empty.view("int8").shape) == ((0, 5), (0, 3))
    assert (single.reshape(-1).shape, single.reshape(1, 1).reshape(()).shape) == ((1,), ())
    with pytest.raises(ArgumentError):
        empty.reshape(0, -1)


@pytest.mark.parametrize("shape", [5, (5, -1), (-1, -1), (0, -1), -2, (), 1.5, "a", (1,) * 33])
async def test_an_impossible_shape_is_refused(sched, shape):
    with pytest.raises(ValidationError):
        (await sched.empty(12, "int8")).reshape(shape)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "uint64", "u2,u2", "V12"])
async def test_a_view_as_another_dtype_is_numpys(sched, dtype):
    rng, expected = random.Random(0), np.arange(48, dtype="uint32").reshape(2, 4, 6)
    whole = await sched.to_device(expected)
    for key in [(0, 0, 0, ...), *(random_key(rng, expected.shape) for _ in range(60))]:
        try:
            wanted = expected[key].view(dtype)
        except ValueError:
            with pytest.raises(ArgumentError, match="cannot be viewed"):
                whole[key].view(dtype)
        else:
            found = elements_of(whole[key].view(dtype), whole, expected)
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            assert found.tobytes() == wanted.tobytes()


@pytest.mark.parametrize("dtype", [object, "U2", None, "nonsense"])
async def test_a_dtype_that_no_device_holds_is_refused(sched, dtype):
    with pytest.raises(ArgumentError, match="not an element type"):
        (await sched.empty(2, "uint64")).view(dtype)


async def test_views_share_their_arrays_memory_order_and_end(sched, device):
    array = await sched.zeros(8, "uint8")
    words = array.reshape(2, 4).view("uint32")
    device.hold()
    await sched.submit(fill, words, 1, grid=math.prod(words.shape))
    await sched.submit(fill, words[1], 2, grid=1)
    await device.run_newest_first(sched)
    device.release()
    assert await values(sched, array) == [1, 0, 0, 0, 2, 0, 0, 0]

    words.release()
    for use in lambda: array.reshape(-1), lambda: array.view("int8"):
        with pytest.raises(ArgumentError, match="released"):
            use()
