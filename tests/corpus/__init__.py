"""Kernels that any backend should run, each with inputs, a NumPy reference and a tolerance.

@pytest.mark.parametrize("case", corpus.CASES, ids=str)
async def test_it(sched, case):
    case.check(await case.run(sched))
"""

from . import cooperation, floats, integers, libraries, memory, ptx
from .case import CASES, Case

__all__ = ["CASES", "Case", "cooperation", "floats", "integers", "libraries", "memory", "ptx"]
