"""A replay's results have the form of the captured ones, in memory of their own."""

import ctypes

import pytest

from gpusched._graphed.arrays import ArrayMaker
from gpusched._graphed.results import Results
from gpusched._guard.arrays import Place

HOST = Place(0, False, "cpu", None, None)

FORMS = {
    "contiguous": lambda x: x,
    "0-dimensional": lambda x: x[1, 1],
    "transposed": lambda x: x.T,
    "with gaps": lambda x: x[1:, ::2],
    "empty": lambda x: x[:0],
    "other dtypes": lambda x: (x.bfloat16(), x > 3, x.cfloat()),
    "overlapping": lambda x: {"whole": x, "parts": [x[1], x.T], "count": 3},
}


@pytest.mark.parametrize("is_inference", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_copying_each_block_rebuilds_the_result(torch, form, is_inference):
    with torch.inference_mode(is_inference):
        captured = FORMS[form](torch.arange(12.0).view(3, 4).clone())
    results = Results(captured, [], HOST, "fn")
    first, second = results.allocate(ArrayMaker(HOST, None, None), 2)
    for address, start, block in zip(first.addresses, results.starts, results.blocks, strict=True):
        ctypes.memmove(address, start, block.nbytes)

    rebuilt = results.assemble(first, [])
    torch.testing.assert_close(rebuilt, captured, rtol=0, atol=0, check_stride=form != "empty")
    assert Results(rebuilt, [], HOST, "fn").is_like(results)
    assert first.leaves[0].is_inference() == is_inference
    assert form == "empty" or not {*first.addresses} & {*second.addresses, *results.starts}
