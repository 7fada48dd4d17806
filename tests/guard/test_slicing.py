import numpy as np
import pytest

from gpusched._guard.adapters.numpy import numpy_view
from gpusched._guard.slicing import indexed

BOUNDS = [None, 0, 1, 3, 4, 9, -1, -4, -9, 1 << 70]
KEYS = [*range(-4, 4), *(slice(start, stop) for start in BOUNDS for stop in BOUNDS)]


def layout(view):
    return view.shape, view.strides, view.nbytes, view.nbytes and (view.start, view.end)


@pytest.mark.parametrize("shape", [(4,), (4, 3), (4, 1, 2), (4, 0)])
@pytest.mark.parametrize("order", "CF")
def test_rows_are_those_that_numpy_gives(shape, order):
    array = np.zeros(shape, "i2", order)
    view = numpy_view(array)
    for key in KEYS:
        part = indexed(view, key)
        assert layout(part) == layout(numpy_view(array[key, ...])), key
        assert (id(part.owner), part.dtype, part.address) == (id(array), array.dtype, part.start)
    for key in 4, -5:
        with pytest.raises(IndexError):
            indexed(view, key)
