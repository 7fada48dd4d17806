import anyio
import numpy as np
import pytest
from gpusched_canary import CanaryBackend

import gpusched
from gpusched.testing import BackendConformance

poke = gpusched.Kernel("__global__ void poke(int* x, int i) { x[i] = 0; }", "poke")


class TestConformance(BackendConformance):
    @pytest.fixture
    def backend_factory(self):
        return CanaryBackend


@pytest.mark.parametrize(
    ("index", "reports"),
    [
        (0, []),
        (9, []),
        (10, ["A kernel wrote past the end of an array of 40 bytes."]),
        (-1, ["A kernel wrote before the start of an array of 40 bytes."]),
    ],
)
def test_only_a_write_outside_the_array_is_reported(caplog, index, reports):
    async def main():
        async with gpusched.Scheduler("canary") as sched:
            x = await sched.to_device(np.ones(10, "int32"))
            await sched.launch(poke, x, index, grid=1, block=1)

    anyio.run(main)
    assert caplog.messages == reports
