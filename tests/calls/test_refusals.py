"""The error of a call that was refused holds none of its arguments."""

import weakref

import pytest

import gpusched
from run.support import Device, error_of, host, is_gone

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("method", ["call", "submit_call"])
@pytest.mark.parametrize("mistake", [{"touches": 3}, {"priority": "high"}, "closed"], ids=str)
async def test_a_kept_refusal_holds_no_argument(method, mistake):
    async with gpusched.Scheduler(Device()) as sched:
        box, options = [host(1)], mistake
        reference = weakref.ref(box[0])
        if mistake == "closed":
            await sched.aclose()
            options = {}
        error = await error_of(getattr(sched, method)(len, box.pop(), **options))
        assert is_gone(reference), error
