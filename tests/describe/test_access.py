import numpy as np
import pytest

from gpusched import ArgumentError
from gpusched._describe.access import READ, pointer, read, strided, write


def test_wrappers_nest_in_either_order():
    x = object()
    for marked in (read(strided(x)), strided(read(x)), read(read(strided(x)))):
        assert (marked.target, marked.access, marked.strided) == (x, READ, True)
        assert repr(marked) == "read(strided(<object>))"


def test_two_kinds_of_access_are_refused():
    with pytest.raises(ArgumentError, match="readwrite"):
        read(write(object()))


def test_a_pointer_takes_any_integer_type():
    raw = pointer(np.uint64(2**63), np.int32(16))
    assert (raw.address, raw.nbytes) == (2**63, 16)


@pytest.mark.parametrize(
    "args",
    [(-1,), (2**64,), (1.0,), (True,), ("0x10",), (np.array(8),), (8, -1), (2**64 - 1, 2), (0, 4)],
)
def test_what_cannot_be_an_address_is_refused(args):
    with pytest.raises(ArgumentError, match=r"^pointer: "):
        pointer(*args)
